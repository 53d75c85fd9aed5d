"""Competition, rollups, and their q-values. A level in `LEVELS` gets a table in every result."""

from batchbrew.rescoring.levels.level import Level
from batchbrew.rescoring.levels.peptides import PEPTIDES

LEVELS = (
    Level("precursors", "precursors", ("peptidoform_key", "charge"), ("peptidoform", "charge")),
    Level("peptidoforms", "peptidoforms", key=("peptidoform_key",), shown=("peptidoform",)),
    PEPTIDES,
    # Only a frame that gives one protein as a key has this column. Lists give protein groups.
    Level(
        "proteins",
        "protein groups",
        ("protein",),
        ("protein",),
        inherited="protein_qvalue",
        is_reranked=False,
    ),
    # No match has this column before the rollups: gene groups are inferred, given a FASTA file.
    Level("genes", "gene groups", ("gene_group",), ("gene",)),
)
LEVEL_NAMES = {"psms": "PSMs"} | {level.name: level.words for level in LEVELS}
