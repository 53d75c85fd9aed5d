import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
from click.testing import CliRunner
from polars.testing import assert_frame_equal

from batchbrew.cli import main

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/stored/version1"
SHARED_DATA = Path(os.environ.get("BATCHBREW_TEST_DATA", ROOT.parent / "shared/data"))
TABLES = ("psms", "peptidoforms", "peptides", "proteins", "run_peptides", "runs", "feature_weights")
FRAME_COLUMNS = {"run_col": "run", "peptide_col": "peptide", "protein_col": "proteins"}
KILLED_AFTER_TASKS = """
import os, sys
from batchbrew.cli import main
from batchbrew.engine.resume import Records

save, left = Records.save, [int(sys.argv.pop(1))]

def save_then_die(*arguments):
    save(*arguments)
    left[0] -= 1
    if not left[0]:
        os.kill(os.getpid(), 9)

Records.save = save_then_die
main()
"""


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def kill_after(tasks, *arguments):
    command = [sys.executable, "-c", KILLED_AFTER_TASKS, tasks, *arguments]
    assert subprocess.run(list(map(str, command)), timeout=60).returncode == -9


def in_order(table):
    table = table.lazy().collect()
    return table.sort(pl.exclude(pl.List(pl.String)))


def assert_same_tables(first, second, names=TABLES):
    for name in names:
        assert_frame_equal(
            in_order(getattr(first, name)), in_order(getattr(second, name)), check_exact=True
        )


def naive_qvalues(scores, is_decoy):
    """The definition, with no shortcuts."""
    scores, is_decoy = np.asarray(scores), np.asarray(is_decoy)
    fdr = {
        cut: (np.sum(is_decoy[scores >= cut]) + 1) / max(np.sum(~is_decoy[scores >= cut]), 1)
        for cut in set(scores)
    }
    return [min(1, *(value for cut, value in fdr.items() if cut <= score)) for score in scores]


def assert_at_most(samples, bound):
    """The mean is within the bound, up to three standard errors."""
    samples = np.asarray(samples)
    assert samples.mean() <= bound + 3 * samples.std(ddof=1) / len(samples) ** 0.5, samples


def snapshot(folder):
    return {
        path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")
    }
