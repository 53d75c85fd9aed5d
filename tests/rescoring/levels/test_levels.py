"""A level is one declaration, and one query serves them all."""

import polars as pl
import pytest
from helpers import naive_qvalues

import batchbrew as bb
from batchbrew.rescoring import writing
from batchbrew.rescoring.levels import LEVEL_NAMES, LEVELS, Level, tables


@pytest.mark.parametrize("options", [{}, {"memory_limit": "3MB"}], ids=str)
def test_a_declared_level_gets_a_table(options, pins, monkeypatch):
    level = Level("scans", "scans", ("spectrum_id",), ("spectrum_id",))
    for module in (tables, writing):
        monkeypatch.setattr(module, "LEVELS", (*LEVELS, level))
    monkeypatch.setitem(LEVEL_NAMES, "scans", "scans")
    result = bb.evaluate(pins, score_col="feature_0", **options)
    scans = result.scans.sort("spectrum_id").collect()
    best = result.psms.group_by("spectrum_id").agg(pl.col("score").max(), pl.len()).collect()
    assert scans.select("spectrum_id", "score", "n_psms").rows() == sorted(best.rows())
    assert scans["qvalue"].to_list() == naive_qvalues(scans["score"], scans["is_decoy"])
    assert result.summary["discoveries"]["scans"] > 1000
