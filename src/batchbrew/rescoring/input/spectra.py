"""The first stage with whole spectra. It merges repeated rows, counts spectra, and checks that
matches with one scan number do belong to one spectrum.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from batchbrew.engine.store import Partition, Piece, Store, collect
from batchbrew.errors import InputError
from batchbrew.formats.psms.canonical import Mends
from batchbrew.rescoring.input.protein_rows import one_row_per_match
from batchbrew.rescoring.levels.competition import spectrum_keys
from batchbrew.stats.hashing import combine, uniform
from batchbrew.stats.segments import all_distinct

# Identifiers as engines build them. The first group is the run, and the second the scan.
_RUN_AND_SCAN = tuple(
    rf"^(?:target_|decoy_)?(.+){rest}$"
    for rest in (
        r"_SII_\d+_\d+_(\d+)_\d+_\d+",
        r"\.0*(\d+)\.\d+\.\d+(?:_\d+)?",
        r"[_.:-]0*(\d+)[_.:-]\d+[_.:-]-?\d+",
        r"[_.:-]0*(\d+)[_.:-]\d+",
        r"[_.:-](?:scan[=:_]?)?0*(\d+)",
        r"-(\d+)-[A-Z_\[(].*",
    )
)
_NO_RUN = r"(?i)(^|[_.:-])(rank|hit|psm|match|candidate|top)_?\d+$"
_KEYS = ("run_key", "scan_key", "exp_mass", "peptidoform_key")
_CROWDED_SCAN = 100
col = pl.col


@dataclass
class Surveyed:
    merged: Piece | None = None
    """The partition with one row per match, if it had more."""
    runs: pl.DataFrame | None = None
    """By run, the counts that turn rows into matches, spectra and scans. None if all are equal."""
    names: pl.DataFrame | None = None
    """By run and pattern: the identifiers that fit, and the scans where they name several runs."""


def survey(partition: Partition, store: Store, shares: pl.DataFrame) -> Surveyed:
    """`shares` has the share of each run's scans whose identifiers are to be compared."""
    keys = partition.read(_KEYS)
    if all_distinct(keys["scan_key"].to_numpy()):
        return Surveyed()
    matches = combine(spectrum_keys(keys), keys["peptidoform_key"].to_numpy())
    rows = None if all_distinct(matches) else partition.read().rechunk()
    merged = None if rows is None else one_row_per_match(rows, matches)
    runs = _count(keys if merged is None else merged)
    is_shared = (runs["largest_scan"] > 1).any()
    names = _compare_names(partition, keys, shares) if is_shared and shares.height else None
    if rows is None or merged is None:
        return Surveyed(None, runs, names)
    losses = [
        table.group_by("run_key").agg(
            n_merged=sign * pl.len().cast(pl.Int64),
            n_merged_decoys=sign * col("is_decoy").sum().cast(pl.Int64),
        )
        for sign, table in ((1, rows), (-1, merged))
    ]
    return Surveyed(store.put(merged), pl.concat([runs, *losses], how="diagonal"), names)


def _count(matches: pl.DataFrame) -> pl.DataFrame:
    masses = col("exp_mass").fill_null(0).n_unique() if "exp_mass" in matches else pl.lit(1)
    runs = (
        matches.lazy()
        .group_by("scan_key")
        .agg(col("run_key").first(), matches=pl.len(), spectra=masses)
        .cast({"matches": pl.Int64, "spectra": pl.Int64})
        .group_by("run_key")
        .agg(
            n_losing=(col("matches") - col("spectra")).sum(),
            n_further_masses=(col("spectra") - 1).sum(),
            largest_scan=col("matches").max(),
        )
    )
    return collect(runs, matches.height)


def _compare_names(partition: Partition, keys: pl.DataFrame, shares: pl.DataFrame) -> pl.DataFrame:
    share = keys["run_key"].replace_strict(shares["run_key"], shares["share"], default=0.0)
    is_drawn = uniform(keys["scan_key"].to_numpy(), 0, "identifiers") < share.to_numpy()
    drawn = partition.read((*_KEYS, "psm_id", "spectrum_id", "is_decoy")).filter(is_drawn)
    drawn = drawn.filter(col("scan_key").is_duplicated())
    # A precursor mass that two rows share shows that they are one spectrum, whatever their names.
    masses = col("exp_mass") if "exp_mass" in drawn else pl.lit(0.0)
    are_apart = (masses.n_unique() > 1) | (masses.fill_null(0).max() == 0)
    queries = [
        drawn.lazy()
        .with_columns(parts=col("psm_id").str.extract_groups(pattern))
        .with_columns(name=col("parts").struct[0], scan=col("parts").struct[1])
        .group_by("run_key", "scan_key", "is_decoy")
        .agg(
            n_rows=pl.len(),
            n_fitting=(
                (col("scan") == col("spectrum_id")) & ~col("name").str.contains(_NO_RUN)
            ).sum(),
            n_disputed=(col("name").n_unique() > 1) & are_apart,
        )
        .group_by("run_key")
        .agg(col("^n_.*$").sum())
        .with_columns(pattern=pl.lit(place))
        for place, pattern in enumerate(_RUN_AND_SCAN)
    ]
    return pl.concat(queries).collect()


def run_counts(runs: pl.DataFrame, surveyed: Sequence[Surveyed]) -> pl.DataFrame:
    """`runs` with its matches as merged, and its numbers of rows, spectra and scans."""
    added = ("n_merged", "n_merged_decoys", "n_losing", "n_further_masses")
    schema = {"run_key": pl.UInt64, **dict.fromkeys((*added, "largest_scan"), pl.Int64)}
    parts = [pl.DataFrame(schema=schema), *(s.runs for s in surveyed if s.runs is not None)]
    found = pl.concat(parts, how="diagonal").group_by("run_key")
    return (
        runs.join(found.agg(col(added).sum(), col("largest_scan").max()), "run_key", "left")
        .fill_null(0)
        .with_columns(
            n_rows="n_matches",
            n_matches=col("n_matches") - col("n_merged"),
            n_decoys=col("n_decoys") - col("n_merged_decoys"),
            n_spectra=col("n_matches") - col("n_merged") - col("n_losing"),
        )
        .with_columns(n_scans=col("n_spectra") - col("n_further_masses"))
        .sort("run")
    )


def mend_keys(
    counts: pl.DataFrame, runs: pl.DataFrame, surveyed: Sequence[Surveyed], mends: Mends
) -> Mends:
    """Corrections to what tells spectra apart: mass and run. `counts` is by source and run."""
    sources = counts.select("run_key", "source")
    is_peptides = (col("n_peptide_masses") >= 0.99 * col("n_rows")) & (col("n_further_masses") > 0)
    massless = {*mends.peptide_masses, *runs.filter(is_peptides).join(sources, "run_key")["source"]}
    patterns = _run_patterns(surveyed, sources)
    # Without true masses, nothing confirms that the identifiers name different runs. Such a file
    # stays one run, since too much competition only loses matches.
    return replace(
        mends,
        peptide_masses=tuple(sorted(massless)),
        doubtful_runs=tuple(sorted({*mends.doubtful_runs, *(massless & patterns.keys())})),
        run_patterns={s: p for s, p in patterns.items() if s not in massless}
        | {**mends.run_patterns},
    )


def _run_patterns(surveyed: Sequence[Surveyed], sources: pl.DataFrame) -> dict[str, str]:
    """For each source whose identifiers name several runs, the regex that finds them."""
    tables = [part.names for part in surveyed if part.names is not None]
    if not tables:
        return {}
    disputed = (
        pl.concat(tables)
        .group_by("run_key", "pattern")
        .sum()
        .filter(col("n_fitting") >= 0.9 * col("n_rows"), col("n_disputed") > 0)
        .join(sources, "run_key")
        .group_by("source")
        .agg(col("pattern").min())
        .sort("source")
    )
    return {source: _RUN_AND_SCAN[place] for source, place in disputed.iter_rows()}


def refuse_crowded_scans(runs: pl.DataFrame, roles: Mapping[str, str], where: str) -> None:
    """A placeholder in the scan column would make one spectrum of many."""
    largest = col("largest_scan")
    usual = (col("n_matches") - largest) / (col("n_scans") - 1).clip(1)
    crowded = runs.filter(largest >= _CROWDED_SCAN, largest > _CROWDED_SCAN * usual)
    if crowded.height:
        run = crowded.row(0, named=True)
        other = roles.get("psm_id", roles["spectrum_id"])
        example = f", such as {other!r} if each spectrum has one value there"
        raise InputError(
            f"{where}: {run['largest_scan']:,} of the {run['n_matches']:,} matches of run "
            f"{run['run']!r} have the same value in column {roles['spectrum_id']!r}, so they would "
            "be one spectrum. Name the column that tells spectra apart with `spectrum_id_col`"
            f"{example * (other != roles['spectrum_id'])}."
        )
