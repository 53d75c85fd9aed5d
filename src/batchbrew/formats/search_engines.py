"""The tables of search engines and rescorers, recognised by their columns, and their features."""

import re
from collections.abc import Collection, Iterable

import polars as pl

from batchbrew.formats.cells import LIST_SEPARATOR
from batchbrew.formats.exports import SOURCE, Export
from batchbrew.formats.peptides import DECOY_TAG, MODIFICATION

_NEUTRON = 1.003355
_IS_PROBABILITY = re.compile(r"expect$|[ep][- _]?value$", re.IGNORECASE)
_HAS_SEEN_LABELS = re.compile(
    r"q[- _]?val|fdr|(^|[^a-z])pep$|posterior|prophet|percolator|decoy|(protein|peptid\w+)_score",
    re.IGNORECASE,
)
col = pl.col


def recognise(
    columns: Collection[str], numeric: Collection[str], decoy_pattern: str | None
) -> Export | None:
    names = set(columns)
    tag = decoy_pattern or DECOY_TAG
    if {"hyperscore", "delta_next", "scannr", "poisson"} <= names:
        export = _sage()
    elif {"peptidoform", "spectrum_id", "protein_list", "precursor_mz"} <= names:
        export = _psm_utils(numeric)
    elif {"scan", "sequence", "protein id"} <= names:
        export = _crux(names, numeric, tag)
    elif {"PSMId", "q-value", "proteinIds"} <= names:
        export = _percolator(names, tag)
    elif {"xml:peptidoform", "xml:is_decoy"} <= names:
        export = _xml(numeric, tag)
    else:
        return None
    return export.within(names)


def _scores(columns: Iterable[str]) -> dict[str, pl.Expr]:
    """E-values and p-values go on a log scale. What an earlier rescoring wrote is left out."""
    scores = {}
    for name in columns:
        if _IS_PROBABILITY.search(name) and not re.search("log|^ln", name, re.IGNORECASE):
            scores[f"-log10({name})"] = -col(name).clip(1e-300).log10()
        elif not _HAS_SEEN_LABELS.search(name):
            scores[name] = col(name)
    return scores


def _charges(charge: pl.Expr) -> dict[str, pl.Expr]:
    return {f"charge{z}": (charge.clip(1, 4) == z).cast(pl.Float64) for z in (1, 2, 3, 4)}


def _length(peptidoform: pl.Expr) -> pl.Expr:
    return peptidoform.str.replace_all(MODIFICATION, "").str.len_bytes()


def _mass_errors(observed: pl.Expr, calculated: pl.Expr) -> dict[str, pl.Expr]:
    isotope = ((observed - calculated) / _NEUTRON).round()
    ppm = (observed - calculated - isotope * _NEUTRON) / observed * 1e6
    return {
        "mass": observed,
        "isotope_error": isotope.abs(),
        "ppm": ppm,
        "log_abs_ppm": ppm.abs().log1p(),
    }


def _all_tagged(proteins: pl.Expr, tag: str) -> pl.Expr:
    tagged = proteins.str.split(LIST_SEPARATOR).list.eval(pl.element().str.contains(tag))
    return tagged.list.all().fill_null(False)


def _sage() -> Export:
    plain = ["rank", "peptide_len", "missed_cleavages", "isotope_error", "fragment_ppm"]
    plain += ["delta_mobility", "matched_peaks", "longest_b", "longest_y", "longest_y_pct"]
    skewed = ["hyperscore", "delta_next", "delta_best", "precursor_ppm", "poisson"]
    skewed += ["matched_intensity_pct", "scored_candidates"]
    numbers = {name: col(name) for name in plain}
    numbers |= {f"log({name})": col(name).abs().log1p() for name in skewed}
    numbers["sqrt(delta_rt_model)"] = col("delta_rt_model").abs().sqrt()
    return Export({}, numbers | _charges(col("charge")))


def _psm_utils(numeric: Collection[str]) -> Export:
    # protein_list is a Python list of FASTA headers, whose first words are the accessions.
    entries = col("protein_list").str.extract_all(r"""'[^']*'|"[^"]*\"""")
    accessions = entries.list.eval(pl.element().str.extract(r"""^.([^\s'"]*)"""))
    bare = col("peptidoform").str.replace(r"/\d+$", "")
    given = [name for name in numeric if name.startswith("rescoring:")]
    scores = _scores(given or ["score", *(name for name in numeric if name.startswith("meta:"))])
    charge = col("peptidoform").str.extract(r"/(\d+)$").cast(pl.Float64)
    return Export(
        {"peptidoform": bare, "proteins": accessions.list.join(LIST_SEPARATOR)},
        scores | {"length": _length(bare), **_charges(charge)},
    )


def _crux(columns: Collection[str], numeric: Collection[str], tag: str) -> Export:
    proteins = (
        col("protein id").str.replace_all(r"\(\d+\)", "").str.replace_all(",", LIST_SEPARATOR)
    )
    text = {"proteins": proteins}
    if "target/decoy" not in columns:
        text["is_decoy"] = _all_tagged(proteins, tag)
    scores = _scores(
        name for name in numeric if re.search("score|value|^delta|rank|ions|tailor|matches/", name)
    )
    errors = _mass_errors(col("spectrum neutral mass"), col("peptide mass"))
    return Export(
        text, scores | errors | {"length": _length(col("sequence")), **_charges(col("charge"))}
    )


def _percolator(columns: Collection[str], tag: str) -> Export:
    """Targets and decoys are in two files of one run, told apart by their names or tags."""
    name = col(SOURCE).str.extract("([^/]*)$").str.to_lowercase()
    says_decoy, says_target = name.str.contains("decoy"), name.str.contains("target")
    by_tag = _all_tagged(col("proteinIds"), tag)
    run = col("filename") if "filename" in columns else col(SOURCE)
    return Export(
        {
            "psm_id": col("PSMId"),
            "spectrum_id": col("PSMId")
            .str.replace("^(target|decoy)_", "")
            .str.replace(r"^(.*[_.]\d+[_.]\d+)_-?\d+$", "$1"),
            "is_decoy": pl.when(says_decoy != says_target).then(says_decoy).otherwise(by_tag),
            "run": run.str.replace_all("(?i)[._-]?(target|decoy)s?", "")
            .str.strip_chars("._-")
            .replace("", "run"),
        }
    )


def _xml(numeric: Collection[str], tag: str) -> Export:
    text = {
        role: col(f"xml:{role}")
        for role in ("run", "spectrum_id", "psm_id", "peptidoform", "proteins")
    }
    text["is_decoy"] = (col("xml:is_decoy") == "true") | _all_tagged(col("xml:proteins"), tag)
    own = {
        "rank": col("xml:rank"),
        "length": _length(col("xml:peptidoform")),
        **_charges(col("xml:charge")),
    }
    scores = _scores(name for name in numeric if not name.startswith("xml:"))
    return Export(
        text, scores | own | _mass_errors(col("xml:observed_mass"), col("xml:calculated_mass"))
    )
