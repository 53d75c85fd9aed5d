"""Calibration and prediction inside another job, and the error within each reported level."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from absent_truths import exclusive_levels
from helpers import assert_at_most
from polars.testing import assert_frame_equal

import batchbrew as bb
from batchbrew.conformal.datasets import calibrated, shortlisted
from batchbrew.engine.dataset import Dataset
from batchbrew.engine.job import start_job
from batchbrew.simulate import candidate_table

NUMBER = pl.col("candidate_id").str.extract(r"-(\d+)").cast(int)
PLACE = NUMBER - NUMBER.min().over("spectrum_id")


def lists(n_molecules, seed):
    """Pairs of isomers. In a third of the lists, the truth's isomer scores much as it does."""
    rows = candidate_table(n_molecules, list_length=6, skill=3.3, seed=seed)
    truth = pl.col("score").filter("is_correct").first().over("spectrum_id")
    is_close = (PLACE == 1) & (NUMBER.min().over("spectrum_id") % 3 == 0)
    return rows.with_columns(
        score=pl.when(is_close).then(truth + pl.col("score") / 10).otherwise("score"),
        formula=pl.format("C{}H4", PLACE // 2 + 2),
        adduct=pl.format("[M+{}]+", PLACE),
        mass_error_ppm=PLACE / 10,
    )


def without(rows, absent, share):
    first = NUMBER.min().over("spectrum_id")
    is_gone = {"structure": 1, "formula": 2}[absent] > PLACE
    return rows.filter(~(is_gone & (first * 7919 % 101 < 101 * share)))


@pytest.mark.parametrize(
    ("absent", "share"),
    [("structure", 0), ("structure", 0.05), ("formula", 0.05)],
)
def test_the_error_holds_within_each_level(absent, share):
    errors, counts = {"structure": [], "formula": []}, []
    for seed in range(8):
        new = lists(2000, 2 * seed + 1)
        truths = new.filter("is_correct").select("spectrum_id", truth="candidate_id")
        known, shown = lists(2000, 2 * seed), without(new, absent, share).drop("is_correct")
        spectra = exclusive_levels(known, shown, 0.1).join(truths, on="spectrum_id")
        structures, formulas = (spectra.filter(level=level) for level in ("structure", "formula"))
        errors["structure"].append((structures["top_candidate"] != structures["truth"]).mean() or 0)
        errors["formula"].append((formulas["formula"] != "C2H4").mean() or 0)
        counts.append((structures.height, formulas.height))
    assert_at_most(errors["structure"], 0.1)
    assert_at_most(errors["formula"], 0.1)
    assert np.mean(counts, axis=0).min() > 150


def dataset(job, rows, n_parts):
    store = job.engine.store
    parts = [rows.gather_every(n_parts, first) for first in range(n_parts)]
    return Dataset.of(job.engine, [store.put(part) for part in parts])


def test_datasets_give_what_predict_gives_and_write_nothing(tmp_path):
    known = lists(2000, 0).with_columns(run=pl.lit("a"))
    new = lists(2000, 1).drop("is_correct").with_columns(run=pl.lit("a"))
    expected = bb.calibrate(known).predict(new)
    with start_job({"out": tmp_path, "format": "tsv", "n_partitions": 3}, [], ()) as job:
        rule, _ = calibrated(dataset(job, known, 2))
        found = shortlisted(dataset(job, new, 3), rule, 0.15)
        spectra, sets, molecules = (
            table.collect("Test") for table in (found.spectra, found.sets, found.molecules)
        )
        assert not list(tmp_path.rglob("*.tsv"))
    shared = expected.spectra.drop("formula_qvalue")
    assert_frame_equal(spectra[shared.columns], shared, check_row_order=False)
    assert_frame_equal(sets, expected.sets, check_row_order=False)
    assert_frame_equal(molecules, expected.molecules, check_row_order=False)
    assert found.summary == expected.summary
    assert (molecules["qvalue"] <= 0.15).any()
    assert (spectra["formula_qvalue"].is_null() == (spectra["level"] == "structure")).all()
    assert spectra["formula_adduct"].equals(spectra["adduct"])


def test_a_calibration_without_the_structures_ratings_counts_all_wrong_formulas():
    with start_job({}, [], ()) as job:
        rule, _ = calibrated(dataset(job, lists(2000, 0), 1))
        bare = replace(
            rule.annotators["formula"],
            wrong_as_structures=np.zeros(0),
            hidden_as_structures=np.zeros(0),
        )
        older = replace(rule, annotators=rule.annotators | {"formula": bare})
        new = dataset(job, lists(2000, 1), 1)
        exact, strict = (
            shortlisted(new, each, 0.15).spectra.collect("Test")["formula_qvalue"].drop_nulls()
            for each in (rule, older)
        )
    assert (strict >= exact).all()
    assert (strict > exact).any()


def test_identifiers_come_back_as_they_are_and_partitions_may_be_empty():
    ids = {"run": pl.lit(""), "spectrum_id": pl.format("{}.0", NUMBER.min().over("spectrum_id"))}
    new = lists(50, 1).with_columns(**ids, is_correct=pl.lit(None, pl.Boolean), name=pl.lit("x"))
    with start_job({}, [], ()) as job:
        rule, _ = calibrated(dataset(job, lists(300, 0), 1))
        nothing = dataset(job, new, 1).map(lambda rows: rows.head(0))
        spectra = shortlisted(nothing + dataset(job, new, 2), rule, 0.1).spectra.collect("Test")
    assert_frame_equal(spectra[list(ids)], new[list(ids)].unique(), check_row_order=False)
