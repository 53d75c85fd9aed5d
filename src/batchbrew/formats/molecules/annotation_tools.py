"""The exports of SIRIUS, MetFrag and GNPS, and a file of known structures to join to them."""

from collections.abc import Collection, Sequence

import polars as pl

from batchbrew.errors import require
from batchbrew.formats.io.sources import Source, Span
from batchbrew.formats.molecules import structures
from batchbrew.formats.molecules.details import MASS_ERROR, detail_column
from batchbrew.formats.tables.batch import Batch, Header, RoleLayout
from batchbrew.formats.tables.exports import SOURCE, Export
from batchbrew.formats.tables.reader import read

KNOWN = ("InChIkey2D", "CSI:FingerIDScore", "InChIKey1", "FragmenterScore", "#Scan#", "MQScore")
_BLOCK = r"^(?:InChIKey=)?([A-Z]{14})(?:-|$)"
col = pl.col


def recognise(columns: Collection[str]) -> Export | None:
    def first(*names: str) -> pl.Expr:
        """The first of these columns that the table has, or else the file's name."""
        return col(next((name for name in names if name in columns), SOURCE))

    if {"InChIkey2D", "CSI:FingerIDScore"} <= set(columns):  # SIRIUS
        text = {"spectrum_id": first("alignedFeatureId", "id"), "candidate_id": col("InChIkey2D")}
        numbers = {"score": col("CSI:FingerIDScore"), "precursor_mz": col("ionMass")}
        text["formula"] = col("molecularFormula")
        details = {
            "name": ["name"],
            "identifier": ["links"],
            "smiles": ["smiles"],
            "adduct": ["adduct"],
        }
    elif {"InChIKey1", "FragmenterScore", "Score"} <= set(columns):  # MetFrag
        spectrum = first("name", "sample_name")
        if "name" in columns and not {"sample_name", "MetFragCLIString"} & set(columns):
            spectrum = pl.when(_names_spectra()).then("name").otherwise(SOURCE)
        text = {"spectrum_id": spectrum, "candidate_id": col("InChIKey1")}
        numbers = {"score": col("Score")}
        text["formula"] = col("MolecularFormula")
        details = {
            "name": ["CompoundName", "IUPACName", *["name"] * ("sample_name" not in columns)],
            "identifier": ["Identifier"],
            "smiles": ["SMILES"],
            "adduct": ["precursor_type"],
        }
    elif {"#Scan#", "MQScore", "SpectrumID"} <= set(columns):  # GNPS
        block = first("InChIKey-Planar", "InChIKey", "SpectrumID").str.extract(_BLOCK)
        text = {
            "run": col("SpectrumFile"),
            "spectrum_id": col("#Scan#"),
            "candidate_id": pl.coalesce(block, "SpectrumID"),
        }
        numbers = {"score": col("MQScore"), "precursor_mz": col("SpecMZ")}
        details = {
            "name": ["Compound_Name"],
            "identifier": ["SpectrumID"],
            "smiles": ["Smiles"],
            "adduct": ["Adduct"],
            MASS_ERROR: ["MZErrorPPM"],
        }
    else:
        return None
    for detail, names in details.items():
        if found := [name for name in names if name in columns]:
            text[detail_column(detail)] = col(found[0])
    return Export(text, numbers).within(columns)


def _names_spectra() -> pl.Expr:
    """Whether `name` names spectra, and so has several structures, or comes from the database."""
    names = col("name").filter(pl.struct("name", "InChIKey1").is_first_distinct())
    is_filled = (col("name").fill_null("") != "").all()
    return (is_filled & (names.unique_counts().median() >= 2)).over(SOURCE)


def inchikey_blocks(keys: pl.Series, smiles: pl.Series | None) -> pl.Series:
    """The first block of each InChIKey or, where there is none, of the SMILES."""
    blocks = keys.cast(pl.String).str.extract(_BLOCK)
    if smiles is None or not blocks.has_nulls():
        return blocks
    needed = smiles.filter(blocks.is_null()).drop_nulls().unique()
    computed = {text: structures.inchikey_block(structures.parse_smiles(text)) for text in needed}
    return blocks.fill_null(smiles.replace_strict(computed, default=None, return_dtype=pl.String))


class _TruthColumns:
    known = ("spectrumid", "inchikey", "smiles", "run")

    def resolve(self, header: Header) -> RoleLayout:
        remedy = "The file given as `truth` needs 'spectrum_id', and 'inchikey' or 'smiles'."
        header.need(remedy, "inchikey", "smiles")
        roles = {
            role: column for role in ("run", "inchikey", "smiles") if (column := header.find(role))
        }
        roles["spectrum_id"] = header.need(remedy, "spectrum_id")
        return RoleLayout(roles, dict.fromkeys(roles.values(), pl.String()))


def read_truth(sources: Sequence[Source]) -> pl.DataFrame:
    """A row per `spectrum_id`, and `run` if given. `molecule` lists its InChIKey blocks."""

    def rows(batch: Batch, roles: dict[str, str]) -> pl.DataFrame:
        structure = roles.get("inchikey") or roles["smiles"]
        blocks = inchikey_blocks(
            batch.frame[structure], batch.frame[roles["smiles"]] if "smiles" in roles else None
        )
        batch.refuse(
            blocks.is_null(), structure, "is not a structure. Correct it or remove the row."
        )
        ids = [
            batch.filled(roles[r], f"the {r}").alias(r)
            for r in ("run", "spectrum_id")
            if r in roles
        ]
        return pl.DataFrame([*ids, blocks.alias("molecule")])

    tables = [
        rows(batch, layout.roles) for layout, batch in read(map(Span, sources), _TruthColumns())
    ]
    require(tables, "The file given as `truth` has no rows. List the known spectra in it.")
    return (
        pl.concat(tables, how="diagonal")
        .group_by(pl.exclude("molecule"))
        .agg(col("molecule").unique().sort())
    )


def with_truth(candidates: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame:
    """Add `is_correct` and `molecule`, which stay empty for spectra with no known truth."""
    keys = [name for name in ("run", "spectrum_id") if name in truth]
    require(
        "run" in candidates or "run" not in keys,
        "The file given as `truth` has a column 'run', and the candidates have none. Name theirs "
        "with `run_col`, or remove that column.",
    )
    known = candidates.select(col(keys).cast(pl.String)).join(
        truth, on=keys, how="left", maintain_order="left"
    )["molecule"]
    smiles = (
        candidates["smiles"].clone().set(known.is_null(), None) if "smiles" in candidates else None
    )
    blocks = inchikey_blocks(candidates["candidate_id"], smiles).fill_null("")
    return candidates.with_columns(
        is_correct=pl.lit(known).list.contains(pl.lit(blocks)), molecule=known.list.first()
    )
