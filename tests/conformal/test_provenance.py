"""A calibration refuses scores of another kind, and nothing that it cannot know."""

from dataclasses import replace

import pandas as pd
import polars as pl
import pytest
from esters import ESTERS, library

import batchbrew as bb

POOL = pl.DataFrame({"smiles": ESTERS})
IS_AMINE = pl.col("smiles").str.starts_with("N")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return {"cache_dir": tmp_path_factory.mktemp("cache")}


@pytest.fixture(scope="module")
def scored(cache):
    return lambda spectra=None, pool=POOL, **options: (
        bb.retrieve(library() if spectra is None else spectra, pool, **cache, **options).candidates
    )


@pytest.fixture(scope="module")
def model(cache):
    return bb.train(library().filter(IS_AMINE), epochs=1, members=1, **cache)


@pytest.mark.parametrize(
    "options",
    [
        {"ppm": 5},
        {"fragment_ppm": 50},
        {"by": "formula"},
        {"max_candidates": 3},
        {"pool": dict.fromkeys(ESTERS, ESTERS)},
    ],
)
def test_other_options_are_refused(scored, options):
    with pytest.raises(bb.InputError, match=f"`{next(iter(options)).replace('pool', 'by')}` is"):
        bb.calibrate(scored()).predict(scored(**options))


@pytest.mark.parametrize("kind", ["folder", "parquet", "tsv", "pandas"])
def test_the_origin_travels_with_the_rows(scored, model, cache, kind, tmp_path):
    def sent(name, **options):
        path, spectra = tmp_path / f"{name}.{kind}", library().filter(~IS_AMINE)
        rows = scored(spectra, **options).filter(pl.col("spectrum_id") != "s020")
        if kind == "folder":
            bb.retrieve(spectra, POOL, out=path, **cache, **options)
            return path / "candidates"
        if kind == "pandas":
            return pd.DataFrame(rows.to_dict(as_series=False))
        rows.write_parquet(path) if kind == "parquet" else rows.write_csv(path, separator="\t")
        return path

    bb.calibrate(sent("known", model=model), out=tmp_path / "calibration")
    calibration = bb.Calibration.load(tmp_path / "calibration")
    assert calibration.predict(sent("same", model=model, ppm=10.0)).summary["n_spectra"] >= 12
    with pytest.raises(bb.InputError, match="need the same model"):
        calibration.predict(sent("other"))
    with pytest.raises(bb.InputError, match=r"`model` is .* against"):
        calibration.predict(sent("changed", model=replace(model, analogues={})))


def test_a_mixture_is_refused(scored):
    mixed = pl.concat([scored().filter(IS_AMINE), scored(ppm=3).filter(~IS_AMINE)])
    for job in (bb.calibrate, bb.calibrate(scored()).predict):
        with pytest.raises(bb.InputError, match="`ppm` is"):
            job(mixed)


def test_what_is_not_known_is_not_refused(scored, tmp_path):
    table = scored()
    bare, calibration = table.drop("scored_by"), bb.calibrate(table)
    expected = calibration.predict(table).sets
    assert bb.calibrate(bare).predict(table).sets.equals(expected)
    for unknown in (bare, bare.with_columns(scored_by=pl.lit("someone"))):
        result = calibration.predict(unknown)
        assert result.sets.equals(expected)
        assert "do not say how they were scored" in str(result.summary["notes"])
    table.filter(IS_AMINE).write_parquet(tmp_path / "a.parquet")
    bare.filter(~IS_AMINE).write_parquet(tmp_path / "b.parquet")
    assert calibration.predict(tmp_path).summary["n_kept"] == expected.height


def test_other_evidence_is_refused_unless_the_features_were_named(scored):
    table = scored()
    fewer = table.drop("evidence_one_cut")
    for known, new in [(table, fewer), (fewer, table)]:
        with pytest.raises(bb.InputError, match="evidence_one_cut"):
            bb.calibrate(known).predict(new)
    assert bb.calibrate(fewer, features="score").predict(table).summary["n_spectra"] == 26


def test_training_molecules_are_refused(scored, model):
    table = scored(model=model)
    with pytest.raises(bb.InputError, match="13 of the 26 calibration spectra"):
        bb.calibrate(table.sample(fraction=1, shuffle=True, seed=0))
    by_fragments = bb.calibrate(table, features="evidence_likelihood")
    assert by_fragments.predict(scored()).summary["n_spectra"] == 26
    unlisted = bb.calibrate(scored(model=replace(model, molecules=None)))
    assert "not known which molecules" in str(unlisted.summary["notes"])


@pytest.mark.parametrize("hidden", [[], ["is_correct", "molecule"]])
def test_new_molecules_are_noticed(scored, model, hidden):
    table = scored(model=model)
    calibration = bb.calibrate(table.filter(IS_AMINE), unknowns_in_training=True)
    assert calibration.predict(table.filter(IS_AMINE).drop(hidden)).summary["n_spectra"] == 13
    with pytest.raises(bb.InputError, match="only 0% of 13 new spectra"):
        calibration.predict(table.filter(~IS_AMINE).drop(hidden))


def test_a_stored_model_is_the_same_model(cache, tmp_path):
    trained = bb.train(library(), epochs=1, members=1, out=tmp_path / "model", **cache)
    stored = type(trained).load(tmp_path / "model")
    assert stored.digest() == trained.digest()
    assert len(stored.molecules) == len(ESTERS)


@pytest.mark.parametrize(("scenario", "by"), [("S1", None), ("S2", "spectrum"), ("S3", "lab")])
def test_identical_spectra_share_a_fold(cache, scenario, by):
    spectra = library(4)
    copies = spectra.with_columns(
        pl.col("identifier") + "b",
        pl.col("mzs").list.reverse(),
        pl.col("intensities").list.reverse() * 999,
        pl.col("smiles").reverse(),
    )
    both = pl.concat([spectra, copies]).with_columns(lab=pl.int_range(pl.len()) // 2)
    folds = bb.split(both, scenario=scenario, by=by, **cache)
    pairs = folds.group_by(pl.col("spectrum_id").str.head(4)).agg(pl.col("fold").n_unique())
    assert pairs["fold"].to_list() == [1] * spectra.height


def test_structure_files_may_come_from_a_generator(scored, tmp_path):
    POOL.write_csv(tmp_path / "pool.csv")
    assert scored(pool=tmp_path.glob("*.csv"))["scored_by"].equals(scored()["scored_by"])
