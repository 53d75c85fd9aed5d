"""Saved models, growing cohorts, and the statistics of many runs."""

import json
import shutil
from dataclasses import replace

import polars as pl
import pytest
from helpers import FRAME_COLUMNS, assert_at_most, assert_same_tables, cli, naive_qvalues

import batchbrew as bb
from batchbrew.simulate import Cohort, true_errors


@pytest.mark.parametrize("per_run", [False, True])
def test_a_saved_model_gives_the_scores_that_it_gave(per_run, pins, tmp_path):
    first = bb.rescore(pins, out=tmp_path, seed=7, per_run=per_run)
    assert len(first.model.runs) == len(pins) * per_run
    assert_same_tables(bb.rescore(pins, model=tmp_path, n_partitions=3), first)
    alone = bb.rescore(pins[1], model=first.model).psms.collect()
    assert alone["score"].equals(first.psms.filter(run=pins[1].stem).collect()["score"])


def test_a_model_of_a_later_format_is_refused(pins, tmp_path):
    bb.rescore(pins).model.save(path := tmp_path / "model.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(bb.InputError, match="Upgrade batchbrew"):
        bb.rescore(pins, model=path)


@pytest.mark.parametrize("job", [{}, {"n_partitions": 5, "memory_limit": "2MB"}], ids=str)
def test_adding_runs_equals_applying_the_model_to_all(job, pins, tmp_path):
    old = [shutil.copy(pin, tmp_path) for pin in pins[:2]]
    model = bb.rescore(old, out=tmp_path / "cohort", seed=3, **job).model
    for path in tmp_path.glob("*.pin"):
        path.unlink()  # the old runs are not read again
    bb.rescore(pins[2], extend=tmp_path / "cohort", out=tmp_path / "cohort", **job)
    grown = bb.rescore(pins[2:], extend=tmp_path / "cohort", out=tmp_path / "cohort", **job)
    assert_same_tables(grown, bb.rescore(pins, model=model))
    assert_same_tables(bb.rescore(pins[0], extend=tmp_path / "cohort"), grown)


def test_stored_run_names_never_change(pins, tmp_path):
    for folder, pin in zip("ab", pins, strict=False):
        (tmp_path / folder).mkdir()
        shutil.copy(pin, tmp_path / folder / "run.pin")
    assert cli("rescore", tmp_path / "a", "--out", tmp_path / "out").exit_code == 0
    assert (
        cli(
            "rescore", tmp_path / "b", "--extend", tmp_path / "out", "--out", tmp_path / "out"
        ).exit_code
        == 0
    )
    assert pl.read_parquet(tmp_path / "out/runs")["run"].to_list() == ["b/run", "run"]


def test_per_run_models_suit_mixed_instruments(matches):
    is_other = pl.col("run") > "run00001"
    mixed = matches.with_columns(
        pl.when(is_other).then(-pl.col(f)).otherwise(f).alias(f) for f in ("feature_0", "feature_1")
    )
    joint, own = (bb.rescore(mixed, per_run=flag, **FRAME_COLUMNS) for flag in (False, True))
    assert own.summary["discoveries"]["psms"] > 1.5 * joint.summary["discoveries"]["psms"]
    assert_same_tables(bb.rescore(mixed, per_run=True, n_partitions=7, **FRAME_COLUMNS), own)


def test_psm_rows_and_run_peptides_carry_the_right_qvalues(pins):
    result = bb.rescore(pins, n_partitions=3, context=False)
    psms, peptides = result.psms.collect(), result.peptides.collect()
    joined = psms.join(peptides, on="peptide", suffix="_own")
    assert joined["peptide_qvalue"].equals(joined["qvalue_own"])
    unique = psms.filter(pl.col("proteins").list.len() == 1).with_columns(
        protein=pl.col("proteins").list.first()
    )
    joined = unique.join(result.proteins.collect(), on="protein", suffix="_own")
    assert joined.height > 1000
    assert joined["protein_qvalue"].equals(joined["qvalue_own"])
    best = psms.filter(run="run00002").sort("score").group_by("peptide").last()
    best = best.with_columns(own=pl.Series(naive_qvalues(best["score"], best["is_decoy"])))
    expected = best.filter(
        ~pl.col("is_decoy"), pl.col("own") <= 0.01, pl.col("peptide_qvalue") <= 0.01
    )
    listed = result.run_peptides.filter(run="run00002").collect()
    assert sorted(listed.select("peptide", "run_qvalue").rows()) == sorted(
        expected.select("peptide", "own").rows()
    )


def test_weak_and_odd_runs_are_flagged(cohort):
    runs = [cohort.run(number) for number in range(5)]
    weak = replace(cohort, correct_share=0.02).run(5)
    odd = cohort.run(6).with_columns(pl.col("is_decoy") & (pl.col("peptide") < "G"))
    table = pl.concat([*runs, weak, odd]).drop("is_correct")
    assert bb.rescore(table, **FRAME_COLUMNS).runs["flag"].to_list() == [None] * 5 + [
        "weak",
        "unbalanced",
    ]


def test_a_few_decoys_that_set_the_cut_are_pointed_out():
    def notes(decoy_peptides):
        table = pl.DataFrame({"spectrum_id": range(9000)}).with_columns(
            is_decoy=pl.col("spectrum_id") % 150 == 0, score=1.0
        )
        names = (
            pl.when("is_decoy")
            .then(-1 - pl.col("spectrum_id") // 150 % decoy_peptides)
            .otherwise("spectrum_id")
        )
        return " ".join(bb.evaluate(table.with_columns(peptidoform=names)).summary["notes"])

    assert "recurring decoy peptides" in notes(3)
    assert "recurring decoy peptides" not in notes(60)


@pytest.mark.parametrize(
    ("names", "pattern"), [(("a.target", "a.decoy"), None), (("a_fwd", "a_rev"), "_(fwd|rev)$")]
)
def test_separate_searches_compete_once_paired(names, pattern, cohort, tmp_path):
    pin = cohort.as_pin(cohort.run(0))
    for name, rows in {
        "a": pin,
        names[0]: pin.filter(Label=1),
        names[1]: pin.filter(Label=-1),
    }.items():
        rows.write_csv(tmp_path / f"{name}.pin", separator="\t")
    apart = [tmp_path / f"{name}.pin" for name in names]
    assert_same_tables(bb.rescore(apart, pair_pattern=pattern), bb.rescore(tmp_path / "a.pin"))
    if pattern:
        with pytest.raises(bb.InputError, match="pair_pattern"):
            bb.rescore(apart)


@pytest.mark.parametrize("n_runs", [1, 100])
def test_global_error_does_not_grow_with_the_cohort(n_runs, tmp_path):
    errors = []
    for seed in range(6):
        matches = Cohort(n_runs, 600 if n_runs > 1 else 8000, n_features=5, seed=seed).table()
        matches.write_parquet(tmp_path / "cohort.parquet")
        errors.append(true_errors(bb.rescore(tmp_path / "cohort.parquet"), matches))
    for level in ("peptides", "proteins"):
        assert_at_most([run[level][1] for run in errors], 0.01)
