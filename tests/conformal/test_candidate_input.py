"""Candidate tables in every shape, and results that do not depend on it."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_same_tables, cli

import batchbrew as bb
from batchbrew.simulate import candidate_table, probability_array

KNOWN, NEW = (
    candidate_table(700, 2, list_length=6, seed=1),
    candidate_table(400, list_length=6, seed=2),
)
TABLES = ("sets", "spectra")
METHODS = [
    {},
    {
        "nonconformity": "raps",
        "randomized": True,
        "method": "neighbors",
        "condition_on": "n_candidates",
    },
    {"nonconformity": "aps", "condition_on": ["confidence", "precursor_mz"]},
]


def predict(known=KNOWN, new=NEW, job=None, **options):
    return bb.calibrate(known, **options, **(job or {})).predict(new, **(job or {}))


@pytest.mark.parametrize("options", METHODS, ids=str)
@pytest.mark.parametrize("shuffle", [False, True])
def test_row_order_files_and_partitions_change_nothing(options, shuffle, tmp_path):
    for name, table in {"known": KNOWN, "new": NEW}.items():
        (tmp_path / name).mkdir()
        rows = table.sample(fraction=1, shuffle=True, seed=1) if shuffle else table.reverse()
        for number, part in enumerate(rows.iter_slices(1001)):
            part.write_parquet(tmp_path / name / f"{number}.parquet")
    expected = predict(**options)
    for job in ({"n_partitions": 7}, {"memory_limit": "1MB", "n_jobs": 1}):
        result = predict(tmp_path / "known", tmp_path / "new", job, **options)
        assert_same_tables(result, expected, TABLES)
        assert result.summary == expected.summary


def test_a_list_in_two_distant_stretches_is_one_list():
    moved = pl.concat([NEW.filter(~pl.col("is_correct")), NEW.filter("is_correct")])
    assert_same_tables(predict(new=moved, job={"n_partitions": 40}), predict(), TABLES)


@pytest.mark.parametrize("options", METHODS, ids=str)
def test_a_saved_calibration_predicts_the_same(options, tmp_path):
    bb.calibrate(KNOWN, **options).save(tmp_path)
    assert_same_tables(bb.Calibration.load(tmp_path).predict(NEW), predict(**options), TABLES)
    document = json.loads((tmp_path / "calibration.json").read_text())
    (tmp_path / "calibration.json").write_text(json.dumps(document | {"format_version": 99}))
    with pytest.raises(bb.InputError, match="Upgrade"):
        bb.Calibration.load(tmp_path)


def test_the_commands_on_text_files(tmp_path):
    KNOWN.write_csv(tmp_path / "known.csv")
    NEW.write_csv(tmp_path / "new.tsv", separator="\t")
    assert cli("calibrate", tmp_path / "known.csv", "--out", tmp_path / "c").exit_code == 0
    arguments = ["predict", tmp_path / "new.tsv", "--calibration", tmp_path / "c", "--out"]
    assert "Coverage is" in cli(*arguments, tmp_path / "p").stdout
    assert pl.read_parquet(tmp_path / "p/spectra").sort("spectrum_id").equals(predict().spectra)
    assert cli(*arguments, tmp_path / "c").exit_code == 2


def test_sign_offset_repeats_and_runs_change_nothing():
    expected = predict().sets.drop("probability")
    for change, options in [
        (lambda t: t.with_columns(-pl.col("score")), {"lower_is_better": True}),
        (lambda t: t.with_columns(-pl.col("score")), {}),
        (lambda t: t.with_columns(pl.col("score") * 1024 - 2**20), {}),
        (
            lambda t: pl.concat(
                [t, t.head(500).with_columns(pl.col("score") - 1, is_correct=False)]
            ),
            {},
        ),
    ]:
        assert (
            predict(change(KNOWN), change(NEW), **options).sets.drop("probability").equals(expected)
        )
    two_runs = pl.concat(NEW.with_columns(run=pl.lit(run)) for run in "ab")
    assert predict(new=two_runs).sets.filter(run="b").drop("run", "probability").equals(expected)


@pytest.mark.parametrize("nonconformity", ["lac", "aps", "raps"])
def test_ties_are_in_or_out_together_wherever_the_truth_stands(nonconformity):
    known, new = (table.with_columns(score=1.0) for table in (KNOWN, NEW))
    first, last = (
        predict(known[::step], new[::step], nonconformity=nonconformity) for step in (1, -1)
    )
    assert_same_tables(first, last, TABLES)
    assert first.spectra["set_size"].equals(first.spectra["n_candidates"])
    assert set(first.sets["rank"]) == {1}
    assert first.metrics["top_1"] == pytest.approx(
        (1 / first.spectra["n_candidates"]).mean(), abs=0.06
    )


@pytest.mark.parametrize("nonconformity", ["lac", "aps", "raps"])
def test_one_hot_and_underflowing_probabilities(nonconformity):
    values, labels = probability_array(2000, 6)
    for extreme in (
        np.eye(6)[values.argmax(axis=1)],
        values**40 / (values**40).sum(axis=1, keepdims=True),
    ):
        calibration = bb.calibrate(extreme[:1000], labels[:1000], nonconformity=nonconformity)
        assert calibration.predict(extreme[1000:], labels[1000:]).metrics["coverage"] > 0.87


def test_a_list_of_one_keeps_its_candidate():
    spectra = predict(new=NEW.filter("is_correct")).spectra
    assert spectra.select("set_size", "confidence", "covered").unique().rows() == [(1, 1.0, True)]


def test_molecules_roll_up_over_runs():
    clearer = NEW.with_columns(pl.col("score") * 2 + 0.5, run=pl.lit("b"))
    result = predict(
        new=pl.concat([NEW.with_columns(run=pl.lit("a")), clearer]), job={"n_partitions": 3}
    )
    assert result.molecules.select("best_run", "n_spectra", "runs").unique().rows() == [
        ("b", 2, ["a", "b"])
    ]
    assert sorted(result.molecules["best_qvalue"]) == sorted(
        result.spectra.filter(run="b")["qvalue"]
    )


def test_any_correct_candidate_covers():
    second = pl.int_range(pl.len()).over("spectrum_id") == 1
    known, new = (table.with_columns(pl.col("is_correct") | second) for table in (KNOWN, NEW))
    result = predict(known, new)
    covered = result.sets.join(new.filter("is_correct"), on=["spectrum_id", "candidate_id"])[
        "spectrum_id"
    ]
    assert set(covered) == set(result.spectra.filter("covered")["spectrum_id"])


def test_ids_that_are_positions_are_not_molecules():
    numbered = KNOWN.with_columns(candidate_id=pl.int_range(pl.len()).over("spectrum_id"))
    assert len(bb.calibrate(numbered).summary["groups"]) > 1


def test_too_few_spectra_give_whole_flagged_lists():
    result = predict(candidate_table(8))
    assert result.sets.height == NEW.height
    assert set(result.spectra["flag"]) == {"too few calibration spectra"}
    assert "at least 9" in result.summary["notes"][0]


def test_empty_sets_and_unknown_truths_keep_their_rows():
    new = NEW.with_columns(
        pl.when(pl.col("precursor_mz") > 500).then("is_correct").alias("is_correct")
    )
    result = predict(new=new, alpha=0.6, allow_empty=True)
    assert result.spectra.height == 400
    assert (result.spectra["set_size"] == 0).any()
    assert result.spectra["covered"].count() == result.metrics["n_spectra"] < 400
    assert predict(new=NEW.drop("is_correct")).metrics is None


def test_padded_arrays_pandas_and_integer_ids():
    values, labels = probability_array(150, 4)
    values[:, 3][labels != 3] = np.nan
    calibration = bb.calibrate(values, labels)
    from_array = calibration.predict(values)
    rows, columns = np.nonzero(~np.isnan(values))
    table = pd.DataFrame(
        {"spectrum_id": rows, "candidate_id": columns, "probability": values[rows, columns]}
    )
    sets = calibration.predict(table).sets
    assert sets.to_dict("list") == from_array.sets.to_dict(as_series=False)
    assert sorted(zip(sets["spectrum_id"], sets["candidate_id"], strict=True)) == list(
        zip(*np.nonzero(from_array.mask), strict=True)
    )


def test_similarity_tells_lists_of_like_structures_from_the_rest():
    place = pl.int_range(pl.len()).over("spectrum_id")
    alike = pl.lit("CCCCCCCO" + "C" * 3)
    mixed = place.replace_strict(
        dict(enumerate(["c1ccccc1", "NCO", "ClCBr", "not a molecule"])), default="O=S=O"
    )
    table = KNOWN.filter(pl.len().over("spectrum_id") > 1).with_columns(
        smiles=pl.when(pl.col("precursor_mz") > 500).then(alike).otherwise(mixed)
    )
    spectra = predict(table, table, condition_on="similarity").spectra.join(table, on="spectrum_id")
    assert set(spectra.filter(pl.col("precursor_mz") > 500)["group"]) == {spectra["group"].max()}
    assert spectra.filter(group=0)["precursor_mz"].max() <= 500


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (
            KNOWN.with_columns(is_correct=False),
            [],
            "missing from all",
        ),
        (KNOWN.with_columns(KNOWN["score"].clone().scatter(5, None)), [], "line 7, column 'score'"),
        (KNOWN, ["--alpha", "1"], "--alpha must lie between"),
        (KNOWN.drop("is_correct"), [], "no column 'is_correct'"),
        (KNOWN.rename({"score": "probability"}), [], "not between 0 and 1"),
        (KNOWN, ["--condition-on", "similarity"], "no column 'smiles'"),
    ],
)
def test_bad_input_exits_2(table, flags, message, tmp_path):
    table.write_csv(tmp_path / "known.csv")
    done = cli("calibrate", tmp_path / "known.csv", "--out", tmp_path / "out", *flags)
    assert done.exit_code == 2
    assert message in done.stderr


def test_a_column_that_the_calibration_needs_is_named():
    with pytest.raises(
        bb.InputError, match=r"no column 'precursor_mz'.*calibration was made with it"
    ):
        predict(new=NEW.drop("precursor_mz"), condition_on="precursor_mz")


def test_repeated_candidates_are_counted_in_a_note():
    known, new = (pl.concat([table, table.head(7)]) for table in (KNOWN, NEW))
    calibration = bb.calibrate(known)
    for summary in (calibration.summary, calibration.predict(new).summary):
        assert any(note.startswith("7 rows repeat") for note in summary["notes"])


def test_sets_do_not_depend_on_what_becomes_of_the_array():
    probabilities, labels = probability_array(300, 5)
    calibration = bb.calibrate(probabilities, labels)
    expected, later = calibration.predict(probabilities).sets, calibration.predict(probabilities)
    probabilities[:] = 0.2
    assert later.sets.equals(expected)


def test_identifiers_in_very_long_lists_still_name_molecules():
    table = candidate_table(3, 2, list_length=40_000)
    assert bb.calibrate(table, n_partitions=1).summary["n_molecules"] == 3
