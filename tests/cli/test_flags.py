import json

import numpy as np
import polars as pl
import pytest
from helpers import cli

import batchbrew
from batchbrew.cli import main
from batchbrew.cli.percolator import percolator

COMMANDS = {**main.commands, "percolator": percolator}


@pytest.mark.parametrize(
    ("command", "written", "shown"),
    [
        ("rescore", "Raise `fdr` or `n_jobs`.", "Raise --fdr or --workers."),
        ("rescore", "`context=False`, `keep_leaks=True`", "--no-context, --keep-leaks"),
        ("rescore", "with `keep_leaks=False`", "with no --keep-leaks"),
        ("rescore", '`model="boost"`', "--model boost"),
        ("rescore", '`decoy_pattern="^rev_"`', '--decoy-pattern "^rev_"'),
        ("predict", "`alpha=0.2`", "--alpha 0.2"),
        ("annotate", '`adducts=["[M+H]+", "[M+K]+"]`', '--adducts "[M+H]+,[M+K]+"'),
        ("export", '`fixed="C=Carbamidomethyl"`', '--fixed "C=Carbamidomethyl"'),
        ("percolator", "`train_fdr`, `context=False`", "--trainFDR, --no-context"),
        ("percolator", "`decoy_pattern`", "`batchbrew rescore --decoy-pattern`"),
    ],
)
def test_keywords_in_backticks_become_flags(command, written, shown):
    assert COMMANDS[command].with_flags(written) == shown


def test_other_text_stays():
    text = "runs/fdr has the columns 'fdr' and 'seed', and no fdr. Use `batchbrew train`, `train`."
    assert COMMANDS["rescore"].with_flags(text) == text


def test_stored_notes_speak_the_callers_language(tmp_path):
    rows = np.arange(400)
    table = tmp_path / "matches.tsv"
    pl.DataFrame(
        {"spectrum_id": rows, "is_decoy": (rows % 2 == 0) & (rows < 200), "score": rows}
    ).with_columns(peptide=pl.lit("PEPTIDEK")).write_csv(table, separator="\t")
    out = tmp_path / "out"
    run = cli("evaluate", table, "--score", "score", "--decoy-pattern", "rev_", "--out", out)
    assert run.exit_code == 0, run.output
    notes = " ".join(json.loads((out / "summary.json").read_text())["notes"])
    for text in (run.stderr, notes, (out / "report.html").read_text()):
        assert "--decoy-pattern" in text
        assert "decoy_pattern" not in text
    result = batchbrew.evaluate(table, score_col="score", decoy_pattern="rev_")
    assert "`decoy_pattern`" in " ".join(result.summary["notes"])
