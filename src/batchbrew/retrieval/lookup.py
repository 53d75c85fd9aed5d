"""Each spectrum's candidate structures: from MassSpecGym's JSON, or from a table of structures."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from batchbrew.errors import InputError, require
from batchbrew.formats.batch import Header, RoleLayout
from batchbrew.formats.frames import is_frame
from batchbrew.formats.reader import FrameSpan, read, whole_frame
from batchbrew.formats.sources import Span, find_sources
from batchbrew.formats.streams import read_text
from batchbrew.retrieval.adducts import plain_formula
from batchbrew.retrieval.annotated import Problems
from batchbrew.retrieval.library import Library


@dataclass(frozen=True)
class Search:
    by: str
    ppm: float


class _StructureColumns:
    known = ("smiles",)

    def resolve(self, header: Header) -> RoleLayout:
        found = {
            "smiles": header.need("A table of structures needs it.", "smiles"),
            "mass": header.find("monoisotopic_mass", "exact_mass"),
            "formula": header.find("formula", "molecular_formula"),
        }
        roles = {role: column for role, column in found.items() if column}
        return RoleLayout(
            roles, {c: pl.Float64() if r == "mass" else pl.String() for r, c in roles.items()}
        )


def candidate_lists(
    spectra: pl.DataFrame, candidates: Any, search: Search, library: Library, problems: Problems
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The spectra with a `list` number, and a table of `list` and `smiles`."""
    sources = (
        [] if is_frame(candidates) or isinstance(candidates, Mapping) else find_sources(candidates)
    )
    if len(sources) == 1 and sources[0].extension == "json":
        try:
            candidates = json.loads(read_text(sources[0]))
        except json.JSONDecodeError as error:
            raise InputError(f"{sources[0].path} is not whole JSON: {error}.") from None
        require(
            isinstance(candidates, dict),
            f"{sources[0].path} must map each true SMILES or spectrum id to a list of SMILES.",
        )
    if isinstance(candidates, Mapping):
        spectra, lists = _given_lists(spectra, candidates)
    else:
        table = _structure_table(candidates, list(map(Span, sources)), search.by, library, problems)
        spectra, lists = (_by_mass if search.by == "mass" else _by_formula)(spectra, table, search)
    return spectra, lists.drop_nulls().unique()


def _given_lists(
    spectra: pl.DataFrame, given: Mapping[str, Sequence[str]]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    keys = [
        name if name in given else smiles
        for name, smiles in spectra.select("spectrum_id", "smiles").iter_rows()
    ]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    members = [given.get(key, []) for key in numbers]
    require(
        all(
            isinstance(names, list) and all(isinstance(n, str) for n in names) for names in members
        ),
        "The candidates must map each true SMILES or spectrum id to a list of SMILES.",
    )
    lists = pl.DataFrame(
        {"list": range(len(members)), "smiles": members},
        {"list": pl.Int64, "smiles": pl.List(pl.String)},
    )
    spectra = spectra.with_columns(list=pl.Series([numbers[key] for key in keys]))
    return spectra, lists.explode("smiles")


def _structure_table(
    frame: Any, spans: Sequence[Span | FrameSpan], by: str, library: Library, problems: Problems
) -> pl.DataFrame:
    columns = _StructureColumns()
    spans = spans or [whole_frame(frame, columns)[1]]
    empty = pl.DataFrame(schema={"smiles": pl.String, "mass": pl.Float64, "formula": pl.String})
    parts = [
        pl.DataFrame({role: batch.frame[column] for role, column in layout.roles.items()})
        for layout, batch in read(spans, columns)
    ]
    table = pl.concat([empty, *parts], how="diagonal").select(pl.col("smiles").fill_null(""), by)
    if by == "mass":
        table = table.with_columns(mass=pl.when(pl.col("mass").is_between(1, 1e6)).then("mass"))
    # A table's own value for a salt includes the counter-ion, which the spectrum does not.
    is_open = pl.col(by).is_null() | pl.col("smiles").str.contains(".", literal=True)
    computed = library.properties(table.filter(is_open)["smiles"])
    problems.add(
        computed.filter(pl.col(by).is_null())["smiles"], "structure", "skipped: it does not parse"
    )
    return pl.concat([table.filter(~is_open), computed.select("smiles", by).drop_nulls()])


def _by_mass(
    spectra: pl.DataFrame, table: pl.DataFrame, search: Search
) -> tuple[pl.DataFrame, pl.DataFrame]:
    table = table.sort("mass")
    neutral = spectra["neutral_mass"].to_numpy()
    bounds = np.searchsorted(
        table["mass"].to_numpy(), neutral[:, None] * (1 + np.array([-1e-6, 1e-6]) * search.ppm)
    )
    ranges, numbers = np.unique(bounds, axis=0, return_inverse=True)
    lists = pl.DataFrame(
        {"list": np.arange(len(ranges)), "first": ranges[:, 0], "end": ranges[:, 1]}
    )
    lists = lists.select("list", row=pl.int_ranges("first", "end")).explode("row").drop_nulls()
    lists = lists.select("list", table["smiles"].gather(lists["row"]))
    return spectra.with_columns(list=numbers.ravel()), lists


def _by_formula(
    spectra: pl.DataFrame, table: pl.DataFrame, search: Search
) -> tuple[pl.DataFrame, pl.DataFrame]:
    def plain(formulas: pl.Series) -> pl.Series:
        formulas = formulas.fill_null("")
        return formulas.replace({formula: plain_formula(formula) for formula in formulas.unique()})

    spectra, table = (rows.with_columns(plain(rows["formula"])) for rows in (spectra, table))
    spectra = spectra.with_columns(list=pl.col("formula").rank("dense").cast(pl.Int64))
    formulas = spectra["list", "formula"].unique().filter(pl.col("formula") != "")
    return spectra, formulas.join(table, on="formula").drop("formula")
