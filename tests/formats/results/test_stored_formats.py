"""What the first release stored still opens. That release wrote the files in stored/version1."""

import shutil

import polars as pl
import pytest
from helpers import STORED
from polars.testing import assert_frame_equal

import batchbrew as bb


def assert_scored_as_then(result, model):
    expected = pl.read_parquet(STORED / "expected_psms.parquet").filter(model=model).drop("model")
    assert_frame_equal(
        result.psms.select(expected.columns).collect(), expected, check_row_order=False
    )


@pytest.mark.parametrize("model", ["result", "boost.json", "per_run.json"])
def test_models_score_as_they_did_and_save_again(model, tmp_path):
    assert_scored_as_then(bb.rescore(STORED / "runs", model=STORED / model), model)
    bb.Model.load(STORED / model).save(tmp_path / "model.json")
    assert_scored_as_then(bb.rescore(STORED / "runs", model=tmp_path / "model.json"), model)


def test_a_result_extends(tmp_path):
    cohort = shutil.copytree(STORED / "result", tmp_path / "result")
    result = bb.rescore(STORED / "runs" / "run2.pin.gz", extend=cohort, out=cohort)
    assert_scored_as_then(result, "result")
    assert (result.summary["n_rows"], result.summary["n_spectra"]) == (2100, 1050)


def test_a_calibration_gives_the_same_sets():
    sets = bb.Calibration.load(STORED / "calibration").predict(STORED / "candidates.parquet").sets
    expected = pl.read_parquet(STORED / "expected_sets.parquet")
    found = sets.select(expected.columns).collect().cast(expected.schema)
    assert_frame_equal(found, expected, check_row_order=False)


def test_a_calibration_leaves_qvalues_empty_also_when_saved_again(tmp_path):
    bb.Calibration.load(STORED / "calibration").save(tmp_path / "again")
    for folder in (STORED / "calibration", tmp_path / "again"):
        result = bb.Calibration.load(folder).predict(
            STORED / "candidates.parquet", out=tmp_path / f"sets-{folder.name}"
        )
        assert result.spectra.collect()["qvalue"].count() == 0
        assert result.summary["accepted"] is None
        assert "Calibrate again" in result.summary["notes"][-1]


def test_a_fingerprint_model_gives_the_same_evidence(tmp_path):
    spectra = pl.read_parquet(STORED / "spectra.parquet")
    model = STORED / "fingerprints"
    found = bb.retrieve(spectra, spectra.select("smiles"), model=model, cache_dir=tmp_path)
    expected = pl.read_parquet(STORED / "expected_candidates.parquet")
    candidates = found.candidates.lazy().select(expected.columns).collect()
    assert_frame_equal(candidates, expected, check_row_order=False, abs_tol=1e-4)
