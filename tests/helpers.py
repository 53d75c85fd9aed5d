import os
from pathlib import Path

import numpy as np
import polars as pl
from click.testing import CliRunner
from polars.testing import assert_frame_equal

from batchbrew.cli import main

SHARED_DATA = Path(os.environ.get("BATCHBREW_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
TABLES = ("psms", "peptidoforms", "peptides", "proteins", "run_peptides", "runs", "feature_weights")
FRAME_COLUMNS = {"run_col": "run", "peptide_col": "peptide", "protein_col": "proteins"}


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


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
