"""idXML, X!Tandem, MS Amanda and ionbot results, which psm_utils reads.

Nothing here asks it for a modification's mass, which would make it download Unimod.
"""

import importlib
import logging
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from batchbrew.errors import InputError
from batchbrew.formats.extras import needs_extra
from batchbrew.formats.io.sources import Source
from batchbrew.formats.io.streams import open_bytes, open_text
from batchbrew.formats.psms.matches import PROTON, Matches, Row, Run, accession, neutral_mass
from batchbrew.formats.tables.cells import LIST_SEPARATOR

_TERMS = {
    "MS:1001172": "Mascot:expectation value",
    "MS:1001330": "X!Tandem:expect",
    "MS:1001491": "percolator:Q value",
    "MS:1001492": "percolator:score",
    "MS:1001493": "percolator:PEP",
    "MS:1002052": "MS-GF:SpecEValue",
    "MS:1002053": "MS-GF:EValue",
    "MS:1002054": "MS-GF:QValue",
    "MS:1002055": "MS-GF:PepQValue",
    "MS:1002056": "MS-GF:PEP",
    "MS:1002257": "Comet:expectation value",
}
"""OpenMS names scores by accession. Names let E-values and earlier q-values be recognised."""
_COPY = "matches"


def idxml(source: Source, matches: Matches) -> None:
    with _reading(source, "OpenMS idXML", needs="pyopenms") as (readers, path):
        reader = readers["idxml"](path)
        searches = {search.getIdentifier(): search for search in reader.protein_ids}
        runs: dict[tuple[str, int], Run] = {}
        # psm_utils takes all runs from the first search and all scores from the first hit, so it
        # is given one spectrum at a time.
        reader.rescoring_features = []
        for number, spectrum in enumerate(list(reader.peptide_ids)):
            place = spectrum.getIdentifier(), int(spectrum.getMetaValue("id_merge_index") or 0)
            if place not in runs:
                files = searches[place[0]].getMetaValue("spectra_data") or []
                location = _text(files[place[1]]) if place[1] < len(files) else ""
                runs[place] = _without_extension(location, len(runs) + 1)
            title = f"rt={spectrum.getRT()}" if spectrum.hasRT() else f"index={number}"
            if not spectrum.getMetaValue("spectrum_reference"):
                spectrum.setMetaValue("spectrum_reference", title)
            hits = spectrum.getHits()
            names = dict.fromkeys(name for hit in hits for name in _keys(hit))
            reader.peptide_ids, reader.user_params_metadata = [spectrum], list(names)
            for hit, psm in zip(hits, reader, strict=True):
                scores = {name: psm.metadata[name] for name in names}
                scores[spectrum.getScoreType() or "score"] = str(psm.score)
                row = _row(psm, {_TERMS.get(name, name): s for name, s in scores.items()})
                row["xml:is_decoy"] = "true" if psm.is_decoy else None
                row["xml:seconds"] = repr(spectrum.getRT()) if spectrum.hasRT() else None
                charge, mz = hit.getCharge(), psm.precursor_mz if spectrum.hasMZ() else None
                masses = neutral_mass(mz, charge), _openms_mass(hit.getSequence())
                matches.add(row, runs[place], psm.spectrum_id, None, charge, *masses)


def xtandem(source: Source, matches: Matches) -> None:
    # psm_utils warns when it cannot name the run, and would name our temporary copy.
    logging.getLogger("psm_utils.io.xtandem").setLevel(logging.ERROR)
    expected = "was written with 'output, spectra' and 'output, proteins' set to yes"
    with _reading(source, "X!Tandem", expected) as (readers, path), np.errstate(divide="ignore"):
        for psm in readers["xtandem"](path):
            scores = {n: psm.metadata[f"xtandem_{n}"] for n in ("hyperscore", "nextscore")}
            row = _row(psm, scores | {"expect": f"{math.exp(-psm.score):.6g}"})
            charge, number = psm.get_precursor_charge(), psm.provenance_data["xtandem_id"]
            observed = psm.precursor_mz * charge - PROTON  # it gives MH+ over the charge as m/z
            calculated = observed - float(psm.metadata["xtandem_delta"])
            run = Run.at(None if psm.run == _COPY else psm.run, 1)
            spectrum = psm.spectrum_id.strip() or number
            matches.add(row, run, spectrum, number, charge, observed, calculated)


def ms_amanda(source: Source, matches: Matches) -> None:
    with _reading(source, "MS Amanda", copy=_copy_with_id_column) as (readers, path):
        for psm in readers["msamanda"](path):
            scores = {"Amanda Score": psm.score, **psm.rescoring_features}
            scores.pop("Weighted Probability", None)  # the score is its logarithm
            row, scan = _row(psm, scores), psm.metadata.get("Scan Number")
            row["xml:is_decoy"] = None
            _add(matches, row, psm, Run.at(psm.run, 1), scan)


def ionbot(source: Source, matches: Matches) -> None:
    with _reading(source, "ionbot", copy=_copy_with_mz_column) as (readers, path):
        for psm in readers["ionbot"](path):
            psm.protein_list = [name.partition("((")[0] for name in psm.protein_list]
            row = _row(psm, {"psm_score": psm.score})
            row["xml:is_decoy"] = "true" if psm.is_decoy else None
            _add(matches, row, psm, _without_extension(psm.run, 1), psm.metadata.get("scan"))


def _add(matches: Matches, row: Row, psm: Any, run: Run, scan: str | None) -> None:
    charge = psm.get_precursor_charge() or 0
    observed = neutral_mass(psm.precursor_mz, charge)
    matches.add(row, run, psm.spectrum_id or scan or "", scan, charge, observed, None)


def _row(psm: Any, scores: dict[str, Any]) -> Row:
    # X!Tandem marks its own decoys at the end of their descriptions.
    proteins = (
        accession(header).removesuffix(":reversed") + ":reversed"
        if header.rstrip().endswith(":reversed")
        else accession(header)
        for header in psm.protein_list or ()
    )
    row: Row = {name: str(score) for name, score in scores.items()}
    return row | {
        "xml:psm_id": f"{psm.spectrum_id}_{psm.rank or 1}",
        "xml:peptidoform": psm.peptidoform.modified_sequence,
        "xml:proteins": LIST_SEPARATOR.join(sorted(set(proteins))),
        "xml:rank": str(psm.rank or 1),
    }


def _without_extension(location: str, number: int) -> Run:
    return Run.at(location.removesuffix(Path(location.replace("\\", "/")).suffix), number)


def _keys(hit: Any) -> Iterator[str]:
    keys: list[bytes] = []
    hit.getKeys(keys)
    return map(_text, keys)


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _openms_mass(sequence: Any) -> float | None:
    """The mass by OpenMS's own tables, or None with an unknown residue."""
    return None if "X" in sequence.toUnmodifiedString() else sequence.getMonoWeight()


def _copy(source: Source, path: Path) -> None:
    with open_bytes(source) as stream, path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)


def _copy_with_id_column(source: Source, path: Path) -> None:
    """psm_utils demands a column Id that it does not use, and that MS Amanda 2.0 may not write."""
    with open_text(source) as stream, path.open("wb") as copy:
        while (header := stream.readline().removeprefix(b"\xef\xbb\xbf")).startswith(b"#"):
            pass
        copy.write(header.rstrip(b"\r\n") + b"\tId\n")
        shutil.copyfileobj(stream, copy)


def _copy_with_mz_column(source: Source, path: Path) -> None:
    """psm_utils demands a column m/z, where ionbot may give only the mass."""
    with open_text(source) as stream:
        table = pl.read_csv(stream.read(), infer_schema=False)
        if "m/z" not in table:
            mz = pl.col("precursor_mass").cast(float) / pl.col("charge").cast(int) + PROTON
            table = table.with_columns(mz.alias("m/z"))
    table.write_csv(path)


@contextmanager
def _reading(
    source: Source,
    kind: str,
    expected: str = "holds matches",
    needs: str = "psm_utils",
    copy: Callable[[Source, Path], None] = _copy,
) -> Iterator[tuple[dict[str, Any], Path]]:
    """psm_utils' readers, and an unpacked local copy of the source, which is all that they read.

    `expected` completes the advice "Check that the file is whole and ...".
    """
    try:
        importlib.import_module(needs)
        from psm_utils.io import READERS
    except ImportError:
        raise InputError(
            f"{source.path} holds {kind} results. Reading them {needs_extra('formats')}"
        ) from None
    with TemporaryDirectory() as folder:
        copy(source, path := Path(folder, _COPY))
        try:
            yield READERS, path
        except (MemoryError, OSError):
            raise
        except Exception as error:  # the library passes on whatever its parsers raise
            cause = f"{type(error).__name__}: {error}".replace(str(path), source.path.name)
            raise InputError(
                f"{source.path} holds {kind} results that psm_utils cannot read ({cause[:300]}). "
                f"Check that the file is whole and {expected}, or export it as mzIdentML or pepXML."
            ) from error
