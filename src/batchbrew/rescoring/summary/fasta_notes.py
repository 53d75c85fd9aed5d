"""Notes on what a FASTA file could not tell."""

from collections.abc import Mapping
from typing import Any

from batchbrew.errors import listing

_FEW_WITHOUT_GENE = 0.05
_OWN_GENE = "Each of them counts as a gene of its own."


def fasta_notes(counts: Mapping[str, Any] | None) -> list[str]:
    if not counts:
        return []
    notes, of_all = [], f"of the {counts['n_proteins']:,} target proteins"
    if counts["n_missing"]:
        notes.append(
            f"The FASTA file lacks {counts['n_missing']:,} {of_all}, such as "
            f"{listing(counts['missing_examples'])}. {_OWN_GENE} Check that it is the database "
            "that was searched."
        )
    if counts["n_inferred_genes"]:
        notes.append(
            f"RefSeq headers name no gene, so {counts['n_inferred_genes']:,} {of_all} are "
            "gathered into genes by the name that their isoforms share. For gene symbols, add "
            "[gene=SYMBOL] to the headers."
        )
    if counts["n_without_gene"] > _FEW_WITHOUT_GENE * counts["n_proteins"]:
        notes.append(
            f"The FASTA file names no gene for {counts['n_without_gene']:,} {of_all}. {_OWN_GENE} "
            "To gather them, add GN=SYMBOL to their headers."
        )
    found_share = 1 - counts["n_missing"] / max(counts["n_proteins"], 1)
    if counts["n_decoys"] - counts["n_missing_decoys"] < found_share / 2 * counts["n_decoys"]:
        notes.append(
            f"{counts['n_missing_decoys']:,} of the {counts['n_decoys']:,} decoy proteins match "
            "no target in the FASTA file, so they are not gathered into genes as targets are, and "
            "the q-values of genes are in doubt. Give the whole database that was searched or, if "
            "this is it, give the decoys' tag as `decoy_pattern`."
        )
    return notes
