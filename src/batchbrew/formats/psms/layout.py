"""What each column of a table of peptide matches is. Names alone decide, for files and frames."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from batchbrew.errors import require
from batchbrew.formats.psms import engines, pin
from batchbrew.formats.psms.carried import kept_name
from batchbrew.formats.psms.evidence import is_charge_indicator, is_evidence, is_verdict
from batchbrew.formats.psms.precursors import Recipe, columns_read, usual_recipe
from batchbrew.formats.tables.batch import NUMBER_OR_TEXT, Dtypes, Header, plain_name
from batchbrew.formats.tables.exports import Export
from batchbrew.formats.tables.limits import require_few_features

_ALIASES = {
    "is_decoy": (
        *("is_decoy", "label", "decoy", "target/decoy", "target_decoy"),
        *("is_target", "target", "reverse"),
    ),
    "spectrum_id": ("spectrum_id", "ScanNr", "scan", "scan_number", "ScanNum", "spectrum"),
    "peptidoform": ("peptidoform", "modified_peptide", "modified_sequence", "peptide", "sequence"),
    "peptide": ("peptide", "stripped_peptide", "plain_peptide", "sequence"),
    "proteins": (
        *("proteins", "protein", "proteinIds", "protein_id", "protein_list"),
        *("protein_accessions", "accessions"),
    ),
    "run": (
        *("run", "filename", "raw_file", "file", "SpectraFile", "SpecFile", "spectrum_file"),
        *("run_name", "run_id", "file_idx"),
    ),
    "psm_id": ("psm_id", "SpecId", "PSMId"),
    "exp_mass": ("ExpMass",),
    "calc_mass": ("CalcMass",),
    "observed_mass": ("ExpMass",),
    "calculated_mass": ("CalcMass",),
    "retention_time": ("retention_time", "rt", "Retention", "retention_time_sec", "ret_time"),
}
_OWN_NAMES = ("is_decoy", "spectrum_id", "peptidoform")
_OPTION_NAMES = {"proteins": "protein"}
_NUMERIC_ROLES = ("exp_mass", "calc_mass", "observed_mass", "calculated_mass", "score")
_ALSO_FEATURES = ("group", "retention_time")
_DERIVED_GROUPS = ("charge", "modifications")
_LOGARITHM = re.compile(r"-log10\((.+)\)")
"""A feature that models of format version 1 name, and that is computed from a column."""


@dataclass(frozen=True)
class PsmLayout:
    where: str
    roles: Mapping[str, str]
    """The table's column for each canonical one that it has."""
    features: Mapping[str, str]
    """The column behind each possible feature. Whether it holds numbers is seen on reading."""
    columns: tuple[str, ...]
    directions: Mapping[str, float]
    is_pin: bool
    is_frame: bool
    export: Export | None = None
    precursor: Recipe = field(default_factory=dict)
    kept: Mapping[str, str] = field(default_factory=dict)
    """The table's column for each name that the caller keeps."""
    is_typed: bool = False
    """Whether the table stores types, as a text file does not."""
    derived_group: str | None = None
    """What the groups go by, if no column gives them."""
    precursor_sources: tuple[str, ...] = ()
    """The columns that `precursor` reads."""

    def as_record(self) -> "PsmLayout":
        """A copy without Polars expressions, which cannot be stored for resuming a job."""
        return replace(self, export=None, precursor={})

    @property
    def dtypes(self) -> Dtypes:
        dtypes = dict(self.for_matches)
        for column in self.precursor_sources:
            dtypes.setdefault(column, NUMBER_OR_TEXT)
        as_given = NUMBER_OR_TEXT if self.is_typed else pl.String()
        return dtypes | dict.fromkeys(self.kept.values(), as_given)

    @property
    def for_matches(self) -> Dtypes:
        return self.export.raw_dtypes(self.wanted) if self.export else self.wanted

    @property
    def wanted(self) -> Dtypes:
        special: dict[str, pl.DataType] = {
            "is_decoy": pl.Boolean(),
            **dict.fromkeys(_NUMERIC_ROLES, pl.Float64()),
        }
        special["retention_time"] = NUMBER_OR_TEXT
        roles = {column: special.get(role, pl.String()) for role, column in self.roles.items()}
        return roles | {c: NUMBER_OR_TEXT for c in self.features.values() if c not in roles}

    @property
    def keeps_rows(self) -> bool:
        """Whether the result can point back at the rows and columns of a caller's frame."""
        return self.is_frame and self.export is None

    def unused_beside(self, features: Collection[str]) -> list[str]:
        used = {*self.roles.values(), *map(self.features.get, features)}
        used |= {*self.precursor_sources, *self.kept.values()}
        return [column for column in self.columns if column not in used]


@dataclass(frozen=True)
class PsmColumns:
    """The caller's names for columns. Any may be left to be found by its usual names."""

    named: Mapping[str, str]
    features: tuple[str, ...] | None = None
    pair_pattern: str | None = None
    decoy_pattern: str | None = None
    """The tag of decoy proteins."""
    keeps_flanks: bool = False
    """Keeps text exactly as it is given, and adds the peptide with its flanks as `flanked`."""
    keep: tuple[str, ...] = ()
    """Further columns to carry to the result."""

    @property
    def known(self) -> frozenset[str]:
        usual = (name for names in _ALIASES.values() for name in names)
        return frozenset(map(plain_name, (*usual, *self.named.values())))

    def names(self, role: str) -> bool:
        """Whether the caller named this role's column. A keyword at its default does not count."""
        return role in self.named and not (role in _OWN_NAMES and self.named[role] == role)

    def resolve(self, header: Header) -> PsmLayout:
        is_frame = header.kind == "frame"
        # A frame made for batchbrew may have kept the columns of the tool that it came from.
        is_ours = is_frame and {self.named.get(r, r) for r in _OWN_NAMES} <= set(header.columns)
        export = None if is_ours else engines.recognise(header)
        given = replace(header, kind="table")
        is_typed = header.kind in ("frame", "parquet")
        header = export.header(header) if export else given
        is_pin = export is None and pin.is_pin(header.columns)
        derived_group = self._derived_group(header)
        roles = self._roles(header, is_pin, derived_group)
        precursor = usual_recipe(given, roles, is_pin) | dict(export.precursor if export else {})
        if self.features is None:
            features = self._usual_features(header, roles, is_pin, export)
        else:
            features = self._named_features(header, self.features)
            require(
                roles.get("is_decoy") not in features.values(),
                f"The label cannot be a feature. Leave {roles.get('is_decoy')!r} out of "
                "`feature_cols`.",
            )
        require_few_features(header.where, len(set(features.values()) - set(header.texts)))
        if self.keeps_flanks and not derived_group:
            precursor = {}
        return PsmLayout(
            header.where,
            roles,
            features,
            header.columns,
            header.directions,
            is_pin,
            is_frame,
            export,
            precursor,
            {kept_name(name): given.need("Leave it out of `keep`.", name) for name in self.keep},
            is_typed,
            derived_group,
            tuple(columns_read(precursor)),
        )

    def _derived_group(self, header: Header) -> str | None:
        name = self.named.get("group")
        # Comet, Crux and OpenMS list each modification with its position: too fine to group by.
        has_places = header.kind == "export" and name == "modifications" and name in header.columns
        return name if name in _DERIVED_GROUPS and (has_places or not header.find(name)) else None

    def _roles(self, header: Header, is_pin: bool, derived_group: str | None) -> dict[str, str]:
        def remedy(role: str) -> str:
            return f"Name the right one with `{_OPTION_NAMES.get(role, role)}_col`."

        named = [r for r in self.named if self.names(r) and not (r == "group" and derived_group)]
        roles = {role: header.need(remedy(role), self.named[role]) for role in named}
        for role, names in _ALIASES.items():
            if role not in roles and (column := header.find(*names)):
                roles[role] = column
        if is_pin:
            roles.setdefault("psm_id", header.columns[0])
            roles.setdefault("spectrum_id", header.columns[0])
            if "protein" in plain_name(header.columns[-1]):
                roles.setdefault("proteins", header.columns[-1])
        for role in _OWN_NAMES:
            if role not in roles and not (role == "is_decoy" and "proteins" in roles):
                header.need(remedy(role), *_ALIASES[role][:5])
        if roles.get("peptide") == roles["peptidoform"] and not self.names("peptide"):
            del roles["peptide"]
        if self.names("spectrum_id"):  # then that column alone says what one spectrum is
            roles.pop("exp_mass", None)
        if "exp_mass" not in roles or header.kind == "export":  # a tool's own mass is not doubted
            roles.pop("calc_mass", None)
        return roles

    def _named_features(self, header: Header, names: tuple[str, ...]) -> dict[str, str]:
        features = {}
        for name in names:
            inner = _LOGARITHM.fullmatch(name)
            if inner and not header.find(name) and (column := header.find(inner[1])):
                features[f"-log10({column})"] = column
            elif header.find(name) or not is_charge_indicator(name):
                remedy = "`feature_cols` or the saved model names it as a feature, so add it."
                own = header.need(remedy, name)
                features[own] = own
        return features

    def _usual_features(
        self, header: Header, roles: Mapping[str, str], is_pin: bool, export: Export | None
    ) -> dict[str, str]:
        taken = {column for role, column in roles.items() if role not in _ALSO_FEATURES}
        taken |= {column for column in header.columns if plain_name(column) == "expmass"}
        if not is_pin and not export and any(map(is_verdict, header.columns)):
            taken.add("score")
        possible = {*header.numeric, *header.texts} - taken
        columns = pin.features(header.columns) if is_pin else header.columns
        return {column: column for column in columns if column in possible and is_evidence(column)}
