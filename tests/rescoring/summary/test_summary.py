"""The level of the summary, the error by class, and what the report tells a scientist."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from helpers import cli, in_order

import batchbrew as bb
from batchbrew.formats.psms.modification_classes import modification_classes
from batchbrew.report.peptides import _scaled

TARGET = ~pl.col("is_decoy")


@pytest.fixture(scope="module")
def files(cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for number in range(3):
        cohort.run(number).drop("is_correct").write_parquet(folder / f"{number}.parquet")
    return sorted(folder.iterdir())


def search(right_shares, seed=0, repeats=1, size=3000):
    """As many peptides for each number of oxidations, of which the given share is right."""
    random = np.random.default_rng(seed)
    n_oxidised = np.repeat(np.arange(len(right_shares)), size)
    is_right = random.random(len(n_oxidised)) < np.array(right_shares)[n_oxidised]
    peptides = ["".join(row) for row in random.choice(list("ADEFGKPRS"), (len(is_right), 12))]
    table = pl.DataFrame(
        {
            "peptidoform": ["M[16]" * n + p for n, p in zip(n_oxidised, peptides, strict=True)],
            "charge": 2 + n_oxidised,
            "is_decoy": ~is_right & (random.random(len(is_right)) < 0.5),
            "score": random.normal(3.5 * is_right),
        }
    )
    return pl.concat([table] * repeats).with_row_index("spectrum_id")


@pytest.mark.parametrize("fdr", [0.05, 0.0125, 0.2])
def test_fdr_sets_the_counts_and_no_qvalue(files, fdr):
    usual, own = (bb.evaluate(files, score_col="feature_0", fdr=level) for level in (0.01, fdr))
    for level, count in own.summary["discoveries"].items():
        before, after = (getattr(result, level).collect() for result in (usual, own))
        assert count == after.filter(TARGET, pl.col("qvalue") <= fdr).height
        kept = pl.exclude("n_peptides", "n_accepted_psms", "razor_group")
        assert in_order(before.select(kept)).equals(in_order(after.select(kept)))
    runs = own.runs.collect()
    assert runs["accepted_psms"].sum() == own.summary["discoveries"]["psms"]
    assert runs["accepted_peptides"].sum() == own.run_peptides.collect().height
    assert runs["accepted_proteins"].sum() == own.run_proteins.collect().height
    assert f"pass {100 * fdr:g}% FDR" in bb.render_report(own.summary).decode()


@pytest.mark.parametrize(
    ("fdr", "message"), [(1, "give 0.01"), (5, "give 0.05"), (0, "between"), ("nan", "between")]
)
def test_an_impossible_fdr_is_refused(files, tmp_path, fdr, message):
    done = cli("rescore", *files, "--fdr", fdr, "--out", tmp_path / "out")
    assert done.exit_code == 2
    assert message in done.stderr


def test_an_extended_cohort_keeps_its_fdr_unless_another_is_given(files, tmp_path):
    out = tmp_path / "out"
    assert "At 5% FDR" in cli("rescore", files[0], "--fdr", 0.05, "--out", out).stdout
    assert bb.rescore(files[1], extend=out).summary["fdr"] == 0.05
    assert bb.rescore(files[1], extend=out, fdr=0.01).summary["fdr"] == 0.01
    with pytest.raises(bb.InputError, match="another `fdr`"):
        bb.rescore(files[0], extend=out, fdr=0.01)


def test_completeness_is_that_of_the_tables_by_run(files):
    result = bb.evaluate(files, score_col="feature_0", fdr=0.2, n_partitions=3)
    for key in ("peptide", "protein"):
        seen_in = getattr(result, f"run_{key}s").collect().group_by(key).len()["len"]
        assert result.summary["completeness"][f"{key}s"] == {
            "n_rows": len(seen_in),
            "filled_share": pytest.approx(seen_in.mean() / 3),
            "in_at_least": [[n, (seen_in >= n).sum()] for n in (1, 2, 3)],
        }


@pytest.mark.parametrize("kind", ["charge", "modifications"])
def test_a_worse_class_is_named_and_its_own_qvalues_mend_it(tmp_path, kind):
    search([0.9, 0.9, 0.03]).write_parquet(path := tmp_path / "search.parquet")
    result = bb.evaluate(path, n_partitions=3)
    accepted = result.psms.filter(pl.col("qvalue") <= 0.01).collect()
    twice = accepted.filter(pl.col("peptidoform").str.starts_with("M[16]M[16]"))["is_decoy"]
    errors = result.summary["error_by_class"]
    (worse,) = (row for row in errors["modifications"] if row["is_worse"])
    assert worse["class"] == "2 x 16"
    assert worse["estimated_error"] == pytest.approx(twice.sum() / (~twice).sum())
    assert any(
        "2 x 16" in n and '`group_col="modifications"`' in n for n in result.summary["notes"]
    )
    assert [(row["class"], row["is_worse"]) for row in errors["charge"]] == [
        ("2", False),
        ("3", False),
        ("4", True),
    ]
    peptides = accepted.filter(TARGET)["peptide"]
    missed = [sum(a in "KR" and b != "P" for a, b in pairwise(p)) for p in peptides]
    counts = [row["accepted_psms"] for row in errors["missed_cleavages"]]
    assert counts == np.bincount(np.minimum(missed, 3)).tolist()

    done = cli("evaluate", path, "--score", "score", "--group-col", kind, "--out", tmp_path / "o")
    psms = pl.read_parquet(tmp_path / "o/psms")
    count = psms.filter(TARGET, pl.col("group_qvalue") <= 0.01).height
    assert count != len(peptides)
    assert f" {count:,} psms" in done.stdout
    assert "well above" not in done.stderr


@pytest.mark.parametrize("repeats", [1, 12])
def test_classes_that_are_alike_get_no_note_even_if_decoys_recur(repeats):
    for seed in range(4):
        summary = bb.evaluate(search([0.5] * 10, seed, repeats, size=200)).summary
        assert len(summary["error_by_class"]["modifications"]) == 10
        assert not any("group_col" in note for note in summary["notes"])


def test_modification_classes_count_marks_wherever_they_are():
    classes = {
        "PEPTIDEK": "none",
        "PEPTIDEK/2": "none",
        "M[15.99]PEM[15.99]K": "2 x 15.99",
        "n[42]PES[80]K": "42, 80",
        "_S(ph)PEM(ox)K_": "ox, ph",
        "+229.163PEPK+229.163": "2 x +229.163",
        "PEM*S#T#K": "2 x #, *",
    }
    assert modification_classes(pl.Series(list(classes))).to_list() == list(classes.values())


def test_mere_keys_have_no_classes_and_an_empty_result_has_none():
    table = search([0.5], size=1000).drop("charge")
    keyed = table.with_columns(peptidoform=pl.format("key_{}", "spectrum_id"))
    assert bb.evaluate(keyed).summary["error_by_class"] == {}
    assert bb.evaluate(table.head(50)).summary["error_by_class"] == {}


def test_a_samples_gain_is_drawn_on_the_scale_of_the_result():
    assert _scaled([0, 50, 90], [0, 100, 120], [10, 1000, 2000]) == [None, 500, 1500]


def test_the_headline_names_the_levels_that_have_no_groups(files):
    summary = bb.evaluate(files, score_col="feature_0", group_col="modifications").summary
    assert "(group_qvalue; proteins by qvalue)" in bb.render_report(summary).decode()


def test_a_run_too_small_for_its_own_peptide_list_is_named(cohort):
    runs = pl.concat([cohort.run(0), cohort.run(1).head(150)])
    result = bb.evaluate(runs, score_col="feature_0", run_col="run", peptide_col="peptide")
    large, small = result.runs["run"]
    assert set(result.run_peptides["run"]) == {large}
    (note,) = [note for note in result.summary["notes"] if "run_peptides" in note]
    assert repr(small) in note
