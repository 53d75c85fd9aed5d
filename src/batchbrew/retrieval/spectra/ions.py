"""Which ion each spectrum is of: its polarity, its adducts, and the mass to search for.

An *ion* is a row for a spectrum and one adduct. `is_bare` marks [M]+ and [M]-, `is_assumed` an
adduct that was not stated, and `slope` is the neutral mass per unit of m/z.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.errors import InputError, listing, require, require_choice
from batchbrew.retrieval.job import Work
from batchbrew.retrieval.problems import Log
from batchbrew.retrieval.spectra.adducts import POLARITIES, Adduct, parse_adduct, protonated
from batchbrew.retrieval.spectra.annotated import SPECTRUM, with_truth
from batchbrew.retrieval.structures.masses import COMPUTED_MZ, MASS_ERROR, MASS_EXCESS, is_rounded
from batchbrew.stats.hashing import combine, hash_text

USUAL_ADDUCTS = ("[M+H]+", "[M+Na]+", "[M+NH4]+", "[M-H]-", "[M+Cl]-", "[M+FA-H]-")
NO_ADDUCT, CONTRADICTED = "has no adduct", "has a structure that contradicts its precursor"
COARSE = "has a precursor rounded to 0.1 or to 1, so it neither calibrates nor teaches fragments"
SPECTRUM_KEY = "spectrum_key"
"""A hash of the run and the id, by which a spectrum's rows are kept together."""
Fitting = Callable[[Work, Dataset], pl.DataFrame]
"""Gives the `run` and `is_negative` of the ions that have a candidate of their mass."""
_NAME = "Ions"
col = pl.col
_FITS = (MASS_ERROR <= 0.01).fill_null(False)
"""The structure has the ion's mass. The 0.01 Da allow for a precursor with two decimals."""
_AGREES = _FITS | pl.any_horizontal(
    is_rounded(col("precursor_mz"), decimals)
    & ((col("precursor_mz") - COMPUTED_MZ).abs() <= 0.5 * 10**-decimals)
    for decimals in (0, 1)
).fill_null(False)
"""It fits, or the stated precursor is the computed one, rounded more coarsely."""
is_negative = col("is_negative")
_BY_MODE = col("ionmode") == "negative"
_BY_CHARGE = col("charge").str.extract("([+-])") == "-"


@dataclass(frozen=True)
class Assumptions:
    """What holds for spectra that do not say."""

    polarity: str | None
    adducts: tuple[str, ...]
    last_resort: str | None = None
    """The polarity of a file that gives no sign of one. If None, such a file is refused."""

    @classmethod
    def of(cls, polarity: str | None, adducts: str | Sequence[str] | None) -> "Assumptions":
        if polarity is not None:
            require_choice("polarity", polarity, POLARITIES)
        names = adducts.split(",") if isinstance(adducts, str) else adducts or ()
        parsed = {name: parse_adduct(name, polarity == "negative") for name in names}
        require(
            not (unknown := [name for name, adduct in parsed.items() if adduct is None]),
            f"The `adducts` {listing(unknown)} are not understood. Write them like [M+Na]+.",
        )
        signs = {POLARITIES[adduct.charge < 0] for adduct in parsed.values() if adduct}
        require(
            not (polarity and signs) or polarity in signs,
            f"None of the adducts {listing(names)} is {polarity}. Change `adducts` or `polarity`.",
        )
        spelled = dict.fromkeys(adduct.name() for adduct in parsed.values() if adduct)
        return cls(polarity or (signs.pop() if len(signs) == 1 else None), tuple(spelled))

    def for_spectrum(
        self, stated: str | None, negative: bool, charge_size: int | None
    ) -> list[Adduct]:
        if stated:
            return list(filter(None, [parse_adduct(stated, negative)]))
        suitable = [
            adduct
            for adduct in map(parse_adduct, self.adducts)
            if adduct
            and (adduct.charge < 0) == negative
            and charge_size in (None, abs(adduct.charge))
        ]
        usual = protonated((charge_size or 1) * (-1 if negative else 1))
        return suitable or self.for_spectrum(usual, negative, charge_size)


def find_ions(
    work: Work, spectra: Dataset, assumed: Assumptions, fitting: Fitting | None = None
) -> Dataset:
    """A row for each spectrum and adduct, with `is_negative`, `is_bare` and `neutral_mass`."""
    spectra = work.apply(_NAME, spectra, _with_clear_adducts)
    spectra = with_polarity(work, spectra, assumed, fitting)
    ions = work.apply(_NAME, spectra, _noted_ions, assumed=assumed)
    return replace(ions, whole=ions.whole | {SPECTRUM_KEY})


def with_polarity(
    work: Work, spectra: Dataset, assumed: Assumptions, fitting: Fitting | None = None
) -> Dataset:
    """Add `is_negative`. Spectra that have it stay as they are."""
    if "is_negative" in spectra.columns:
        return spectra
    misleading = spectra.map(_misleading_runs).collect(_NAME)["run"]
    spectra = work.apply(
        _NAME, spectra, _with_stated_polarity, polarity=assumed.polarity, misleading=misleading
    )
    if not _polarities(spectra)["is_negative"].has_nulls():
        return spectra
    spectra = work.apply(_NAME, with_truth(work, spectra), _fitted_to_structures, assumed=assumed)
    seen = _polarities(spectra)
    spectra = work.apply(_NAME, spectra, _settled, seen=seen, reason="like the rest of its file")
    undecided = set(seen["run"]) - set(seen.drop_nulls()["run"])
    if undecided and fitting:
        ions = spectra.map(_of_runs, runs=sorted(undecided)).map(_both_ways, assumed=assumed)
        seen = fitting(work, ions)
        reason = "since no precursor of its file fits a candidate in the other polarity"
        spectra = work.apply(_NAME, spectra, _settled, seen=seen, reason=reason)
        undecided -= set(_votes(seen, ["run"])["run"])
    if undecided and assumed.last_resort:
        is_taken = pl.lit(assumed.last_resort == "negative").alias("is_negative")
        seen = pl.DataFrame({"run": sorted(undecided)}).with_columns(is_taken)
        spectra = work.apply(_NAME, spectra, _settled, seen=seen, reason="by default")
    elif runs := sorted(undecided):
        raise InputError(
            f"The spectra{f' of {listing(runs)}' if any(runs) else ''} do not say whether they "
            "are positive or negative: they have no adduct, ion mode or charge with a sign. Set "
            '`polarity="positive"` or `polarity="negative"`.'
        )
    return work.apply(_NAME, spectra, _with_known_polarity)


def known_ions(work: Work, standards: Dataset, polarity: str | None) -> Dataset:
    """A row for each spectrum that has been through `with_truth`, with the adduct that fits best.

    The structure's computed m/z replaces a precursor that agrees with it. `fits` marks the spectra
    to learn and calibrate from. Those with a coarse precursor are not among them, since their
    fragments are often coarse too, and would make wrong hits look weaker than a study's are.
    """
    assumed = Assumptions(None, USUAL_ADDUCTS, polarity or "positive")
    spectra = with_polarity(work, work.apply(_NAME, standards, _with_clear_adducts), assumed)
    ions = work.apply(_NAME, spectra, _best_fitting, assumed=assumed)
    return replace(ions, whole=ions.whole | {SPECTRUM_KEY})


def _best_fitting(spectra: pl.DataFrame, log: Log, assumed: Assumptions) -> pl.DataFrame:
    ions = _as_ions(spectra, assumed).with_columns(fits=_FITS)
    ions = ions.sort(*SPECTRUM, ~_AGREES, "adduct_place").unique(
        SPECTRUM_KEY, keep="first", maintain_order=True
    )
    log.note(ions.filter(col("own_mass").is_not_null(), ~_AGREES), CONTRADICTED)
    log.note(ions.filter(_AGREES, ~_FITS), COARSE)
    excess = pl.when(_AGREES).then(MASS_EXCESS).otherwise(0)
    return ions.with_columns(
        col("precursor_mz") - excess / col("slope"),
        col("neutral_mass") - excess,
        pl.when(_AGREES | ~col("is_assumed")).then("adduct"),
        n_adducts=pl.lit(1, pl.Int64),
    )


def note_contradictions(work: Work, ions: Dataset, ppm: float) -> None:
    """Note the standards whose precursor misses their structure. They need `with_truth`."""
    allowed = col("own_mass") * ppm * 1e-6
    errors = ions.select(*SPECTRUM, error=MASS_ERROR, allowed=allowed, is_far=~_AGREES)
    work.check(_NAME, errors, _note_contradictions, ppm=ppm)


def _note_contradictions(ions: pl.DataFrame, log: Log, ppm: float) -> None:
    errors = ions.drop_nulls().group_by(SPECTRUM).min().filter(col("error") > col("allowed"))
    log.note(errors.filter(is_far=True), CONTRADICTED)
    log.note(errors.filter(is_far=False), f"has a precursor over {ppm:g} ppm from its structure")


def _with_clear_adducts(spectra: pl.DataFrame, log: Log) -> pl.DataFrame:
    unclear = [name for name in spectra["adduct"].drop_nulls().unique() if not parse_adduct(name)]
    is_unclear = col("adduct").is_in(unclear).fill_null(False)
    return log.without(spectra, is_unclear, "its adduct is not understood")


def _noted_ions(spectra: pl.DataFrame, log: Log, assumed: Assumptions) -> pl.DataFrame:
    ions = _as_ions(spectra, assumed)
    tried = ions.filter("is_assumed").group_by(SPECTRUM).agg(col("adduct").str.join(" or "))
    log.note(tried, pl.format(NO_ADDUCT + ", so {} is assumed", "adduct"))
    return ions


def _as_ions(spectra: pl.DataFrame, assumed: Assumptions) -> pl.DataFrame:
    spectra = spectra.with_columns(
        pl.Series(SPECTRUM_KEY, combine(*(hash_text(spectra[name]) for name in SPECTRUM))),
        charge_size=col("charge").str.extract(r"(\d+)").cast(pl.Int64),
        is_assumed=col("adduct").is_null(),
    )
    kinds = spectra.select("adduct", "is_negative", "charge_size").unique()
    # The neutral mass is linear in the m/z.
    rows = [
        (*kind, a.name(), not a.terms, abs(a.charge) / a.copies, a.neutral_mass(0), len(own), place)
        for kind in kinds.iter_rows()
        for own in [assumed.for_spectrum(*kind)]
        for place, a in enumerate(own)
    ]
    added = {"ion": pl.String, "is_bare": pl.Boolean, "slope": pl.Float64, "offset": pl.Float64}
    added |= {"n_adducts": pl.Int64, "adduct_place": pl.Int64}
    adducts = pl.DataFrame(rows, {**kinds.schema, **added}, orient="row")
    return (
        spectra.join(adducts, on=kinds.columns, nulls_equal=True, maintain_order="left_right")
        .with_columns(adduct="ion", neutral_mass=col("precursor_mz") * col("slope") + col("offset"))
        .drop("charge_size", "ion", "offset")
    )


def _by_adduct(spectra: pl.DataFrame) -> pl.Expr:
    signs = {
        name: adduct.charge < 0
        for name in spectra["adduct"].drop_nulls().unique()
        if (adduct := parse_adduct(name)) and adduct == parse_adduct(name, True)
    }
    return col("adduct").replace_strict(signs, default=None, return_dtype=pl.Boolean)


def _misleading_runs(spectra: pl.LazyFrame) -> pl.DataFrame:
    """The runs with a positive charge on a negative spectrum. Some programs always write 1+."""
    kinds = spectra.select("run", "adduct", "ionmode", "charge").unique().collect()
    return kinds.filter(pl.coalesce(_by_adduct(kinds), _BY_MODE) & ~_BY_CHARGE).select("run")


def _with_stated_polarity(
    spectra: pl.DataFrame, log: Log, polarity: str | None, misleading: pl.Series
) -> pl.DataFrame:
    """The adduct decides, then the ion mode, then the caller, then the sign of the charge."""
    by_adduct, by_caller = _by_adduct(spectra), pl.lit(polarity, pl.String) == "negative"
    spectra = spectra.with_columns(is_negative=pl.coalesce(by_adduct, _BY_MODE))
    for condition, problem in [
        (by_adduct != _BY_MODE, "has an adduct that contradicts its ion mode; the adduct is used"),
        (
            is_negative != by_caller,
            f"states that it is not {polarity}, and is searched as it states",
        ),
        (
            is_negative.is_null() & (by_caller != _BY_CHARGE),
            f"has a charge of the other sign, and is searched as {polarity}",
        ),
    ]:
        log.note(spectra.filter(condition), problem)
    by_charge = pl.when(_BY_CHARGE | ~col("run").is_in(misleading.implode())).then(_BY_CHARGE)
    return spectra.with_columns(is_negative=pl.coalesce(is_negative, by_caller, by_charge))


def only_polarity(spectra: Dataset) -> str | None:
    """The polarity of spectra that have been through `with_polarity`, unless they have both."""
    found = _polarities(spectra)["is_negative"].unique()
    return POLARITIES[found.item()] if len(found) == 1 else None


def _polarities(spectra: Dataset) -> pl.DataFrame:
    """The distinct `run` and `is_negative`, which is null for spectra without a polarity."""
    return spectra.map(_distinct_polarities).collect(_NAME)


def _distinct_polarities(spectra: pl.LazyFrame) -> pl.LazyFrame:
    return spectra.select("run", "is_negative").unique()


def _of_runs(spectra: pl.LazyFrame, runs: list[str]) -> pl.LazyFrame:
    return spectra.filter(col("run").is_in(runs))


def _both_ways(spectra: pl.LazyFrame, assumed: Assumptions) -> pl.DataFrame:
    """The ions of the spectra without a polarity, as positive and as negative ones."""
    rows = spectra.filter(is_negative.is_null()).drop("is_negative", "mzs", "intensities").collect()
    return _as_ions(rows.join(pl.DataFrame({"is_negative": [False, True]}), how="cross"), assumed)


def _fitted_to_structures(spectra: pl.DataFrame, log: Log, assumed: Assumptions) -> pl.DataFrame:
    fitting = _both_ways(spectra.lazy(), assumed).filter(_AGREES)
    return _settled(spectra, log, fitting, "which fits its structure", SPECTRUM)


def _votes(seen: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """The polarity, as `vote`, of each key for which all the rows `seen` agree."""
    votes = seen.drop_nulls("is_negative").group_by(keys).agg(vote=is_negative.mean())
    return votes.filter(col("vote").is_in([0.0, 1.0])).cast({"vote": pl.Boolean})


def _settled(
    spectra: pl.DataFrame, log: Log, seen: pl.DataFrame, reason: str, keys: Sequence[str] = ("run",)
) -> pl.DataFrame:
    """Fill in missing polarities where the rows `seen` agree on one, and note the `reason`."""
    rows = spectra.join(_votes(seen, keys), on=keys, how="left", maintain_order="left")
    for vote, polarity in zip((False, True), POLARITIES, strict=True):
        taken = rows.filter(is_negative.is_null(), vote=vote)
        log.note(taken, f"states no polarity, and is taken as {polarity}, {reason}")
    return rows.with_columns(is_negative.fill_null(col("vote"))).drop("vote")


def _with_known_polarity(spectra: pl.DataFrame, log: Log) -> pl.DataFrame:
    problem = "it states no polarity, and its file has both"
    return log.without(spectra, is_negative.is_null(), problem)
