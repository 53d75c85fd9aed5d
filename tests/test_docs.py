"""The manual's examples run, and its links lead somewhere."""

import glob
import re
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner
from esters import ESTERS, as_text, library
from helpers import ROOT

from batchbrew.cli import main
from batchbrew.cli.percolator import percolator
from batchbrew.simulate import Cohort, candidate_table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = {"batchbrew": main, "batchbrew-percolator": percolator}


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "ristretto", None)
    for pin in Cohort(2, 800, n_features=4).write_pins(tmp_path / "runs"):
        pin.write_text(pin.read_text().replace("feature_0", "Xcorr"))
    for seed, name in enumerate(("known", "new")):
        candidate_table(300, seed=seed).write_parquet(f"{name}.parquet")
    Path("library.mgf").write_text(as_text(library(5), "mgf"))
    Path("library.msp").write_text(as_text(library(5).filter(pl.col("precursor_mz") < 300), "msp"))
    Path("study.mgf").write_text(as_text(library(), "mgf"))
    pl.DataFrame({"smiles": ESTERS}).write_csv("structures.tsv")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, example_files):
    text, names = page.read_text(), {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^batchbrew.*", code, re.MULTILINE) if language == "sh" else ():
            name, *words = shlex.split(line, comments=True)
            words = [
                path for word in words for path in (glob.glob(word) if "*" in word else [word])
            ]
            assert (
                CliRunner().invoke(COMMANDS[name], words, catch_exceptions=False).exit_code == 0
            ), line
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_help_has_examples_and_loads_no_polars():
    script = "import sys; from batchbrew.cli import main; main(['--help'], standalone_mode=False); print('polars' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("False\n")
    for name in main.commands:
        assert f"batchbrew {name}" in CliRunner().invoke(main, [name, "--help"]).output
