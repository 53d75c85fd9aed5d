"""Which files a stored cohort holds already, whatever their names are now."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Store
from batchbrew.engine.tasks import task_bytes
from batchbrew.errors import InputError, require
from batchbrew.formats.io.fingerprints import Checksum, Fingerprint, checksum, fingerprint
from batchbrew.formats.io.paths import as_path, is_local
from batchbrew.formats.io.sources import Source
from batchbrew.formats.tables.reader import bundles


def fingerprints(engine: Engine, sources: Sequence[Source]) -> dict[str, Fingerprint]:
    full = task_bytes(engine, sum(source.size for source in sources))
    tasks = list(bundles(sources, lambda source: source.size, full))
    done = engine.map("Fingerprinting", _fingerprints, tasks)
    return {name: found for task in done for name, found in task.items()}


def _fingerprints(sources: Sequence[Source], store: Store) -> dict[str, Fingerprint]:
    return {source.name: fingerprint(source) for source in sources}


@dataclass
class Members:
    """The input files of a result."""

    inputs: Mapping[str, Mapping[str, Any]]
    """Each file's path and size, by its name."""
    fingerprints: dict[str, Fingerprint]

    @classmethod
    def of(cls, summary: Mapping[str, Any], written: Source) -> "Members":
        """Without stored fingerprints, a file older than the summary counts as unchanged."""
        known = summary.get("fingerprints") or {
            name: {"stamp": _stamp_if_older(entry, written), "checksums": []}
            for name, entry in summary["inputs"].items()
        }
        return cls(summary["inputs"], known)

    def split(self, sources: Sequence[Source]) -> tuple[list[Source], list[Source]]:
        """The new files, and those that the cohort holds. An edited member is refused."""
        names = {entry["path"]: name for name, entry in self.inputs.items()}
        new, old = [], []
        for source in sources:
            if (name := names.get(str(source.path))) is not None:
                self._require_same(source, name)
                old.append(source)
            elif is_local(source.path) and any(map(self._holds, _checksums(source))):
                old.append(source)
            else:
                new.append(source)
        return new, old

    def _holds(self, wanted: Checksum) -> bool:
        """Whether a member has this content. Members without a stored checksum are read now."""
        if str(wanted) in self._held:
            return True
        for name in self._unchecked.get(wanted.length, ()):
            with suppress(InputError):
                original = Source.at(as_path(self.inputs[name]["path"]))
                is_intact = original.stamp == self.fingerprints[name]["stamp"]
                if is_intact and checksum(original, unpack=False) == wanted:
                    return True
        return False

    @cached_property
    def _held(self) -> set[str]:
        return {c for stored in self.fingerprints.values() for c in stored["checksums"]}

    @cached_property
    def _unchecked(self) -> dict[int, list[str]]:
        """The members that have no stored checksum, by their size."""
        names: dict[int, list[str]] = {}
        for name, entry in self.inputs.items():
            if not self.fingerprints[name]["checksums"]:
                names.setdefault(entry["size"], []).append(name)
        return names

    def _require_same(self, source: Source, name: str) -> None:
        stored = self.fingerprints[name]
        if source.stamp == stored["stamp"]:
            return
        require(
            stored["checksums"] or source.size != self.inputs[name]["size"],
            f"{source.path} has been written since it joined the cohort, and may have changed. "
            "Leave it out if its rows are the same, or else rescore all files together.",
        )
        require(
            not set(stored["checksums"]).isdisjoint(map(str, _checksums(source))),
            f"{source.path} has changed since it joined the cohort, whose result holds its old "
            "rows. Rescore all files together, without `extend`.",
        )


def _checksums(source: Source) -> Iterator[Checksum]:
    yield checksum(source, unpack=False)
    if source.compressed:
        yield checksum(source, unpack=True)


def _stamp_if_older(entry: Mapping[str, Any], written: Source) -> str:
    with suppress(InputError, OSError):
        source = Source.at(as_path(entry["path"]))
        if (
            source.size == entry["size"]
            and source.path.stat().st_mtime <= written.path.stat().st_mtime
        ):
            return source.stamp
    return ""
