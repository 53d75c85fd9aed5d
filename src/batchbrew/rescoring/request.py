"""What a rescoring job is asked to do: train a model, apply a saved one, or extend a cohort."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from batchbrew.errors import InputError, listing, require
from batchbrew.formats.io import file_names
from batchbrew.formats.io.fingerprints import packed_twins
from batchbrew.formats.io.sources import Source, find_sources, with_names
from batchbrew.formats.psms.engines.fragpipe import edited_pins
from batchbrew.formats.psms.fasta import find_fasta
from batchbrew.formats.psms.layout import PsmColumns
from batchbrew.formats.psms.text_results import is_search_result
from batchbrew.formats.results import documents
from batchbrew.formats.tables.frames import Files
from batchbrew.rescoring.cohorts.stored import StoredCohort
from batchbrew.rescoring.settings import Settings, Training, check_pattern
from batchbrew.rescoring.training.model import Model

logger = logging.getLogger("batchbrew")
_USUAL_COLUMNS = PsmColumns({role: role for role in ("is_decoy", "spectrum_id", "peptidoform")})


@dataclass(frozen=True)
class Request:
    """By default the score comes from the input. The methods give a request that has a model."""

    columns: PsmColumns
    settings: Settings
    pairs: Sequence[Source] = ()
    model: Model | None = None
    """A saved model, to apply in place of training."""
    cohort: StoredCohort | None = None
    estimator: Any = None
    fasta: Sequence[Source] = ()

    def __post_init__(self) -> None:
        check_pattern("pair_pattern", self.columns.pair_pattern)
        require(
            not self.pairs or self.settings.peptide_fdr == "paired",
            '`pairs` is used only with `peptide_fdr="paired"`. Add that, or leave `pairs` out.',
        )

    def training(self, training: Training, estimator: Any = None) -> "Request":
        require(
            not training.per_run or self.settings.peptide_fdr != "reset",
            '`peptide_fdr="reset"` trains one model for all runs. Leave out `per_run`.',
        )
        return replace(
            self, settings=replace(self.settings, training=training), estimator=estimator
        )

    def applying(self, model: Model) -> "Request":
        require(
            self.columns.features is None,
            "A saved model has its own features. Leave out `feature_cols`.",
        )
        require(
            model.reset == (self.settings.peptide_fdr == "reset"),
            'Give `peptide_fdr="reset"` if the saved model was trained with it, and only then.',
        )
        columns = replace(self.columns, features=model.plain.features)
        # A model may know a run by a name that still ends in `.txt` or `.gz`.
        by_stem = {file_names.stem(run): own for run, own in model.runs.items()}
        model = replace(model, runs=by_stem | dict(model.runs))
        return replace(
            self, columns=columns, settings=replace(self.settings, seed=model.seed), model=model
        )

    def extending(self, cohort: StoredCohort, fdr: float | None = None) -> "Request":
        """No q-value depends on `fdr`, so it may differ from the cohort's."""
        summary, keep_leaks = cohort.summary, self.settings.keep_leaks
        columns = documents.restore(PsmColumns, summary["columns"])
        settings = documents.restore(Settings, summary["settings"])
        settings = replace(settings, training=None, keep_leaks=keep_leaks)
        settings = settings if fdr is None else replace(settings, fdr=fdr)
        asked = replace(self.settings, fdr=settings.fdr)
        require(
            self.columns in (_USUAL_COLUMNS, columns)
            and asked in (Settings(keep_leaks=keep_leaks, fdr=settings.fdr), settings),
            "`extend` uses the cohort's own settings. Leave out the other options, or rescore all "
            "its files together.",
        )
        require(
            [str(source.path) for source in self.pairs] in ([], summary["pairs"]),
            "`extend` uses the cohort's own file of pairs. Leave out `pairs`, or rescore all its "
            "files together.",
        )
        pairs = find_sources(summary["pairs"]) if summary["pairs"] else ()
        columns = replace(columns, features=cohort.model.plain.features)
        fasta = self.fasta or _stored_fasta(cohort)
        return Request(columns, settings, pairs, cohort.model, cohort, fasta=fasta)

    def files_to_read(self, given: Files) -> tuple[list[Source], list[str]]:
        """With notes on skipped files, which are shown at once as they may explain a failure."""
        notes: list[str] = []
        takes_text = partial(is_search_result, named=self.columns.named)
        sources = find_sources(given, takes_text=takes_text, note=notes.append)
        if twins := packed_twins(sources):
            names = listing(source.path.name for source in twins)
            notes.append(f"Skipped, because they are compressed copies of other inputs: {names}.")
            sources = with_names(list(set(sources) - set(twins)))
        if repeats := self._repeated_pins(sources):
            notes.append(
                "Skipped, because X.pin and MSBooster's X_edited.pin hold the same matches, which "
                f"must count once: {listing(source.path.name for source in repeats)}."
            )
            sources = with_names(list(set(sources) - set(repeats)))
        if self.cohort is not None:
            new, old = self.cohort.members.split(sources)
            sources = self.cohort.named(new)
            if old:
                names = listing(source.path.name for source in old)
                notes.append(f"Skipped, because they are in the cohort already: {names}.")
        for note in notes:
            logger.warning("%s", note)
        return sources, notes

    def _repeated_pins(self, sources: Sequence[Source]) -> list[Source]:
        """The edited file has more features, so it stays, unless the cohort holds the other."""
        inputs = self.cohort.members.inputs if self.cohort else {}
        held = {entry["path"] for entry in inputs.values()}
        pairs = edited_pins(sources).items()
        return [edited if str(plain.path) in held else plain for plain, edited in pairs]

    @property
    def has_model(self) -> bool:
        return self.model is not None or self.settings.training is not None

    @property
    def can_resume(self) -> bool:
        """There is no telling whether a classifier of the caller's is still the same."""
        return self.estimator is None and (self.model is None or self.model.is_data)

    def recipe(self) -> object:
        model, parts = self.model and self.model.encode(), self.cohort and self.cohort.parts
        return self.columns, self.settings, self.pairs, model, parts, self.fasta


def _stored_fasta(cohort: StoredCohort) -> list[Source]:
    try:
        return find_fasta(cohort.fasta_files)
    except InputError as error:
        raise InputError(
            f"The cohort's database, {listing(cohort.fasta_files)}, is gone. Give its new place as "
            "`fasta`."
        ) from error
