"""Each kind of report, opened in a real browser."""

import os
import shutil
import subprocess

import polars as pl
import pytest
from helpers import cli

import batchbrew as bb
from batchbrew.report.peptides import context_line
from batchbrew.simulate import Cohort, candidate_table

MARKUP = "<img src=x onerror=console.error('ran')>"


@pytest.fixture(scope="module")
def reports(cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    matches = cohort.table().rename({"feature_1": MARKUP}).with_columns(pl.col("run") + MARKUP)
    matches.write_parquet(folder / "matches.parquet")
    Cohort(1, 6, correct_share=0).table().write_parquet(folder / "tiny.parquet")
    candidate_table(2000).write_parquet(folder / "known.parquet")
    candidate_table(50).drop("is_correct").write_parquet(folder / "new.parquet")
    (folder / "a.mgf").write_text("BEGIN IONS\nPEPMASS=47.0491\n29.0386 1\nEND IONS\n")
    (folder / "pool.csv").write_text(f"smiles\nCCO\n{MARKUP}\n")
    jobs = {
        "rescore": ["rescore", folder / "matches.parquet", "--entrapment", "7"],
        "tiny": ["rescore", folder / "tiny.parquet"],
        "evaluate": ["evaluate", folder / "matches.parquet", "--score", "feature_0"],
        "calibrate": ["calibrate", folder / "known.parquet"],
        "known": ["predict", folder / "known.parquet", "--calibration", folder / "calibrate"],
        "new": ["predict", folder / "new.parquet", "--calibration", folder / "calibrate"],
        "retrieve": [
            "retrieve",
            folder / "a.mgf",
            "--candidates",
            folder / "pool.csv",
            "--cache-dir",
            folder,
        ],
    }
    for name, arguments in jobs.items():
        assert cli(*arguments, "--out", folder / name).exit_code == 0
    return folder


@pytest.mark.parametrize(
    "name", ["rescore", "tiny", "evaluate", "calibrate", "known", "new", "retrieve"]
)
def test_a_report_opens_offline_without_errors(name, reports, tmp_path):
    html = (reports / name / "report.html").read_text()
    assert "<img" not in html
    assert "http" not in html.replace("http://www.w3.org", "")
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    clicks = "<script>document.querySelectorAll('th').forEach(h => h.click()); document.title = 'clicked'</script>"
    (tmp_path / "report.html").write_text(html + clicks)
    flags = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    flags += [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--enable-logging=stderr",
        f"--user-data-dir={tmp_path}/profile",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    done = subprocess.run(
        [browser, *flags, "--dump-dom", (tmp_path / "report.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "<title>clicked</title>" in done.stdout
    assert ":CONSOLE" not in done.stderr


def test_a_report_opens_with_the_answer_and_stays_small(pins):
    summary = bb.rescore(pins).summary
    assert f"<h1>{summary['discoveries']['psms']:,} PSMs" in bb.render_report(summary).decode()
    many_runs = bb.rescore(Cohort(600, 20, n_features=3).table().drop("is_correct"), run_col="run")
    assert len(bb.render_report(many_runs.summary)) < 200_000


@pytest.mark.parametrize(
    ("gain", "words"),
    [(1.08, "gave 8% more"), (1.001, "about as many at exactly 1%"), (0.97, "fewer at exactly 1%")],
)
def test_context_that_was_kept_is_not_shown_as_a_loss(gain, words):
    assert words in context_line({"context": {"mass": {"used": True}}, "context_gain": gain})
