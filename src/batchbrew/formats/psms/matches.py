"""Collects the matches that a reader finds one by one into batches of text columns, `xml:*`.

Which scores a file has, and which of its runs share a name, is known only at its end. Until then
the batches wait, in a temporary file if they are many.
"""

import pickle
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import polars as pl

from batchbrew.formats.io.sources import Source
from batchbrew.formats.tables.batch import ROW, Batch, Header, Origin
from batchbrew.formats.tables.cells import NO_NAMES

PROTON = 1.00727646688
NEUTRON = 1.003355
_OWN = (
    *("xml:run", "xml:spectrum_id", "xml:psm_id", "xml:peptidoform", "xml:proteins"),
    *("xml:is_decoy", "xml:rank", "xml:charge", "xml:observed_mass", "xml:calculated_mass"),
    *("xml:stated_mass", "xml:seconds"),
)
_TITLE = "xml:title"
_PLACEHOLDERS = ("", *NO_NAMES, "*", "file:")
_BATCH_ROWS = 20_000
_BYTES_IN_MEMORY = 64 << 20
_ROUNDING = 0.05
"""In daltons, how far two statements of one precursor's mass may be apart."""

Row = dict[str, str | None]


class Unusable(Exception):
    """A well-formed file whose matches can give no error rate. The message follows its path."""


CROSS_LINKS = (
    "holds cross-linked peptides, whose error rate has to be estimated for pairs. "
    "Use a tool for cross-links, such as xiFDR."
)


class Run(NamedTuple):
    path: tuple[str, ...]
    """The parts of its spectrum file's path. Empty if the file gives none."""
    number: int = 0
    """Tells runs without a path apart."""
    part: str = ""
    """The run that its spectra's titles name, in case several were searched as one file."""

    @classmethod
    def at(cls, location: str | None, number: int) -> "Run":
        location = (location or "").strip()
        path = tuple(filter(None, re.split(r"[/\\]", location)))
        is_named = path and not {location.casefold(), path[-1].casefold()} & {*_PLACEHOLDERS}
        return cls(path) if is_named else cls((), number)


class Matches:
    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._n_batches = spool, 0
        self._rows: list[Row] = []
        self._columns = dict.fromkeys(_OWN)
        self._runs: dict[Run, str] = {}
        self._precursors: dict[str, tuple] = {}
        self._need_titles: set[str] = set()

    def add(
        self,
        row: Row,
        run: Run,
        spectrum: str,
        title: str | None,
        charge: int,
        observed: float | None,
        calculated: float | None,
        precursor_mass: float | None = None,
    ) -> None:
        """Add a match. In a run where `spectrum` repeats under several titles, `title` replaces it.

        Matches compete by `xml:observed_mass`, so all of one precursor get the first one's:
        `precursor_mass` if given, and else `observed`. `xml:stated_mass` keeps each `observed`.
        """
        code = self._runs.get(run) or self._runs.setdefault(run, str(len(self._runs)))
        precursor = f"{code} {charge} {spectrum}"
        known = self._precursors.setdefault(precursor, (title,))
        if title != known[0] and title and known[0]:
            self._need_titles.add(code)
            known = self._precursors.setdefault(precursor := f"{precursor} {title}", (title,))
        if observed is not None:
            own = precursor_mass or observed
            for mass in known[1:]:
                if mass == own or _is_one_precursor(mass, own):
                    break
            else:
                self._precursors[precursor] = (*known, mass := own)
            row["xml:observed_mass"] = text = repr(mass)
            row["xml:stated_mass"] = text if mass == observed else repr(observed)
        if calculated is not None:
            row["xml:calculated_mass"] = repr(calculated)
        row["xml:run"], row["xml:spectrum_id"], row[_TITLE] = code, spectrum, title
        row["xml:charge"] = str(charge)
        self._rows.append(row)
        if len(self._rows) == _BATCH_ROWS:
            self._set_aside()

    def _set_aside(self) -> None:
        for names in dict.fromkeys(map(tuple, self._rows)):
            self._columns |= dict.fromkeys(names)
        pickle.dump(pl.from_dicts(self._rows, dict.fromkeys(self._columns, pl.String)), self._spool)
        self._n_batches += 1
        self._rows.clear()

    def batches(self, source: Source) -> Iterator[tuple[Header, Batch]]:
        if self._rows:
            self._set_aside()
        self._precursors.clear()
        columns = tuple(name for name in self._columns if name != _TITLE)
        header = Header(str(source.path), columns, columns[len(_OWN) :])
        run, spectrum = pl.col("xml:run"), pl.col("xml:spectrum_id")
        names = dict(zip(self._runs.values(), _run_names(list(self._runs)), strict=True))
        title = pl.when(run.is_in(list(self._need_titles))).then(_TITLE)
        self._spool.seek(0)
        for done in range(0, self._n_batches * _BATCH_ROWS, _BATCH_ROWS):
            frame = pickle.load(self._spool)
            late = {name: pl.lit(None, pl.String) for name in columns if name not in frame}
            frame = frame.with_columns(
                run.replace_strict(names, return_dtype=pl.String),
                title.fill_null(spectrum).alias("xml:spectrum_id"),
                **late,
            )
            origin = Origin(source.name, frame.height, partial(_locate, source, done))
            yield header, Batch(frame[list(columns)].with_row_index(ROW), [origin])


def in_batches(
    source: Source, collect: Callable[[Source, Matches], None]
) -> Iterator[tuple[Header, Batch]]:
    with SpooledTemporaryFile(_BYTES_IN_MEMORY) as spool:
        collect(source, matches := Matches(spool))
        yield from matches.batches(source)


def neutral_mass(mz: str | float | None, charge: int) -> float | None:
    return float(mz) * (abs(charge) or 1) - PROTON * (charge or 1) if mz else None


def accession(header: str) -> str:
    """The first word of a FASTA header."""
    return header.strip().partition(" ")[0]


def _is_one_precursor(first: float, second: float) -> bool:
    """Engines round a precursor's mass, and correct it by an isotope, each in its own way."""
    gap = abs(first - second)
    return gap < 3.5 and abs(gap - round(gap) * NEUTRON) < _ROUNDING


def _run_names(runs: Sequence[Run]) -> list[str | None]:
    """Each run's file name, with as many folders as it takes to tell the runs apart."""
    if len(runs) == 1 and not runs[0].path:
        return [None]
    n_parts, n_alike = Counter(run.path for run in runs), Counter(run.part for run in runs)
    paths = []
    for path, number, part in runs:
        if path:
            paths.append((*path, part) if part and n_parts[path] > 1 else path)
        else:
            paths.append((part if part and n_alike[part] == 1 else f"{part or 'run'}#{number}",))
    depths = range(1, max(map(len, paths), default=0) + 1)
    uses = Counter((depth, path[-depth:]) for path in paths for depth in depths)
    return [
        "/".join(next((path[-d:] for d in depths if uses[d, path[-d:]] == 1), path))
        for path in paths
    ]


def _locate(source: Source, first: int, row: int) -> str:
    return f"{source.path}, match {first + row + 1}"
