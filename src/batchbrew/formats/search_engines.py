"""The tables of search engines and rescorers, recognised by their columns, and their features."""

import re
from collections.abc import Collection, Iterable

import polars as pl

from batchbrew.formats.batch import Header
from batchbrew.formats.cells import LIST_SEPARATOR
from batchbrew.formats.exports import SOURCE, Export
from batchbrew.formats.peptides import MODIFICATION

SIGNS: tuple[str, ...] = ()
"""Column names by which a tool's header line is found, besides the usual ones."""
_NEUTRON = 1.003355
_HAS_SEEN_LABELS = re.compile(r"(protein|peptid\w+)_score", re.IGNORECASE)
col = pl.col


def recognise(header: Header) -> Export | None:
    columns, names = header.columns, set(header.columns)
    if {"hyperscore", "delta_next", "scannr", "poisson"} <= names:
        export = _sage()
    elif {"peptidoform", "spectrum_id", "protein_list", "precursor_mz"} <= names:
        export = _psm_utils(columns)
    elif {"scan", "sequence", "protein id"} <= names:
        export = _crux(columns)
    elif {"PSMId", "q-value", "proteinIds"} <= names:
        export = _percolator(names)
    elif {"xml:peptidoform", "xml:is_decoy"} <= names:
        export = _xml(columns)
    else:
        return None
    return export.within(names)


def _scores(columns: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in columns if not _HAS_SEEN_LABELS.search(name))


def _charges(charge: pl.Expr) -> dict[str, pl.Expr]:
    return {f"charge{z}": (charge.clip(1, 4) == z).cast(pl.Float64) for z in (1, 2, 3, 4)}


def _length(peptidoform: pl.Expr) -> pl.Expr:
    return peptidoform.str.replace_all(MODIFICATION, "").str.len_bytes()


def _mass_errors(observed: pl.Expr, calculated: pl.Expr) -> dict[str, pl.Expr]:
    isotope = ((observed - calculated) / _NEUTRON).round()
    ppm = (observed - calculated - isotope * _NEUTRON) / observed * 1e6
    return {
        "ExpMass": observed,
        "mass": observed,
        "isotope_error": isotope.abs(),
        "ppm": ppm,
        "log_abs_ppm": ppm.abs().log1p(),
    }


def _sage() -> Export:
    plain = ["rank", "peptide_len", "missed_cleavages", "isotope_error", "fragment_ppm"]
    plain += ["delta_mobility", "matched_peaks", "longest_b", "longest_y", "longest_y_pct"]
    skewed = ["hyperscore", "delta_next", "delta_best", "precursor_ppm", "poisson"]
    skewed += ["matched_intensity_pct", "scored_candidates"]
    numbers = {name: col(name) for name in plain}
    numbers |= {f"log({name})": col(name).abs().log1p() for name in skewed}
    numbers["sqrt(delta_rt_model)"] = col("delta_rt_model").abs().sqrt()
    return Export({}, numbers | _charges(col("charge")))


def _psm_utils(columns: Collection[str]) -> Export:
    # protein_list is a Python list of FASTA headers, whose first words are the accessions.
    entries = col("protein_list").str.extract_all(r"""'[^']*'|"[^"]*\"""")
    accessions = entries.list.eval(pl.element().str.extract(r"""^.([^\s'"]*)"""))
    bare = col("peptidoform").str.replace(r"/\d+$", "")
    given = [name for name in columns if name.startswith("rescoring:")]
    scores = _scores(given or ["score", *(name for name in columns if name.startswith("meta:"))])
    charge = col("peptidoform").str.extract(r"/(\d+)$").cast(pl.Float64)
    return Export(
        {"peptidoform": bare, "proteins": accessions.list.join(LIST_SEPARATOR)},
        {"length": _length(bare), **_charges(charge)},
        scores,
    )


def _crux(columns: Collection[str]) -> Export:
    proteins = col("protein id").str.replace_all(r"\(\d+\)", "")
    scores = _scores(
        name for name in columns if re.search("score|value|^delta|rank|ions|tailor|matches/", name)
    )
    errors = _mass_errors(col("spectrum neutral mass"), col("peptide mass"))
    return Export(
        {"proteins": proteins},
        errors | {"length": _length(col("sequence")), **_charges(col("charge"))},
        scores,
    )


def _percolator(columns: Collection[str]) -> Export:
    """Targets and decoys are in two files of one run, told apart by their names or tags."""
    name = col(SOURCE).str.extract("([^/]*)$").str.to_lowercase()
    says_decoy, says_target = name.str.contains("decoy"), name.str.contains("target")
    run = col("filename") if "filename" in columns else col(SOURCE)
    return Export(
        {
            "psm_id": col("PSMId"),
            "spectrum_id": col("PSMId")
            .str.replace("^(target|decoy)_", "")
            .str.replace(r"^(.*[_.]\d+[_.]\d+)_-?\d+$", "$1"),
            "is_decoy": pl.when(says_decoy != says_target).then(says_decoy),
            "run": run.str.replace_all("(?i)[._-]?(target|decoy)s?", "")
            .str.strip_chars("._-")
            .replace("", "run"),
        }
    )


def _xml(columns: Collection[str]) -> Export:
    text = {
        role: col(f"xml:{role}")
        for role in ("run", "spectrum_id", "psm_id", "peptidoform", "proteins")
    }
    text["is_decoy"] = pl.when(col("xml:is_decoy") == "true").then(True)
    own = {
        "rank": col("xml:rank"),
        "length": _length(col("xml:peptidoform")),
        **_charges(col("xml:charge")),
    }
    scores = _scores(name for name in columns if not name.startswith("xml:"))
    errors = _mass_errors(col("xml:observed_mass"), col("xml:calculated_mass"))
    return Export(text, own | errors, scores)
