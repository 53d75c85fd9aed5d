"""The study as features, and the spectra of known molecules."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.errors import InputError
from batchbrew.formats.molecules.peak_lists import FAULT
from batchbrew.formats.molecules.spectra import MS1
from batchbrew.retrieval.job import Input, Work
from batchbrew.retrieval.problems import Log
from batchbrew.retrieval.spectra.annotated import searchable, with_truth
from batchbrew.retrieval.spectra.features import merged_features
from batchbrew.retrieval.spectra.ions import known_ions
from batchbrew.retrieval.spectra.reading import read_dataset

_NAME = "References"
_IDENTITY = ("smiles", "inchikey", "formula", "name")
col = pl.col


@dataclass(frozen=True)
class References:
    """Each spectrum has one row, as `known_ions` gives it."""

    library: Dataset | None
    standards: Dataset | None


def read_features(work: Work, study: Input, fragment_ppm: float) -> Dataset:
    """The study's features.

    Names and structures that it states are no evidence, and are cleared.
    """
    usable, faulty = read_dataset(work.engine, study.given, study.sources, is_unknown=True)
    work.note_faults(faulty.filter(col(FAULT) != MS1))
    work.require_any(usable, "The study has no MS2 spectrum that can be used.")
    unnamed = usable.select(
        pl.exclude(_IDENTITY), *(pl.lit(None, pl.String).alias(c) for c in _IDENTITY)
    )
    return merged_features(unnamed, faulty, fragment_ppm)


def read_references(work: Work, inputs: Mapping[str, Input], polarity: str | None) -> References:
    def read(kind: str) -> Dataset | None:
        if kind not in inputs:
            return None
        own = work.about(f"{kind} spectrum")
        try:
            spectra = own.read(inputs[kind])
        except InputError as error:
            raise InputError(f"The {kind} spectra cannot be read. {error}") from error
        spectra = with_truth(own, searchable(own, spectra))
        spectra = own.apply(_NAME, spectra, _identified, by_name=kind == "library")
        ions = known_ions(own, spectra, polarity)
        return own.require_any(ions, f"No {kind} spectrum can be used.")

    return References(read("library"), read("standard"))


def _identified(spectra: pl.DataFrame, log: Log, by_name: bool) -> pl.DataFrame:
    """Make `truth` identify the molecule.

    `by_name` falls back on names, as lipid libraries need.
    """
    spectra = spectra.with_columns(
        inchikey="truth",
        truth=pl.coalesce("truth", "name") if by_name else "truth",
        formula=pl.coalesce("own_formula", "formula"),
    )
    lack = "it has no structure, InChIKey or name" if by_name else "it has no structure"
    return log.without(spectra, col("truth").is_null(), lack)
