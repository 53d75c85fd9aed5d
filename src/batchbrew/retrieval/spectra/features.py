"""The features of a study, each with one spectrum that is merged from all of its own."""

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.formats.molecules.peak_lists import FAULT
from batchbrew.formats.molecules.spectra import MS1
from batchbrew.retrieval.spectra.adducts import TOLERANCE_FLOOR_MZ

# The records of one feature lie closer together than this.
_PRECURSOR_GAP, _MINUTES_GAP = 0.05, 1.0
_PEAKS = ("mzs", "intensities")
_MEASURED = ("precursor_mz", "retention_time")
_STEM, _IS_STATED, _GROUP, _OWN = "__stem", "__is_stated", "__group", "__own"
col = pl.col
is_faulty, is_stated = col(FAULT).is_not_null(), col(_IS_STATED)


def merged_features(spectra: Dataset, faulty: Dataset, fragment_ppm: float) -> Dataset:
    """A row per feature in the canonical columns, and `n_spectra`, which counts those with peaks.

    `spectrum_id` equals `feature_id`, which is the stated one or else the spectrum's id. Different
    features that would share an id become "7 (1)", "7 (2)" and so on, in the order of their m/z.
    """
    # The schema comes from a stage, since a resumed job may have deleted the input's pieces.
    empty = spectra.map(pl.LazyFrame.clear).collect("Finding columns")
    records = spectra.map(_keyed, like=empty) + faulty.map(_keyed, like=empty)
    together = records.by_key("Gathering features", _STEM)
    merged = together.map(_features, columns=empty.columns, ppm=fragment_ppm)
    stored = merged.checkpoint("Merging features")
    return Dataset(stored.engine, stored.partitions, leases=stored.leases)


def _keyed(rows: pl.LazyFrame, like: pl.DataFrame) -> pl.LazyFrame:
    """Records that could end up with the same id get the same `_STEM`."""
    like = like.with_columns(pl.lit(None, pl.String).alias(FAULT))
    rows = pl.concat([like.lazy(), rows], how="diagonal_relaxed").select(like.columns)
    is_ms1, name = col(FAULT).eq_missing(MS1), col("spectrum_id")
    return (
        # An MS1 scan with neither a feature nor a precursor is a survey scan, not a feature.
        rows.filter(~is_ms1 | col("feature_id").is_not_null() | col("precursor_mz").is_not_null())
        .with_columns(
            col("feature_id").is_not_null().alias(_IS_STATED),
            col("feature_id").fill_null(
                pl.when(is_ms1).then(name.str.replace(r"#\d+$", "")).otherwise(name)
            ),
        )
        .with_columns(col("feature_id").str.replace(r"( \(\d+\))+$", "").alias(_STEM))
    )


def _features(rows: pl.LazyFrame, columns: list[str], ppm: float) -> pl.DataFrame:
    carried = [c for c in columns if c not in ("spectrum_id", *_PEAKS, *_MEASURED)]
    records = _grouped(rows.collect(engine="in-memory"))
    # The order decides between records that disagree, so it rests on their content alone.
    described = records.drop(_PEAKS).sort(_GROUP, is_faulty, *_MEASURED, *carried, nulls_last=True)
    features = described.group_by(_GROUP, maintain_order=True).agg(
        col(*carried, _IS_STATED).first(ignore_nulls=True),
        *(col(c).filter(~is_faulty).median().fill_null(col(c).median()) for c in _MEASURED),
    )
    return (
        _named(features)
        .join(merged_peaks(records, _GROUP, ppm), on=_GROUP, how="left")
        .with_columns(col(_PEAKS).fill_null([]), col("n_spectra").fill_null(0))
        .select(*columns, "n_spectra")
        .sort("run", "feature_id")
    )


def _grouped(records: pl.DataFrame) -> pl.DataFrame:
    """Number the features. Concatenated exports reuse ids, so m/z, polarity and time part them."""
    is_ms1 = col(FAULT).eq_missing(MS1)
    has_ms2 = (~is_ms1).any().over("run", "feature_id")
    records = records.filter(is_stated | ~is_ms1 | ~has_ms2)
    own = pl.when(~is_stated).then("spectrum_id").alias(_OWN)
    records = records.with_columns(pl.struct("run", "feature_id", own).rank("dense").alias(_GROUP))
    sign = pl.coalesce(
        col("adduct").str.extract(r"\]\d?([+-])"),
        col("ionmode").replace_strict({"positive": "+", "negative": "-"}, default=None),
        col("charge").str.extract("([+-])"),
    )
    # Many exports write "1+" whatever the polarity, so it yields to an ion mode or an adduct.
    is_firm = col("ionmode").is_not_null() | col("adduct").str.contains(r"\]\d?[+-]")
    is_weak = is_faulty | (~is_firm.fill_null(False) & is_firm.any().over(_GROUP) & (sign == "+"))
    polarity = pl.when(~is_weak.fill_null(False)).then((sign == "+").cast(pl.Int8))
    records = _parted(records, col("precursor_mz"), _PRECURSOR_GAP)
    records = _parted(records, polarity, 0)
    return _parted(records, col("retention_time"), _MINUTES_GAP)


def _parted(records: pl.DataFrame, value: pl.Expr, gap: float) -> pl.DataFrame:
    """Divide the groups wherever `value` jumps by more than `gap`.

    A record without a value stays in its group, unless that is divided. Then it forms its own, or
    is dropped if it is faulty.
    """
    value, known = value.alias(_OWN), col(_OWN)
    records = records.with_columns(value).sort(_GROUP, _OWN, nulls_last=True)
    is_first = col(_GROUP).ne_missing(col(_GROUP).shift())
    jumps = ~is_first & (known.diff() > gap).fill_null(False)
    records = records.with_columns(__jumps=jumps).with_columns(
        __is_loose=known.is_null() & col("__jumps").any().over(_GROUP)
    )
    is_loose = col("__is_loose")
    starts = is_first | col("__jumps") | is_loose
    return records.filter(~(is_loose & is_faulty)).with_columns(starts.cum_sum().alias(_GROUP))


def _named(features: pl.DataFrame) -> pl.DataFrame:
    """Number the features that share an id.

    If only one of them states the id, that one keeps it.
    """
    name, key = col("feature_id"), ("run", "feature_id")
    features = features.sort(*_MEASURED, _GROUP, nulls_last=True)
    while features.select(key).is_duplicated().any():
        keeps = (pl.len().over(key) == 1) | (is_stated & (is_stated.sum().over(key) == 1))
        number = (~col(_OWN)).cum_sum().over(key)
        features = features.with_columns(keeps.alias(_OWN)).with_columns(
            pl.when(_OWN).then(name).otherwise(pl.format("{} ({})", name, number)),
            is_stated & col(_OWN),
        )
    return features.with_columns(spectrum_id=name)


def merged_peaks(records: pl.DataFrame, group: str, ppm: float) -> pl.DataFrame:
    """Spectra count alike: each is scaled to a base peak of 1, and their mean is taken."""
    spectra = (
        records.select(group, *_PEAKS, base=col("intensities").list.max())
        .filter(col("base") > 0)
        .with_columns(n_spectra=pl.len().over(group))
    )
    is_lone, mz, height = col("n_spectra") == 1, col("mzs"), col("intensities")
    peaks = (
        spectra.filter(~is_lone)
        .explode(_PEAKS)
        .filter(height > 0)
        .select(group, "n_spectra", mz, height / col("base"))
        .sort(group, *_PEAKS)
    )
    # Summed as lists, since the order of a grouped float sum varies from run to run.
    joined = (
        _clustered(peaks, group, ppm * 1e-6)
        .group_by("peak", maintain_order=True)
        .agg(col(group, "n_spectra").first(), height, moments=mz * height)
        .with_columns(height.list.sum())
        .with_columns(height / col("n_spectra"), mzs=col("moments").list.sum() / height)
        .group_by(group, "n_spectra")
        .agg(_PEAKS)
    )
    return pl.concat([joined, spectra.filter(is_lone).select(joined.columns)])


def _clustered(peaks: pl.DataFrame, group: str, tolerance: float) -> pl.DataFrame:
    """Number the runs of close peaks. One of over twice the tolerance is cut at its widest gap."""
    mz, gap, starts = col("mzs"), col("gap"), col("starts")
    scale = mz.clip(TOLERANCE_FLOOR_MZ)
    peaks = peaks.with_columns(gap=mz.diff() / scale).with_columns(
        starts=col(group).ne_missing(col(group).shift()) | (gap > tolerance).fill_null(False)
    )
    while True:
        peaks = peaks.with_columns(peak=starts.cum_sum())
        is_wide = (mz.last() - mz.first() > 2 * tolerance * scale.first()).over("peak")
        wide = peaks.with_row_index("row").filter(is_wide & ~starts)
        if wide.is_empty():
            return peaks
        cuts = wide.filter(gap == gap.max().over("peak"))["row"]
        peaks = peaks.with_columns(peaks["starts"].scatter(cuts, True))
