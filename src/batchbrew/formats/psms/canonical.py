"""Tables of peptide-spectrum matches to the canonical schema.

Canonical columns: `run`, `spectrum_id`, `psm_id`, `peptidoform`, `peptide`, `proteins`,
`is_decoy`; stable hashes of the identifiers, named `*_key`; and one column per feature.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from batchbrew.formats.psms import carried, labels, peptides
from batchbrew.formats.psms.engines.features import isotope_offset, mass_errors
from batchbrew.formats.psms.layout import PsmColumns, PsmLayout
from batchbrew.formats.psms.modification_classes import modification_classes
from batchbrew.formats.psms.precursors import precursors
from batchbrew.formats.psms.proteins import DECOY_TAG, protein_lists
from batchbrew.formats.tables.batch import ROW, Batch
from batchbrew.formats.tables.cells import (
    NO_NAMES,
    distinct_cells,
    numbers_among_text,
    strict_numbers,
    typed,
)
from batchbrew.stats.hashing import combine, hash_repetitive_text, hash_text

IDENTIFIERS = ("run", "spectrum_id", "psm_id", "peptidoform", "peptide", "proteins", "group")
_CRUX_SEARCH = r"\.(?:target|decoy)(?=\.|$)"
_SAME_MASS = 5e-5


@dataclass(frozen=True)
class Mends:
    """Corrections that one pass over the input found, for the next. Sources are given by name."""

    labels_from_tag: bool = False
    tag: str | None = None
    """An unusual decoy tag."""
    standing_labels: tuple[str, ...] = ()
    """Sources whose labels stand, whatever tags their proteins have."""
    tagged_decoys: tuple[str, ...] = ()
    """Sources whose decoys carry the tag, so that a match without it is a target."""
    run_patterns: Mapping[str, str] = field(default_factory=dict)
    """By source, a regex that finds the run in a match's identifier."""
    run_names: Mapping[str, str] = field(default_factory=dict)
    """New names for runs that several sources name alike, by `source<tab>run`."""
    peptide_masses: tuple[str, ...] = ()
    """Sources whose ExpMass is the peptide's calculated mass, not the measured one."""
    doubtful_runs: tuple[str, ...] = ()
    """Those of them whose identifiers also seem to name several runs."""
    numeric: tuple[str, ...] = ()
    """Features in which text is an error."""


@dataclass(frozen=True)
class Canonical:
    matches: pl.DataFrame
    signs: pl.DataFrame
    """For each row, its source, its run as given, and flags to count by these."""
    is_one_source: bool
    numbers: Counter[str]
    texts: Counter[str]
    """How many cells of each possible feature hold a number, and how many hold text."""
    carried_types: dict[str, pl.DataType]


def feature_column(name: str, among: Collection[str] = ()) -> str:
    """Ignores case, which varies between files, unless a name in `among` differs only by it."""
    folded = name.casefold()
    clashes = any(other != name and other.casefold() == folded for other in among)
    return f"feature:{name if clashes else folded}"


def feature_values(matches: pl.DataFrame, name: str) -> pl.Series | None:
    exact = matches.get_column(f"feature:{name}", default=None)
    return matches.get_column(feature_column(name), default=None) if exact is None else exact


def is_feature(column: str) -> bool:
    return column.startswith("feature:")


def split_features(matches: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Identifiers and features apart, since adding a column to a frame can copy all of it."""
    features = list(filter(is_feature, matches.columns))
    return matches.drop(features).rechunk(), matches[["is_decoy", *features]]


def canonical_psms(batch: Batch, layout: PsmLayout, asked: PsmColumns, mends: Mends) -> Canonical:
    further, carried_types = _carried(batch, layout, mends)
    if layout.kept:  # they were read as they are
        batch = typed(batch, layout.for_matches)
    if layout.export:
        batch = typed(layout.export.apply(batch, layout.wanted), layout.wanted)
    roles, frame, sources = layout.roles, batch.frame, batch.source_names()
    proteins = _proteins(batch, layout, asked)
    labelled = _labels(batch, layout, proteins, asked, mends)
    spectra = batch.filled(roles["spectrum_id"], "the spectrum's identifier")
    given_runs = _given_runs(batch, layout, mends)
    runs = given_runs
    if mends.run_names:
        runs = (sources + "\t" + runs).replace_strict(mends.run_names, default=runs)
    if asked.pair_pattern:
        runs = _paired(runs, asked.pair_pattern)
    columns = {
        "run": runs,
        "spectrum_id": spectra,
        "psm_id": frame[roles.get("psm_id", roles["spectrum_id"])],
        **_peptide_columns(batch, layout),
        "proteins": proteins,
        "is_decoy": labelled.is_decoy,
        "run_key": (run_keys := hash_repetitive_text(runs)),
        "scan_key": combine(run_keys, hash_text(spectra)),
    }
    is_peptide_mass = np.zeros(frame.height, bool)
    if "exp_mass" in roles:
        masses = frame[roles["exp_mass"]].fill_nan(0).fill_null(0)
        columns["exp_mass"] = np.where(_is_from(batch, mends.peptide_masses), 0, masses)
        if "calc_mass" in roles:
            is_peptide_mass = np.abs((masses - frame[roles["calc_mass"]]).to_numpy()) < _SAME_MASS
    columns |= _precursor_columns(batch, roles)
    if layout.keeps_rows:
        columns["row"] = frame[ROW]
    if asked.keeps_flanks:
        columns["flanked"] = frame[roles["peptidoform"]]
    if "group" in roles:
        columns["group"] = frame[roles["group"]].cast(pl.String).fill_null("")
    elif layout.derived_group == "modifications":
        columns["group"] = modification_classes(pl.Series(columns["peptidoform"]))
    elif layout.derived_group == "charge":
        charges = further.get("charge", pl.Series(dtype=pl.String).clear(frame.height))
        columns["group"] = charges.cast(pl.String).fill_null("")
    columns |= {carried.PREFIX + name: values for name, values in further.items()}
    if "score" in roles:
        scores = frame[roles["score"]]
        is_missing = ~scores.is_finite().fill_null(False)
        batch.refuse(is_missing, scores.name, "is no score. Fill it in or remove the row.")
        columns["score"] = scores
    strict = mends.numeric if asked.features is None else layout.features
    features, numbers, texts = _features(batch, layout, strict)
    signs = {
        "source": sources,
        "given_run": given_runs,
        "n_decoys": labelled.is_decoy,
        "n_relabelled": labelled.relabelled,
        "n_untagged": labelled.untagged,
        "n_unlisted": labelled.is_decoy & (proteins == "").to_numpy(),
        "n_peptide_masses": is_peptide_mass,
        "n_uncharged": further["charge"].is_null() if "charge" in further else True,
    }
    return Canonical(
        pl.DataFrame(columns | features),
        pl.DataFrame(signs),
        len(batch.origins) == 1,
        numbers,
        texts,
        carried_types,
    )


def _carried(
    batch: Batch, layout: PsmLayout, mends: Mends
) -> tuple[dict[str, pl.Series], dict[str, pl.DataType]]:
    """The columns that go to the result, and the types that would hold them."""
    columns = precursors(batch, layout.precursor)
    if mends.peptide_masses and "precursor_mz" in columns:
        is_peptides = pl.Series(_is_from(batch, mends.peptide_masses))
        columns["precursor_mz"] = columns["precursor_mz"].set(is_peptides, None)
    types = {name: values.dtype for name, values in columns.items() if values.count()}
    for name, column in layout.kept.items():
        columns[name] = values = batch.frame[column]
        types[name] = values.dtype if layout.is_typed else carried.narrowest_type(values)
    return columns, types


def _precursor_columns(batch: Batch, roles: Mapping[str, str]) -> dict[str, pl.Series]:
    """The time, and the mass error in ppm after taking off whole isotopes."""
    columns = {}
    if "retention_time" in roles:
        times, _ = numbers_among_text(batch, roles["retention_time"])
        columns["retention_time"] = times.cast(pl.Float64)
    if {"observed_mass", "calculated_mass"} <= roles.keys():
        errors = mass_errors(pl.col(roles["observed_mass"]), pl.col(roles["calculated_mass"]))
        isotope = isotope_offset(pl.col(roles["observed_mass"]), pl.col(roles["calculated_mass"]))
        columns |= batch.frame.select(ppm=errors["ppm"], isotope=isotope).cast(pl.Float32).to_dict()
    return columns


def _is_from(batch: Batch, sources: Collection[str]) -> np.ndarray:
    if not sources:
        return np.zeros(batch.frame.height, bool)
    return batch.source_names().is_in(sources).to_numpy()


def _proteins(batch: Batch, layout: PsmLayout, asked: PsmColumns) -> pl.Series:
    if "proteins" not in layout.roles:
        return pl.repeat("", batch.frame.height, eager=True)
    proteins = batch.frame[layout.roles["proteins"]]
    if layout.keeps_rows and asked.names("proteins"):  # a frame's named column is taken as it is
        return proteins.fill_null("")
    return protein_lists(proteins, only_tabs=asked.keeps_flanks)


def _labels(
    batch: Batch, layout: PsmLayout, proteins: pl.Series, asked: PsmColumns, mends: Mends
) -> labels.Labelled:
    given = pl.Series(dtype=pl.Boolean).clear(len(proteins))
    if "is_decoy" in layout.roles and not mends.labels_from_tag:
        may_be_empty = layout.export is not None
        given = labels.given_labels(batch, layout.roles["is_decoy"], layout.is_pin, may_be_empty)
    return labels.with_tags(
        given,
        proteins,
        asked.decoy_pattern or mends.tag or DECOY_TAG,
        stands=_is_from(batch, mends.standing_labels),
        is_tagged=_is_from(batch, mends.tagged_decoys),
    )


def _given_runs(batch: Batch, layout: PsmLayout, mends: Mends) -> pl.Series:
    """The run that each row names, or else the name of its source."""
    runs, column = batch.source_names(), layout.roles.get("run")
    for pattern in set(mends.run_patterns.values()):
        sources = [source for source, own in mends.run_patterns.items() if own == pattern]
        if len(rows := np.flatnonzero(_is_from(batch, sources))):
            found = batch.frame[layout.roles["psm_id"]].gather(rows).str.extract(pattern)
            runs = runs.clone().scatter(rows, found.fill_null(runs.gather(rows)))
    if column is not None and batch.frame[column].count():
        names = batch.filled(column, "the run")
        if void := [name for name in distinct_cells(names) if name.casefold() in NO_NAMES]:
            names = runs.zip_with(names.is_in(void), names)
        runs = names
    return _paired(runs, _CRUX_SEARCH)


def _paired(runs: pl.Series, pattern: str) -> pl.Series:
    """Give a target search and its decoy search one run name, so that they compete."""
    names = distinct_cells(runs)
    renamed = {name: paired for name in names if (paired := re.sub(pattern, "", name)) != name}
    return runs.replace(renamed) if renamed else runs


def _peptide_columns(batch: Batch, layout: PsmLayout) -> dict[str, pl.Series | np.ndarray]:
    roles = layout.roles
    given = batch.filled(roles["peptidoform"], "the peptide")
    if layout.is_pin and "proteins" in roles:
        problem = "is not a peptide. Check that the line has the same fields as the header."
        is_displaced = peptides.are_displaced(given, batch.frame[roles["proteins"]])
        batch.refuse(is_displaced, given.name, problem)
    forms = peptides.without_flanks(given)
    form_keys = hash_text(forms)
    if "peptide" in roles:
        sequences = peptides.without_flanks(batch.filled(roles["peptide"], "the peptide"))
        keys = hash_text(sequences)
    else:
        rows, bare = peptides.without_modifications(forms)
        sequences, keys = forms.clone().scatter(rows, bare), form_keys.copy()
        keys[rows] = hash_text(bare)
    return {
        "peptidoform": forms,
        "peptide": sequences,
        "peptidoform_key": form_keys,
        "peptide_key": keys,
    }


def _features(
    batch: Batch, layout: PsmLayout, strict: Collection[str]
) -> tuple[dict[str, pl.Series], Counter[str], Counter[str]]:
    features, numbers, texts = {}, Counter[str](), Counter[str]()
    folded = Counter(name.casefold() for name in layout.features)
    clashing = [name for name in layout.features if folded[name.casefold()] > 1]
    for name, column in layout.features.items():
        if name in strict:
            values = strict_numbers(batch, column)
        else:
            values, texts[name] = numbers_among_text(batch, column)
        numbers[name] = values.count()
        if name != column:
            values = -values.cast(pl.Float64).clip(1e-300).log10()
        if numbers[name]:
            features[feature_column(name, clashing)] = _narrowed(values)
    return features, numbers, texts


def _narrowed(values: pl.Series) -> pl.Series:
    """32 bits, unless those would make 0 or infinity of a number such as a tiny E-value.

    The other numbers are rounded all the same, so that none depends on the rows beside it.
    """
    narrow = values.cast(pl.Float32)
    rounded = narrow.to_numpy()
    is_extreme = (rounded == 0) | np.isinf(rounded)
    if not is_extreme.any() or not (is_extreme & (rounded != values.to_numpy())).any():
        return narrow
    return values.zip_with(pl.Series(is_extreme), narrow.cast(pl.Float64))
