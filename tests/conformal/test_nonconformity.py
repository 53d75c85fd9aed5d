import pickle
import runpy
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
from click.testing import CliRunner
from polars.testing import assert_frame_equal

import batchbrew as bb
from batchbrew.conformal.scores import NONCONFORMITIES
from batchbrew.conformal.scores.nonconformity import Nonconformity
from batchbrew.simulate import candidate_table, probability_array


@dataclass(frozen=True)
class Margin(Nonconformity):
    """The gap to the top candidate, in units of the top candidates' mean."""

    unit: float = 1.0

    def fit(self, tuning, alpha):
        return replace(self, unit=float(tuning.confidence.mean()))

    def score(self, block, chosen):
        return (block.probabilities.max(axis=1) - chosen) / self.unit

    def cutoff(self, block, thresholds):
        return block.probabilities.max(axis=1) - thresholds * self.unit


@pytest.fixture
def margin(monkeypatch):
    monkeypatch.setitem(NONCONFORMITIES, "margin", f"{__name__}:Margin")


def test_a_listed_score_cuts_arrays_by_its_own_rule(margin):
    known, (new, labels) = probability_array(3000, 10), probability_array(3000, 10, seed=1)
    calibration = bb.calibrate(*known, nonconformity="margin", method="marginal")
    unit, prediction = calibration.rule.nonconformity.unit, calibration.predict(new, labels)
    assert unit == pytest.approx(known[0].max(axis=1).mean(), abs=0.03)
    gaps = (new.max(axis=1, keepdims=True) - new) / unit
    assert np.array_equal(prediction.mask, gaps <= prediction.spectra["threshold"][0] - 1)
    assert prediction.metrics["coverage"] == pytest.approx(0.9, abs=0.025)


@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
def test_a_listed_score_is_on_the_command_line_and_is_stored(margin, tmp_path):
    known, new = candidate_table(400, list_length=6), candidate_table(200, list_length=6, seed=1)
    known.write_parquet(path := tmp_path / "known.parquet")
    command = runpy.run_module("batchbrew.cli.calibrate")["calibrate"]  # as at a fresh start
    flags = ["--nonconformity", "margin", "--out", str(tmp_path / "out")]
    assert CliRunner().invoke(command, [str(path), *flags]).exit_code == 0
    stored, fresh = (
        bb.Calibration.load(tmp_path / "out"),
        bb.calibrate(known, nonconformity="margin"),
    )
    assert stored.rule.nonconformity == fresh.rule.nonconformity != Margin(False, 42)
    assert_frame_equal(stored.predict(new).sets, fresh.predict(new).sets)


def test_a_prediction_for_an_array_can_be_pickled():
    values, labels = probability_array(300, 5)
    prediction = bb.calibrate(values, labels).predict(values)
    copy = pickle.loads(pickle.dumps(prediction))
    assert np.array_equal(copy.mask, prediction.mask)
    assert_frame_equal(copy.sets, prediction.sets)


def test_a_pickled_prediction_outlives_its_folder(tmp_path):
    table = candidate_table(100, list_length=4)
    table.write_parquet(path := tmp_path / "new.parquet")
    prediction = bb.calibrate(table).predict(path, out=tmp_path / "out")
    tables = {
        name: getattr(prediction, name).collect() for name in ("sets", "spectra", "molecules")
    }
    pickled = pickle.dumps(prediction)
    shutil.rmtree(tmp_path / "out")
    for name, rows in tables.items():
        assert_frame_equal(getattr(pickle.loads(pickled), name).collect(), rows)
