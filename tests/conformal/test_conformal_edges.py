"""Repeated candidates, new categories and probabilities of zero."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import batchbrew as bb


def lists(seed, n=2000, width=8, copies=1):
    """The truth is the first candidate. In `hard` spectra it hardly stands out."""
    random = np.random.default_rng(seed)
    spectra, places = np.divmod(np.tile(np.arange(n * width), copies), width)
    is_hard = spectra % 2 == 0
    return pl.DataFrame(
        {
            "spectrum_id": spectra + seed * n,
            "candidate_id": (spectra + seed * n) * width + places,
            "score": random.normal(size=len(spectra)) + (places == 0) * np.where(is_hard, 1, 4),
            "is_correct": places == 0,
            "hard": np.where(is_hard, "true", "false"),
            "energy": is_hard * 20.0,
        }
    )


def test_repeats_keep_the_same_row_in_calibration_and_prediction():
    known, new = (lists(seed, copies=3).with_columns(-pl.col("score")) for seed in (0, 1))
    found, stated = (
        bb.calibrate(known, method="marginal", lower_is_better=flag, allow_empty=True)
        .predict(new)
        .metrics
        for flag in (False, True)
    )
    assert found["coverage"] == pytest.approx(0.9, abs=0.025)
    assert found["mean_set_size"] == pytest.approx(stated["mean_set_size"], rel=0.1)


@pytest.mark.parametrize("method", ["cluster", "neighbors"])
@pytest.mark.parametrize("variables", [["hard"], ["hard", "confidence"]])
def test_a_category_is_recognised_or_flagged(method, variables):
    calibration, new = bb.calibrate(lists(0), method=method, condition_on=variables), lists(1, 200)
    expected = calibration.predict(new)
    assert expected.spectra["flag"].count() == 0
    assert calibration.predict(new.with_columns(pl.col("hard").str.to_titlecase())).sets.equals(
        expected.sets
    )
    for other in ("unsure", None):
        found = calibration.predict(new.with_columns(pl.col("hard").replace("true", other))).spectra
        is_new = found["spectrum_id"] % 2 == 0
        assert found["flag"].is_not_null().to_list() == is_new.to_list()
        assert found.filter(is_new)["set_size"].min() == 8


def test_a_number_that_was_never_missing_is_flagged():
    new = lists(1, 200).with_columns(pl.col("energy").replace(20, None))
    assert bb.calibrate(lists(0), condition_on="energy").predict(new).summary["n_flagged"] == 100


@pytest.mark.parametrize("row", [[1, 0, 0, 0], [0.9, 0, 0, 0], [0.9, 1e-40, 0, 1e-30]])
def test_aps_leaves_out_what_has_no_probability(row):
    values = np.tile(np.array(row, float), (300, 1))
    calibration = bb.calibrate(values, np.zeros(300, int), nonconformity="aps")
    assert calibration.predict(values).mask.sum(axis=0).tolist() == [300, 0, 0, 0]


def test_aps_covers_truths_of_no_probability_under_either_rule():
    values, labels = np.tile([1.0, 0, 0], (300, 1)), np.arange(300) % 3
    calibration = bb.calibrate(values, labels, nonconformity="aps", method="marginal")
    assert calibration.predict(values).mask.all()
    rule = calibration.rule
    calibration.rule = replace(
        rule,
        nonconformity=replace(rule.nonconformity, revision=1),
        thresholds=(replace(rule.thresholds[0], score=0.0),),
    )
    assert calibration.predict(values).mask.all()
