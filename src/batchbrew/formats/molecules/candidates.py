"""Tables of candidates per spectrum to the canonical schema.

Canonical columns: `spectrum_id`, `candidate_id`, their hashes `spectrum_key` and `candidate_key`,
one column per score and, where the table has them, `run`, `is_correct`, `molecule`,
`smiles`, `formula`, the variables to condition on and the details to show.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from batchbrew.formats.molecules import annotation_tools
from batchbrew.formats.molecules.details import detail_column, detail_values, find_details
from batchbrew.formats.molecules.formulas import neutral_formulas
from batchbrew.formats.molecules.origins import IN_TRAINING, SCORED_BY
from batchbrew.formats.tables.batch import (
    NUMBER_OR_TEXT,
    TRUTH_VALUES,
    Batch,
    Dtypes,
    Header,
    plain_name,
)
from batchbrew.formats.tables.cells import typed
from batchbrew.stats.hashing import combine, hash_repetitive_text, hash_text

PROBABILITY = "probability"
_OPTIONAL = ("run", "is_correct", "molecule", "formula")
_KNOWN = ("spectrum_id", "candidate_id", "score", PROBABILITY, "precursor_mz", "smiles", *_OPTIONAL)


def evidence_column(name: str) -> str:
    return f"evidence:{name}"


def variable_column(name: str) -> str:
    return f"variable:{name}"


@dataclass(frozen=True)
class CandidateLayout:
    where: str
    roles: Mapping[str, str]
    evidence: Mapping[str, str]
    variables: Mapping[str, str]
    wanted: Dtypes
    export: tuple[str, ...] | None
    """The columns by which another tool's table was recognised."""
    origin: Mapping[str, str]
    """The columns that say how the scores were made. See `origins`."""
    evidence_columns: tuple[str, ...]
    """Every `evidence_*`, used or not."""
    details: Mapping[str, str]

    @property
    def dtypes(self) -> Dtypes:
        export = self.export and annotation_tools.recognise(self.export)
        return export.raw_dtypes(self.wanted) if export else self.wanted


@dataclass(frozen=True)
class CandidateColumns:
    evidence: tuple[str, ...] | None
    """None takes `probability`, or else `score` and every `evidence_*`."""
    variables: Mapping[str, bool | None]
    """Columns to condition on, and whether each is numeric, where that is known."""
    required: tuple[str, ...]
    remedy: str
    """What to advise if a score or a variable is missing."""
    named: Mapping[str, str] = field(default_factory=dict)
    keeps_integers: bool = False
    truth: pl.DataFrame | None = None
    wants_details: bool = False
    is_verbatim: bool = False
    """For rows from an earlier stage, whose identifiers need no checks and must not change."""
    runs: Mapping[str, str] = field(default_factory=dict)
    """For each source's name, the run of its rows if it has no run column."""

    @property
    def known(self) -> frozenset[str]:
        names = (*_KNOWN, *annotation_tools.KNOWN, *self.named.values(), *(self.evidence or ()))
        return frozenset(map(plain_name, names))

    def resolve(self, header: Header) -> CandidateLayout:
        own_columns, has_types = header.columns, header.kind in ("frame", "parquet")
        export = None if header.kind == "frame" else annotation_tools.recognise(own_columns)
        header = export.header(header) if export else header
        roles = {}
        for role in ("spectrum_id", "candidate_id", *self.required, *self.named):
            if role == "is_correct" and self.truth is not None:
                continue
            remedy = f"Name the right one with `{role}_col`." if role != "smiles" else self.remedy
            remedy += " Or give the known structures as `truth`." * (role == "is_correct")
            roles[role] = header.need(remedy, self.named.get(role, role))
        optional: tuple[str, ...] = (
            _OPTIONAL if self.truth is None else ("run", "smiles", "formula")
        )
        optional += () if header.find("formula") else ("smiles",)
        roles = {role: column for role in optional if (column := header.find(role))} | roles
        evidence = {
            name: header.need(self.remedy, name) for name in self.evidence or self._usual(header)
        }
        variables = {name: header.need(self.remedy, name) for name in self.variables}
        if column := header.find("precursor_mz"):
            variables["precursor_mz"] = column
        dtypes: dict[str, pl.DataType] = dict.fromkeys(roles.values(), pl.String())
        if self.keeps_integers:
            dtypes |= {column: pl.Int64() for column in dtypes if column in header.integers}
        if "is_correct" in roles:
            dtypes[roles["is_correct"]] = pl.Boolean()
        for name, column in variables.items():
            is_numeric = self.variables.get(name, True)
            is_numeric = column in header.numeric if is_numeric is None else is_numeric
            dtypes.setdefault(column, pl.Float64() if is_numeric else pl.String())
        dtypes |= dict.fromkeys(evidence.values(), pl.Float64())
        origin = {}
        if not export and header.find(SCORED_BY):
            for name, dtype in {SCORED_BY: pl.String(), IN_TRAINING: pl.Boolean()}.items():
                if (column := header.find(name)) and dtypes.setdefault(column, dtype) != pl.Float64:
                    origin[name] = column
        of_spectra = {roles["spectrum_id"], roles.get("run"), roles.get("molecule")}
        details = find_details(header) if self.wants_details else {}
        details = {name: column for name, column in details.items() if column not in of_spectra}
        for column in details.values():
            dtypes.setdefault(column, NUMBER_OR_TEXT if has_types else pl.String())
        return CandidateLayout(
            header.where,
            roles,
            evidence,
            variables,
            dtypes,
            own_columns if export else None,
            origin,
            _evidence_columns(header),
            details,
        )

    @staticmethod
    def _usual(header: Header) -> list[str]:
        if header.find(PROBABILITY):
            return [PROBABILITY]
        extra = list(_evidence_columns(header))
        return extra if extra and not header.find("score") else ["score", *extra]


def _evidence_columns(header: Header) -> tuple[str, ...]:
    return tuple(
        sorted(name for c in header.columns if (name := c.lower()).startswith("evidence_"))
    )


def canonical_candidates(
    batch: Batch, layout: CandidateLayout, wanted: CandidateColumns
) -> pl.DataFrame:
    if export := layout.export and annotation_tools.recognise(layout.export):
        batch = typed(export.apply(batch, layout.wanted), layout.wanted)
    frame, roles = batch.frame, layout.roles
    columns: dict[str, pl.Series | np.ndarray] = {}
    keys = np.zeros(frame.height, np.uint64)
    for role in ("run", "spectrum_id"):
        if role in roles:
            column = roles[role]
            ids = frame[column] if wanted.is_verbatim else batch.filled(column, f"the {role}")
        elif wanted.runs:
            ids = batch.source_names().replace(wanted.runs)
        else:
            continue
        columns[role], keys = ids, combine(keys, hash_repetitive_text(ids))
    columns["candidate_id"] = ids = batch.filled(
        roles["candidate_id"], "the candidate's identifier"
    )
    columns |= {"spectrum_key": keys, "candidate_key": hash_text(ids)}
    if "is_correct" in roles:
        columns["is_correct"] = batch.flags(roles["is_correct"], TRUTH_VALUES, may_be_empty=True)
    columns |= {role: frame[roles[role]] for role in ("molecule", "smiles") if role in roles}
    if source := roles.get("formula") or roles.get("smiles"):
        columns["formula"] = neutral_formulas(frame[source], are_smiles="formula" not in roles)
    for name, column in layout.origin.items():
        is_flag = name == IN_TRAINING
        columns[name] = (
            batch.flags(column, TRUTH_VALUES, may_be_empty=True) if is_flag else frame[column]
        )
    for name, column in layout.evidence.items():
        values = columns[evidence_column(name)] = frame[column]
        is_missing = ~values.is_finite().fill_null(False)
        batch.refuse(
            is_missing, column, "is not a finite score. Fill it in or remove the candidate."
        )
        if list(layout.evidence) == [PROBABILITY]:
            problem = "is not between 0 and 1. If these are scores, rename the column to 'score'."
            batch.refuse((values < 0) | (values > 1 + 1e-6), column, problem)
    columns |= {variable_column(name): frame[column] for name, column in layout.variables.items()}
    for name, column in layout.details.items():
        columns[detail_column(name)] = detail_values(batch, name, column)
    table = pl.DataFrame(columns)
    return table if wanted.truth is None else annotation_tools.with_truth(table, wanted.truth)
