"""What every format is written from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import polars as pl

from batchbrew.exporting.peptidoforms import Peptidoforms
from batchbrew.exporting.stored import StoredResult

_SPECTRUM_ENDING = r"(?i)\.(raw|mzml|mzxml|mgf|d|wiff)(\.gz)?$"


@dataclass(frozen=True)
class Content:
    result: StoredResult
    psms: pl.LazyFrame
    """The chosen matches, with the columns of `forms`. What the result lacks is null."""
    forms: Peptidoforms
    runs: list[str]
    fdr: float | None
    spectra_file: str

    def file_names(self) -> dict[str, str]:
        stems = pl.Series(self.runs).str.replace(_SPECTRUM_ENDING, "")
        names = (self.spectra_file.replace("{run}", stem) for stem in stems)
        return dict(zip(self.runs, names, strict=True))


@dataclass(frozen=True)
class Format:
    write: Callable[[Content, IO[bytes]], None]
    needs: tuple[str, ...] = ()
    """Columns without which a match cannot be written."""
    filters: tuple[str, ...] = ("qvalue",)
    """The q-values that must all pass."""
    keeps_all: bool = False
    """Whether it has decoys, and is filtered only on request."""


def scan_number() -> pl.Expr:
    """The spectrum's id without the `@mass` that tells the precursors of a scan apart."""
    return pl.col("spectrum_id").cast(pl.String).str.replace(r"@[0-9.]+$", "")
