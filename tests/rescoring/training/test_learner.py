"""The default learner, on features of any scale and with any seed."""

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from helpers import assert_same_tables
from hypothesis import given
from hypothesis import strategies as st

import batchbrew as bb
from batchbrew.cli.percolator import percolator
from batchbrew.rescoring.features.transforms import Transform
from batchbrew.simulate import Cohort

COHORT = Cohort(2, 3000, n_features=8)
MATCHES = COHORT.table().drop("is_correct")
FEATURES = pl.col("^feature_.*$").cast(pl.Float64)
EVALUES = MATCHES.with_columns((FEATURES * -46 - 230).exp())


def found(table, level="peptidoforms", **options):
    return bb.rescore(table, **options).summary["discoveries"][level]


@pytest.mark.parametrize(
    "scale",
    [(FEATURES * -9).exp(), FEATURES**3, (FEATURES * -46 - 230).exp(), -FEATURES.exp()],
    ids=["exp(-9x)", "cube", "E-values", "-exp(x)"],
)
def test_the_scale_of_the_features_hardly_matters(scale):
    assert found(MATCHES.with_columns(scale)) >= 0.95 * found(MATCHES)


def test_well_behaved_features_stay_as_they_are():
    assert bb.rescore(MATCHES).summary["transforms"] == {}


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=12, max_size=60)
    | st.lists(st.floats(0, 1), min_size=12, max_size=60)
)
def test_a_transform_keeps_the_order(values):
    rising = np.sort(np.clip(values, -1e300, 1e300))
    transformed = Transform.of(rising)(rising)
    assert (transformed[1:] >= transformed[:-1]).all()


def test_tiny_values_do_not_depend_on_their_neighbours(tmp_path):
    mixed = MATCHES.with_columns((FEATURES * -14).exp())
    mixed.write_parquet(tmp_path / "a.parquet")
    whole = bb.rescore(tmp_path / "a.parquet")
    assert_same_tables(bb.rescore(tmp_path / "a.parquet", n_partitions=20), whole)


def test_saved_models_and_weights_keep_their_transforms(tmp_path):
    pins = []
    for (run,), rows in EVALUES.group_by("run", maintain_order=True):
        pins.append(tmp_path / f"{run}.pin")
        COHORT.as_pin(rows).write_csv(pins[-1], separator="\t", quote_style="never")
    first = bb.rescore(pins[0], out=tmp_path / "first")
    assert set(first.summary["transforms"].values()) == {"log"}
    assert_same_tables(bb.rescore(pins[0], model=tmp_path / "first"), first)
    extended = bb.rescore(pins[1], extend=tmp_path / "first")
    assert_same_tables(extended, bb.rescore(pins, model=first.model))

    def run(*flags):
        return CliRunner().invoke(percolator, ["-U", *map(str, flags), str(pins[0])]).stdout

    trained = run("-w", weights := tmp_path / "weights")
    assert run("-W", weights, "--static") == trained != ""
    lines = weights.read_text().splitlines()
    lines[5::3] = ["\t".join(["-1"] + ["0"] * 8)] * 3
    weights.write_text("\n".join(lines))
    best = run("-W", weights, "--static").splitlines()[1].split("\t")
    row = EVALUES.filter(psm_id=best[0])
    assert float(best[1]) == pytest.approx(-np.log10(row["feature_0"].item()), abs=1e-3)


def test_many_features_and_few_positives_give_a_steady_yield():
    matches = Cohort(1, 1500, n_features=110, separation=5, seed=1).table().drop("is_correct")
    counts = [found(matches, seed=seed) for seed in range(5)]
    assert min(counts) >= 0.94 * np.median(counts) > 300


@pytest.mark.parametrize("model", ["svm", "lda"])
@pytest.mark.parametrize("seed", range(3))
def test_noise_cannot_drag_the_result_below_the_best_feature(seed, model):
    matches = Cohort(1, 700, n_features=1, seed=seed).table().drop("is_correct")
    noise = np.random.default_rng(seed).normal(size=(60, 700))
    alone = bb.evaluate(matches, score_col="feature_0").summary["discoveries"]["peptidoforms"]
    noisy = matches.with_columns(pl.Series(f"noise{n}", values) for n, values in enumerate(noise))
    assert found(noisy, model=model) >= 0.98 * alone > 100


def test_a_run_that_lacks_the_starting_feature_gets_a_model_of_its_own():
    is_first = pl.col("run") == COHORT.run_name(0)
    matches = EVALUES.with_columns(pl.when(is_first).then("feature_0"))
    result = bb.rescore(matches, per_run=True, initial_weights={"feature_0": -1}, context=False)
    assert len(result.model.runs) == 2
