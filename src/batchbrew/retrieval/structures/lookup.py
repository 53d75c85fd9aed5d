"""Each spectrum's candidate structures: from MassSpecGym's JSON, or from a table of structures."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from batchbrew.errors import InputError, listing, require
from batchbrew.formats.io.sources import Source, find_sources
from batchbrew.formats.io.streams import read_text
from batchbrew.formats.molecules.structure_files import KINDS, read_structures
from batchbrew.formats.tables.frames import is_frame
from batchbrew.retrieval.spectra.adducts import plain_formula
from batchbrew.retrieval.spectra.annotated import SPECTRUM, Problems
from batchbrew.retrieval.spectra.ions import MASS_ERROR, MAY_BE_CHARGED, searched_mass
from batchbrew.retrieval.structures.library import Library

_UNPARSED = "skipped: it does not parse"


@dataclass(frozen=True)
class Search:
    by: str
    ppm: float


@dataclass(frozen=True)
class Lookup:
    candidates: Mapping[str, Sequence[str]] | pl.DataFrame
    search: Search
    library: Library

    @classmethod
    def of(cls, given: Any, search: Search, library: Library, problems: Problems) -> "Lookup":
        if isinstance(given, Mapping):
            return cls(given, search, library)
        sources = [] if is_frame(given) else find_sources(given, KINDS)
        if len(sources) == 1 and sources[0].extension == "json":
            return cls(_read_lists(sources[0]), search, library)
        table, unreadable = read_structures(given, sources)
        where = listing(str(source.path) for source in sources) or "the candidates"
        require(table.height, f"No structure could be read from {where}. Export them again.")
        problems.add(pl.Series(unreadable, dtype=pl.String), "structure", _UNPARSED)
        return cls(_completed(table, search.by, library, problems), search, library)

    def lists(self, ions: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The ions with a `list` number, and a table of `list` and `smiles`."""
        ions, lists = self._lists(ions)
        if self._is_by_mass or not ions.select(SPECTRUM).is_duplicated().any():
            return ions, lists
        # These lists were not chosen by mass, so each candidate takes the adduct that fits it best.
        ions = ions.with_columns(own_list=pl.int_range(pl.len()))
        pairs = self._with_errors(ions, lists).sort("error", "own_list", nulls_last=True)
        pairs = pairs.unique([*SPECTRUM, "smiles"], keep="first")
        return ions.drop("list").rename({"own_list": "list"}), pairs.select(
            list="own_list", smiles="smiles"
        )

    def fitting(self, ions: pl.DataFrame) -> pl.DataFrame:
        """The ions that have a candidate of their mass."""
        ions, lists = self._lists(ions)
        if self._is_by_mass:
            return ions.join(lists, on="list", how="semi")
        allowed = pl.col("neutral_mass") * self.search.ppm * 1e-6
        return self._with_errors(ions, lists).filter(pl.col("error") <= allowed)

    @property
    def _is_by_mass(self) -> bool:
        return isinstance(self.candidates, pl.DataFrame) and self.search.by == "mass"

    def _lists(self, ions: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        if not isinstance(self.candidates, pl.DataFrame):
            ions, lists = _given_lists(ions, self.candidates)
        elif self._is_by_mass:
            ions, lists = _by_mass(ions, self.candidates, self.search.ppm)
        else:
            ions, lists = _by_formula(ions, self.candidates)
        return ions, lists.drop_nulls().unique()

    def _with_errors(self, ions: pl.DataFrame, lists: pl.DataFrame) -> pl.DataFrame:
        lists = lists.join(self.library.properties(lists["smiles"]).drop("formula"), on="smiles")
        ions = ions.drop("mzs", "intensities", "smiles")
        return ions.join(lists, on="list").with_columns(error=MASS_ERROR)


def _read_lists(source: Source) -> dict[str, Sequence[str]]:
    try:
        lists = json.loads(read_text(source))
    except json.JSONDecodeError as error:
        raise InputError(f"{source.path} is not whole JSON: {error}.") from None
    require(
        isinstance(lists, dict),
        f"{source.path} must map each true SMILES or spectrum id to a list of SMILES.",
    )
    return lists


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


def _completed(table: pl.DataFrame, by: str, library: Library, problems: Problems) -> pl.DataFrame:
    """`smiles`, `own_charge` and the column `by`, computed where the table's own will not do."""
    mass = pl.col("mass")
    is_exact = mass.is_between(1, 1e6) & (mass != mass.round(3))
    table = table.with_columns(pl.col("smiles").fill_null(""), pl.when(is_exact).then(mass))
    table = table.select("smiles", by, own_charge=pl.lit(0, pl.Int64))
    # A table's own value for a salt includes the counter-ion, which the spectrum does not.
    is_open = pl.col(by).is_null() | MAY_BE_CHARGED
    computed = library.properties(table.filter(is_open)["smiles"]).select(table.columns)
    problems.add(computed.filter(pl.col(by).is_null())["smiles"], "structure", _UNPARSED)
    return pl.concat([table.filter(~is_open), computed.drop_nulls()])


def _by_mass(
    ions: pl.DataFrame, table: pl.DataFrame, ppm: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Bare ions such as [M]+ weigh charged structures differently, so they have their own rows."""
    windows = ions["neutral_mass"].to_numpy()[:, None] * (1 + np.array([-1e-6, 1e-6]) * ppm)
    bounds, smiles = np.zeros(windows.shape, np.int64), table["smiles"].clear()
    for is_bare in ions["is_bare"].unique().sort():
        rows = table.select("smiles", mass=searched_mass(is_bare)).sort("mass")
        own = ions["is_bare"].to_numpy() == is_bare
        bounds[own] = len(smiles) + np.searchsorted(rows["mass"].to_numpy(), windows[own])
        smiles = pl.concat([smiles, rows["smiles"]])
    ranges, numbers = np.unique(bounds, axis=0, return_inverse=True)
    lists = pl.DataFrame(
        {"list": np.arange(len(ranges)), "first": ranges[:, 0], "end": ranges[:, 1]}
    )
    lists = lists.select("list", row=pl.int_ranges("first", "end")).explode("row").drop_nulls()
    lists = lists.select("list", smiles.gather(lists["row"]))
    return ions.with_columns(list=numbers.ravel()), lists


def _by_formula(spectra: pl.DataFrame, table: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    def plain(formulas: pl.Series) -> pl.Series:
        formulas = formulas.fill_null("")
        return formulas.replace({formula: plain_formula(formula) for formula in formulas.unique()})

    spectra, table = (rows.with_columns(plain(rows["formula"])) for rows in (spectra, table))
    spectra = spectra.with_columns(list=pl.col("formula").rank("dense").cast(pl.Int64))
    formulas = spectra["list", "formula"].unique().filter(pl.col("formula") != "")
    return spectra, formulas.join(table, on="formula")["list", "smiles"]
