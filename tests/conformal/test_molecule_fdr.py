"""The FDR among molecules, over the runs of a cohort."""

import json

import numpy as np
import polars as pl
import pytest
from absent_truths import molecule_outcome
from helpers import assert_at_most
from scipy.stats import false_discovery_control

import batchbrew as bb
from batchbrew.simulate import candidate_table
from batchbrew.stats.molecule_fdr import molecule_qvalues, simes


def lists(n_molecules, seed, n_runs=1, absent_share=0.0):
    return candidate_table(n_molecules, n_runs, 4, 4, seed, absent_share)


COHORTS = {
    "all recur": lambda seed: [lists(200, seed, 30, 0.3)],
    "wrong ones are scattered": lambda seed: [lists(200, seed, 30), lists(600, seed + 1, 1, 1)],
    "wrong ones recur": lambda seed: [lists(600, seed), lists(100, seed + 1, 30, 1)],
}


def outcome(calibration, parts):
    new = pl.concat(parts)
    truths = new.filter("is_correct").select("spectrum_id", top_candidate="candidate_id")
    return molecule_outcome(calibration.predict(new.drop("is_correct")), truths)


@pytest.mark.parametrize("cohort", COHORTS)
def test_the_fdr_holds_among_molecules(cohort):
    counts, errors = np.transpose(
        [
            outcome(bb.calibrate(lists(2000, seed)), COHORTS[cohort](seed + 1))
            for seed in range(0, 24, 3)
        ]
    )
    assert_at_most(errors, 0.1)
    assert counts.mean() > 50


def test_a_hundred_runs_find_nearly_as_much_as_one():
    calibration = bb.calibrate(lists(2000, 0))
    one, hundred = (outcome(calibration, [lists(300, 1, n, 0.3)])[0] for n in (1, 100))
    assert hundred >= 0.8 * one > 80


def test_molecules_with_one_spectrum_have_its_qvalue():
    result = bb.calibrate(lists(1000, 0)).predict(lists(500, 1, 1, 0.3))
    molecules = result.molecules
    assert molecules["qvalue"].to_numpy() == pytest.approx(molecules["best_qvalue"].to_numpy())
    assert result.summary["molecules_accepted"] == result.summary["accepted"]


def test_the_core_matches_a_worked_example():
    hits = pl.DataFrame({"m": list("aaabbc"), "p": [0.01, 0.5, 0.012, 0.2, 0.2, 0.6]})
    molecules = hits.group_by("m").agg(simes(pl.col("p")), pl.len()).sort("m")
    assert molecules["p"].to_list() == pytest.approx([0.012 * 3 / 2, 0.2, 0.6])
    # With the margin of √8 / 4 hits, the wrong ones fill c and a part of b.
    most_false = 1 + (0.25 * 6 + 8**0.5 / 4 - 1) / 2
    expected = false_discovery_control(molecules["p"]) * most_false / 3
    assert molecule_qvalues(molecules["p"], molecules["len"], 0.25) == pytest.approx(expected)


def test_a_stored_calibration_without_siblings_still_gives_qvalues(tmp_path):
    calibration, new = bb.calibrate(lists(600, 0, 3)), lists(300, 1, 2)
    calibration.save(tmp_path)
    document = json.loads((tmp_path / "calibration.json").read_text())
    del document["checksum"]
    stored = document["annotators"]["structure"]
    for name in [name for name in stored if name.endswith(("_siblings", "_as_structures"))]:
        del stored[name]
    (tmp_path / "calibration.json").write_text(json.dumps(document))
    older, today = (each.predict(new) for each in (bb.Calibration.load(tmp_path), calibration))
    assert older.spectra.equals(today.spectra)
    assert older.molecules["qvalue"].to_numpy() == pytest.approx(
        today.molecules["qvalue"].to_numpy()
    )
