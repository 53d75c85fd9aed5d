"""Annotations and sets when the truth is often not on the list."""

import numpy as np
import polars as pl
import pytest
from helpers import assert_at_most, assert_same_tables, cli
from scipy.stats import false_discovery_control

import batchbrew as bb
from batchbrew.formats.molecules.formulas import neutral_formulas
from batchbrew.simulate import candidate_table

SCORE, PLACE = pl.col("score"), pl.int_range(pl.len()).over("spectrum_id")
ODDS = (10 * SCORE).exp()
SHAPES = {
    "scores": lambda rows: rows,
    "lower is better": lambda rows: rows.with_columns(-SCORE),
    "probabilities": lambda rows: rows.filter(pl.len().over("spectrum_id") > 8).with_columns(
        probability=ODDS / ODDS.sum().over("spectrum_id")
    ),
    "library hits": lambda rows: rows.filter(SCORE > 0.12),
    "best two": lambda rows: rows.filter(SCORE.rank(descending=True).over("spectrum_id") <= 2),
}


def lists(n_molecules, seed, absent_share=0.0):
    return candidate_table(
        n_molecules, list_length=8, skill=4, seed=seed, absent_share=absent_share
    )


def with_formulas(rows):
    """The first two candidates are isomers, and so are the next two."""
    number = pl.col("candidate_id").str.extract(r"-(\d+)").cast(int)
    return rows.with_columns(
        formula=pl.format("H4C{}", (number - number.min().over("spectrum_id")) // 2 + 2)
    )


@pytest.mark.parametrize(
    ("shape", "n_known", "unlisted"),
    [*((shape, 800, 0) for shape in SHAPES), ("lower is better", 150, 0), ("scores", 1500, 0.6)],
)
def test_the_fdr_holds_with_most_truths_absent(shape, n_known, unlisted):
    errors, accepted = [], 0
    for seed in range(6):
        known = SHAPES[shape](lists(n_known, 2 * seed, unlisted))
        new = SHAPES[shape](lists(1000, 2 * seed + 1, 0.6))
        result = bb.calibrate(known, lower_is_better=shape == "lower is better").predict(new)
        top = result.spectra.filter(pl.col("qvalue") <= 0.1)["top_candidate"]
        errors.append((~top.is_in(new.filter("is_correct")["candidate_id"].implode())).mean() or 0)
        accepted += len(top)
        assert (result.summary["measured"]["fdr"] or 0) == pytest.approx(errors[-1])
    assert accepted > 300
    assert_at_most(errors, 0.1)


@pytest.mark.parametrize("share", [0, 0.5, 0.8])
def test_the_absent_share_is_estimated_and_listed_truths_are_covered(share):
    calibration = bb.calibrate(lists(4000, 1, 0.5), allow_empty=True)
    summary = calibration.predict(lists(4000, 2, share)).summary
    assert summary["absent_share"] == pytest.approx(share, abs=0.06)
    assert summary["measured"]["absent_share"] == pytest.approx(share, abs=0.03)
    assert summary["metrics"]["coverage"] == pytest.approx(0.9, abs=0.03)


def test_the_estimate_holds_where_easy_molecules_have_more_spectra():
    def table(seed, share):
        easy = candidate_table(200, 10, list_length=8, skill=8, seed=seed, absent_share=share)
        return pl.concat([easy, lists(1000, seed + 10, share)])

    summary = bb.calibrate(table(1, 0)).predict(table(2, 0.5)).summary
    assert summary["absent_share"] == pytest.approx(summary["measured"]["absent_share"], abs=0.07)


def test_qvalues_of_an_array_match_a_naive_reference():
    random = np.random.default_rng(0)
    known, new = random.dirichlet([0.3] * 5, 300), random.dirichlet([0.3] * 5, 200)
    labels = np.array([random.choice(5, p=row) for row in known])
    rivals = np.where(np.arange(5) == labels[:, None], 0, known)
    hidden = rivals.max(axis=1) / rivals.sum(axis=1)
    wrong = known.max(axis=1)[known.argmax(axis=1) != labels]
    result = bb.calibrate(known, labels, method="marginal").predict(new)
    share = result.summary["assumed_absent_share"]
    pvalues = [
        (1 + share * np.sum(hidden >= top) + (1 - share) * np.sum(wrong >= top)) / 301
        for top in new.max(axis=1)
    ]
    assert result.spectra["qvalue"].to_numpy() == pytest.approx(false_discovery_control(pvalues))


def test_a_lone_candidate_is_judged_by_its_evidence():
    lone = lists(1000, 2).filter((pl.col("precursor_mz") > 500).cast(int) == PLACE)
    spectra = bb.calibrate(lists(1000, 1)).predict(lone).spectra.join(lone, on="spectrum_id")
    assert spectra.filter(SCORE < 0)["qvalue"].min() > 0.1
    assert spectra.filter(SCORE > 0.5)["qvalue"].max() < 0.1


def test_standards_without_any_wrong_hit_prove_nothing():
    calibration = bb.calibrate(lists(500, 1).filter("is_correct"))
    assert "Few structures can pass" in calibration.summary["notes"][-1]
    assert calibration.predict(lists(500, 2, 0.5)).summary["accepted"]["0.5"] == 0


def test_formulas_keep_their_fdr_and_pass_where_isomers_tie():
    def table(seed):
        rows = with_formulas(lists(800, seed))
        return rows.with_columns(SCORE.first().over("spectrum_id", "formula"))

    errors = []
    for seed in range(5):
        mz = pl.col("precursor_mz")
        is_gone = (pl.col("is_correct") & (mz < 600)) | ((pl.col("formula") == "H4C2") & (mz < 400))
        result = bb.calibrate(table(2 * seed)).predict(table(2 * seed + 1).filter(~is_gone))
        passed = result.spectra.filter(pl.col("formula_qvalue") <= 0.1)["formula"]
        assert len(passed) == result.summary["formulas_accepted"]["0.1"] > 300
        assert result.summary["accepted"]["0.1"] < 30
        errors.append((passed != "C2H4").mean())
    assert_at_most(errors, 0.1)


def test_formulas_do_not_depend_on_order_or_partitions(tmp_path):
    def table(seed):
        rows = with_formulas(lists(400, seed, 0.3)).with_columns(SCORE.round(1))
        return rows.with_columns(pl.when(pl.col("precursor_mz") > 200).then("formula").name.keep())

    expected = bb.calibrate(table(1)).predict(table(2))
    known, new = (table(seed).sample(fraction=1, shuffle=True, seed=0) for seed in (1, 2))
    bb.calibrate(known, n_partitions=5, out=tmp_path)
    found = bb.Calibration.load(tmp_path).predict(new, n_partitions=40)
    assert_same_tables(found, expected, ("sets", "spectra"))
    assert 0 < found.spectra["formula"].null_count() == found.spectra["formula_qvalue"].null_count()


@pytest.mark.parametrize(
    ("texts", "are_smiles"),
    [
        (["H4C2O2", "[C2H3O2]-", "CH3Cl", "H4N+", "12?", None], False),
        (["CC(=O)O", "CC(=O)[O-].[Na+]", "ClC", "[NH4+]", "12?", None], True),
    ],
)
def test_formulas_are_neutral_and_in_hill_order(texts, are_smiles):
    found = neutral_formulas(pl.Series(texts), are_smiles).to_list()
    assert found == ["C2H4O2", "C2H4O2", "CH3Cl", "H3N", None, None]


def test_the_command_says_when_the_truth_contradicts_it(tmp_path):
    bb.calibrate(lists(1000, 1), out=tmp_path / "calibration")
    new = lists(1000, 2).with_columns(is_correct=PLACE == 1)
    new.write_parquet(tmp_path / "new.parquet")
    flags = ("--calibration", tmp_path / "calibration", "--out", tmp_path / "out")
    done = cli("predict", tmp_path / "new.parquet", *flags)
    report = (tmp_path / "out" / "report.html").read_text()
    for phrase in ("is not among the candidates", "measured FDR"):
        assert phrase in done.stdout
        assert phrase in report
    assert "THE FDR IS OFF" in report
    assert "THE COVERAGE IS OFF" in report
