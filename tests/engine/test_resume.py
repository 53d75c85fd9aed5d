"""Killed jobs, competing jobs and full disks."""

import errno
import io
import json
import os
import pickle
import resource
import signal
import subprocess
import sys

import polars as pl
import pytest
from helpers import assert_same_tables, cli, in_order, kill_after, snapshot

import batchbrew as bb
from batchbrew.engine.engine import Engine
from batchbrew.engine.job import Job, start_job
from batchbrew.engine.resume import Records, _DataUnpickler
from batchbrew.formats.results import output
from batchbrew.simulate import Proteome, candidate_table

SMALL = ("--memory-limit", "5MB", "--partitions", 3, "--work-dir")


@pytest.mark.parametrize("tasks", [1, 8, 12, 30, 60])
def test_a_killed_job_goes_on_where_it_stopped(tasks, pins, tmp_path):
    arguments = ["rescore", *pins, "--out", tmp_path / "out", *SMALL, tmp_path / "work"]
    kill_after(tasks, *arguments)
    assert not (tmp_path / "out/summary.json").exists()
    assert f"{tasks} finished tasks are reused" in cli(*arguments, "--workers", 1).stderr
    expected = bb.rescore(pins)
    for name in ("psms", "peptides", "proteins", "run_peptides"):
        assert in_order(pl.read_parquet(tmp_path / "out" / name)).equals(
            in_order(getattr(expected, name))
        )
    assert not list((tmp_path / "work").iterdir())
    assert not (tmp_path / "out/.batchbrew").exists()


def test_a_killed_prediction_goes_on_too(tmp_path):
    calibration = bb.calibrate(candidate_table(500), out=tmp_path / "calibration")
    candidate_table(2000, seed=1).write_parquet(new := tmp_path / "new.parquet")
    arguments = [
        "predict",
        new,
        "--calibration",
        tmp_path / "calibration",
        "--out",
        tmp_path / "out",
        *SMALL,
        tmp_path / "work",
    ]
    kill_after(21, *arguments)
    assert "21 finished tasks are reused" in cli(*arguments).stderr
    assert in_order(pl.read_parquet(tmp_path / "out/spectra")).equals(
        in_order(calibration.predict(new).spectra)
    )


@pytest.mark.parametrize("gene", ["OLD", "NEW"])
def test_work_is_reused_only_with_the_same_fasta(gene, pins, tmp_path):
    text = "".join(f">sp|P{n}|SIM_HUMAN x GN=OLD{n}\nMK\n" for n in range(400))
    (fasta := tmp_path / "db.fa").write_text(text)
    arguments = ["evaluate", pins[0], "--score", "feature_0", "--fasta", fasta]
    arguments += ["--out", tmp_path / "out", *SMALL, tmp_path / "work"]
    kill_after(25, *arguments)
    if gene != "OLD":
        fasta.write_text(text.replace("OLD", gene))
    assert ("reused" in cli(*arguments).stderr) == (gene == "OLD")
    assert pl.read_parquet(tmp_path / "out/genes")["gene"].str.contains(gene).all()


@pytest.mark.parametrize("change", ["input", "option"])
def test_stale_work_is_never_reused(change, pins, tmp_path):
    (pin := tmp_path / "run.pin").write_text(pins[0].read_text())
    arguments = ["rescore", pin, "--out", tmp_path / "out", *SMALL, tmp_path / "work"]
    kill_after(20, *arguments)
    seed = 1 if change == "option" else 42
    if change == "input":  # of the same size and date
        before = pin.stat()
        pin.write_text(pin.read_text().replace("\t0.", "\t1."))
        os.utime(pin, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "reused" not in cli(*arguments, "--seed", seed).stderr
    assert in_order(pl.read_parquet(tmp_path / "out/psms")).equals(
        in_order(bb.rescore(pin, seed=seed).psms)
    )


def test_an_interrupted_job_keeps_its_work(pins, tmp_path, monkeypatch, caplog):
    options, original = {"out": tmp_path / "out", "work_dir": tmp_path / "work"}, Engine.map

    def interrupt(engine, label, /, *arguments, **shared):
        if label == "Scoring":
            raise KeyboardInterrupt
        return original(engine, label, *arguments, **shared)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Engine, "map", interrupt)
        bb.rescore(pins, **options)
    assert_same_tables(bb.rescore(pins, **options), bb.rescore(pins))
    assert "Resuming" in caplog.text


def test_a_cohort_survives_a_kill_while_it_is_replaced(pins, tmp_path, monkeypatch):
    model, move = bb.rescore(pins[:2], out=tmp_path).model, output.move

    def die_halfway(source, target):
        if target.parent == tmp_path / "psms":
            raise KeyboardInterrupt
        move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(output, "move", die_halfway)
        bb.rescore(pins[2], extend=tmp_path, out=tmp_path)
    assert not (tmp_path / "summary.json").exists()
    assert_same_tables(
        bb.rescore(pins[3], extend=tmp_path, out=tmp_path), bb.rescore(pins, model=model)
    )


def test_a_record_cannot_name_a_function():
    with pytest.raises(pickle.UnpicklingError):
        _DataUnpickler(io.BytesIO(pickle.dumps(os.getcwd))).load()


def test_a_second_job_on_one_folder_is_refused(pins, tmp_path):
    with start_job({"out": tmp_path}, [], []):
        done = cli("rescore", *pins, "--out", tmp_path)
    assert done.exit_code == 2
    assert "Another job is writing" in done.stderr
    assert cli("rescore", *pins, "--out", tmp_path).exit_code == 0


@pytest.mark.parametrize("flags", [[], ["--format", "tsv"], ["--memory-limit", "2.5MB"]], ids=str)
def test_a_full_disk_gives_one_message_and_leaves_the_earlier_result(flags, pins, tmp_path):
    cli("rescore", pins[0], "--out", tmp_path)
    before = snapshot(tmp_path)
    done = subprocess.run(
        [sys.executable, "-m", "batchbrew", "rescore", *pins, "--out", tmp_path, *flags],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 2
    assert done.stderr.startswith("Error: Cannot write to")
    assert done.stderr.count("\n") == 1
    assert snapshot(tmp_path) == before


def interrupted_at_scoring(monkeypatch, *arguments, **options):
    save = Records.save

    def save_or_stop(records, task, result):
        save(records, task, result)
        if task.startswith("scoring"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Records, "save", save_or_stop)
        bb.rescore(*arguments, **options)


@pytest.mark.parametrize("pattern", ["*/records/reading*", "*/*.arrow"])
@pytest.mark.parametrize("damage", ["removed", "cut off", "zeroed"])
def test_a_damaged_work_folder_starts_afresh(pattern, damage, pins, tmp_path, monkeypatch, caplog):
    options = {"out": tmp_path / "out", "work_dir": tmp_path / "work", "max_iter": 1}
    interrupted_at_scoring(monkeypatch, pins[0], **options)
    path = max((tmp_path / "work").glob(pattern), key=lambda path: path.stat().st_size)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data) * (damage == "zeroed"), b"\0"))
    if damage == "removed":
        path.unlink()
    assert_same_tables(bb.rescore(pins[0], **options), bb.rescore(pins[0], max_iter=1))
    assert "starts afresh" in caplog.text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_for_publishing(number, pins, tmp_path, monkeypatch):
    def signalled(source, target):
        signal.raise_signal(number)
        move(source, target)

    move, handler = output.move, signal.signal(number, signal.default_int_handler)
    monkeypatch.setattr(output, "move", signalled)
    try:
        with pytest.raises(KeyboardInterrupt):
            bb.rescore(pins[0], out=tmp_path, max_iter=1)
    finally:
        signal.signal(number, handler)
    files = json.loads((tmp_path / "summary.json").read_text())["files"]
    assert files and all((tmp_path / name).exists() for name in files)
    assert not (tmp_path / ".batchbrew").exists()


def test_a_full_work_disk_is_named(pins, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Records, "save", full)
    done = cli("rescore", pins[0], "--out", tmp_path / "out", "--work-dir", tmp_path / "scratch")
    assert f"Cannot write to the work folder {tmp_path / 'scratch'}" in done.stderr
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("options", [{}, {"per_run": True, "peptide_fdr": "paired"}])
def test_every_stage_can_be_resumed(options, tmp_path, monkeypatch, caplog):
    cohort, pins = Proteome(2, 2500, 2, n_features=4, separation=3.5, n_peptides=2000), []
    for number in range(2):
        pins.append(tmp_path / f"{number}.pin")
        pin = cohort.as_pin(cohort.run(number))
        pin.insert_column(3, (2 + pl.col("ScanNr") // 10 % 2).alias("charge"))
        pin.write_csv(pins[-1], separator="\t", quote_style="never")
    text = "".join(f">sp|P{n}|SIM_HUMAN x GN=G{n // 2}\nMK\n" for n in range(400))
    (fasta := tmp_path / "db.fa").write_text(text)
    options = options | {"fasta": fasta, "keep": ["CalcMass"], "group_col": "charge"}
    folders = {"out": tmp_path / "out", "work_dir": tmp_path / "work", "n_partitions": 2}

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Job, "finish", interrupt)
        bb.rescore(pins, **options, **folders)
    resumed, whole = bb.rescore(pins, **options, **folders), bb.rescore(pins, **options)
    assert "Resuming" in caplog.text
    assert resumed.summary["context"]["elution"]["used"]
    assert_same_tables(resumed, whole, ["psms", "precursors", "proteins", "genes", "run_proteins"])
    assert resumed.summary["error_by_class"] == whole.summary["error_by_class"]
