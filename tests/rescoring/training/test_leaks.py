"""Features that give the label away, and input that only seems to have one."""

import numpy as np
import polars as pl
import pytest
from helpers import assert_same_tables

import batchbrew as bb
from batchbrew.simulate import Cohort

col = pl.col


def planted(shape, seed=0, n_spectra=3000):
    """A cohort whose columns x, y and z are noise, but for the leak."""
    clean = Cohort(2, n_spectra, n_features=5, n_peptides=20_000, seed=seed).table()
    random = np.random.default_rng(seed)
    x, y, z = (pl.Series(values) for values in random.normal(size=(3, clean.height)))
    decoy = clean["is_decoy"].cast(pl.Float64)
    wrong_target = ~clean["is_decoy"] & ~clean["is_correct"]
    marked = (wrong_target & pl.Series(random.random(clean.height) < 0.3)).cast(pl.Float64)
    also_right = (clean["is_correct"] & pl.Series(random.random(clean.height) < 0.3)) | (marked > 0)
    odd_run = (clean["run"] == "run00001").cast(pl.Float64)
    leaks = {
        "none": {},
        "copy": {"x": decoy},
        "three copies": {"x": decoy, "y": 8 * decoy + y, "z": z - 8 * decoy},
        "shift": {"x": x + 0.5 * decoy},
        "difference": {"y": x + 0.01 * y - 0.1 * decoy},
        "three features": {"z": x - y + 0.02 * z + 0.1 * decoy},
        "some wrong targets": {"x": marked},
        "some targets, with noise": {"x": x + 8 * also_right.cast(pl.Float64)},
        "in the best feature": {"feature_0": col("feature_0") + 6 * marked},
        "spread": {"x": x * (1 + 2 * decoy)},
        "missing cells": {
            "x": pl.when(marked == 0).then(x + 6 * col("is_correct") - 3 * z.sign() - 3)
        },
        "missing in decoys": {"x": pl.when((decoy == 0) | (z > 0)).then(x)},
        "product": {"y": x.sign() * y.abs() * (2 * decoy - 1)},
        "opposite by run": {"x": x + 4 * (decoy - 0.5) * (2 * odd_run - 1)},
    }
    return clean.with_columns(x=x, y=y, z=z).with_columns(**leaks[shape])


def true_error(result, matches):
    accepted = result.psms.filter(~col("is_decoy"), col("qvalue") <= 0.01)
    return 1 - accepted.join(matches, ["run", "spectrum_id"])["is_correct"].mean()


@pytest.mark.parametrize(
    ("shape", "options", "leaking"),
    [
        ("none", {"model": "boost"}, ""),
        ("copy", {}, "x"),
        ("three copies", {}, "xyz"),
        ("shift", {}, "x"),
        ("difference", {}, "xy"),
        ("difference", {"model": "lda"}, "xy"),
        ("difference", {"peptide_fdr": "reset"}, "xy"),
        ("three features", {}, "xyz"),
        ("some wrong targets", {}, "x"),
        ("some targets, with noise", {}, "x"),
        ("in the best feature", {}, ["feature_0"]),
        ("spread", {"model": "boost"}, "x"),
        ("missing cells", {}, "x"),
        ("missing in decoys", {"model": "boost"}, "x"),
        ("product", {"model": "boost"}, "xy"),
        ("opposite by run", {"per_run": True}, "x"),
    ],
    ids=str,
)
def test_a_planted_leak_is_left_out(shape, options, leaking):
    matches = planted(shape)
    result = bb.rescore(matches, **options)
    assert set(result.summary["leaks"]) <= set(leaking)
    assert bool(result.summary["leaks"]) == bool(leaking)
    assert result.summary["discoveries"]["psms"] > 100
    assert true_error(result, matches) < 0.025


@pytest.mark.parametrize("shape", ["copy", "difference", "some wrong targets"])
def test_a_saved_model_that_uses_a_leak_is_refused(shape):
    matches = planted(shape)
    result, kept = (bb.rescore(matches, keep_leaks=keeps) for keeps in (False, True))
    assert_same_tables(result, bb.rescore(matches.drop(result.summary["leaks"])))
    assert true_error(kept, matches) > true_error(result, matches)
    with pytest.raises(bb.InputError, match=r"'[xy]' tells wrong targets from decoys"):
        bb.rescore(matches, model=kept.model)


@pytest.mark.parametrize("kept_share", [0.5, 0.7])
def test_a_search_with_more_decoys_is_named_and_loses_no_feature(kept_share):
    matches = planted("none", n_spectra=10_000)
    is_kept = col("peptide").hash() % 100 < 100 * kept_share
    matches = matches.filter(col("is_decoy") | col("is_correct") | is_kept)
    negated = matches.with_columns(score=-col("feature_0"))
    for result in (bb.rescore(matches), bb.evaluate(negated, lower_is_better=True)):
        assert not result.summary["leaks"]
        assert any("far more decoys than targets" in note for note in result.summary["notes"])


@pytest.mark.parametrize("keeps_decoys", [False, True])
def test_filtered_input_is_named_and_loses_no_feature(keeps_decoys):
    matches = Cohort(1, 20_000, n_features=4, separation=12).table()
    passes = col("feature_0") > matches.filter("is_decoy")["feature_0"].quantile(0.98)
    summary = bb.rescore(matches.filter(passes | (col("is_decoy") & keeps_decoys))).summary
    assert "filtered" in summary["notes"][0]
    assert len(summary["features"]) == 4


def test_no_real_file_is_taken_for_a_leak(shared_data):
    for pin in (shared_data / "psms").glob("*.pin*"):
        summary = bb.rescore(pin).summary
        assert not summary["leaks"]
        assert not any("filtered" in note for note in summary["notes"])


def test_a_small_database_of_which_much_is_present_is_no_leak():
    """A right match lifts a target out of the worst peptides, and leaves its decoy there."""
    matches = Cohort(3, 6000, 3, n_features=8, separation=3, n_peptides=5000).table()
    present = matches.filter("is_correct")["peptide"].unique().sort().to_frame("other")
    wrong = matches.filter(~col("is_decoy"), ~col("is_correct"))["peptide"].unique().sort()
    renamed = dict(zip(wrong.gather_every(4), present["other"], strict=False))
    table = matches.with_columns(col("peptide").replace(renamed)).drop("proteins")
    summary = bb.rescore(table.with_columns(peptidoform="peptide")).summary
    assert not summary["leaks"]
    assert not any("far more decoys" in note for note in summary["notes"])
