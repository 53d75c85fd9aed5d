"""Peak memory under a limit of 500MB, on the shapes of input that strain it most.

python benchmarks/memory.py [SHAPE...]
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from harness import BATCHBREW, print_table, run, scratch

LIMIT_MB = 500
TOLERANCE = 1.15
Proteins = Callable[[np.ndarray, np.random.Generator], list[np.ndarray]]


def matches(n_rows: int, n_features: int, proteins: Proteins) -> pl.DataFrame:
    """One peptide a match. `proteins` gives each peptide's first, second and further protein."""
    rng, rows = np.random.default_rng(0), np.arange(n_rows)
    is_decoy = rng.random(n_rows) < 0.3
    is_right = ~is_decoy & (rng.random(n_rows) < 0.55)
    features = rng.standard_normal((n_features, n_rows), np.float32)
    features[:3] += 2 * is_right
    tag = pl.when("is_decoy").then(pl.lit("rev_")).otherwise(pl.lit(""))
    names = [pl.format("{}sp|P{}|HUMAN", tag, pl.Series(own)) for own in proteins(rows, rng)]
    return pl.DataFrame({"spectrum_id": rows, "is_decoy": is_decoy}).with_columns(
        *(pl.Series(f"f{n}", values.round(3)) for n, values in enumerate(features)),
        peptidoform=pl.format("PEPT{}IDEK", "spectrum_id"),
        proteins=pl.concat_str(names, separator=";"),
    )


def _alone(rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    return [rows % 20_000]


def _families(rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """30 of a family's 60 isoforms."""
    return [rows // 40 * 60 + 2 * place + rng.integers(2, size=len(rows)) for place in range(30)]


def _connected(rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """A tenth of the peptides have one protein, and the rest link it to three more at random."""
    own = rows // 8
    others = rng.integers(own[-1], size=(3, len(rows)))
    return [own, *np.where(rows % 10, others, own)]


SHAPES: dict[str, Callable[[Path], None]] = {
    "features": lambda path: matches(14_000, 2000, _alone).write_parquet(path),
    "families": lambda path: matches(300_000, 4, _families).write_parquet(path),
    "connected": lambda path: matches(2_000_000, 4, _connected).write_parquet(path),
    "row-group": lambda path: matches(1_500_000, 30, _alone).write_parquet(
        path, row_group_size=1_500_000
    ),
}


def main() -> None:
    rows = []
    with scratch(2) as folder:
        for shape in sys.argv[1:] or SHAPES:
            SHAPES[shape](path := folder / f"{shape}.parquet")
            options = "--out", folder / shape, "--memory-limit", f"{LIMIT_MB}MB"
            peak = run([*BATCHBREW, "rescore", path, *options]).peak_mb
            rows.append({"shape": shape, "peak MB": round(peak), "share": peak / LIMIT_MB})
    print_table(rows)
    sys.exit(any(row["share"] > TOLERANCE for row in rows))


if __name__ == "__main__":
    main()
