"""Which ion each spectrum is of: its polarity, its adducts, and the mass to search for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from batchbrew.errors import InputError, listing, require, require_choice
from batchbrew.retrieval.spectra.adducts import ELECTRON, PROTON, Adduct, parse_adduct, protonated
from batchbrew.retrieval.spectra.annotated import SPECTRUM, Problems
from batchbrew.retrieval.structures.library import Library

POLARITIES = ("positive", "negative")
_ROUNDING = 0.01
"""How far, in Da, a library's rounded precursor may be from its structure."""
col = pl.col
is_negative = col("is_negative")


def searched_mass(is_bare: pl.Expr | bool) -> pl.Expr:
    """Of a structure with `mass` and `own_charge`. That charge stands in for protons."""
    return col("mass") + col("own_charge") * pl.when(is_bare).then(ELECTRON).otherwise(-PROTON)


MASS_ERROR = (searched_mass(col("is_bare")) - col("neutral_mass")).abs()
_signs = [col("smiles").str.count_matches(sign, literal=True) for sign in ("+]", "-]")]
MAY_BE_CHARGED = (_signs[0] != _signs[1]) | col("smiles").str.contains(r"\.|[+-][\d+-][\]:]")
"""False for most SMILES, which spares parsing them."""


@dataclass(frozen=True)
class Assumptions:
    """What holds for spectra that do not say."""

    polarity: str | None
    adducts: tuple[str, ...]

    @classmethod
    def of(cls, polarity: str | None, adducts: str | Sequence[str] | None) -> "Assumptions":
        if polarity is not None:
            require_choice("polarity", polarity, POLARITIES)
        names = adducts.split(",") if isinstance(adducts, str) else adducts or ()
        parsed = {name: parse_adduct(name, polarity == "negative") for name in names}
        require(
            not (unknown := [name for name, adduct in parsed.items() if adduct is None]),
            f"The adducts {listing(unknown)} are not understood. Write them like [M+Na]+.",
        )
        signs = {POLARITIES[adduct.charge < 0] for adduct in parsed.values() if adduct}
        require(
            not (polarity and signs) or polarity in signs,
            f"None of the adducts {listing(names)} is {polarity}. Change them or the polarity.",
        )
        spelled = dict.fromkeys(adduct.name() for adduct in parsed.values() if adduct)
        return cls(polarity or (signs.pop() if len(signs) == 1 else None), tuple(spelled))

    def for_spectrum(self, stated: str | None, negative: bool, size: int | None) -> list[Adduct]:
        if stated:
            return list(filter(None, [parse_adduct(stated, negative)]))
        suitable = [
            adduct
            for adduct in map(parse_adduct, self.adducts)
            if adduct and (adduct.charge < 0) == negative and size in (None, abs(adduct.charge))
        ]
        usual = protonated((size or 1) * (-1 if negative else 1))
        return suitable or self.for_spectrum(usual, negative, size)


def find_ions(
    spectra: pl.DataFrame,
    assumed: Assumptions,
    fitting: Callable[[pl.DataFrame], pl.DataFrame],
    library: Library,
    problems: Problems,
) -> pl.DataFrame:
    """A row for each spectrum and adduct, with `is_negative`, `is_bare` and `neutral_mass`.

    `fitting` keeps those ions that have a candidate of their mass.
    """
    names = spectra["adduct"].drop_nulls().unique()
    is_unclear = col("adduct").is_in([name for name in names if not parse_adduct(name)])
    spectra = problems.without(spectra, is_unclear.fill_null(False), "its adduct is not understood")
    spectra = _with_stated_polarity(spectra, assumed, problems)
    if spectra["is_negative"].has_nulls():
        spectra = _with_inferred_polarity(spectra, assumed, fitting, library, problems)
    ions = _as_ions(spectra, assumed)
    tried = ions.filter("is_assumed").group_by(SPECTRUM).agg(col("adduct").str.join(" or "))
    for (adducts,), alike in sorted(tried.partition_by("adduct", as_dict=True).items()):
        problems.note(alike, f"has no adduct, so {adducts} is assumed")
    return ions


def _as_ions(spectra: pl.DataFrame, assumed: Assumptions) -> pl.DataFrame:
    spectra = spectra.with_columns(
        size=col("charge").str.extract(r"(\d+)").cast(pl.Int64),
        is_assumed=col("adduct").is_null(),
    )
    kinds = spectra.select("adduct", "is_negative", "size").unique()
    # The neutral mass is linear in the m/z.
    rows = [
        (*kind, a.name(), not a.terms, abs(a.charge) / a.copies, a.neutral_mass(0))
        for kind in kinds.iter_rows()
        for a in assumed.for_spectrum(*kind)
    ]
    added = {"ion": pl.String, "is_bare": pl.Boolean, "slope": pl.Float64, "offset": pl.Float64}
    adducts = pl.DataFrame(rows, {**kinds.schema, **added}, orient="row")
    return (
        spectra.join(adducts, on=kinds.columns, nulls_equal=True, maintain_order="left_right")
        .with_columns(adduct="ion", neutral_mass=col("precursor_mz") * col("slope") + col("offset"))
        .drop("size", "ion", "slope", "offset")
    )


def _with_stated_polarity(
    spectra: pl.DataFrame, assumed: Assumptions, problems: Problems
) -> pl.DataFrame:
    """The adduct decides, then the ion mode, then the caller, then the sign of the charge."""
    signs = {
        name: adduct.charge < 0
        for name in spectra["adduct"].drop_nulls().unique()
        if (adduct := parse_adduct(name)) and adduct == parse_adduct(name, True)
    }
    by_adduct = col("adduct").replace_strict(signs, default=None, return_dtype=pl.Boolean)
    by_mode = col("ionmode") == "negative"
    by_charge = col("charge").str.extract("([+-])") == "-"
    by_caller = pl.lit(assumed.polarity, pl.String) == "negative"
    spectra = spectra.with_columns(is_negative=pl.coalesce(by_adduct, by_mode))
    # Some programs write 1+ throughout a negative run.
    is_misleading = (is_negative & ~by_charge).any().over("run") & ~by_charge
    for condition, problem in [
        (by_adduct != by_mode, "has an adduct that contradicts its ion mode; the adduct is used"),
        (is_negative != by_caller, f"states that it is not {assumed.polarity}, which is used"),
        (
            is_negative.is_null() & (by_charge != by_caller),
            f"has a charge of the other sign, and is searched as {assumed.polarity}",
        ),
    ]:
        problems.note(spectra.filter(condition), problem)
    return spectra.with_columns(
        is_negative=pl.coalesce(is_negative, by_caller, pl.when(~is_misleading).then(by_charge))
    )


def _with_inferred_polarity(
    spectra: pl.DataFrame,
    assumed: Assumptions,
    fitting: Callable[[pl.DataFrame], pl.DataFrame],
    library: Library,
    problems: Problems,
) -> pl.DataFrame:
    """Evidence counts only if none of it points the other way."""

    def both_ways(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.filter(is_negative.is_null()).drop("is_negative")
        return _as_ions(
            rows.join(pl.DataFrame({"is_negative": [False, True]}), how="cross"), assumed
        )

    def settled(evidence: pl.DataFrame, keys: Sequence[str], reason: str) -> pl.DataFrame:
        votes = evidence.drop_nulls("is_negative").group_by(keys).agg(vote=is_negative.mean())
        votes = votes.filter(col("vote").is_in([0.0, 1.0])).cast({"vote": pl.Boolean})
        rows = spectra.join(votes, on=keys, how="left", maintain_order="left")
        for vote, polarity in zip((False, True), POLARITIES, strict=True):
            taken = rows.filter(is_negative.is_null(), vote=vote)
            problems.note(taken, f"states no polarity, and is taken as {polarity}, {reason}")
        return rows.with_columns(is_negative.fill_null(col("vote"))).drop("vote")

    standards = _with_own_mass(both_ways(spectra), library).filter(MASS_ERROR <= _ROUNDING)
    spectra = settled(standards, SPECTRUM, "which fits its structure")
    spectra = settled(spectra, ["run"], "like the rest of its file")
    is_silent = is_negative.is_null().all().over("run")
    if (silent := spectra.filter(is_silent)).height:
        reason = "since no precursor of its file fits a candidate in the other polarity"
        spectra = settled(fitting(both_ways(silent)), ["run"], reason)
    if runs := spectra.filter(is_silent)["run"].unique().sort().to_list():
        raise InputError(
            f"The spectra{f' of {listing(runs)}' if any(runs) else ''} do not say whether they "
            "are positive or negative: they have no adduct, ion mode or charge with a sign. Set "
            'polarity="positive" or polarity="negative".'
        )
    problem = "it states no polarity, and its file has both"
    return problems.without(spectra, is_negative.is_null(), problem)


def _with_own_mass(ions: pl.DataFrame, library: Library) -> pl.DataFrame:
    """The ions of standards."""
    return ions.join(library.properties(ions["smiles"]).drop("formula").drop_nulls(), on="smiles")


def note_contradictions(
    ions: pl.DataFrame, ppm: float, library: Library, problems: Problems
) -> None:
    errors = (
        _with_own_mass(ions, library)
        .group_by(SPECTRUM)
        .agg(error=MASS_ERROR.min(), allowed=col("mass").first() * ppm * 1e-6)
        .filter(col("error") > col("allowed"))
    )
    is_far = col("error") > _ROUNDING
    problems.note(errors.filter(is_far), "has a structure that contradicts its precursor")
    problems.note(errors.filter(~is_far), f"has a precursor over {ppm:g} ppm from its structure")


def gathered(
    scored: list[pl.DataFrame], ions: pl.DataFrame, library: Library
) -> list[pl.DataFrame]:
    """Each spectrum's candidates in one part, and each candidate with its own adduct."""
    if ions.select(SPECTRUM).is_duplicated().any():
        table = pl.concat(scored).sort(*SPECTRUM, "candidate_id", -col("score"), "adduct")
        scored = [table.unique([*SPECTRUM, "candidate_id"], keep="first", maintain_order=True)]
    smiles = pl.concat(part["smiles"].unique() for part in scored).to_frame()
    charged = library.properties(smiles.filter(MAY_BE_CHARGED)["smiles"])
    charged = charged.filter(col("own_charge") != 0)["smiles", "own_charge"]
    names = {
        f"{name}{charge}": adduct.name(charge)
        for name in ions["adduct"].unique()
        for charge in charged["own_charge"].unique()
        if (adduct := parse_adduct(name))
    }
    own = pl.concat_str("adduct", "own_charge").replace_strict(names, default=col("adduct"))
    return [
        part.join(charged, on="smiles", how="left", maintain_order="left")
        .with_columns(adduct=own)
        .drop("own_charge")
        if names
        else part
        for part in scored
    ]
