import re

import numpy as np
import polars as pl
import pytest
from helpers import FRAME_COLUMNS, assert_same_tables
from polars.testing import assert_frame_equal

import batchbrew as bb
from batchbrew.engine.budget import Budget, parse_size
from batchbrew.errors import InputError
from batchbrew.rescoring.levels import protein_groups
from batchbrew.rescoring.training.sample import Trainer


def least_limit(refusal):
    return re.search(r"`memory_limit` to (\d+MB)", str(refusal.value))[1]


def test_a_limit_too_low_is_refused_with_one_that_does(matches, monkeypatch):
    monkeypatch.delenv("BATCHBREW_PROCESS_MB")
    table = matches.head(300).with_columns(score=pl.int_range(pl.len()))
    with pytest.raises(InputError, match="100MB is too low") as refusal:
        bb.evaluate(table, memory_limit="100MB")
    assert bb.evaluate(table, memory_limit=least_limit(refusal)).psms.height
    assert Budget.within(10**8, 2, False).partition_bytes, "a default limit refuses nothing"


def test_large_tasks_take_turns_or_are_refused():
    budget = Budget.within(500 * 10**6, 4, False, is_given=True)
    assert [budget.tasks_at_once(mb * 1e6, "it") for mb in (1, 200, 600)] == [None, 2, 1]
    with pytest.raises(InputError, match="too low for training") as refusal:
        budget.tasks_at_once(2e9, "training")
    enough = Budget.within(parse_size(least_limit(refusal)), 4, False, is_given=True)
    assert enough.tasks_at_once(2e9, "training") == 1


@pytest.mark.parametrize("step", [40, 2], ids=["families", "connected"])
def test_proteins_grouped_by_component_are_those_grouped_at_once(step, monkeypatch):
    rng, n = np.random.default_rng(1), 6000
    is_decoy = rng.random(n) < 0.25
    isoforms = 4 * rng.integers(700, size=(n, 1)) + rng.integers(4, size=(n, 3))
    isoforms[::step, 0] = rng.integers(2800, size=n // step)
    names = [
        sorted({f"{'rev_' * int(decoy)}P{number}" for number in own})
        for decoy, own in zip(is_decoy, isoforms, strict=True)
    ]
    scores = rng.normal(size=n) + 4 * (~is_decoy & (rng.random(n) < 0.5))
    table = pl.DataFrame({"proteins": names, "is_decoy": is_decoy, "score": scores.round(1)})
    table = table.with_columns(spectrum_id=np.arange(n), peptidoform=np.arange(n))
    cuts, final_groups = [], protein_groups.Inference.final_groups
    monkeypatch.setattr(
        protein_groups.Inference,
        "final_groups",
        lambda self, cut: cuts.append(cut) or final_groups(self, cut),
    )
    whole = bb.evaluate(table)
    assert cuts == [None]
    divided = bb.evaluate(table, memory_limit="1MB")
    assert len(cuts) > 3
    assert np.isfinite(cuts[1:]).all()
    assert_same_tables(whole, divided, ("psms", "peptides", "proteins"))


def test_a_lazy_frame_is_read_once_and_in_parts(matches):
    table, heights = matches.with_columns(score=pl.int_range(pl.len()) % 997), []
    lazy = table.lazy().map_batches(lambda b: heights.append(b.height) or b, streamable=True)
    streamed = bb.evaluate(lazy, **FRAME_COLUMNS, memory_limit="1MB")
    assert sum(heights) == table.height
    eager = bb.evaluate(table, **FRAME_COLUMNS)
    assert_frame_equal(streamed.psms.collect(), eager.psms)
    assert_same_tables(streamed, eager, ("peptides", "proteins"))


def test_a_large_row_group_is_read_some_columns_at_a_time(matches, tmp_path):
    table = matches.head(3000).with_columns(score=np.random.default_rng(0).random(3000))
    padding = np.random.default_rng(1).random((3000, 10))
    table.hstack(pl.DataFrame(padding)).write_parquet(path := tmp_path / "one.parquet")
    divided = bb.evaluate(path, memory_limit="1MB")
    assert_same_tables(bb.evaluate(path), divided, ("psms", "peptides"))


def test_runs_too_small_for_a_model_are_not_trained(matches, monkeypatch):
    prepared, prepare = [], Trainer.prepare
    monkeypatch.setattr(Trainer, "prepare", lambda *given: prepared.append(1) or prepare(*given))
    tiny = matches.with_columns(run=pl.format("{}-{}", "run", pl.col("spectrum_id").hash() % 20))
    result = bb.rescore(tiny, **FRAME_COLUMNS, per_run=True, max_iter=1, context=False)
    assert result.runs.height == 80
    assert not result.model.runs
    assert len(prepared) == 1
