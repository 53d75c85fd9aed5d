"""`annotate`: search the library, rank structures for the rest, and report every feature."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Unpack

from batchbrew.engine.job import JobOptions
from batchbrew.errors import require
from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.molecules.structure_files import KINDS
from batchbrew.formats.tables.frames import Files, Frame, Kind
from batchbrew.retrieval.annotation import notes, tables
from batchbrew.retrieval.annotation.inputs import read_features, read_references
from batchbrew.retrieval.annotation.levels import Findings, by_library, by_structures
from batchbrew.retrieval.annotation.settings import Settings
from batchbrew.retrieval.annotation.summary import summarise
from batchbrew.retrieval.job import Input, opened
from batchbrew.retrieval.problems import Wording
from batchbrew.retrieval.spectra.annotated import searchable
from batchbrew.retrieval.spectra.ions import (
    USUAL_ADDUCTS,
    Assumptions,
    only_polarity,
    with_polarity,
)
from batchbrew.retrieval.structures.lookup import Lookup, Search

_TABLES = ("features", "sets", "molecules")


@dataclass(repr=False)
class Annotation(Generic[Kind]):
    features: Kind
    """One row for every feature of the study, with its `level` and `qvalue`."""
    sets: Kind
    """Each feature's shortlist of structures."""
    molecules: Kind
    """One row for each molecule that a feature names, with a q-value among molecules."""
    problems: Kind
    """Each spectrum or structure that was skipped or changed, and why."""
    summary: dict[str, Any]

    def __repr__(self) -> str:
        levels = ", ".join(f"{n:,} {level}" for level, n in self.summary["levels"].items())
        return f"<Annotation: {levels}>"


def annotate(
    spectra: Files | Kind,
    *,
    library: Files | Frame | None = None,
    structures: Files | Frame | None = None,
    standards: Files | Frame | None = None,
    fdr: float = 0.1,
    alpha: float = 0.1,
    ppm: float = 10,
    fragment_ppm: float = 15,
    polarity: str | None = None,
    adducts: str | Sequence[str] | None = None,
    seed: int = 42,
    cache_dir: PathLike | None = None,
    **options: Unpack[JobOptions],
) -> Annotation[Kind]:
    """Give each feature of a study the most specific annotation that passes `fdr`.

    Parameters
    ----------
    spectra
        The study: MGF, MSP, mzML, GNPS JSON or table files, or a frame.
    library
        Reference spectra, with their structures or at least their names.
    structures
        A table of SMILES, a `.smi` file or an SD file, for the features without a library match.
    standards
        Spectra of known structures, measured like the study. They replace the library's own
        molecules in calibration.
    fdr
        The share of wrong annotations to allow within each level.
    alpha
        The share of shortlists that may miss a truth that is among `structures`.
    polarity
        "positive" or "negative", for features that state no adduct or ion mode.
    adducts
        Those to try for features that state none. By default H, Na and NH4; or -H, Cl and formate.
    """
    require(
        library is not None or (structures is not None and standards is not None),
        "There is nothing to calibrate on. Give a `library`, or both `structures` and `standards`.",
    )
    assumed = Assumptions.of(polarity, adducts)
    assumed = replace(assumed, adducts=assumed.adducts or USUAL_ADDUCTS)
    settings = Settings(fdr, alpha, ppm, fragment_ppm, assumed, seed)
    given = {"study": spectra, "library": library, "standard": standards}
    inputs = {name: Input.of(files) for name, files in given.items() if files is not None}
    inputs |= {} if structures is None else {"structures": Input.of(structures, KINDS)}
    with opened([*inputs.values()], _TABLES, cache_dir, options, ([*inputs], settings)) as work:
        work.problems.wording = Wording(notes.in_annotation_words, notes.of_problems)
        features = read_features(work, inputs["study"], fragment_ppm)
        work = work.about(notes.FEATURE)
        lookup = None
        if structures is not None:
            lookup = Lookup.of(
                work, inputs["structures"], Search.of(inputs["structures"], "mass", ppm)
            )
        rest = with_polarity(
            work, searchable(work, features), assumed, lookup.fitting if lookup else None
        )
        references = read_references(work, inputs, assumed.polarity or only_polarity(rest))

        found: list[Findings] = []
        if references.library:
            matched, rest = by_library(rest, references, settings)
            found.append(matched)
        if lookup:
            found += by_structures(work, rest, references, lookup, settings)

        results = tables.assembled(features, found)
        summary = summarise(work, features, results, found, settings)
        sources = {"study": features, **vars(references)}
        for name, measured in sources.items():
            summary["notes"] += notes.of_resolution(measured, name) if measured else []
        written = work.finish(tables.emitted(work, results, summary), summary, {})
    return Annotation(**written, summary=summary)
