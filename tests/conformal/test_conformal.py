"""Conformal sets against known truth, naive references and MAPIE."""

import math
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from calls import mapie_calibrated
from helpers import assert_at_most
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression

import batchbrew as bb
from batchbrew.simulate import candidate_table, probability_array
from batchbrew.stats.logit import fit_logistic
from batchbrew.stats.quantiles import conformal_rank, fewest_scores

SCORES = [("lac", False), ("aps", False), ("aps", True), ("raps", False), ("raps", True)]
TEXTBOOK = {"method": "marginal", "allow_empty": True}


@pytest.mark.parametrize(("nonconformity", "randomized"), SCORES)
@pytest.mark.parametrize(("n_molecules", "draws"), [(30, 25), (1000, 8)])
def test_coverage_holds_overall_and_in_each_cluster(nonconformity, randomized, n_molecules, draws):
    options = {"nonconformity": nonconformity, "randomized": randomized, "allow_empty": True}
    misses = []
    for seed in range(draws):
        calibration = bb.calibrate(
            candidate_table(n_molecules, list_length=8, seed=2 * seed), **options
        )
        metrics = calibration.predict(
            candidate_table(1500, list_length=8, seed=2 * seed + 1)
        ).metrics
        misses.append(
            [
                1 - part["coverage"]
                for part in (metrics, metrics["groups"][0], metrics["groups"][-1])
            ]
        )
    for column in np.transpose(misses):
        assert_at_most(column, 0.1)
    if randomized or nonconformity == "lac":
        assert np.mean(misses) > 0.06


@pytest.mark.parametrize("method", ["cluster", "neighbors"])
@pytest.mark.parametrize("condition_on", ["confidence", ("confidence", "n_candidates")])
def test_conditioning_evens_out_coverage(method, condition_on):
    known, new = candidate_table(6000, seed=1), candidate_table(6000, seed=2)
    marginal, conditioned = (
        bb.calibrate(known, method=name, condition_on=condition_on, allow_empty=True)
        .predict(new)
        .metrics
        for name in ("marginal", method)
    )
    assert conditioned["macg"] < 0.6 * marginal["macg"]
    # A spectrum is central among its neighbours, so where they are all right it is always covered.
    assert 0.88 < conditioned["coverage"] < (0.92 if method == "cluster" else 0.94)


def test_a_text_column_gives_one_threshold_per_category():
    def table(seed):
        return pl.concat(
            candidate_table(1500, skill=skill, seed=seed + int(skill)).with_columns(
                instrument=pl.lit(name)
            )
            for name, skill in [("old", 1), ("new", 5)]
        )

    groups = (
        bb.calibrate(table(10), condition_on="instrument", allow_empty=True)
        .predict(table(20))
        .metrics["groups"]
    )
    assert [group["n_spectra"] for group in groups] == [1500, 1500]
    assert [group["coverage"] for group in groups] == pytest.approx([0.9, 0.9], abs=0.03)


@pytest.mark.parametrize("spectra_per_molecule", [1, 10])
def test_accepted_annotations_keep_their_fdr(spectra_per_molecule):
    errors, accepted = [], 0
    for seed in range(15):
        known = candidate_table(400, spectra_per_molecule, list_length=8, seed=2 * seed)
        new = candidate_table(1500, list_length=8, seed=2 * seed + 1)
        top = (
            bb.calibrate(known)
            .predict(new)
            .spectra.filter(pl.col("qvalue") <= 0.1)["top_candidate"]
        )
        errors.append((~top.is_in(new.filter("is_correct")["candidate_id"].implode())).mean() or 0)
        accepted += len(top)
    assert accepted > 5000
    assert_at_most(errors, 0.1)


sixteenths = st.lists(st.lists(st.integers(0, 4), min_size=4, max_size=4), min_size=1, max_size=30)


@given(
    sixteenths,
    sixteenths,
    st.sampled_from([0.1, 0.3, 0.5]),
    st.sampled_from(["lac", "aps", "raps"]),
)
def test_sets_match_a_naive_reference_with_ties_and_zeros(known, new, alpha, nonconformity):
    known, new = np.array(known) / 16, np.array(new) / 16
    labels = np.arange(len(known)) % 4

    def score(row, column):
        ahead = row[row >= row[column]]
        penalty = 0.01 * (len(ahead) - 1) * (nonconformity == "raps")
        penalty += 1e-9 * (row[column] == 0)  # a zero does not tie with the candidate above it
        return 1 - row[column] if nonconformity == "lac" else ahead.sum() + penalty

    scores = [*sorted(map(score, known, labels)), math.inf]
    threshold = scores[math.ceil((len(known) + 1) * (1 - Fraction(str(alpha)))) - 1]
    expected = np.array([[score(row, column) <= threshold for column in range(4)] for row in new])
    options = {"alpha": alpha, "nonconformity": nonconformity, "method": "marginal"}
    assert (
        bb.calibrate(known, labels, allow_empty=True, **options).predict(new).mask == expected
    ).all()
    with_top = expected | (new == new.max(axis=1, keepdims=True))
    assert (bb.calibrate(known, labels, **options).predict(new).mask == with_top).all()


def test_lac_sets_agree_with_mapie():
    (known, labels), (new, _) = probability_array(2000, 20, 1), probability_array(2000, 20, 2)
    theirs = mapie_calibrated(known, labels).predict_set(new)[1][:, :, 0]
    ours = bb.calibrate(known, labels, **TEXTBOOK).predict(new).mask
    # MAPIE's quantile can lie one order statistic above the textbook's.
    assert not (ours & ~theirs).any()
    assert np.mean(ours != theirs) < 0.001


@given(st.integers(1, 400), st.sampled_from([0.05, 0.1, 0.3]), st.sampled_from([0.8, 0.95]))
def test_the_rank_for_coverage_with_a_stated_probability(n, alpha, probability):
    rank = conformal_rank(n, alpha, probability)
    assert binom.cdf(rank - 1, n, 1 - alpha) >= probability
    assert binom.cdf(rank - 2, n, 1 - alpha) < probability or rank == conformal_rank(n, alpha)
    assert (rank <= n) == (n >= fewest_scores(alpha, probability))


def test_coverage_holds_with_the_stated_probability():
    new = probability_array(20_000, 5, seed=999)
    short = [
        1
        - bb.calibrate(*probability_array(150, 5, seed), coverage_probability=0.95, **TEXTBOOK)
        .predict(new[0])
        .mask[np.arange(20_000), new[1]]
        .mean()
        > 0.1
        for seed in range(40)
    ]
    assert np.mean(short) <= 0.125


def test_a_shift_is_reported_and_reweighting_restores_coverage():
    calibration = bb.calibrate(*probability_array(8000, 20, 1), **TEXTBOOK)
    new, labels = probability_array(16_000, 20, 2)
    assert not calibration.predict(new).summary["shift"]["detected"]
    is_hard = np.random.default_rng(0).random(len(new)) < (1 - new.max(axis=1)) ** 3
    plain, weighted = (
        calibration.predict(new[is_hard], labels[is_hard], reweight=r) for r in (False, True)
    )
    assert "differ from the calibration set" in plain.summary["notes"][0]
    assert plain.metrics["coverage"] < 0.88
    assert weighted.metrics["coverage"] == pytest.approx(0.9, abs=0.015)
    assert weighted.summary["shift"]["effective_n"] < 6000


def test_evidence_columns_are_weighed_by_their_worth():
    def table(seed):
        rows = candidate_table(2000, seed=seed)
        noise = np.random.default_rng(seed).normal(size=(2, rows.height))
        return rows.with_columns(
            evidence_good=2 * rows["is_correct"].to_numpy() + noise[0], evidence_idle=noise[1]
        )

    both, alone = bb.calibrate(table(1)), bb.calibrate(table(1), features="score")
    assert both.summary["weights"]["evidence_good"] == pytest.approx(2, abs=0.4)
    assert both.summary["weights"]["evidence_idle"] == pytest.approx(0, abs=0.25)
    sizes = [
        calibration.predict(table(2)).metrics["mean_set_size"] for calibration in (both, alone)
    ]
    assert sizes[0] < 0.6 * sizes[1]


def test_the_logistic_fit_matches_scikit_learn():
    random = np.random.default_rng(0)
    features = random.normal(size=(500, 3))
    is_positive = features @ [1, -2, 0] + random.logistic(size=500) > 0
    expected = LogisticRegression(C=1, fit_intercept=False, tol=1e-9).fit(features, is_positive)
    assert fit_logistic(features, is_positive, ridge=1) == pytest.approx(
        expected.coef_[0], abs=1e-3
    )


def test_metrics_match_the_tables_and_intervals_resample_molecules():
    new = candidate_table(300, 10, seed=2)
    calibration = bb.calibrate(candidate_table(1000, seed=1))
    prediction = calibration.predict(new)
    spectra, metrics = prediction.spectra, prediction.metrics
    ranks = new.with_columns(rank=pl.col("score").rank(descending=True).over("spectrum_id")).filter(
        "is_correct"
    )
    gaps = spectra.group_by("group").agg((pl.col("covered").mean() - 0.9).abs())["covered"]
    expected = {
        "coverage": prediction.sets.join(ranks, on=["spectrum_id", "candidate_id"]).height / 3000,
        "mean_set_size": prediction.sets.height / 3000,
        "median_set_size": spectra["set_size"].median(),
        "relative_set_size": (spectra["set_size"] / spectra["n_candidates"]).mean(),
        "top_1": (ranks["rank"] == 1).mean(),
        "top_5": (ranks["rank"] <= 5).mean(),
        "mean_true_rank": ranks["rank"].mean(),
        "macg": gaps.mean(),
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    independent = calibration.predict(candidate_table(3000, seed=3)).metrics
    assert np.ptp(metrics["coverage_interval"]) > 1.7 * np.ptp(independent["coverage_interval"])
