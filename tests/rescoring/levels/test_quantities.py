import shutil
from collections import Counter

import polars as pl
import pytest
from helpers import STORED, assert_same_tables

import batchbrew as bb
from batchbrew.rescoring.levels import tables


@pytest.fixture(scope="module")
def result(pins):
    return bb.evaluate(pins, score_col="feature_0")


def passing(table):
    return table.filter(pl.col("qvalue") <= 0.01).collect()


def assert_counts_are_naive(result):
    peptides, psms = passing(result.peptides), passing(result.psms)
    n_peptides, n_psms = (Counter(t["protein_group", "is_decoy"].rows()) for t in (peptides, psms))
    groups = result.proteins.collect()
    assert groups["n_peptides"].sum() > 0
    for name, is_decoy, *counts in groups[
        "protein", "is_decoy", "n_peptides", "n_accepted_psms"
    ].rows():
        assert counts == [n_peptides[name, is_decoy], n_psms[name, is_decoy]]

    names = set(passing(result.proteins).filter(is_decoy=False)["protein"])
    own = [
        row for row in psms.filter(is_decoy=False).rows(named=True) if row["protein_group"] in names
    ]
    in_runs = Counter((row["run"], row["protein_group"]) for row in own)
    seen = {
        (r["run"], r["protein_group"], r["peptide"]) for r in own if r["peptide_qvalue"] <= 0.01
    }
    distinct = Counter(row[:2] for row in seen)
    expected = [(*key, distinct[key], count) for key, count in in_runs.items()]
    assert sorted(result.run_proteins.collect().rows()) == sorted(expected)


def test_counts_are_naive(result):
    assert_counts_are_naive(result)
    assert result.run_proteins.collect().height > 100


def test_every_group_joins_to_its_peptides(result):
    peptides = result.peptides.drop_nulls("protein_group").collect()
    sums = peptides.group_by(protein="protein_group").agg(pl.col("n_psms").sum())
    assert sorted(sums.rows()) == sorted(result.proteins.select(sums.columns).collect().rows())
    for proteins, group in peptides["proteins", "protein_group"].rows():
        assert set(proteins) <= set(group.split(";"))
    columns = ["peptide", "protein_group", "razor_group"]
    assert set(result.psms.select(columns).collect().rows()) == set(
        result.peptides.select(columns).collect().rows()
    )


def test_a_shared_peptide_goes_to_the_best_supported_group(result):
    support = {
        row["protein"]: (row["qvalue"] > 0.01, -row["n_peptides"], -row["score"], row["protein"])
        for row in result.proteins.collect().rows(named=True)
    }
    holder = {member: name for name in support for member in name.split(";")}
    rows = result.peptides.select("proteins", "protein_group", "razor_group").collect().rows()
    assert sum(own is None and razor is not None for _, own, razor in rows) > 20
    for proteins, own, razor in rows:
        groups = [holder[name] for name in proteins if name in holder]
        assert razor == (own or min(groups, key=support.get, default=None))


def test_razor_assignment_leaves_the_groups_alone(result, pins, monkeypatch):
    monkeypatch.setattr(tables, "with_razor_groups", lambda peptides, *_: peptides)
    without = bb.evaluate(pins, score_col="feature_0")
    assert_same_tables(result, without, ("proteins", "run_proteins"))


def test_partitions_make_no_difference(result, pins):
    split = bb.evaluate(pins, score_col="feature_0", n_partitions=5)
    assert_same_tables(result, split, ("psms", "peptides", "proteins", "run_proteins"))


def test_a_result_of_version_1_gains_the_counts_when_extended(tmp_path):
    cohort = shutil.copytree(STORED / "result", tmp_path / "result")
    assert_counts_are_naive(bb.rescore(STORED / "runs" / "run2.pin.gz", extend=cohort, out=cohort))
