"""Tables of peptide-spectrum matches to the canonical schema.

Canonical columns: `run`, `spectrum_id`, `psm_id`, `peptidoform`, `peptide`, `proteins`,
`is_decoy`; stable hashes of the identifiers, named `*_key`; and one column per feature.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.errors import require
from batchbrew.formats import peptides, search_engines
from batchbrew.formats.batch import ROW, TRUTH_VALUES, Batch, Dtypes, Header, plain_name
from batchbrew.formats.cells import typed
from batchbrew.stats.hashing import combine, hash_repetitive_text, hash_text

IDENTIFIERS = ("run", "spectrum_id", "psm_id", "peptidoform", "peptide", "proteins", "group")
_ALIASES = {
    "is_decoy": ("is_decoy", "label", "decoy", "target/decoy"),
    "spectrum_id": ("spectrum_id", "ScanNr", "scan", "scan_number", "spectrum"),
    "peptidoform": ("peptidoform", "modified_peptide", "modified_sequence", "peptide", "sequence"),
    "peptide": ("peptide", "stripped_peptide", "sequence"),
    "proteins": ("proteins", "protein", "proteinIds", "protein_list"),
    "run": ("run", "filename", "raw_file", "file"),
    "psm_id": ("psm_id", "SpecId", "PSMId"),
    "exp_mass": ("ExpMass",),
}
_REQUIRED = ("is_decoy", "spectrum_id", "peptidoform")
_OPTION_NAMES = {"proteins": "protein"}
_WORDS = {"target": False, "decoy": True}
_IS_DECOY = TRUTH_VALUES | _WORDS
_LABEL = {"1": False, "-1": True, "true": False, "false": True} | _WORDS
_NOT_EVIDENCE = re.compile(
    r"label|(is)?(decoy|target)|calcmass|unnamed:.*|index|"
    # Outputs of an earlier rescoring have seen the labels.
    r"(run|group|psm|pep|peptide|protein|spectrum)?q-?val(ue)?|(spectrum|peptide|protein)q|"
    r"pep|posteriorerror(prob)?|sagediscriminantscore"
)
_CRUX_SEARCH = r"\.(?:target|decoy)(?=\.|$)"


def feature_column(name: str) -> str:
    return f"feature:{name.casefold()}"


def is_feature(column: str) -> bool:
    return column.startswith(feature_column(""))


def is_charge_indicator(feature: str) -> bool:
    """Search engines write one such column per charge that they saw, so a missing one is all 0."""
    return bool(re.fullmatch(r"(charge_?|z=)\d+", feature, re.IGNORECASE))


def split_features(matches: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Identifiers and features apart, since adding a column to a frame can copy all of it."""
    features = list(filter(is_feature, matches.columns))
    return matches.drop(features).rechunk(), matches[["is_decoy", *features]]


@dataclass(frozen=True)
class PsmLayout:
    where: str
    roles: Mapping[str, str]
    """The table's column for each canonical one that it has."""
    features: tuple[str, ...]
    unused: tuple[str, ...]
    directions: Mapping[str, float]
    verbatim: bool
    """Identifiers of a caller's frame are keys, and are not parsed."""
    export: tuple[tuple[str, ...], tuple[str, ...], str | None] | None = None
    """For another tool's table, what `search_engines.recognise` knew it by."""

    @property
    def dtypes(self) -> Dtypes:
        export = self.export and search_engines.recognise(*self.export)
        return export.raw_dtypes(self.wanted) if export else self.wanted

    @property
    def wanted(self) -> Dtypes:
        special = {"is_decoy": pl.Boolean(), "exp_mass": pl.Float64(), "score": pl.Float64()}
        roles = {column: special.get(role, pl.String()) for role, column in self.roles.items()}
        return roles | {name: pl.Float32() for name in self.features if name not in roles}


@dataclass(frozen=True)
class PsmColumns:
    """The caller's names for columns. Files may leave any to be found by its usual names."""

    named: Mapping[str, str]
    features: tuple[str, ...] | None = None
    pair_pattern: str | None = None
    decoy_pattern: str | None = None
    """Gives the label in formats that have none."""
    keeps_flanks: bool = False
    """Adds the column `flanked`: the peptide as it is given."""

    @property
    def known(self) -> frozenset[str]:
        usual = (name for names in _ALIASES.values() for name in names)
        return frozenset(map(plain_name, (*usual, *self.named.values())))

    def resolve(self, header: Header) -> PsmLayout:
        verbatim = header.kind == "frame"
        signs = header.columns, header.numeric, self.decoy_pattern
        export = None if header.kind != "table" else search_engines.recognise(*signs)
        header = export.header(header) if export else header
        roles = {}
        for role in {**_ALIASES, **self.named}:
            remedy = f"Name the right one with {_OPTION_NAMES.get(role, role)}_col."
            if self.named.get(role, role) != role or (role in self.named and role not in _REQUIRED):
                roles[role] = header.need(remedy, self.named[role])
            elif role in _REQUIRED:
                roles[role] = header.need(remedy, *_ALIASES[role][: 1 if verbatim else None])
            elif not verbatim and (column := header.find(*_ALIASES[role])):
                roles[role] = column
        if header.kind == "pin":
            roles.setdefault("psm_id", header.columns[0])
            if "protein" in plain_name(header.columns[-1]):
                roles.setdefault("proteins", header.columns[-1])
        if not verbatim and roles.get("peptide") == roles["peptidoform"]:
            del roles["peptide"]
        features = self._features(header, roles)
        unused = tuple(c for c in header.columns if c not in features and c not in roles.values())
        return PsmLayout(
            header.where,
            roles,
            features,
            unused,
            header.directions,
            verbatim,
            signs if export else None,
        )

    def _features(self, header: Header, roles: Mapping[str, str]) -> tuple[str, ...]:
        if self.features is not None:
            wanted = [n for n in self.features if header.find(n) or not is_charge_indicator(n)]
            features = [header.need("It is needed as a feature.", name) for name in wanted]
            require(roles["is_decoy"] not in features, "The label cannot be a feature.")
        else:
            taken = {column for role, column in roles.items() if role != "group"}
            rescored = header.kind == "frame" or (
                header.kind == "table" and header.find("qvalue", "pep")
            )
            features = [
                name
                for name in header.numeric
                if name not in taken
                and not _NOT_EVIDENCE.fullmatch(plain_name(name))
                and not (rescored and name == "score")
            ]
            require(
                features,
                f"{header.where} has no numeric column to learn from. For a finished score, "
                "use evaluate.",
            )
        features = list(dict.fromkeys(features))
        require(
            len(set(map(feature_column, features))) == len(features),
            f"{header.where} has two features whose names differ only in case. Rename one.",
        )
        return tuple(features)


def canonical_psms(batch: Batch, layout: PsmLayout, asked: PsmColumns) -> pl.DataFrame:
    if export := layout.export and search_engines.recognise(*layout.export):
        batch = typed(export.apply(batch, layout.wanted), layout.wanted)
    roles, frame = layout.roles, batch.frame
    label = roles["is_decoy"]
    # A file's `label` is true for targets, as in Percolator. Any other column is true for decoys.
    marks_targets = plain_name(label) == "label" and not layout.verbatim
    is_decoy = batch.flags(label, _LABEL if marks_targets else _IS_DECOY)
    spectra = batch.filled(roles["spectrum_id"], "the spectrum's identifier")
    has_runs = "run" in roles and frame[roles["run"]].null_count() < frame.height
    runs = batch.filled(roles["run"], "the run") if has_runs else batch.source_names()
    if asked.pair_pattern or not layout.verbatim:
        runs = _paired(runs, asked.pair_pattern or _CRUX_SEARCH)
    proteins = frame[roles["proteins"]] if "proteins" in roles else _blank(frame.height)
    columns = {
        "run": runs,
        "spectrum_id": spectra,
        "psm_id": frame[roles.get("psm_id", roles["spectrum_id"])],
        **_peptide_columns(batch, layout),
        "proteins": proteins.fill_null("") if layout.verbatim else peptides.protein_lists(proteins),
        "is_decoy": is_decoy,
        "run_key": (run_keys := hash_repetitive_text(runs)),
        "scan_key": combine(run_keys, hash_text(spectra)),
    }
    if "exp_mass" in roles:
        columns["exp_mass"] = frame[roles["exp_mass"]]
    if layout.verbatim:
        columns["row"] = frame[ROW]
    if asked.keeps_flanks:
        columns["flanked"] = frame[roles["peptidoform"]]
    if "group" in roles:
        columns["group"] = frame[roles["group"]].cast(pl.String).fill_null("")
    if "score" in roles:
        scores = frame[roles["score"]]
        is_missing = ~scores.is_finite().fill_null(False)
        batch.refuse(is_missing, scores.name, "is no score. Fill it in or remove the row.")
        columns["score"] = scores
    for name in layout.features:
        columns[feature_column(name)] = frame[name].cast(pl.Float32, strict=False)
    return pl.DataFrame(columns)


def _blank(rows: int) -> pl.Series:
    return pl.repeat("", rows, eager=True)


def _peptide_columns(batch: Batch, layout: PsmLayout) -> dict[str, pl.Series | np.ndarray]:
    roles = layout.roles
    forms = batch.filled(roles["peptidoform"], "the peptide")
    if not layout.verbatim:
        forms = peptides.without_flanks(forms)
    form_keys = hash_text(forms)
    if "peptide" in roles:
        sequences = batch.filled(roles["peptide"], "the peptide")
        sequences = sequences if layout.verbatim else peptides.without_flanks(sequences)
        keys = hash_text(sequences)
    elif layout.verbatim:
        sequences, keys = forms, form_keys
    else:
        rows, bare = peptides.without_modifications(forms)
        sequences, keys = forms.clone().scatter(rows, bare), form_keys.copy()
        keys[rows] = hash_text(bare)
        if "proteins" in roles:
            problem = "is not a peptide. Check that the line has the same fields as the header."
            is_displaced = peptides.are_displaced(forms, batch.frame[roles["proteins"]])
            batch.refuse(is_displaced, roles["peptidoform"], problem)
    return {
        "peptidoform": forms,
        "peptide": sequences,
        "peptidoform_key": form_keys,
        "peptide_key": keys,
    }


def _paired(runs: pl.Series, pattern: str) -> pl.Series:
    """Give a target search and its decoy search one run name, so that they compete."""
    names = runs.rle().struct.field("value").unique()
    renamed = {name: paired for name in names if (paired := re.sub(pattern, "", name)) != name}
    return runs.replace(renamed) if renamed else runs
