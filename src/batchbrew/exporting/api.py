"""`export`: choose a result's matches, check their masses, and write them for another tool."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import polars as pl

from batchbrew.errors import as_percent, in_words, listing, require, require_choice
from batchbrew.exporting.content import Content, Format
from batchbrew.exporting.flashlfq import FLASHLFQ
from batchbrew.exporting.mass_check import check_masses, require_stated_fixed
from batchbrew.exporting.mztab import MZTAB
from batchbrew.exporting.notation import Notation, Options
from batchbrew.exporting.peptidoforms import Peptidoforms
from batchbrew.exporting.psm_utils import PSM_UTILS
from batchbrew.exporting.stored import StoredResult
from batchbrew.formats.io import paths
from batchbrew.formats.psms.engines.features import neutral_mass

FORMATS = {"flashlfq": FLASHLFQ, "mztab": MZTAB, "psm-utils": PSM_UTILS}
_PER_MINUTE = {"minutes": 1, "seconds": 60}
_OPTIONAL: dict[str, pl.DataType] = {
    "charge": pl.Int64(),
    "proteins": pl.List(pl.String),
    "razor_group": pl.String(),
    **dict.fromkeys(
        ("precursor_mz", "retention_time", "peptide_qvalue", "protein_qvalue"), pl.Float64()
    ),
}
_SUPPLIED_BY = {
    "charge": "`charge_col`",
    "retention_time": "`retention_time_col` and `time_unit`",
}
col = pl.col
logger = logging.getLogger("batchbrew")


def export(
    result: paths.PathLike,
    *,
    to: str,
    out: paths.PathLike,
    fdr: float | None = None,
    fixed: Options = None,
    modifications: Options = None,
    spectra_file: str = "{run}.mzML",
    charge_col: str | None = None,
    retention_time_col: str | None = None,
    time_unit: str | None = None,
    mass_check: bool = True,
) -> int:
    """Write the matches of a result folder for another tool, and return how many were written.

    Args:
        result: The `out` of `rescore` or `evaluate`.
        to: "flashlfq" and "mztab" get the accepted targets, "psm-utils" all matches and decoys.
        out: The file to write.
        fdr: The largest q-value. By default the result's own, and none for "psm-utils".
        fixed: Modifications that the peptides do not show, as "C=Carbamidomethyl", or "none".
        modifications: The meaning of the engine's marks, as "*=Phospho" or "K[42]=+42.0106".
        spectra_file: Each run's file of spectra, in which "{run}" stands for the run.
        charge_col: A kept column to take the charge from.
        retention_time_col: A kept column to take the time from.
        time_unit: The unit of that column: "minutes" or "seconds".
        mass_check: Whether to refuse masses that disagree with the measured precursors.
    """
    require_choice("to", to, FORMATS)
    require(fdr is None or 0 < fdr <= 1, f"`fdr` must be above 0 and at most 1, not {fdr}.")
    require(
        isinstance(result, str | os.PathLike),
        "Export reads a result's folder. Run the job with `out`, and give that folder here.",
    )
    kind, target = FORMATS[to], paths.as_path(out)
    stored = StoredResult.open(paths.as_path(result))
    inputs = [paths.as_path(own["path"]) for own in (stored.summary.get("inputs") or {}).values()]
    paths.require_writable([target], [*stored.files, *inputs])
    notation, own_fdr = Notation.of(fixed, modifications), stored.summary.get("fdr", 0.01)
    fdr = own_fdr if fdr is None and not kind.keeps_all else fdr
    psms = _chosen(_matches(stored, kind, charge_col, retention_time_col, time_unit), kind, fdr)

    # Only accepted targets can test the masses: a wrong match need not fit its precursor.
    is_sure = ~col("is_decoy") & (col("qvalue") <= own_fdr) & (col("precursor_mz") > 0)
    observed = pl.when(is_sure).then(neutral_mass(col("precursor_mz"), col("charge")))
    distinct = psms.group_by("peptidoform").agg(observed=observed.min()).collect(engine="streaming")
    require(
        distinct.height,
        f"No match of {stored.folder} passes {as_percent(fdr or 1)} FDR, so there is nothing to "
        "write. To export less certain matches, raise `fdr`; report.html has the best q-values.",
    )
    forms, measured = Peptidoforms.read(distinct["peptidoform"], notation), distinct.drop_nulls()
    if mass_check and measured.height:
        check_masses(forms, measured)
    else:
        require_stated_fixed(forms, notation)

    psms = psms.join(forms.table.lazy(), "peptidoform", maintain_order="left")
    runs, n_written = _complete_runs(psms, kind)
    require(
        "{run}" in spectra_file or len(runs) == 1,
        "The result has several runs, so `spectra_file` needs {run} in it.",
    )
    psms = psms.drop_nulls(kind.needs) if kind.needs else psms
    with _output_file(target) as stream:
        kind.write(Content(stored, psms, forms, runs, fdr, spectra_file), stream)
    return n_written


def _matches(
    stored: StoredResult, kind: Format, charge: str | None, time: str | None, unit: str | None
) -> pl.LazyFrame:
    """The stored PSMs with every column that a format may use, null where the result lacks it."""
    psms = stored.table("psms")
    assert psms is not None
    present = psms.collect_schema().names()
    for name in filter(None, (charge, time, "peptidoform", "spectrum_id", "run")):
        require(
            name in present,
            f"The PSMs of {stored.folder} have no column {name!r}, only {listing(present, 30)}. "
            "To carry over a column of the input, run the job again with `keep`.",
        )
    require(bool(time) == bool(unit), "Give `retention_time_col` and `time_unit` together.")
    if "group_qvalue" in present:  # so that the export has the matches that the job accepted
        psms = psms.with_columns(qvalue="group_qvalue")
    if charge:
        psms = psms.with_columns(charge=col(charge).cast(pl.Float64, strict=False))
    if time and unit:
        require_choice("time_unit", unit, _PER_MINUTE)
        minutes = col(time).cast(pl.Float64, strict=False) / _PER_MINUTE[unit]
        psms = psms.with_columns(retention_time=minutes)
    present = psms.collect_schema().names()
    for name, options in _SUPPLIED_BY.items():
        require(
            name in present or name not in kind.needs,
            f"This format needs each match's {name.replace('_', ' ')}, which {stored.folder} "
            'lacks. If the input has such a column, run the job again with `keep="COLUMN"`, and '
            f"name it here with {options}. If not, rescore an output of the search that has it, "
            'such as pepXML or mzIdentML, or export with `to="mztab"`.',
        )
    return psms.with_columns(
        (col(name) if name in present else pl.lit(None)).cast(dtype, strict=False).alias(name)
        for name, dtype in _OPTIONAL.items()
    ).with_columns(col("charge").replace(0, None), col("retention_time").fill_nan(None))


def _chosen(psms: pl.LazyFrame, kind: Format, fdr: float | None) -> pl.LazyFrame:
    if fdr is not None:
        psms = psms.filter(col(name).fill_null(0) <= fdr for name in kind.filters)
    return psms if kind.keeps_all else psms.filter(~col("is_decoy"))


def _complete_runs(psms: pl.LazyFrame, kind: Format) -> tuple[list[str], int]:
    """The runs, and the number of matches that have all that the format needs."""
    is_whole = pl.all_horizontal(col("run", *kind.needs).is_not_null())
    counts = psms.group_by("run").agg(n=pl.len(), whole=is_whole.sum()).collect(engine="streaming")
    n_all, n_whole = int(counts["n"].sum()), int(counts["whole"].sum())
    if n_whole < n_all:
        needs = in_words((name.replace("_", " ") for name in kind.needs), "or")
        lacking = f"{n_all - n_whole:,} of {n_all:,} matches have no {needs}"
        remedy = "If a kept column has it, name that with `charge_col` or `retention_time_col`."
        empty = counts.filter(whole=0)["run"].sort()
        require(empty.is_empty(), f"{lacking}, among them all of {listing(empty)}. {remedy}")
        logger.warning(f"{lacking}, which this format needs, so they are left out. {remedy}")
    return counts["run"].sort().to_list(), n_whole


@contextmanager
def _output_file(target: Path) -> Iterator[IO[bytes]]:
    """A file appears only once it is complete. A pipe or a device is written to directly."""
    if paths.is_local(target) and target.exists() and not target.is_file():
        with paths.writing(target) as stream:
            yield stream
    else:
        with paths.draft_of(paths.resolved(target)) as draft, paths.writing(draft) as stream:
            yield stream
