"""Spectra with their known structures, and an account of whatever cannot be used."""

from dataclasses import dataclass, field

import polars as pl

from batchbrew.errors import listing, require

SPECTRUM = ("run", "spectrum_id")


@dataclass
class Problems:
    """Nothing is dropped in silence: each item is listed with its reason."""

    tables: list[pl.DataFrame] = field(default_factory=list)

    def add(self, items: pl.Series, kind: str, problem: str) -> None:
        rows = items.unique().sort().alias("item").to_frame()
        self.tables.append(
            rows.select(pl.lit(kind).alias("kind"), "item", problem=pl.lit(problem)).head(len(rows))
        )

    def note(self, spectra: pl.DataFrame, problem: str) -> None:
        names = pl.concat_str(
            pl.col("run").replace("", None), "spectrum_id", separator=": ", ignore_nulls=True
        )
        self.add(spectra.select(names).to_series(), "spectrum", problem)

    def without(
        self, spectra: pl.DataFrame, is_bad: pl.Expr | pl.Series, problem: str
    ) -> pl.DataFrame:
        self.note(spectra.filter(is_bad), f"skipped: {problem}")
        rest = spectra.filter(~is_bad)
        require(rest.height, f"No spectrum is left to work on. {' '.join(self.notes())}")
        return rest

    def skip_faulty(self, records: pl.DataFrame, column: str) -> None:
        for (fault,), alike in sorted(records.partition_by(column, as_dict=True).items()):
            self.note(alike, f"skipped: {fault}")

    def table(self) -> pl.DataFrame:
        return pl.concat(self.tables)

    def notes(self) -> list[str]:
        return [
            f"{table.height:,} × {table['kind'][0]} {table['problem'][0]} "
            f"({listing(table['item'], 3)})."
            for table in self.tables
            if table.height
        ]


def with_truth(spectra: pl.DataFrame, structures: pl.DataFrame, problems: Problems) -> pl.DataFrame:
    """Add `truth`, the first InChIKey block, from the SMILES or else from the given key."""
    keys = structures.select("smiles", truth="inchikey")
    spectra = spectra.join(keys, on="smiles", how="left", maintain_order="left")
    unparsed = spectra.filter(pl.col("smiles").is_not_null(), pl.col("truth").is_null())
    problems.note(unparsed, "has a SMILES that does not parse")
    return spectra.with_columns(
        pl.col("truth").fill_null(pl.col("inchikey").str.extract(r"^([A-Z]{14})"))
    )
