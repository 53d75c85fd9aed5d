"""Conformal sets beside MAPIE and crepes on arrays, and `predict` beside a plain rewrite."""

import time
import warnings

import click
import numpy as np
from calls import mapie_calibrated
from harness import BATCHBREW, CALLS, print_table, scratch, side_by_side, write_candidates

import batchbrew as bb
from batchbrew.simulate import candidate_table, probability_array


def mapie(known, labels, new, score):
    return mapie_calibrated(known, labels, score).predict_set(new)[1]


def crepes(known, labels, new, score):
    from crepes import ConformalClassifier

    edges = np.quantile(known.max(axis=1), np.arange(1, 10) / 10)
    bins = [np.searchsorted(edges, values.max(axis=1)) for values in (known, new)]
    peer = ConformalClassifier().fit(1 - known[np.arange(len(labels)), labels], bins=bins[0])
    return peer.predict_set(1 - new, bins=bins[1], confidence=0.9, smoothing=False)


def ours(known, labels, new, score, method):
    return bb.calibrate(known, labels, nonconformity=score, method=method).predict(new).mask


def seconds(function, *arguments) -> float:
    times = []
    while len(times) < 5 and sum(times) < 15:
        started = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - started)
    return round(float(np.median(times)), 3)


@click.command(help=__doc__)
@click.option("--millions", default=50, help="Candidate rows for `predict`.")
@click.option("--peers/--no-peers", default=True)
def main(millions: int, peers: bool) -> None:
    warnings.simplefilter("ignore")
    data = *probability_array(50_000, 256, seed=1), probability_array(50_000, 256, seed=2)[0]
    rows = []
    for score, method, peer in [
        *((s, "marginal", mapie) for s in ("lac", "aps", "raps")),
        ("lac", "cluster", crepes),
    ]:
        own, other = (
            seconds(ours, *data, score, method),
            seconds(peer, *data, score) if peers else np.nan,
        )
        rows.append(
            {
                "sets": f"{score}, {method}",
                "batchbrew s": own,
                "peer": peer.__name__,
                "peer s": other,
                "ratio": round(other / own, 1),
            }
        )
    print_table(rows)
    sizes = {
        n: (*probability_array(n, 8, 1), probability_array(n, 8, 2)[0])
        for n in (10**4, 10**5, 10**6)
    }
    print_table(
        [
            {"spectra": n, "neighbors s": seconds(ours, *d, "lac", "neighbors")}
            for n, d in sizes.items()
        ]
    )
    with scratch(millions / 20) as folder:
        table = write_candidates(millions, folder / "candidates.parquet")
        bb.calibrate(candidate_table(5000, seed=10**6), out=folder / "calibration")
        commands = {
            "predict": [
                *BATCHBREW,
                "predict",
                table,
                "--calibration",
                folder / "calibration",
                "--out",
                folder / "out",
            ],
            "rewrite": [*CALLS, "rewrite", table, folder / "out"],
        }
        timings = side_by_side(commands, folder / "out", 3).items()
        print_table(
            [
                {
                    f"{millions}M rows": name,
                    "seconds": round(t.seconds, 2),
                    "peak MB": round(t.peak_mb),
                }
                for name, t in timings
            ]
        )


if __name__ == "__main__":
    main()
