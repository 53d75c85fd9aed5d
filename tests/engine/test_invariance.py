"""Results depend on the data alone, never on how the work is divided."""

import shutil

import polars as pl
import pytest
from helpers import FRAME_COLUMNS, assert_same_tables

import batchbrew as bb
from batchbrew.engine import exchange, placement
from batchbrew.rescoring.training import stages as training

DIVISIONS = [
    {"n_partitions": 7},
    {"n_jobs": 1},
    {"n_jobs": 2, "n_partitions": 2},
    {"memory_limit": "3MB"},
]


@pytest.fixture(scope="module")
def expected(pins):
    return bb.rescore(pins, n_partitions=1)


@pytest.mark.parametrize("options", DIVISIONS, ids=str)
def test_partitions_workers_and_spilling(options, pins, expected):
    assert_same_tables(bb.rescore(pins, **options), expected)


def test_shuffled_rows_and_files_in_another_place(pins, expected, tmp_path):
    for pin in pins:
        header, *lines = pin.read_text().splitlines(keepends=True)
        (tmp_path / pin.name).write_text(header + "".join(pl.Series(lines).shuffle(1)))
    assert_same_tables(bb.rescore([tmp_path / pin.name for pin in pins[::-1]]), expected)


@pytest.mark.parametrize("options", DIVISIONS, ids=str)
def test_one_file_with_scattered_spectra(options, cohort, expected, tmp_path):
    table = cohort.table().sample(fraction=1, shuffle=True, seed=2)
    cohort.as_pin(table).insert_column(3, table["run"].alias("FileName")).write_csv(
        tmp_path / "all.pin", separator="\t", quote_style="never"
    )
    assert_same_tables(bb.rescore(tmp_path / "all.pin", **options), expected)


@pytest.mark.parametrize("options", DIVISIONS, ids=str)
def test_a_lone_run_and_a_given_score(options, pins):
    arguments = {"score_col": "feature_0"}
    names = ("psms", "peptides", "proteins", "run_peptides", "runs")
    assert_same_tables(
        bb.evaluate(pins[0], **arguments, **options), bb.evaluate(pins[0], **arguments), names
    )


def test_a_sample_of_a_frame(matches, monkeypatch):
    monkeypatch.setattr(training, "_FIRST_SAMPLE_ROWS", 1000)
    monkeypatch.setattr(training, "_FEWEST_POSITIVES", 100)
    shuffled = matches.sample(fraction=1, shuffle=True, seed=3)
    assert_same_tables(
        bb.rescore(shuffled, n_partitions=7, **FRAME_COLUMNS), bb.rescore(matches, **FRAME_COLUMNS)
    )


def test_a_file_given_twice_counts_once(pins, expected, tmp_path):
    (tmp_path / "link.pin").symlink_to(pins[0])
    assert bb.rescore([*pins, tmp_path / "link.pin"]).summary["n_runs"] == len(pins)
    assert_same_tables(bb.rescore([*pins, pins[0].parent, pins[0].parent / "*.pin"]), expected)


def test_files_of_one_name_are_two_runs(pins, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        shutil.copy(pins[0], tmp_path / folder / "run.pin")
    counts = bb.rescore(tmp_path).psms.collect()["run"].value_counts()
    assert dict(counts.rows()) == {"a/run": 1500, "b/run": 1500}


@pytest.mark.parametrize("memory_limit", [None, "3MB"])
@pytest.mark.parametrize("moved", [0, 1, 700])
def test_a_large_run_is_shuffled_only_if_its_spectra_are_apart(
    moved, memory_limit, pins, tmp_path, monkeypatch
):
    header, *lines = pins[0].read_text().splitlines(keepends=True)
    apart = lines[100:][: 2 * moved : 2]
    together = [line for line in lines if line not in apart]
    (pin := tmp_path / pins[0].name).write_text("".join([header, *together, *apart]))
    hashed, shuffled = placement._hashed, []
    monkeypatch.setattr(placement, "_hashed", lambda *given: shuffled.append(1) or hashed(*given))
    result = bb.rescore(pin, n_partitions=5, memory_limit=memory_limit)
    assert bool(shuffled) == (moved > 1)
    assert_same_tables(result, bb.rescore(pins[0], n_partitions=1))


def test_an_exchange_in_two_steps(pins, monkeypatch):
    monkeypatch.setattr(exchange, "_MOST_SLICES", 1)
    monkeypatch.setattr(exchange, "_FEW_BUCKETS", 1)
    options = {"score_col": "feature_0", "group_col": "Label"}
    names = ("psms", "peptides", "proteins", "run_peptides", "runs")
    divided = bb.evaluate(pins, **options, memory_limit="1.5MB")
    assert_same_tables(divided, bb.evaluate(pins, **options, n_partitions=1), names)


@pytest.mark.parametrize("remark", ["plain", 'a "quoted" word', "many\nlines\n" * 20])
def test_one_table_is_divided_only_between_its_rows(remark, matches, tmp_path):
    table = matches.with_columns(pl.col("proteins").list.join(";"), remark=pl.lit(remark))
    table.head(2000).write_csv(path := tmp_path / "table.csv")
    result = bb.rescore(path, n_partitions=7)
    assert result.summary["n_matches"] == 2000
    assert_same_tables(result, bb.rescore(path, n_partitions=1))
