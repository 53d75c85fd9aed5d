"""A result folder's tables, as lazy scans."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from batchbrew.errors import require
from batchbrew.formats.io.paths import for_polars
from batchbrew.formats.results import documents, output
from batchbrew.formats.results.tables import scan_table

_NUMBERS = ("score", "pep", "precursor_mz", "retention_time", "coverage")
_TSV_TYPES: dict[str, pl.DataType] = {
    "proteins": pl.List(pl.String),
    "is_decoy": pl.Boolean(),
    "charge": pl.Int64(),
    **dict.fromkeys(_NUMBERS, pl.Float64()),
}


@dataclass(frozen=True)
class StoredResult:
    folder: Path
    summary: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "StoredResult":
        output.OutputFolder(folder, "parquet").recover()
        summary = documents.load(folder / output.SUMMARY, "result", output.FORMAT_VERSION)
        require(
            summary.get("job") in ("rescore", "evaluate"),
            f"{folder} has no peptide matches. Name the output folder of `batchbrew rescore` or "
            "`batchbrew evaluate`.",
        )
        result = cls(folder, summary)
        for path in result.files:
            require(
                path.exists() or path.suffix == ".html",
                f"{path} is missing. Restore it, or run its job again.",
            )
        return result

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in (output.SUMMARY, *self.summary["files"])]

    def table(self, name: str) -> pl.LazyFrame | None:
        files = self.summary["files"]
        paths = [self.folder / f for f in files if f.startswith((f"{name}/", f"{name}.tsv"))]
        if not paths:
            return None
        schema = pl.Schema()
        if paths[0].suffix == ".tsv":
            header = pl.scan_csv(**for_polars(paths[0]), separator="\t", infer_schema=False)
            for column in header.collect_schema():
                usual = pl.Float64() if column.endswith("qvalue") else pl.String()
                schema[column] = _TSV_TYPES.get(column, usual)
        return scan_table(paths, schema)
