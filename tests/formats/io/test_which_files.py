"""Which files of a folder count, what their runs are called, and files that change."""

import gzip
import json
import lzma
import os
import shutil
from dataclasses import replace

import polars as pl
import pytest
from helpers import assert_same_tables, cli

import batchbrew as bb
from batchbrew.engine.engine import Engine


def runs(result):
    return result.runs.collect()["run"].to_list()


def place(source, target, pack=bytes):
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(pack(source.read_bytes()))
    return target


@pytest.mark.parametrize("content", ['{"tool": "other"}', "[1]", "no JSON", ""])
def test_another_programs_summary_hides_nothing(content, pins, tmp_path):
    place(pins[0], tmp_path / "a.pin")
    place(pins[1], tmp_path / "day2/b.pin")
    (tmp_path / "day2/summary.json").write_text(content)
    assert runs(bb.rescore(tmp_path)) == ["a", "b"]


@pytest.mark.parametrize("out", [".", "result", "day2"])
def test_a_result_among_the_inputs_is_not_read(out, pins, tmp_path):
    place(pins[0], tmp_path / "a.pin")
    place(pins[1], tmp_path / "day2/b.pin")
    for table_format in ("parquet", "tsv", "parquet"):
        result = bb.rescore(tmp_path, out=tmp_path / out, format=table_format)
        assert runs(result) == ["a", "b"]
        assert "Not read" not in str(result.summary["notes"])


def test_what_may_be_data_is_named(pins, tmp_path):
    bb.rescore(place(pins[0], tmp_path / "a.pin"), out=tmp_path / "result")
    doubtful = ["b.pin.bak", "c.zip", "d.xls", "result/filtered.tsv"]
    for name in [*doubtful, "README.txt", "search.log.txt", "comet.params", "db.fasta", "a.mzML"]:
        (tmp_path / name).write_text("something\n")
    done = cli("rescore", tmp_path, "--out", tmp_path / "out")
    note = json.loads((tmp_path / "out/summary.json").read_text())["notes"][0]
    assert "4 files" in note
    assert all(name in note for name in doubtful)
    assert done.stderr.count(note) == 1


def test_a_folder_gives_the_text_files_that_are_search_results(pins, tmp_path):
    place(pins[0], tmp_path / "a_syn.txt.xz", lzma.compress)
    place(pins[0], tmp_path / "a_fht.txt.xz", lzma.compress)
    place(
        pins[1],
        tmp_path / "b.TXT",
        lambda data: (b"Engine 1.0\tb\n" + data).decode().encode("utf-16"),
    )
    place(pins[2], tmp_path / "c.pin.gz", gzip.compress)
    place(pins[2], tmp_path / "c.txt")
    place(pins[2], tmp_path / "percolator.target.peptides.txt")
    others = {
        "readme.txt": "One scan, one peptide.",
        "parameters.txt": "Parameter\tValue",
        "evidence.txt": "Sequence\tRaw file\tMS/MS scan number\tScore",
        "msmsScans.txt": "Raw file\tScan number\tIdentified\tSequence\tScore",
        "empty.txt": "",
    }
    for name, text in others.items():
        (tmp_path / name).write_text(text)
    result = bb.rescore(tmp_path)
    assert runs(result) == ["a_syn", "b", "c"]
    assert all(name in result.summary["notes"][0] for name in ("c.txt", "a_fht", "msmsScans"))


def test_text_files_are_recognised_by_the_named_columns_too(cohort, tmp_path):
    table = cohort.run(0).drop("is_correct", "psm_id").rename({"spectrum_id": "event"})
    table.with_columns(pl.col("proteins").list.join(";")).write_csv(tmp_path / "a.txt")
    with pytest.raises(bb.InputError, match=r"a\.txt', name the files"):
        bb.rescore(tmp_path)
    assert bb.rescore(tmp_path, spectrum_id_col="event").summary["n_matches"] == table.height


def test_a_compressed_copy_beside_its_original_counts_once(pins, tmp_path):
    place(pins[0], tmp_path / "a.pin")
    place(pins[0], tmp_path / "a.pin.gz", gzip.compress)
    place(pins[1], tmp_path / "b.pin")
    place(pins[2], tmp_path / "b.pin.gz", gzip.compress)
    result = bb.rescore(tmp_path / "*.pin*")
    assert runs(result) == ["a", "b.pin", "b.pin.gz"]
    assert "a.pin.gz" in result.summary["notes"][0]


def test_links_that_loop_or_dangle(pins, tmp_path):
    place(pins[0], tmp_path / "a.pin")
    (tmp_path / "again").symlink_to(tmp_path)
    assert runs(bb.rescore(tmp_path)) == ["a"]
    (tmp_path / "b.pin").symlink_to(tmp_path / "gone")
    with pytest.raises(bb.InputError, match=r"b\.pin cannot be read"):
        bb.rescore(tmp_path)


@pytest.mark.parametrize("change", ["same size", "cut", "removed"])
def test_a_file_that_changes_during_the_job_ends_it(change, pins, tmp_path, monkeypatch):
    pin, original = place(pins[0], tmp_path / "a.pin"), Engine.map
    os.utime(pin, ns=(0, 0))

    def meddle(engine, label, /, *arguments, **shared):
        if label == "Reading":
            data = pin.read_bytes()
            pin.write_bytes(data[:5000] if change == "cut" else data.replace(b"\t0.", b"\t1."))
            os.utime(pin, ns=(0, 0))
            if change == "removed":
                pin.unlink()
        return original(engine, label, *arguments, **shared)

    monkeypatch.setattr(Engine, "map", meddle)
    with pytest.raises(bb.InputError, match=r"a\.pin changed while the job was running"):
        bb.rescore(pin, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("table_format", ["parquet", "tsv"])
def test_names_that_are_not_utf8(table_format, cohort, pins, tmp_path):
    folder, out = (tmp_path / os.fsdecode(name) for name in (b"M\xfcller", b"r\xe9sultat"))
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    table = cohort.as_pin(cohort.run(1))
    with (folder / os.fsdecode(b"caf\xe8.parquet")).open("wb") as stream:
        table.write_parquet(stream)
    shutil.copy(pins[0], folder / os.fsdecode(b"caf\xe9.pin"))
    (folder / os.fsdecode(b"\xff.zip")).touch()
    features = ",".join(cohort.features)
    flags = ["--out", out, "--format", table_format, "--features", features]
    assert cli("rescore", folder, *flags).exit_code == 0
    result = bb.rescore(folder, model=out, out=out, format=table_format, work_dir=folder / ".work")
    assert runs(result) == [r"caf\xe8", r"caf\xe9"]
    if table_format == "parquet":
        assert runs(bb.rescore([folder, pins[2]], extend=out, out=out))[2:] == [pins[2].stem]


def test_a_saved_model_finds_the_runs_that_it_knows_with_their_endings(pins, tmp_path):
    texts = [place(pin, tmp_path / f"{pin.stem}.txt") for pin in pins]
    first = bb.rescore(texts, per_run=True)
    with_endings = {f"{run}.txt": model for run, model in first.model.runs.items()}
    assert_same_tables(bb.rescore(texts, model=replace(first.model, runs=with_endings)), first)


@pytest.mark.parametrize("given", [".", "*.pin"])
def test_of_fragpipes_two_pins_the_edited_one_is_read(given, pins, tmp_path):
    header, *lines = pins[0].read_text().splitlines()
    (tmp_path / "a.pin").write_text("\n".join([header, *lines, ""]))
    boosted = [header.replace("\tPeptide", "\tpredicted\tPeptide")]
    place = header.split("\t").index("Peptide")
    for number, fields in enumerate(line.split("\t") for line in lines):
        boosted.append("\t".join([*fields[:place], str(number % 7), *fields[place:]]))
    (tmp_path / "a_edited.pin").write_text("\n".join([*boosted, ""]))
    summary = bb.rescore(tmp_path / given).summary
    assert (list(summary["inputs"]), summary["n_rows"]) == (["a_edited"], len(lines))
    assert "count once: 'a.pin'" in summary["notes"][0]
