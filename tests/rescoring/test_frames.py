"""The Python interface, which follows ristretto's."""

import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import FRAME_COLUMNS

import batchbrew as bb


@pytest.fixture
def features(matches):
    table = matches.rename({"peptide": "sequence"}).with_columns(
        pl.col("proteins").list.join(";"), spectrum_id=pl.format("{}:{}", "run", "spectrum_id")
    )
    frame = pd.DataFrame(table.drop("run").to_dict(as_series=False))
    return frame.set_index(pd.Index([f"psm{n}" for n in range(len(frame))][::-1]))


def test_a_ristretto_script_needs_only_another_import(features, tmp_path):
    from batchbrew import rescore

    result = rescore(
        features,
        is_decoy_col="is_decoy",
        spectrum_id_col="spectrum_id",
        peptidoform_col="peptidoform",
        peptide_col="sequence",
        protein_col="proteins",
        decoy_pattern="rev_",
        model="svm",
        n_jobs=8,
    )
    psms = result.psms
    assert len(psms[(~psms["is_decoy"]) & (psms["qvalue"] <= 0.01)]) > 1000
    assert features.loc[psms.index, "peptidoform"].equals(psms["peptidoform"])
    assert psms.index.equals(features.index[features.index.isin(psms.index)])
    for table, key in [
        (result.peptidoforms, "peptidoform"),
        (result.peptides, "sequence"),
        (result.proteins, "proteins"),
    ]:
        assert set(table) == {key, "score", "qvalue", "pep", "is_decoy", "n_psms"}
    result.feature_weights.to_csv(tmp_path / "weights.tsv", sep="\t")
    assert (
        (tmp_path / "weights.tsv")
        .read_text()
        .startswith("feature\tfold_1\tfold_2\tfold_3\nfeature_0\t")
    )
    assert result.pi0 == psms["is_decoy"].sum() / (~psms["is_decoy"]).sum()
    assert len(result.n_iterations) == 3
    assert dataclasses.replace(result, pi0=0).peptides is result.peptides


def test_optional_levels_and_every_rank(features):
    result = bb.rescore(features.drop(columns="proteins"), multi_rank_rescoring=True)
    assert result.proteins is None
    assert result.psms.index.equals(features.index)
    again = bb.evaluate(result.psms)
    assert len(again.psms) == features["spectrum_id"].nunique()
    assert again.n_iterations == []
    assert again.feature_weights.empty


def test_a_table_comes_back_in_the_kind_that_went_in(matches):
    eager, lazy = (bb.rescore(table, **FRAME_COLUMNS) for table in (matches, matches.lazy()))
    pandas = bb.rescore(pd.DataFrame(matches.to_dict(as_series=False)), **FRAME_COLUMNS)
    assert lazy.proteins.collect().equals(eager.proteins)
    assert pandas.proteins["qvalue"].tolist() == eager.proteins["qvalue"].to_list()
    assert eager.psms.schema["spectrum_id"] == matches.schema["spectrum_id"]


def test_picked_proteins_keep_the_better_of_a_pair():
    table = pl.DataFrame(
        {"protein": ["A", "rev_A", "B", "rev_B", "C", None], "score": [5.0, 1, 2, 3, 0, 9]}
    )
    table = table.with_columns(
        spectrum_id=pl.int_range(6),
        peptidoform=pl.int_range(6),
        is_decoy=pl.int_range(6).is_in([1, 3]),
    )
    for pattern in ("rev_", "rev_(?=[A-Z])"):
        proteins = bb.evaluate(table, protein_col="protein", decoy_pattern=pattern).proteins
        assert proteins.select("protein", "is_decoy", "score").rows() == [
            ("A", False, 5),
            ("B", True, 3),
            ("C", False, 0),
        ]
    assert bb.evaluate(table, protein_col="protein").proteins.height == 5


def test_lower_is_better_keeps_tiny_scores_apart(matches):
    evalues = matches.with_columns(score=10.0 ** (-30 * pl.col("feature_0").cast(pl.Float64)))
    low = bb.evaluate(evalues, run_col="run", lower_is_better=True).psms
    assert low["qvalue"].equals(
        bb.evaluate(matches, run_col="run", score_col="feature_0").psms["qvalue"]
    )
    assert low["score"].is_in(evalues["score"].implode()).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "forest"}, "`model` must be"),
        ({"n_folds": 1}, "n_folds"),
        ({"peptide_col": "absent"}, "no column 'absent'"),
        ({"feature_cols": ["sequence"]}, "row 0 .*'sequence'.* not a number"),
        ({"feature_cols": ["is_decoy"]}, "label cannot be a feature"),
        ({"decoy_pattern": "("}, "not a regular expression"),
        ({"memory_limit": "lots"}, "`memory_limit` must"),
        ({"train_fdr": 5}, "For 5%, give 0.05"),
        ({"model": "no/such/result"}, "path of a saved model"),
    ],
)
def test_bad_options_are_value_errors(options, message, features):
    with pytest.raises(ValueError, match=message):
        bb.rescore(features, **options)


def test_ranking_within_groups_learns_from_known_negatives():
    random = np.random.default_rng(0)
    position = np.tile(np.arange(5), 600)
    group_level = np.repeat(random.normal(size=600), 5)
    table = pd.DataFrame(
        {
            "group": np.repeat(np.arange(600), 5),
            "impossible": position >= 3,
            "first": (position == 0) + random.normal(size=3000),
            "second": 2 * (position == 0) + random.normal(size=3000) + 10 * group_level,
        },
        index=np.arange(3000) + 7,
    )
    options = {
        "group_col": "group",
        "negative_col": "impossible",
        "initial_score_col": "first",
        "feature_cols": ["first", "second"],
    }
    result = bb.rank_within_groups(table, **options)
    initially = (table.groupby("group")["first"].rank(ascending=False)[position == 0] == 1).mean()
    assert (result.scores["rank"][position == 0] == 1).mean() > initially + 0.15
    assert result.negative_top_rate == table["impossible"][result.scores["rank"] == 1].mean()
    shuffled = bb.rank_within_groups(table.sample(frac=1, random_state=1), **options)
    assert shuffled.scores.sort_index().equals(result.scores)
