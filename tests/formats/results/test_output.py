import json

import polars as pl
import pytest
from helpers import assert_same_tables, cli, in_order, snapshot

import batchbrew as bb


def test_the_command_writes_the_tables_of_the_api(pins, tmp_path):
    done = cli("rescore", *pins, "--out", tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert done.exit_code == 0
    assert f"{summary['discoveries']['peptides']:,} peptides" in done.stdout
    assert summary["format_version"] == 1
    assert sorted(summary["files"]) == sorted(
        str(name)
        for name, data in snapshot(tmp_path).items()
        if data and name.name != "summary.json"
    )
    assert in_order(pl.read_parquet(tmp_path / "psms")).equals(in_order(bb.rescore(pins).psms))


@pytest.mark.parametrize(("table_format", "name"), [("parquet", "psms"), ("tsv", "psms.tsv")])
def test_a_result_table_is_valid_input(table_format, name, pins, tmp_path):
    first = bb.rescore(pins, out=tmp_path, format=table_format, n_partitions=3, context=False)
    assert_same_tables(bb.evaluate(tmp_path / name), first, ["psms", "peptides", "proteins"])
    with pytest.raises(bb.InputError, match="would replace the input"):
        bb.evaluate(tmp_path / name, out=tmp_path)


def test_a_failed_job_leaves_the_earlier_result(pins, tmp_path):
    cli("rescore", *pins, "--out", tmp_path)
    before = snapshot(tmp_path)
    assert cli("evaluate", *pins, "--score", "absent", "--out", tmp_path).exit_code == 2
    assert snapshot(tmp_path) == before


def test_only_our_files_are_replaced(pins, tmp_path):
    cli("rescore", *pins, "--out", tmp_path, "--partitions", 4)
    theirs = [tmp_path / "notes.txt", tmp_path / "psms/notes.txt"]
    for path in theirs:
        path.write_text("mine")
    assert cli("rescore", *pins, "--out", tmp_path, "--format", "tsv").exit_code == 0
    assert not list(tmp_path.rglob("*.parquet"))
    assert [path.read_text() for path in theirs] == ["mine", "mine"]


@pytest.mark.parametrize("name", ["summary.json", "psms/part-00000.parquet", "model.json"])
def test_a_strangers_file_is_never_overwritten(name, pins, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    before = snapshot(tmp_path)
    done = cli("rescore", *pins, "--out", tmp_path)
    assert done.exit_code == 2
    assert "is in the way" in done.stderr
    assert snapshot(tmp_path) == before


def test_text_cannot_become_a_spreadsheet_formula(cohort, tmp_path):
    cohort.table().with_columns(psm_id=pl.lit("=1+1")).write_parquet(tmp_path / "in.parquet")
    result = bb.rescore(tmp_path / "in.parquet", out=tmp_path / "out", format="tsv")
    assert set(pl.read_csv(tmp_path / "out/psms.tsv", separator="\t")["psm_id"]) == {"'=1+1"}
    for table in (result.psms, bb.evaluate(tmp_path / "out/psms.tsv").psms):
        assert set(table.collect()["psm_id"]) == {"=1+1"}


def test_the_demo_shows_every_level():
    done = cli("demo")
    assert done.exit_code == 0
    assert all(level in done.stdout for level in ("psms", "peptides", "proteins", "true error"))


@pytest.mark.parametrize(
    ("options", "is_written"),
    [({}, True), ({"report": False}, False), ({"report": bb.render_report}, True)],
)
def test_out_writes_the_report(options, is_written, pins, tmp_path):
    summary = bb.rescore(pins[0], out=tmp_path, max_iter=1, **options).summary
    pages = [page.read_bytes() for page in tmp_path.glob("report.html")]
    assert pages == [bb.render_report(summary)] * is_written


def test_a_callers_own_report_is_left_alone(pins, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    bb.rescore(pins[0], out=tmp_path, max_iter=1)
    assert (tmp_path / "report.html").read_text() == "mine"
