"""A finished cohort, whose stored winners join those of new runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Store
from batchbrew.engine.tasks import expected_bytes
from batchbrew.errors import listing, require
from batchbrew.formats import documents, output, parquet
from batchbrew.formats.cells import LIST_SEPARATOR
from batchbrew.formats.paths import PathLike, as_path
from batchbrew.formats.psms import IDENTIFIERS
from batchbrew.formats.sources import Source, find_sources, stem
from batchbrew.rescoring.model import Model
from batchbrew.rescoring.rollup import Level
from batchbrew.rescoring.scoring import Scored, start_rollups
from batchbrew.rescoring.settings import Settings
from batchbrew.stats.hashing import hash_repetitive_text, hash_text

_BYTES_PER_WINNER = 250


@dataclass
class StoredCohort:
    summary: dict[str, Any]
    model: Model
    runs: pl.DataFrame
    parts: list[Source]

    @classmethod
    def open(cls, location: PathLike) -> "StoredCohort":
        folder = as_path(location)
        output.OutputFolder(folder, "parquet").recover()
        summary = documents.load(folder / output.SUMMARY, "result", output.FORMAT_VERSION)
        files = {
            name: [folder / f for f in summary["files"] if f.startswith(f"{name}/")]
            for name in ("psms", "runs")
        }
        require(
            summary["job"] == "rescore" and summary["inputs"] and files["psms"],
            f"{folder} cannot be extended: it must be the Parquet result of rescoring files.",
        )
        runs = parquet.scan(files["runs"][0]).select("run", "n_matches", "n_decoys").collect()
        runs = runs.insert_column(0, pl.Series("run_key", hash_text(runs["run"])))
        return cls(summary, Model.load(folder), runs, find_sources(files["psms"]))

    @property
    def n_bytes(self) -> int:
        return sum(map(expected_bytes, self.parts))

    def new_sources(self, locations: PathLike | Iterable[PathLike]) -> list[Source]:
        """The files that the cohort lacks, named so that no stored name changes."""
        inputs = self.summary["inputs"]
        sizes = {entry["path"]: entry["size"] for entry in inputs.values()}
        lookalikes = {(stem(Path(path)), size): path for path, size in sizes.items()}
        new = []
        for source in find_sources(locations):
            path = str(source.path)
            require(
                sizes.get(path, source.size) == source.size,
                f"{path} has changed since it joined the cohort. Rescore it whole.",
            )
            if path not in sizes:
                twin = lookalikes.get((stem(source.path), source.size))
                require(
                    twin is None,
                    f"{path} has the name and size of {twin}, which is in the cohort. Leave "
                    "it out, or rename it.",
                )
                new.append(source.path)
        require(new, "All of these files are in the cohort already.")
        return find_sources(new, taken=[*inputs, *self.runs["run"]])

    def joined_runs(self, new_runs: pl.DataFrame) -> pl.DataFrame:
        both = new_runs.join(self.runs, on="run_key", how="semi")["run"]
        require(
            both.is_empty(),
            f"The cohort already has the runs {listing(both)}. Leave them out, or rename them.",
        )
        return pl.concat([self.runs, new_runs]).sort("run")

    def winners(self, engine: Engine, **shared: Any) -> tuple[list[Scored], bool]:
        """The stored winners as partitions, and whether each of them holds its runs whole."""
        slices = []
        for part in self.parts:
            with parquet.reading(part):
                rows = parquet.scan(part.path).select(pl.len()).collect().item()
            step = -(-rows // -(-rows * _BYTES_PER_WINNER // engine.budget.largest_partition))
            slices += [(part, first, step) for first in range(0, rows, step)]
        results = engine.map("Reading the cohort", _read_winners, slices, **shared)
        return [scored for scored, _ in results], sum(n for _, n in results) == self.runs.height


def _read_winners(
    item: tuple[Source, int, int],
    store: Store,
    settings: Settings,
    levels: Sequence[Level],
    n_buckets: int,
) -> tuple[Scored, int]:
    part, first, rows = item
    with parquet.reading(part):
        table = parquet.scan(part.path).slice(first, rows)
        table = table.select(
            pl.selectors.by_name(*IDENTIFIERS, "is_decoy", "score", require_all=False)
        )
        winners = (
            table.with_columns(pl.col("proteins").list.join(LIST_SEPARATOR)).collect().rechunk()
        )
    winners = winners.with_columns(
        run_key=hash_repetitive_text(winners["run"]),
        peptidoform_key=hash_text(winners["peptidoform"]),
        peptide_key=hash_text(winners["peptide"]),
    )
    scored = start_rollups(winners.drop("run"), store, settings, levels, n_buckets)
    return scored, winners["run_key"].n_unique()
