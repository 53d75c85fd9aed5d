"""How many library hits are wrong, without decoys. docs/methods.md has the assumptions.

A hit's runner-up is what the spectrum would have matched had the library lacked the hit's molecule.
So runners-up show how wrong hits are rated, and the number of poor hits shows how many there are.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchbrew.retrieval.library.ranking import Role
from batchbrew.stats.quantiles import benjamini_hochberg

EVIDENCE = (
    *("role", "molecule", "own_molecule", "similarity", "n_matched_peaks"),
    *("second_similarity", "second_n_matched_peaks", "third_similarity"),
)
FEWEST_MOLECULES = 100
FEWEST_WRONG_MATCHES = 20
_POOR = 0.3
_CREDIBLE = 0.4
_MARGIN_SCALE = 0.2
_TIE = 0.01
_ENOUGH_STANDARDS = 100
_EVEN_WEIGHT = 2


def _rating(similarity: str, n_matched: str, behind: str) -> pl.Expr:
    """High for a match that is similar, leads the next molecule, and rests on several peaks."""
    return (
        (pl.col(similarity) - 0.75 * pl.col(behind)) * pl.col(n_matched) / (pl.col(n_matched) + 0.5)
    )


_RATING = _rating("similarity", "n_matched_peaks", "second_similarity")
_RUNNER_UP_RATING = _rating("second_similarity", "second_n_matched_peaks", "third_similarity")


@dataclass(frozen=True)
class Errors:
    by_rating: pl.DataFrame
    """Rising `rating`, with its `pvalue` (the share of wrong hits rated as high) and `qvalue`."""
    wrong_share: float
    null: dict[str, int]
    """How many molecules of each source show how wrong hits are rated."""


def estimate_errors(matches: pl.DataFrame, n_searched: Mapping[Role, int]) -> Errors:
    """`matches` has the `EVIDENCE` of all roles. The counts include spectra without a hit."""
    matches = matches.sort(EVIDENCE)  # sums must not depend on the order of rows
    hits = matches.filter(role=Role.STUDY)
    sources = _wrong_matches(matches)
    null = pl.concat([*sources.values(), _prior()]).sort("rating", maintain_order=True)
    n_absent = _n_absent(hits, null, _hits_by_chance(matches, n_searched))

    hits = hits.with_columns(rating=_RATING).sort("rating", descending=True, maintain_order=True)
    ratings, counts = np.unique(hits["rating"].to_numpy(), return_counts=True)
    tails = np.cumsum(null["weight"].to_numpy()[::-1])[::-1]
    if_absent = tails[np.searchsorted(null["rating"].to_numpy(), ratings[::-1])] / tails[0]
    swaps = _swap_chances(hits)
    wrong = n_absent * if_absent + np.cumsum(swaps)[np.cumsum(counts[::-1]) - 1]
    n_wrong = max(n_absent + swaps.sum(), np.finfo(float).tiny)
    by_rating = pl.DataFrame(
        {
            "rating": ratings,
            "pvalue": np.minimum(wrong / n_wrong, 1)[::-1],
            "qvalue": benjamini_hochberg(wrong / max(hits.height, 1), counts[::-1])[::-1],
        }
    )
    sizes = {name: round(float(rows["weight"].to_numpy().sum())) for name, rows in sources.items()}
    return Errors(by_rating, min(float(n_wrong) / max(hits.height, 1), 1.0), sizes)


def with_qvalues(hits: pl.LazyFrame, by_rating: pl.DataFrame) -> pl.LazyFrame:
    """Add `pvalue` and `qvalue`.

    A hit that ties with its runner-up gets a q-value of at least 0.5.
    """
    rated = hits.with_columns(rating=_RATING).sort("rating")
    is_tie = (pl.col("second_similarity") - pl.col("similarity") > -_TIE) & (
        pl.col("second_similarity") > 0
    )
    return rated.join_asof(by_rating.lazy(), on="rating", strategy="nearest").with_columns(
        qvalue=pl.max_horizontal("qvalue", is_tie * 0.5),
        pvalue=pl.max_horizontal("pvalue", is_tie * 1.0),
    )


def _wrong_matches(matches: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Matches that are known or taken to be wrong, by source. Each molecule's weigh 1 in all."""

    def hidden(role: Role) -> pl.DataFrame:
        weight = 1 / pl.len().over("own_molecule")
        return matches.filter(role=role).select("similarity", rating=_RATING, weight=weight)

    standards, library = hidden(Role.STANDARD), hidden(Role.PROBE)
    if (
        n_standards := matches.filter(role=Role.STANDARD)["own_molecule"].n_unique()
    ) >= _ENOUGH_STANDARDS:
        return {"standards": standards}
    # A poor hit is probably wrong itself, so its runner-up would understate a wrong hit.
    credible = matches.filter(
        pl.col("similarity") >= _CREDIBLE, pl.col("second_similarity") > 0, role=Role.STUDY
    )
    runners_up = credible.select(
        similarity="second_similarity",
        rating=_RUNNER_UP_RATING,
        weight=1 / pl.len().over("molecule"),
    )
    # Library spectra match each other too well, being from one instrument. They only make up
    # for a lack of other wrong matches.
    lacking = max(FEWEST_WRONG_MATCHES - n_standards - credible["molecule"].n_unique(), 0)
    library = library.with_columns(pl.col("weight") * min(lacking / max(library.height, 1), 1))
    return {"standards": standards, "runners_up": runners_up, "library": library}


def _prior() -> pl.DataFrame:
    """Made-up wrong matches: some spread evenly, and one above all so that no p-value is 0."""
    even = np.linspace(0.005, 0.995, 100)
    values, weights = [*even, np.inf], [*np.full_like(even, _EVEN_WEIGHT / len(even)), 1.0]
    return pl.DataFrame({"similarity": values, "rating": values, "weight": weights})


def _hits_by_chance(matches: pl.DataFrame, n_searched: Mapping[Role, int]) -> float:
    """How many hits to expect if the library lacked all of the study's molecules."""
    if n_searched[Role.PROBE] < FEWEST_MOLECULES:
        return np.inf
    return n_searched[Role.STUDY] * max(
        (1 + matches.filter(role=Role.PROBE).height) / (1 + n_searched[Role.PROBE]),
        matches.filter(role=Role.STANDARD).height / max(n_searched[Role.STANDARD], 1),
    )


def _n_absent(hits: pl.DataFrame, null: pl.DataFrame, by_chance: float) -> float:
    """How many hits are of molecules that the library lacks, if every poor hit is (Storey 2002)."""
    weights = null["weight"].to_numpy()
    poor_share = weights[null["similarity"].to_numpy() < _POOR].sum() / weights.sum()
    sizes = hits["molecule"].unique_counts().to_numpy().astype(float)
    n_poor, one_molecule = (hits["similarity"] < _POOR).sum(), sizes @ sizes / max(hits.height, 1)
    least, most = n_poor / poor_share, (n_poor + one_molecule) / poor_share
    return float(min(np.clip(by_chance, least, most), hits.height))


def _swap_chances(hits: pl.DataFrame) -> np.ndarray:
    """The chance that the runner-up is the right molecule: a half for a tie, less with a margin."""
    first, second = hits["similarity"].to_numpy(), hits["second_similarity"].to_numpy()
    return (second > 0) / (1 + np.exp((first - second) / _MARGIN_SCALE))
