"""A result folder. Results replace each other whole, and other people's files are never touched."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from batchbrew.errors import require
from batchbrew.formats.io.folders import JOURNAL, PRIVATE, SUMMARY, result_summary
from batchbrew.formats.io.paths import (
    is_local,
    make_folder,
    move,
    remove_folder,
    resolved,
    write_whole,
)
from batchbrew.formats.results import documents
from batchbrew.formats.results.lock import Lease
from batchbrew.formats.results.signals import uninterrupted
from batchbrew.formats.results.tables import join_tsv

FORMAT_VERSION = 1


class OutputFolder:
    """`summary.json` lists our files. Removed first and written last, it marks a whole result."""

    def __init__(self, path: Path, table_format: str) -> None:
        self.path = path
        self.table_format = table_format
        self.private = path / PRIVATE
        self._journal = self.private / JOURNAL
        self._staging = self.private / "staging"
        self._lease = Lease(self.private / "lock", path)
        self._is_new = not path.exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        require(not self.path.is_file(), f"{self.path} is a file. The output must be a folder.")
        self._lease.acquire()
        try:
            self._swap()
            yield
        finally:
            self._lease.release()
            self._remove_if_empty(self.private)
            if self._is_new:
                self._remove_if_empty(self.path)

    def require_room(self, names: Collection[str], inputs: Iterable[Path]) -> None:
        """Refuse to start if writing `names` would replace an input or someone else's file."""
        ours = self._our_files()
        self._refuse_clashes(names, ours)
        replaced = {str(resolved(self.path) / name) for name in ours}
        for path in inputs:
            require(
                str(path) not in replaced,
                f"The result would replace the input {path}. Choose another output folder.",
            )

    @uninterrupted()
    def commit(
        self,
        tables: Mapping[str, Sequence[Path]],
        files: Mapping[str, bytes],
        summary: Mapping[str, Any],
    ) -> dict[str, list[Path]]:
        """Replace the earlier result, and return each table's files."""
        self._lease.check()
        try:
            placed = {name: self._stage(name, parts) for name, parts in tables.items()}
            new = [*(file for table in placed.values() for file in table), *files]
            document = documents.stamped("result", FORMAT_VERSION, {**summary, "files": new})
            for name, data in {**files, SUMMARY: documents.encode(document)}.items():
                write_whole(self._staging / name, data)
            old = self._our_files()
            self._refuse_clashes([*tables, *files], old)
            write_whole(self._journal, json.dumps({"old": sorted(old), "new": new}).encode())
        except BaseException:
            remove_folder(self._staging)
            raise
        self._swap()
        return {name: [self.path / file for file in table] for name, table in placed.items()}

    def has_foreign(self, name: str) -> bool:
        return (self.path / name).exists() and name not in self._our_files()

    def is_taken_over(self) -> bool:
        return not self._lease.is_held()

    def recover(self) -> None:
        """Finish replacing the result if a job was killed halfway. Taking the lock does that."""
        if self._journal.exists():
            with self.locked():
                pass

    @uninterrupted()
    def _swap(self) -> None:
        """Replace the journal's old files with the staged ones. Safe to repeat after a kill."""
        if not self._journal.exists():
            return
        journal = json.loads(self._journal.read_bytes())
        old, new = _inside(journal["old"]), _inside(journal["new"])
        if (self._staging / SUMMARY).exists():
            for name in [SUMMARY, *sorted(old - new)]:
                (self.path / name).unlink(missing_ok=True)
            for folder in {PurePosixPath(name).parts[0] for name in old if "/" in name}:
                self._remove_if_empty(self.path / folder)
            for name in [*sorted(new), SUMMARY]:
                if (self._staging / name).exists():
                    # Renaming over an existing file would wait for a flush to disk.
                    (self.path / name).unlink(missing_ok=True)
                    move(self._staging / name, self.path / name)
        self._journal.unlink()
        remove_folder(self._staging)

    def _stage(self, name: str, parts: Sequence[Path]) -> list[str]:
        staging = self._staging
        make_folder(staging)
        if self.table_format == "tsv":
            join_tsv(parts, staging / f"{name}.tsv")
            return [f"{name}.tsv"]
        files = [f"{name}/part-{position:05}.parquet" for position in range(len(parts))]
        for part, file in zip(parts, files, strict=True):
            move(part, staging / file)
        return files

    def _our_files(self) -> set[str]:
        summary = result_summary(self.path)
        return _inside([SUMMARY, *summary["files"]]) if summary else set()

    def _refuse_clashes(self, names: Collection[str], ours: Collection[str]) -> None:
        for name in (SUMMARY, *names):
            if "." not in name and self.table_format == "tsv":
                name += ".tsv"
            place = self.path / name
            if "." not in name and place.is_dir():
                present = [f"{name}/{p.name}" for p in place.iterdir() if p.suffix == ".parquet"]
            else:
                present = [name] if place.exists() else []
            for file in present:
                require(
                    file in ours,
                    f"{self.path / file} is in the way and was not written by batchbrew. "
                    "Move it, or choose another output folder.",
                )

    @staticmethod
    def _remove_if_empty(folder: Path) -> None:
        if is_local(folder):
            with suppress(OSError):
                folder.rmdir()


def _inside(names: Iterable[str]) -> set[str]:
    """The names that stay within the folder, so that an edited summary can remove nothing else."""
    return {name for name in names if not {"..", "/"} & set(PurePosixPath(name).parts)}
