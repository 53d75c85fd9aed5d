"""FragPipe's psm.tsv, which Philosopher writes, and the two PIN files that it leaves for a run."""

from collections.abc import Sequence

import polars as pl

from batchbrew.formats.io.file_names import stem
from batchbrew.formats.io.sources import Source
from batchbrew.formats.psms.engines.columns import column, has, present
from batchbrew.formats.psms.engines.features import charges, mass_errors
from batchbrew.formats.psms.precursors import number
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.exports import Export

_SCORES = (
    *("Hyperscore", "Nextscore", "XCorr", "DeltaCN", "SPScore", "SPRank"),
    *("SpectralSim", "RTScore", "IMScore"),
    *("Number of Enzymatic Termini", "Number of Missed Cleavages"),
)
_LEAST_EXPECTATION = 1e-15
"""`Expectation` is written with 14 decimals, so the best matches have 0, which has no logarithm."""
col = pl.col


def edited_pins(sources: Sequence[Source]) -> dict[Source, Source]:
    """For each X.pin, the X_edited.pin beside it: the same matches, with MSBooster's features."""
    pins = {(s.path.parent, stem(s.path.name)): s for s in sources if s.extension == "pin"}
    return {
        plain: edited
        for (folder, name), plain in pins.items()
        if (edited := pins.get((folder, f"{name}_edited")))
    }


def recognise(header: Header) -> Export | None:
    if not {"Spectrum", "Peptide", "Assigned Modifications", "Protein"} <= set(header.columns):
        return None
    # A spectrum is named run.scan.scan.charge, and the run may have dots of its own.
    parts = col("Spectrum").str.split(".")
    is_usual = col("Spectrum").str.contains(r".\.\d+\.\d+\.\d+$")
    scan = parts.list.get(-3, null_on_oob=True).str.to_integer(strict=False).cast(pl.String)
    proteins = [
        col(name).replace("", None) for name in present(header, "Protein", "Mapped Proteins")
    ]
    text = {
        "run": pl.when(is_usual).then(col("Spectrum").str.replace(r"\.\d+\.\d+\.\d+$", "")),
        "spectrum_id": pl.when(is_usual).then(scan).otherwise("Spectrum"),
        "psm_id": col("Spectrum"),
        "peptidoform": _peptidoform(header),
        "peptide": col("Peptide"),
        "proteins": pl.concat_str(proteins, separator=", ", ignore_nulls=True).str.replace_all(
            ", ", ";", literal=True
        ),
        "is_decoy": col("Is Decoy"),
    }
    calculated = col("Calculated Peptide Mass")
    numbers = {
        "-log10(Expectation)": -col("Expectation").clip(_LEAST_EXPECTATION).log10(),
        "length": col("Peptide").str.len_bytes(),
        "ExpMass": col("Observed Mass"),
        "CalcMass": calculated,
        **charges(col("Charge")),
        **mass_errors(column(header, "Calibrated Observed Mass", "Observed Mass"), calculated),
    }
    precursor = {"retention_time": number(col("Retention")) / 60}
    return Export(text, numbers, present(header, *_SCORES), precursor)


def _peptidoform(header: Header) -> pl.Expr:
    """Built from `Assigned Modifications`, as `Modified Peptide` rounds masses and omits some."""
    modified = pl.struct(sequence="Peptide", listed="Assigned Modifications").map_batches(
        _with_modifications, pl.String, is_elementwise=True
    )
    if has(header, "Modified Peptide"):
        modified = modified.fill_null(column(header, "Modified Peptide").replace("", None))
    return modified.fill_null(col("Peptide"))


def _with_modifications(matches: pl.Series) -> pl.Series:
    """AMK and "2M(15.9949), N-term(42.0106)" give [+42.0106]-AM[+15.9949]K. Null if unmodified."""
    table = matches.struct.unnest().lazy()
    sequence, entry, site, mass = col("sequence"), col("entry"), col("site"), col("mass")
    place = site.str.head(-1).str.to_integer(strict=False)
    is_n_term, is_c_term = site.is_in(["N-term", "n"]), site.is_in(["C-term", "c"])
    shift = pl.when(mass.str.starts_with("-")).then(mass).otherwise("+" + mass)
    # A row for each modification of each distinct form, with the position that it follows.
    marks = (
        table.filter(col("listed") != "")
        .unique()
        .with_row_index("form")
        .with_columns(entry=col("listed").str.split(","))
        .explode("entry")
        .with_columns(entry.str.strip_chars())
        .with_columns(entry.str.strip_suffix(")").str.splitn("(", 2).struct.unnest())
        .rename({"field_0": "site", "field_1": "mass"})
        .with_columns(
            end=pl.when(is_n_term).then(0).otherwise(place.fill_null(sequence.str.len_chars())),
            mark=pl.when(is_n_term)
            .then(pl.format("[{}]-", shift))
            .when(is_c_term)
            .then(pl.format("-[{}]", shift))
            .when(place.is_not_null() & mass.is_not_null())
            .then(pl.format("[{}]", shift))
            .otherwise(pl.format("[{}]", entry)),
        )
        .sort("form", "end", is_c_term, "mark")
    )
    # Each mark is written after the residues since the previous one.
    start = pl.when(col("form") == col("form").shift()).then(col("end").shift()).otherwise(0)
    forms = (
        marks.with_columns(piece=sequence.str.slice(start, col("end") - start) + col("mark"))
        .group_by("form")
        .agg("piece", col("sequence", "listed", "end").last())
        .select(
            "sequence", "listed", form=col("piece").list.join("") + sequence.str.slice(col("end"))
        )
    )
    joined = table.join(forms, on=["sequence", "listed"], how="left", maintain_order="left")
    return joined.select("form").collect(engine="in-memory").to_series()
