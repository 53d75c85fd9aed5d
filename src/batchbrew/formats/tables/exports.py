"""How another tool's table becomes one of ours: columns computed from its own."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from batchbrew.formats.psms.precursors import CHARGE
from batchbrew.formats.tables.batch import NUMBER_OR_TEXT, Batch, Dtypes, Header

SOURCE = "__source"
"""In an expression, the name of the row's file."""


@dataclass(frozen=True)
class Export:
    """The expressions that compute our columns from those of one tool's table."""

    text: Mapping[str, pl.Expr] = field(default_factory=dict)
    """Identifiers, by their canonical names."""
    numbers: Mapping[str, pl.Expr] = field(default_factory=dict)
    """Derived features, and the masses `ExpMass` and `CalcMass`."""
    scores: tuple[str, ...] = ()
    """The table's own columns that are features, if they hold numbers."""
    precursor: Mapping[str, pl.Expr] = field(default_factory=dict)
    """The charge, the m/z and the minutes, where the columns' names do not tell them."""

    def within(self, columns: Collection[str]) -> "Export":
        """This export without the entries that need a column which the table lacks."""

        def possible(computed: Mapping[str, pl.Expr]) -> dict[str, pl.Expr]:
            known = {*columns, SOURCE, CHARGE.meta.output_name()}
            return {n: e for n, e in computed.items() if set(e.meta.root_names()) <= known}

        scores = tuple(name for name in self.scores if name in columns)
        return Export(possible(self.text), possible(self.numbers), scores, possible(self.precursor))

    def header(self, header: Header) -> Header:
        numeric = tuple(dict.fromkeys([*self.scores, *self.numbers]))
        columns = tuple(dict.fromkeys([*self.text, *numeric, *header.columns]))
        return Header(header.where, columns, numeric, "export")

    def raw_dtypes(self, dtypes: Dtypes) -> Dtypes:
        """The table's own columns and types to read, so that `apply` can give `dtypes`."""
        raw: dict[str, pl.DataType] = {}
        for name, dtype in dtypes.items():
            if name in self.text:
                raw |= dict.fromkeys(self.text[name].meta.root_names(), pl.String())
            elif name not in self.numbers:
                raw.setdefault(name, dtype)
        # A length is computed from the peptide, which must be read as text even if only the length
        # is wanted.
        texts = {root for e in self.text.values() for root in e.meta.root_names()}
        for name in dtypes:
            for root in self.numbers[name].meta.root_names() if name in self.numbers else ():
                if raw.get(root, NUMBER_OR_TEXT) == NUMBER_OR_TEXT:
                    raw[root] = pl.String() if root in texts else pl.Float64()
        return {name: dtype for name, dtype in raw.items() if name != SOURCE}

    def apply(self, batch: Batch, wanted: Collection[str]) -> Batch:
        computed = {name: e for name, e in {**self.text, **self.numbers}.items() if name in wanted}
        frame = batch.frame.with_columns(batch.source_names().alias(SOURCE)).with_columns(
            **computed
        )
        return replace(batch, frame=frame.rechunk())
