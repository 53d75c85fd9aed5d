"""A finished cohort, whose stored PSMs are ranked together with those of new runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.job import Job
from batchbrew.engine.store import Piece, Store, TablePart
from batchbrew.engine.tasks import expected_bytes
from batchbrew.errors import listing, require
from batchbrew.formats.io import file_names
from batchbrew.formats.io.paths import PathLike, as_path
from batchbrew.formats.io.sources import Source, find_sources, with_names
from batchbrew.formats.psms import carried
from batchbrew.formats.psms.canonical import IDENTIFIERS
from batchbrew.formats.psms.precursors import PRECURSOR_COLUMNS
from batchbrew.formats.results import documents, output
from batchbrew.formats.tables import parquet
from batchbrew.formats.tables.batch import Dtypes
from batchbrew.formats.tables.cells import LIST_SEPARATOR
from batchbrew.rescoring.cohorts.membership import Members
from batchbrew.rescoring.cohorts.repeats import refuse_repeats
from batchbrew.rescoring.input.ingest import Input
from batchbrew.rescoring.levels.keys import with_level_keys
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.runs import CONTEXT_COLUMNS
from batchbrew.rescoring.training.model import FILE_NAME, Model
from batchbrew.stats.hashing import hash_repetitive_text, hash_text

_BYTES_PER_WINNER = 250


@dataclass
class StoredCohort:
    summary: dict[str, Any]
    model: Model
    runs: pl.DataFrame
    parts: list[Source]
    written: Source
    """The summary's file, which changes when another job replaces the cohort."""
    members: Members

    @classmethod
    def open(cls, location: PathLike) -> "StoredCohort":
        folder = as_path(location)
        output.OutputFolder(folder, "parquet").recover()
        written = Source.at(folder / output.SUMMARY)
        summary = documents.load(written.path, "result", output.FORMAT_VERSION)
        files = _table_files(folder, summary)
        require(
            summary["job"] == "rescore" and summary["inputs"] and "psms" in files,
            f"{folder} cannot be extended: only a result that rescore made from files, with "
            '`format="parquet"`, can. Rescore all files together, without `extend`.',
        )
        runs = (
            parquet.scan(files["runs"][0])
            .select("run", "n_matches", "n_decoys", CONTEXT_COLUMNS)
            .collect()
        )
        runs = runs.insert_column(0, pl.Series("run_key", hash_text(runs["run"])))
        if "n_rows" not in summary:  # results of the first release did not count these
            n_psms = pl.concat(map(parquet.scan, files["psms"])).select(pl.len()).collect().item()
            summary |= {"n_rows": summary["n_matches"], "n_spectra": n_psms, "n_relabelled": 0}
        parts, members = find_sources(files["psms"]), Members.of(summary, written)
        return cls(summary, Model.load(folder), runs, parts, written, members)

    @property
    def folder(self) -> Path:
        return self.written.path.parent

    @property
    def fasta_files(self) -> list[str]:
        return (self.summary.get("fasta") or {}).get("files", [])

    @property
    def n_bytes(self) -> int:
        return sum(map(expected_bytes, self.parts))

    def named(self, new: Sequence[Source]) -> list[Source]:
        """New files, named so that no stored name changes."""
        stored = [*self.summary["inputs"], *self.runs["run"]]
        sources = with_names(new, {*stored, *map(file_names.stem, stored)})
        pattern = self.summary["columns"]["pair_pattern"]
        return [_with_ending_for(pattern, source) for source in sources] if pattern else sources

    def tables(self) -> dict[str, pl.LazyFrame]:
        files = _table_files(self.folder, self.summary)
        return {name: pl.concat(map(parquet.scan, paths)) for name, paths in files.items()}

    def copy(self, job: Job, summary: dict[str, Any]) -> dict[str, pl.LazyFrame]:
        """Publish the cohort as it is."""
        tables = {
            name: job.engine.map("Copying", _copy_part, paths)
            for name, paths in _table_files(self.folder, self.summary).items()
        }
        job.notes, summary["notes"] = summary["notes"], []  # shown by the job that made the cohort
        return job.finish(tables, summary, {FILE_NAME: self.model.encode()})

    def joined_runs(self, new_runs: pl.DataFrame) -> pl.DataFrame:
        both = new_runs.join(self.runs, on="run_key", how="semi")["run"]
        require(
            both.is_empty(),
            f"The cohort already has the runs {listing(both)}. Leave them out, or rename them.",
        )
        return pl.concat([self.runs, new_runs], how="diagonal").sort("run")

    def with_its_columns(self, data: Input) -> Input:
        """Give the new runs the optional columns of the stored ones, such as the charge."""
        stored = parquet.scan(self.parts[0].path).collect_schema()
        names = (*PRECURSOR_COLUMNS, *self.summary["columns"].get("keep", ()))
        types = {name: stored[name] for name in names if name in stored}
        notes = list(data.notes)
        if ("charge" in types) != ("charge" in data.carried):
            lacking = "new" if "charge" in types else "stored"
            notes.append(f"The {lacking} runs have no charge, so they give no precursors.")
        return replace(data, carried=carried.common_types([types, data.carried]), notes=notes)

    def with_new(self, new: Dataset, data: Input, settings: Settings) -> Dataset:
        """The stored winners, and those of new runs."""
        engine, slices = new.engine, []
        for part in self.parts:
            with parquet.reading(part):
                rows = parquet.scan(part.path).select(pl.len()).collect().item()
            step = -(-rows // -(-rows * _BYTES_PER_WINNER // engine.budget.largest_partition))
            slices += [(part, first, step) for first in range(0, rows, step)]
        results = engine.map(
            "Reading the cohort", _read_winners, slices, settings=settings, types=data.carried
        )
        # If no run is spread over two slices, each slice holds its runs whole.
        are_whole = sum(n_runs for _, n_runs in results) == self.runs.height
        stored = Dataset.of(engine, [piece for piece, _ in results], ["run_key"] * are_whole)
        refuse_repeats(stored, new, data.runs, bool(self.model.runs))
        return stored + new


def _table_files(folder: Path, summary: dict[str, Any]) -> dict[str, list[Path]]:
    tables: dict[str, list[Path]] = {}
    for file in summary["files"]:
        if "/" in file:
            tables.setdefault(file.partition("/")[0], []).append(folder / file)
    return tables


def _with_ending_for(pattern: str, source: Source) -> Source:
    """Keep the file's ending in the run name if the cohort's `pair_pattern` only matches so."""
    file = source.path.name
    whole = source.name + file[len(file_names.stem(file)) :]
    needs_ending = re.search(pattern, whole) and not re.search(pattern, source.name)
    return replace(source, name=whole) if needs_ending else source


def _copy_part(path: Path, store: Store) -> TablePart:
    return store.emit(parquet.scan(path).collect())


def _read_winners(
    item: tuple[Source, int, int], store: Store, settings: Settings, types: Dtypes
) -> tuple[Piece, int]:
    part, first, rows = item
    with parquet.reading(part):
        table = parquet.scan(part.path).slice(first, rows)
        table = table.select(
            pl.selectors.by_name(*IDENTIFIERS, "is_decoy", "score", require_all=False),
            pl.selectors.by_name(*types, require_all=False).name.prefix(carried.PREFIX),
        )
        winners = (
            table.with_columns(pl.col("proteins").list.join(LIST_SEPARATOR)).collect().rechunk()
        )
    winners = winners.with_columns(
        run_key=hash_repetitive_text(winners["run"]),
        peptidoform_key=hash_text(winners["peptidoform"]),
        peptide_key=hash_text(winners["peptide"]),
    )
    keyed = with_level_keys(carried.with_carried(winners.drop("run").lazy(), types), settings)
    return store.put(keyed), winners["run_key"].n_unique()
