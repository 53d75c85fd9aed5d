"""What the jobs on spectra share: reading them, and accounting for those that are left out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from batchbrew.engine.job import Job, JobOptions, start_job
from batchbrew.engine.store import TablePart
from batchbrew.errors import listing, require
from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.io.sources import SPECTRA, find_sources
from batchbrew.formats.molecules.peak_lists import FAULT
from batchbrew.formats.tables.frames import is_frame, like
from batchbrew.retrieval.spectra.annotated import Problems, with_truth
from batchbrew.retrieval.spectra.reading import read_dataset
from batchbrew.retrieval.structures.library import Library

HAS_NO_PEAKS = pl.col("intensities").list.sum() == 0


@dataclass
class Work:
    job: Job
    given: Any
    spectra: pl.DataFrame
    library: Library
    problems: Problems

    def finish(
        self,
        tables: dict[str, list[TablePart]],
        summary: dict[str, Any],
        files: Mapping[str, bytes],
    ) -> dict[str, Any]:
        tables["problems"] = [self.job.engine.store.emit(self.problems.table())]
        summary["notes"] = self.problems.notes()
        results = self.job.finish(tables, summary, files)
        if is_frame(self.given):
            return {name: like(self.given, table.collect()) for name, table in results.items()}
        return dict(results)

    def annotated(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The spectra whose structure is known, and those structures."""
        structures = self.library.structures(self.spectra["smiles"]).drop_nulls("inchikey")
        spectra = with_truth(self.spectra, structures, self.problems)
        is_unknown = ~pl.col("smiles").is_in(structures["smiles"].implode()).fill_null(False)
        return self.problems.without(spectra, is_unknown, "it has no structure"), structures


@contextmanager
def opened(
    given: Any,
    outputs: Sequence[str],
    cache_dir: PathLike | None,
    options: JobOptions,
    extra: Sequence[str] = (),
) -> Iterator[Work]:
    sources = [] if is_frame(given) else find_sources(given, kinds=SPECTRA)
    with start_job(options, sources, (*outputs, "problems")) as job:
        library = Library(job.engine, cache_dir)
        datasets = read_dataset(job.engine, given, sources, extra)
        spectra, faulty = (dataset.collect("Reading spectra") for dataset in datasets)
        item = pl.concat_str("spectrum_id", "place", separator=", ", ignore_nulls=True)
        (problems := Problems()).skip_faulty(faulty.with_columns(item), FAULT)
        require(spectra.height, f"No spectrum can be used. {' '.join(problems.notes())}")
        yield Work(job, given, spectra.sort("run", "spectrum_id"), library, problems)


def only_fold(spectra: pl.DataFrame, fold: str) -> pl.DataFrame:
    rows = spectra.filter(pl.col("fold").str.to_lowercase() == fold.lower())
    require(
        rows.height,
        f"No spectrum has the fold {fold!r}. The folds are "
        f"{listing(spectra['fold'].unique().sort())}.",
    )
    return rows
