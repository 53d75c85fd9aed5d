"""PEPs on rankings whose true curve is known, the report's check of them, and empty levels."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import batchbrew as bb
from batchbrew.rescoring.levels.confidence import qvalues_of
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.pep_checks import pep_checks
from batchbrew.simulate import Cohort


def ranking(true_peps, random):
    """Best first, with the fitted PEPs."""
    is_decoy = random.random(len(true_peps)) < true_peps / (1 + true_peps)
    return fitted(is_decoy).with_columns(truth=true_peps)


def fitted(is_decoy):
    table = pl.DataFrame({"score": -np.arange(len(is_decoy), dtype=float), "is_decoy": is_decoy})
    return qvalues_of(table)


def climb(n_rows, width):
    return 0.5 + 0.5 * np.tanh((np.arange(n_rows) - 0.6 * n_rows) / width)


CURVES = {
    "within a dozen ranks": climb(1000, 6),
    "within a few dozen ranks": climb(1000, 20),
    "gradual": climb(2000, 300),
    "few rows": climb(200, 30),
    "straight": np.linspace(0, 1, 2000),
}


@pytest.mark.parametrize("shape", CURVES)
def test_peps_are_true_in_every_band(shape):
    random = np.random.default_rng(0)
    targets = pl.concat(ranking(CURVES[shape], random) for _ in range(120)).filter(
        ~pl.col("is_decoy")
    )
    for low, high in pairwise([0, 0.05, 0.2, 0.5, 0.8, 1]):
        band = targets.filter(pl.col("pep").is_between(low, high))
        assert band["pep"].mean() == pytest.approx(band["truth"].mean(), abs=0.1)


@pytest.mark.parametrize(
    "stretches",
    [[1], [0, 1], [100_000], [0, 100_000], [0, 300, 50_000], [50_000] * 4, [5, 20_000, 20_000, 9]],
)
def test_peps_rise_and_stay_above_zero_in_any_order_of_targets_and_decoys(stretches):
    peps = fitted(np.repeat(np.arange(len(stretches)) % 2 == 1, stretches))["pep"]
    assert peps.is_sorted()
    assert peps.is_between(1e-9, 1).all()


def test_decoys_at_the_very_top_count_in_full():
    table = fitted(np.arange(20_000) < 300)
    assert table.filter(~pl.col("is_decoy"))["pep"].sum() == pytest.approx(300, rel=0.15)


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_the_reports_check_follows_true_peps(lower_is_better):
    psms = ranking(climb(30_000, 8000), np.random.default_rng(0)).with_columns(
        pl.col("score") * (-1 if lower_is_better else 1),
        peptide_key=np.arange(30_000, dtype=np.uint64),
    )
    points = pep_checks(psms, Settings(lower_is_better=lower_is_better))["held-out decoys"]
    assert len(points) >= 8
    assert np.abs(np.diff(points)).mean() < 0.06


def test_the_reports_check_fails_where_one_decoy_peptide_makes_the_fit():
    ranks = np.arange(4000, dtype=np.uint64)
    is_decoy = (ranks > 2000) & (ranks % 2 == 0)
    psms = fitted(is_decoy).with_columns(peptide_key=ranks * ~is_decoy)
    points = pep_checks(psms, Settings())["held-out decoys"]
    assert np.abs(np.diff(points)).max() > 0.5


def test_entrapment_shows_errors_that_the_decoys_miss():
    psms = fitted(np.zeros(1000, bool)).with_columns(
        peptide_key=np.arange(1000, dtype=np.uint64), is_entrapment=np.arange(1000) % 10 == 0
    )
    ((pep, observed),) = pep_checks(psms, Settings())["entrapment"]
    assert pep < 0.01
    assert observed == pytest.approx(0.2)


def test_the_report_names_its_check_and_its_rows_and_takes_older_summaries():
    summary = bb.rescore(Cohort(1, 2000, 2, n_features=3).table().drop("is_correct")).summary
    html = bb.render_report(summary).decode()
    assert "out of 2,000 spectra from 4,000 rows in 1 run." in html
    assert "Held-out decoys" in html
    del summary["n_rows"], summary["n_spectra"], summary["charts"]["pep_checks"]
    html = bb.render_report(summary).decode()
    assert "out of 4,000 matches in 1 run." in html
    assert "PEP against observed error" not in html


@pytest.mark.parametrize(
    ("cohort", "starts"),
    [
        (Cohort(1, 2000), []),
        (
            Cohort(1, 2000, n_peptides=300),
            ["No protein groups passed 1% FDR: that takes at least 100"],
        ),
        (Cohort(1, 2000, n_peptides=700), ["No protein groups passed 1% FDR: no score threshold"]),
        (
            Cohort(1, 2000, correct_share=0),
            [
                "Nothing passed 1% FDR among PSMs, peptidoforms, peptides and protein groups: no score"
            ],
        ),
    ],
)
def test_every_empty_level_gets_its_reason(cohort, starts):
    summary = bb.rescore(cohort.table().drop("is_correct"), model="lda").summary
    notes = [note for note in summary["notes"] if "passed 1% FDR" in note]
    assert len(notes) == len(starts)
    assert all(map(str.startswith, notes, starts))
