"""Flexible models, and the checks that keep their gains honest."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from helpers import FRAME_COLUMNS, assert_at_most, assert_same_tables, cli, naive_qvalues
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import batchbrew as bb
from batchbrew.rescoring.training.model import margins
from batchbrew.simulate import Cohort, true_errors
from batchbrew.stats.trees import sum_trees, trees_of


def rescored(matches, folder, **options):
    matches.write_parquet(folder / "cohort.parquet")
    return bb.rescore(folder / "cohort.parquet", **options)


def test_stored_trees_predict_what_scikit_learn_does():
    random = np.random.default_rng(0)
    features = random.normal(size=(3000, 4)).astype(np.float32).round(2)
    fitted = HistGradientBoostingClassifier(max_iter=20).fit(
        features, features[:, 0] ** 2 > random.random(3000)
    )
    assert sum_trees(trees_of(fitted, features.T), features.T) == pytest.approx(
        fitted.decision_function(features)
    )


@pytest.mark.parametrize("change", ["renamed", "of another meaning"])
def test_trees_that_differ_from_scikit_learns_are_refused(change):
    features = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    fitted = HistGradientBoostingClassifier(max_iter=2).fit(features, features[:, 0] > 0)
    later = SimpleNamespace(decision_function=fitted.decision_function)
    if change != "renamed":
        later._predictors = fitted._predictors
        later._baseline_prediction = fitted._baseline_prediction + 0.01
    with pytest.raises(bb.JobError, match="cannot be exported"):
        trees_of(later, features.T)


def test_margins_are_to_the_best_rival():
    scores, spectra = np.array([5.0, 3, 1, 2, 2, 7]), np.array([0, 0, 0, 1, 1, 2])
    assert margins(scores, spectra).tolist() == [2, -2, -4, 0, 0, 0]


def test_boost_finds_more_and_saves_as_data(tmp_path):
    matches = Cohort(4, 1500, 2, n_features=5, separation=3, n_peptides=4000, curved=True).table()
    linear, boosted = (
        rescored(matches, tmp_path, model=m, out=tmp_path / m) for m in ("svm", "boost")
    )
    assert boosted.summary["discoveries"]["psms"] > 1.05 * linear.summary["discoveries"]["psms"]
    assert_same_tables(rescored(matches, tmp_path, model=tmp_path / "boost"), boosted)
    assert_same_tables(
        rescored(matches.reverse(), tmp_path, model="boost", n_partitions=5, n_jobs=1), boosted
    )


@pytest.mark.parametrize(("curved", "kept"), [(False, "svm"), (True, "boost")])
def test_the_svm_stays_where_boosting_is_no_better(curved, kept):
    # On a linear truth the two can tie by chance, so this takes the majority of five.
    cohorts = (
        Cohort(1, 3000, n_features=10, separation=3, seed=seed, curved=curved) for seed in range(5)
    )
    models = [
        bb.rescore(c.table().drop("is_correct"), model="boost").summary["model"] for c in cohorts
    ]
    assert models.count(kept) >= 3


@pytest.mark.parametrize(
    "options",
    [
        {"model": "boost"},
        {"peptide_fdr": "paired"},
        {"peptide_fdr": "reset"},
        {"model": "boost", "peptide_fdr": "reset"},
    ],
    ids=str,
)
def test_the_error_stays_true_where_wrong_peptides_recur(options, tmp_path):
    errors = []
    for seed in range(5):
        matches = Cohort(10, 1000, n_features=5, n_peptides=3000, seed=seed, curved=True).table()
        errors.append(true_errors(rescored(matches, tmp_path, **options), matches))
    for level in errors[0]:
        assert min(run[level][0] for run in errors) > 200
        assert_at_most([run[level][1] for run in errors], 0.01)


@pytest.mark.parametrize("classifier", [LogisticRegression(), GaussianNB()], ids=str)
def test_any_classifier_goes_through_the_same_folds(classifier, matches, tmp_path):
    result = bb.rescore(matches, model=classifier, out=tmp_path, **FRAME_COLUMNS)
    assert result.summary["discoveries"]["psms"] > 1500
    assert not (tmp_path / "model.json").exists()
    with pytest.raises(bb.InputError, match="cannot be saved"):
        result.model.save(tmp_path / "model.json")


@pytest.mark.parametrize("n_partitions", [1, 3])
def test_paired_peptides(n_partitions, tmp_path):
    table = pl.DataFrame(
        {
            "peptide": ["ABCK", "CBAK", "DEFK", "FEDK", "GHIK", "MNPK"],
            "score": [6.0, 5, 3, 4, 2, 1],
            "is_decoy": [False, True] * 3,
        }
    ).with_row_index("spectrum_id")
    options = {
        "peptidoform_col": "peptide",
        "peptide_col": "peptide",
        "peptide_fdr": "paired",
        "n_partitions": n_partitions,
    }
    result = bb.evaluate(table, **options)
    assert result.peptides["peptide"].to_list() == ["ABCK", "FEDK", "GHIK", "MNPK"]
    assert result.summary["paired_share"] == 4 / 6
    (tmp_path / "pairs.tsv").write_text("target\tdecoy\nGHIK\tMN[1.0]PK\n")
    assert bb.evaluate(table, pairs=tmp_path / "pairs.tsv", **options).peptides.height == 5


def test_reset_drops_its_training_decoys_and_counts_the_rest_twice(pins):
    result = bb.rescore(pins, peptide_fdr="reset")
    peptides, all_decoys = (
        result.peptides.collect(),
        bb.rescore(pins).peptides.collect()["is_decoy"].sum(),
    )
    assert peptides["is_decoy"].sum() == pytest.approx(all_decoys / 2, rel=0.1)
    expected = np.minimum(2 * np.array(naive_qvalues(peptides["score"], peptides["is_decoy"])), 1)
    assert peptides["qvalue"].to_list() == expected.tolist()
    assert result.proteins is None


def test_entrapment_bounds(pins, tmp_path):
    result = bb.rescore(pins, entrapment=r"7\|", entrapment_ratio=0.5)
    accepted = result.psms.filter(~pl.col("is_decoy"), pl.col("qvalue") <= 0.05).collect()
    trapped = sum(all("7|" in name for name in names) for names in accepted["proteins"])
    (row,) = (row for row in result.summary["entrapment"]["psms"] if row["fdr"] == 0.05)
    share = trapped / accepted.height
    assert (row["entrapment"], row["lower_bound"], row["upper_estimate"]) == pytest.approx(
        (trapped, share, 3 * share)
    )
    assert (
        "proteins (error by entrapment: "
        in cli("rescore", *pins, "--entrapment", r"7\|", "--out", tmp_path).stdout
    )
