"""Corrections for a second reading, where the input as a whole shows that it was misread.

They follow from counts alone, so they do not depend on how the input was partitioned.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import polars as pl

from batchbrew.errors import listing
from batchbrew.formats.psms.canonical import Mends
from batchbrew.formats.psms.layout import PsmColumns
from batchbrew.rescoring.input.parsing import Parsed
from batchbrew.rescoring.levels.decoy_tags import infer_decoy_pattern

_STRAY_SHARE = 0.01
_MOST_SHARED_DECOYS = 1 / 3
_ENOUGH_DECOYS = 30
_SEARCH_WORD = re.compile(r"(?i)[._-]?(target|decoy)s?")
# As batchbrew, Spark, Dask, DuckDB and Polars name them.
_DATASET_PART = re.compile(r"[/\\](part[.-]\d[^/\\]*|data_\d+|0\d{7})\.parquet$")
col = pl.col


def mend_reading(
    parsed: Parsed, counts: pl.DataFrame, paths: Mapping[str, str], asked: PsmColumns, mends: Mends
) -> Mends:
    """Labels are mended before runs, since the labels show which files are a target-decoy pair."""
    if strays := _with_stray_text(parsed):
        return replace(mends, numeric=strays)  # the next reading then fails, naming the line
    if (labelled := _mend_labels(parsed, counts, asked, mends)) != mends:
        return labelled
    return mends if asked.names("run") else replace(mends, run_names=_distinct_runs(counts, paths))


def _with_stray_text(parsed: Parsed) -> tuple[str, ...]:
    """A little text among numbers is damage. More of it makes a column of text."""
    return tuple(
        name
        for name, texts in parsed.texts.items()
        if texts <= min(numbers := parsed.numbers[name], max(_STRAY_SHARE * numbers, 2))
    )


def _mend_labels(parsed: Parsed, counts: pl.DataFrame, asked: PsmColumns, mends: Mends) -> Mends:
    sources = counts.group_by("source").agg(col("^n_.*$").sum()).sort("source")
    given = col("n_decoys") + col("n_relabelled")
    if not sources.select(given.sum()).item():
        has_both = any({"is_decoy", "proteins"} <= set(layout.roles) for layout in parsed.layouts)
        return replace(mends, labels_from_tag=has_both and bool(asked.decoy_pattern))
    is_unknown = 2 * sources["n_untagged"].sum() > sources["n_decoys"].sum()
    if is_unknown and not (asked.decoy_pattern or mends.tag) and (tag := _unusual_tag(parsed)):
        return replace(mends, tag=tag)
    # Few decoys are also in a target protein. If many seem to be, trust the labels over the lists.
    standing = (col("n_relabelled") > _MOST_SHARED_DECOYS * given) & (given >= _ENOUGH_DECOYS)
    tagged = col("n_untagged").is_between(1, 0.15 * given)

    def grown(known: tuple[str, ...], found: pl.Expr) -> tuple[str, ...]:
        return tuple(sorted({*known, *sources.filter(found)["source"]}))

    return replace(
        mends,
        standing_labels=grown(mends.standing_labels, standing),
        tagged_decoys=grown(mends.tagged_decoys, tagged),
    )


def _unusual_tag(parsed: Parsed) -> str | None:
    lists = pl.concat(parsed.lists).filter(col("proteins") != "")
    return infer_decoy_pattern(*(lists.filter(is_decoy=f)["proteins"] for f in (True, False)))


def _distinct_runs(counts: pl.DataFrame, paths: Mapping[str, str]) -> dict[str, str]:
    """New names for runs that several files name alike, by `source<tab>run`.

    Files share a run only as the targets and the decoys of one search, or as parts of a dataset.
    """
    names = {}
    n_runs = Counter(counts["source"])
    shared = counts.filter(col("given_run").is_duplicated()).sort("given_run", "source")
    for (run,), holders in shared.group_by("given_run", maintain_order=True):
        searches = dict(_searches(holders))
        datasets = {_DATASET_PART.sub("", paths[source]) for source in searches}
        if len(set(searches.values())) > 1 and len(datasets) > 1:
            for source, search in searches.items():
                is_lone = n_runs[source] == 1 and search.rpartition("/")[2] in run
                names[f"{source}\t{run}"] = search if is_lone else f"{search}/{run}"
    return names


def _searches(holders: pl.DataFrame) -> Iterator[tuple[str, str]]:
    """Each source with the name of its search, which a target file and its decoy file share."""
    share = (col("n_decoys") + col("n_relabelled")) / col("n_matches")
    half = pl.when(share == 0).then(pl.lit("target")).when(share > 0.9).then(pl.lit("decoy"))
    halves = dict(holders.select("source", half).iter_rows())
    alike = defaultdict(list)
    for source in halves:
        alike[_SEARCH_WORD.sub("", source).strip("._-") if len(halves) > 2 else ""].append(source)
    for name, sources in alike.items():
        is_pair = {halves[source] for source in sources} == {"target", "decoy"}
        yield from ((source, name if is_pair else source) for source in sources)


def mend_notes(mends: Mends) -> list[str]:
    notes = []
    if mends.labels_from_tag:
        notes.append(
            "The label column marks no decoys, so the proteins' decoy tag gave the labels."
        )
    if mends.standing_labels:
        notes.append(
            f"Over a third of the decoys of {listing(mends.standing_labels, 3)} list a protein "
            "without the decoy tag. Their labels were kept, so they count as decoys. Check the "
            "protein lists, or give the tag as `decoy_pattern`."
        )
    if mends.run_names:
        runs = dict.fromkeys(key.partition("\t")[2] for key in mends.run_names)
        notes.append(
            f"Several files name the run {listing(runs, 3)}. They were taken as separate runs, so "
            "their matches do not compete. If they are parts of one run, name the run's column "
            "with `run_col`."
        )
    if mends.run_patterns:
        notes.append(
            f"In {listing(mends.run_patterns, 3)}, matches with the same scan number have "
            "identifiers that name different runs. The runs were taken from the identifiers, so "
            "those matches do not compete. To overrule this, name the run's column with `run_col`."
        )
    if mends.peptide_masses:
        notes.append(
            f"In {listing(mends.peptide_masses, 3)}, ExpMass equals CalcMass, so it cannot tell "
            "the precursors of a scan apart. All matches of a scan compete, and the best is kept."
        )
    if mends.doubtful_runs:
        notes.append(
            f"In {listing(mends.doubtful_runs, 3)}, matches with the same scan number have "
            "identifiers that seem to name different runs. They compete all the same, so matches "
            "are lost if the file does hold several runs. Then split it, or add a column 'run'."
        )
    return notes
