"""Each run joins a cohort once, and a saved model takes no options for training."""

import gzip
import json
import lzma
import os
import shutil

import polars as pl
import pytest
from helpers import assert_same_tables, cli, snapshot

import batchbrew as bb
from batchbrew.formats.io import file_names
from batchbrew.rescoring.cohorts.stored import StoredCohort


@pytest.fixture
def pin(pins, tmp_path):
    return shutil.copy(pins[0], tmp_path / "a.pin")


@pytest.fixture
def out(pin, tmp_path):
    bb.rescore(pin, out=tmp_path / "out", seed=3)
    return tmp_path / "out"


def without_fingerprints(out):
    summary = json.loads((out / "summary.json").read_text())
    for name in ("fingerprints", "checksum", "n_rows", "n_spectra", "n_relabelled"):
        del summary[name]
    (out / "summary.json").write_text(json.dumps(summary))


def edit(pin):
    pin.write_bytes(pin.read_bytes().replace(b"\t0.", b"\t1.", 1))


@pytest.mark.parametrize(
    ("name", "pack"), [("b.pin", bytes), ("a.pin.gz", gzip.compress), ("b.pin.xz", lzma.compress)]
)
def test_a_copy_of_a_stored_file_is_skipped(name, pack, pin, out, pins, tmp_path):
    (tmp_path / name).write_bytes(pack(pin.read_bytes()))
    pin.unlink()
    grown = bb.rescore([tmp_path / name, pins[1]], extend=out)
    assert grown.runs.collect()["run"].to_list() == ["a", pins[1].stem]
    assert name in grown.summary["notes"][0]


def test_a_stored_file_is_known_once_it_is_unzipped(pin, tmp_path):
    (tmp_path / "b.pin.gz").write_bytes(gzip.compress(pin.read_bytes()))
    bb.rescore(tmp_path / "b.pin.gz", out=tmp_path / "out")
    assert bb.rescore(pin, extend=tmp_path / "out").summary["n_runs"] == 1


def test_a_touched_file_is_skipped_and_an_edited_one_refused(pin, out, pins):
    os.utime(pin, ns=(0, 0))
    assert bb.rescore([pin, pins[1]], extend=out).summary["n_runs"] == 2
    edit(pin)
    os.utime(pin, ns=(0, 0))
    with pytest.raises(bb.InputError, match=r"a\.pin has changed since"):
        bb.rescore([pin, pins[1]], extend=out)


def test_adding_nothing_repeats_no_note_of_an_earlier_job(pin, out, pins, tmp_path):
    grown = bb.rescore([pin, pins[1]], extend=out, out=out)
    done = cli("rescore", pins[1], "--extend", out, "--out", tmp_path / "copy")
    assert done.stderr.count("Skipped") == 1
    assert pins[1].name in done.stderr
    copied = json.loads((tmp_path / "copy" / "summary.json").read_text())
    assert copied["notes"] == grown.summary["notes"]


def test_a_stored_pin_does_not_join_again_as_its_edited_file(pin, out, pins, tmp_path):
    edit(edited := shutil.copy(pin, tmp_path / "a_edited.pin"))
    grown = bb.rescore([pin, edited, pins[1]], extend=out)
    assert grown.runs.collect()["run"].to_list() == ["a", pins[1].stem]


def test_a_finished_extension_can_be_run_again(out, pins, tmp_path):
    grown = bb.rescore(pins[1], extend=out, out=out)
    before = snapshot(out), (out / "summary.json").stat().st_mtime_ns
    done = cli("rescore", pins[1], "--extend", out, "--out", out)
    assert done.exit_code == 0
    assert "in 2 runs" in done.stdout
    assert "in the cohort already" in done.stderr
    assert (snapshot(out), (out / "summary.json").stat().st_mtime_ns) == before
    for job in ({}, {"out": tmp_path / "text", "format": "tsv"}, {"out": tmp_path / "copy"}):
        assert_same_tables(bb.rescore(pins[1], extend=out, **job), grown)
    assert bb.rescore(pins[1:3], extend=tmp_path / "copy").summary["n_runs"] == 3


@pytest.mark.parametrize("in_place", [True, False])
def test_two_extensions_at_once_lose_no_run(in_place, out, pins, tmp_path, monkeypatch):
    original, rival = StoredCohort.open, []

    def open_then_let_a_rival_in(location):
        cohort = original(location)
        monkeypatch.undo()
        rival.append(cli("rescore", pins[2], "--extend", out, "--out", out))
        return cohort

    monkeypatch.setattr(StoredCohort, "open", open_then_let_a_rival_in)
    done = cli(
        "rescore", pins[1], "--extend", out, "--out", out if in_place else tmp_path / "other"
    )
    winner, loser = (done, rival[0]) if in_place else (rival[0], done)
    assert (winner.exit_code, loser.exit_code) == (0, 2)
    assert ("Another job" if in_place else "changed while") in loser.stderr


def test_a_result_without_fingerprints_extends(pin, out, pins, tmp_path):
    without_fingerprints(out)
    (tmp_path / "b.pin.gz").write_bytes(gzip.compress(pin.read_bytes()))
    assert (
        "in 1 run." in cli("rescore", tmp_path / "b.pin.gz", "--extend", out, "--out", out).stdout
    )
    assert bb.rescore([pin, pins[1]], extend=out, out=out).summary["n_runs"] == 2
    assert bb.rescore([pin, *pins[1:3]], extend=out, out=out).summary["n_runs"] == 3


def test_without_fingerprints_a_later_write_is_noticed(pin, out, pins):
    without_fingerprints(out)
    edit(pin)
    os.utime(out / "summary.json", ns=(0, pin.stat().st_mtime_ns - 10**9))
    bb.rescore(pins[1], extend=out, out=out)
    with pytest.raises(bb.InputError, match=r"a\.pin has been written since"):
        bb.rescore([pin, pins[2]], extend=out)


def test_runs_that_are_stored_with_their_endings_keep_them(cohort, tmp_path, monkeypatch):
    for number, run in enumerate("ab"):
        table = cohort.as_pin(cohort.run(number))
        for side, label in (("fwd", 1), ("rev", -1)):
            table.filter(Label=label).write_csv(tmp_path / f"{run}_{side}.txt", separator="\t")
    with monkeypatch.context() as patch:
        patch.setattr(file_names, "stem", str)
        bb.rescore(tmp_path / "a_*", pair_pattern=r"_(fwd|rev)\.txt$", out=tmp_path / "out")
    without_fingerprints(tmp_path / "out")
    grown = bb.rescore(tmp_path, extend=tmp_path / "out")
    assert grown.runs.collect()["run"].to_list() == ["a", "b"]


@pytest.mark.parametrize("saved", ["--model", "--extend"])
def test_options_for_training_are_refused_beside_a_saved_model(saved, out, pins, tmp_path):
    command = ["rescore", pins[1], saved, out, "--out", tmp_path / "new"]
    for flags in ("--folds 3", "--train-fdr 0.05", "--max-iter 2", "--seed 42", "--per-run"):
        done = cli(*command, *flags.split())
        assert done.exit_code == 2
        assert f"{flags.split()[0].lstrip('-')} would have no effect" in done.stderr
    with pytest.raises(bb.InputError, match="`initial_weights` would have no effect"):
        bb.rescore(pins[1], initial_weights={"feature_0": 1}, **{saved[2:]: out})
    assert cli(*command, "--seed", 3).exit_code == 0


@pytest.mark.parametrize("change", ["converted", "edited", "no fingerprints"])
@pytest.mark.parametrize("per_run", [False, True])
def test_a_stored_run_in_another_file_is_refused(per_run, change, cohort, pin, pins, tmp_path):
    bb.rescore([pin, pins[2]], per_run=per_run, out=(out := tmp_path / "out"))
    copy = tmp_path / ("b.parquet" if change == "converted" else "b.pin.gz")
    if change == "converted":
        cohort.run(0).drop("run", "is_correct").write_parquet(copy)
    else:
        edit(pin) if change == "edited" else without_fingerprints(out)
        copy.write_bytes(gzip.compress(pin.read_bytes()))
    pin.unlink()
    with pytest.raises(bb.InputError, match="Run 'b' repeats the matches of 'a'"):
        bb.rescore([copy, pins[1]], extend=out, n_partitions=3)


def test_a_replicate_with_the_same_scans_and_peptides_is_a_new_run(cohort, out, tmp_path):
    table = cohort.as_pin(cohort.run(0)).with_columns(pl.col(cohort.features) * 1.01)
    table.write_csv(tmp_path / "b.pin", separator="\t", quote_style="never")
    assert bb.rescore(tmp_path / "b.pin", extend=out).summary["n_runs"] == 2
