"""Which files of a folder are input, and which of the others the user should hear of."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from batchbrew.errors import require
from batchbrew.formats.io.file_names import extension, stem
from batchbrew.formats.io.paths import resolved

SUMMARY = "summary.json"
PRIVATE = ".batchbrew"
JOURNAL = "journal.json"
_NO_DATA = re.compile(
    r"(?:^|[._ -])(?:readme|license|log|param(?:s|eters)?)(?:\.\w+)?$|"
    r"\.(?:md|rst|html?|pdf|png|jpe?g|svg|docx?|pptx?|ya?ml|toml|ini|cfg|json|py|r|sh|bat|ipynb|"
    r"md5|sha\d*|fa|faa|fas|fasta|raw|wiff|tdf|tdf_bin)(?:\.\w{2,3})?$",
    re.IGNORECASE,
)
_PEAK_LISTS = re.compile(r"\.(?:mzml|mzxml|mgf|ms[12])(?:\.\w{2,3})?$", re.IGNORECASE)


@dataclass
class Walk:
    kinds: Collection[str]
    takes_text: Callable[[Path], bool] | None = None
    """Whether a `.txt` file is input. Its name cannot tell."""
    passed_over: list[Path] = field(default_factory=list)
    """The files that were not taken, but may hold data."""
    _ancestors: list[Path] = field(default_factory=list)

    def files(self, folder: Path, written: Collection[Path] = ()) -> Iterator[Path]:
        """`written` are the files of a result in a folder above."""
        if (place := resolved(folder)) in self._ancestors:  # a link that leads back up
            return
        summary = result_summary(folder)
        written = {*written, *(folder / name for name in _written(folder, summary))}
        entries = [
            entry
            for entry in sorted(folder.iterdir(), key=str)
            if not entry.name.startswith((".", "~$")) and entry not in written
        ]
        is_folder = [entry.is_dir() for entry in entries]
        found = self._chosen([e for e, skip in zip(entries, is_folder, strict=True) if not skip])
        self._ancestors.append(place)
        for entry in (e for e, keep in zip(entries, is_folder, strict=True) if keep):
            found += self.files(entry, written)
        self._ancestors.pop()
        # Any other table that is kept with a result is likely to have been made from it.
        inputs = {Path(entry["path"]).name for entry in (summary.get("inputs") or {}).values()}
        has_export = not all(map(_is_raw_run, found))  # which holds the runs' spectra again
        for file in found:
            is_derived = summary and self._ancestors and file.name not in inputs
            if is_derived or (has_export and _is_raw_run(file)):
                self.passed_over.append(file)
            else:
                yield file

    def _chosen(self, files: list[Path]) -> list[Path]:
        tables = [file for file in files if extension(file.name) in self.kinds]
        if self.takes_text is not None:
            runs = {stem(file.name) for file in tables}
            texts = (f for f in files if extension(f.name) == "txt" and stem(f.name) not in runs)
            tables += filter(self.takes_text, texts)
        stems: dict[tuple[str, bool], Path] = {}
        for file in tables:
            twin = stems.setdefault((stem(file.name), _is_raw_run(file)), file)
            require(
                twin is file,
                f"{twin} and {file.name} look like one run saved twice. "
                "Name the files that you want, or use a glob such as '*.pin'.",
            )
        self.passed_over += filter(self._may_be_data, sorted(set(files) - set(tables), key=str))
        return tables

    def _may_be_data(self, file: Path) -> bool:
        wants_spectra = "mgf" in self.kinds
        return not (
            _NO_DATA.search(file.name) or (_PEAK_LISTS.search(file.name) and not wants_spectra)
        )


def _is_raw_run(file: Path) -> bool:
    return extension(file.name) == "mzml"


def result_summary(folder: Path) -> dict[str, Any]:
    """The summary of the result in a folder. Empty if it has none, or another program's."""
    summary = _json_object(folder / SUMMARY)
    is_ours = summary.get("format") == "batchbrew result" and isinstance(summary.get("files"), list)
    return summary if is_ours else {}


def _written(folder: Path, summary: dict[str, Any]) -> list[str]:
    if summary:
        return [SUMMARY, *summary["files"]]
    journal = _json_object(folder / PRIVATE / JOURNAL)  # of a result that is being replaced
    return [*journal.get("old", ()), *journal.get("new", ())]


def _json_object(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}
