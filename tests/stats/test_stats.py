import numpy as np
import polars as pl
import pytest
from helpers import naive_qvalues
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.isotonic import isotonic_regression
from sklearn.svm import LinearSVC

from batchbrew.rescoring.levels.confidence import qvalues_of
from batchbrew.stats.grouping import Grouping, best_first, best_rows, count_below, sorting_order
from batchbrew.stats.hashing import hash_letters, hash_repetitive_text, hash_text, uniform
from batchbrew.stats.linear import fit_lda, fit_svm
from batchbrew.stats.peps import rising_shares
from batchbrew.stats.qvalues import fdr_cut

scored_rows = st.lists(
    st.tuples(
        st.integers(-5, 5).map(float) | st.floats(-1e300, 1e300),
        st.sampled_from([False, False, True]),
    ),
    min_size=1,
    max_size=60,
)


@given(scored_rows)
def test_qvalues_match_the_definition(rows):
    scores, is_decoy = map(np.array, zip(*rows, strict=True))
    table = qvalues_of(pl.DataFrame({"score": scores.astype(float), "is_decoy": is_decoy}))
    assert table["qvalue"].to_list() == naive_qvalues(scores, is_decoy)


@given(scored_rows, st.sampled_from([0.05, 0.1, 0.25, 0.5]))
def test_the_quick_cut_accepts_what_the_qvalues_accept(rows, fdr):
    scores, is_decoy = map(np.array, zip(*rows, strict=True))
    accepted = scores[(np.array(naive_qvalues(scores, is_decoy)) <= fdr) & ~is_decoy]
    cut = fdr_cut(scores[~is_decoy], scores[is_decoy], fdr)
    assert cut == (accepted.min(initial=np.inf), len(accepted))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9)), min_size=1, max_size=40))
def test_isotonic_fit_matches_scikit_learn(bins):
    hits, others = np.array(bins, float).T
    totals = hits + others
    assert rising_shares(hits, totals) == pytest.approx(
        isotonic_regression(hits / totals, sample_weight=totals)
    )


def classes(seed, separation, rows=3000):
    random = np.random.default_rng(seed)
    is_positive = random.random(rows) < 0.3
    values = random.normal(size=(rows, 6)) + separation * is_positive[:, None] * random.random(6)
    return np.column_stack([values, np.ones(rows)]).astype(np.float32), is_positive


@pytest.mark.parametrize("separation", [0, 1, 3, 30])
@pytest.mark.parametrize("costs", [(0.1, 0.1), (1, 10)])
@pytest.mark.parametrize("collinear", [False, True])
def test_svm_finds_the_optimum_of_linear_svc(separation, costs, collinear):
    features, is_positive = classes(1, separation)
    if collinear:
        features[:, 1], features[:, 2] = features[:, 0], 0
    signs = np.where(is_positive, 1, -1).astype(np.float32)
    row_costs = np.where(is_positive, *costs).astype(np.float32)
    reference = LinearSVC(dual=False, tol=1e-10, class_weight={1: costs[0], -1: costs[1]})
    reference.fit(features[:, :-1], signs)
    expected = np.append(reference.coef_, reference.intercept_)

    def objective(weights):
        return (
            weights @ weights / 2 + row_costs @ np.maximum(1 - signs * (features @ weights), 0) ** 2
        )

    for start in (None, np.full(7, 3.0)):
        weights = fit_svm(features.T, signs, row_costs, start)
        assert objective(weights) == pytest.approx(objective(expected), rel=1e-5)
        assert weights == pytest.approx(expected, abs=5e-3)


def test_lda_points_where_scikit_learn_does():
    features, is_positive = classes(2, 2)
    expected = LinearDiscriminantAnalysis().fit(features[:, :-1], is_positive).coef_[0]
    assert fit_lda(features.T, is_positive)[:-1] == pytest.approx(expected, rel=0.01, abs=0.01)


def naive_hash(text):
    data, mask = text.encode(), 2**64 - 1
    state = len(data)
    for start in range(0, max(len(data), 1), 8):
        state = (
            state * 0x9E3779B97F4A7C15 + int.from_bytes(data[start : start + 8], "little")
        ) & mask
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & mask
        state = (state ^ state >> 27) * 0x94D049BB133111EB & mask
        state ^= state >> 31
    return state


@given(st.lists(st.text(max_size=40), max_size=20))
def test_the_hash_never_changes(texts):
    series = pl.Series(texts, dtype=pl.String)
    assert (
        hash_text(series).tolist()
        == hash_repetitive_text(series).tolist()
        == list(map(naive_hash, texts))
    )


def test_draws_are_uniform_and_independent_between_seeds():
    keys = hash_text(pl.int_range(100_000, eager=True).cast(pl.String))
    first, second = uniform(keys, 1, "test"), uniform(keys, 2, "test")
    assert np.histogram(first, 10)[0] == pytest.approx(10_000, rel=0.04)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.01


# Few distinct high bits and few distinct low ones, so that keys collide in both.
hard_keys = st.lists(
    st.builds(lambda high, low: high << 62 | low, st.integers(0, 3), st.integers(0, 9))
    | st.integers(0, 2**64 - 1),
    max_size=80,
).map(lambda keys: np.array(keys, np.uint64))


@given(hard_keys, st.integers(1, 3))
def test_sorting_and_grouping_match_numpy(keys, repeats):
    keys = np.repeat(keys, repeats)
    assert sorting_order(keys).tolist() == np.argsort(keys, kind="stable").tolist()
    _, firsts, numbers, sizes = np.unique(keys, True, True, True)
    groups = Grouping.of(keys)
    assert groups.numbers.tolist() == numbers.tolist()
    assert groups.firsts.tolist() == firsts.tolist()
    assert np.bincount(groups.numbers).tolist() == sizes.tolist()


@given(
    st.lists(
        st.tuples(
            st.integers(0, 3),
            st.sampled_from([-0.0, 0.0, 1.0, -np.inf]) | st.floats(allow_nan=False),
            st.sampled_from([0, 1, 2**32 - 1]),
        ),
        min_size=1,
    )
)
def test_orders_within_groups_match_python(rows):
    labels, scores, ties = map(np.array, zip(*rows, strict=True))
    groups, places = np.unique(labels, return_inverse=True)[1], range(len(rows))
    assert [rows[row] for row in best_rows(groups, scores, ties)] == [
        max(row for row in rows if row[0] == label) for label in sorted(set(labels))
    ]
    assert best_first(groups, scores).tolist() == sorted(
        places, key=lambda n: (groups[n], -scores[n])
    )
    rising = np.sort(scores[::2])
    assert count_below(rising, scores).tolist() == np.searchsorted(rising, scores).tolist()


@given(st.lists(st.text("ACD", min_size=1, max_size=5), min_size=1))
def test_letters_hash_alike_in_any_order(words):
    compositions = ["".join(sorted(word)) for word in words]
    pairs = set(zip(hash_letters(pl.Series(words)).tolist(), compositions, strict=True))
    assert len(pairs) == len(set(compositions)) == len({key for key, _ in pairs})
