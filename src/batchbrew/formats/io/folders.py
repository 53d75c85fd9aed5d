"""Which files of a folder are input, and which of the others the user should hear of."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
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
    """Finds the input files below folders, and remembers those that it passed over."""

    kinds: Collection[str]
    takes_text: Callable[[Path], bool] | None = None
    """Whether a `.txt` or XML file is input, which only its content can tell."""
    passed_over: list[Path] = field(default_factory=list)
    """The files that were not taken, but may hold data."""
    _ancestors: list[Path] = field(default_factory=list)

    def files(self, folder: Path, written: Collection[Path] = ()) -> Iterator[Path]:
        """`written` are the files of batchbrew results in the folders above."""
        if (place := resolved(folder)) in self._ancestors:  # a link that leads back up
            return
        summary = result_summary(folder)
        written = {*written, *(folder / name for name in _result_files(folder, summary))}
        entries = [
            entry
            for entry in sorted(folder.iterdir(), key=str)
            if not entry.name.startswith((".", "~$")) and entry not in written
        ]
        subfolders = dict.fromkeys(entry for entry in entries if entry.is_dir())
        found = self._chosen([entry for entry in entries if entry not in subfolders])
        self._ancestors.append(place)
        for subfolder in subfolders:
            found += self.files(subfolder, written)
        self._ancestors.pop()
        # In a subfolder that holds a result, tables other than its inputs were likely made from it.
        inputs = {Path(entry["path"]).name for entry in (summary.get("inputs") or {}).values()}
        # An export, such as mzmine's MGF, repeats the spectra of the mzML files beside it.
        has_export = not all(map(_is_raw_run, found))
        for file in found:
            is_derived = summary and self._ancestors and file.name not in inputs
            if is_derived or (has_export and _is_raw_run(file)):
                self.passed_over.append(file)
            else:
                yield file

    def xml_results(self, files: Iterable[Path]) -> list[Path]:
        """The idXML and X!Tandem results among `files`, to read if there is no other input.

        Pipelines keep them with the PIN or pepXML made from them, often under another name, and
        reading both would count each match twice.
        """
        xml = (file for file in files if extension(file.name) in ("idxml", "xml"))
        return list(filter(self.takes_text, xml)) if self.takes_text else []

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
    """The summary of the batchbrew result in a folder, or nothing if there is none."""
    summary = _json_object(folder / SUMMARY)
    is_ours = summary.get("format") == "batchbrew result" and isinstance(summary.get("files"), list)
    return summary if is_ours else {}


def _result_files(folder: Path, summary: dict[str, Any]) -> list[str]:
    if summary:
        return [SUMMARY, *summary["files"]]
    journal = _json_object(folder / PRIVATE / JOURNAL)  # of a result that is being replaced
    return [*journal.get("old", ()), *journal.get("new", ())]


def _json_object(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}
