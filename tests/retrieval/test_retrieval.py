"""Fragments against RDKit, and the path from spectra to shortlists."""

import json
import sys
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from esters import ESTERS, PROTON, as_text, library, mass
from helpers import cli
from rdkit import Chem

import batchbrew as bb
from batchbrew.retrieval.evidence.fragments import fragment
from batchbrew.retrieval.evidence.graphs import MASS_STEPS, graph_at, graphs_of
from batchbrew.retrieval.evidence.rules import cheapest
from batchbrew.retrieval.spectra.adducts import HYDROGEN, parse_adduct
from batchbrew.retrieval.structures.description import describe


def top_1(candidates):
    return (
        candidates.lazy()
        .collect()
        .group_by("spectrum_id")
        .agg(pl.col("is_correct").max_by("score"))["is_correct"]
        .mean()
    )


@pytest.mark.parametrize(
    "smiles", ["C", "CCO", "CC(=O)Oc1ccccc1C(=O)O", "CN1C2CCC1C(C(=O)OC)C(O)C2", "C1CC12CCN2Cl"]
)
def test_fragments_are_the_pieces_that_rdkit_finds(smiles):
    molecule = Chem.MolFromSmiles(smiles)
    table = Chem.GetPeriodicTable()
    masses = np.array(
        [
            table.GetMostCommonIsotopeMass(a.GetAtomicNum()) + HYDROGEN * a.GetTotalNumHs()
            for a in molecule.GetAtoms()
        ]
    )
    expected = [masses.sum()]
    for count in (1, 2):
        for bonds in combinations(range(molecule.GetNumBonds()), count):
            pieces = Chem.GetMolFrags(Chem.FragmentOnBonds(molecule, bonds, addDummies=False))
            expected += [masses[list(piece)].sum() for piece in pieces]
    graph = graph_at(graphs_of(describe([smiles])["graph"].to_list()), 0)
    found, _, n_bonds = cheapest(fragment(graph))
    distances = np.abs(found[:, None] / MASS_STEPS - expected)
    assert distances.min(axis=0).max() < 2e-4
    assert distances.min(axis=1)[n_bonds <= 2].max() < 2e-4


@pytest.mark.parametrize(
    ("adduct", "mz"),
    [
        ("[M+H]+", 101.00728),
        ("M+H", 101.00728),
        ("[M + Na]+", 122.98922),
        ("[M+NH4]+", 118.03383),
        ("[M+H-H2O]+", 82.99671),
        ("[2M+K]+", 238.96316),
        ("[M+2H]2+", 51.00728),
        ("[M]+", 99.99945),
        ("[M-H]-", 98.99272),
        ("M-H", 98.99272),
        ("[M+FA-H]-", 144.99820),
        ("[M+CH3COO]-", 159.01385),
        ("[M+Cl]-", 134.96940),
    ],
)
def test_adducts(adduct, mz):
    assert parse_adduct(adduct).neutral_mass(mz) == pytest.approx(100, abs=1e-4)


def test_every_format_and_search_finds_the_truth_without_a_model(tmp_path):
    spectra, pool = library(), pl.DataFrame({"SMILES": ESTERS})
    expected = bb.retrieve(spectra, pool.rename({"SMILES": "smiles"})).candidates
    assert expected.height == 2 * 13 * 13
    assert top_1(expected) > 0.9
    pool.write_csv(tmp_path / "pool.csv")
    (tmp_path / "lists.json").write_text(
        json.dumps({s: [o for o in ESTERS if o[0] == s[0]] for s in ESTERS})
    )
    spectra.with_columns(
        pl.col("mzs", "intensities").cast(pl.List(pl.String)).list.join(",")
    ).write_csv(tmp_path / "s.tsv", separator="\t")
    for kind in ("mgf", "msp"):
        (tmp_path / f"s.{kind}").write_text(as_text(spectra, kind).replace("\n", "\r\n"))
    for name, candidates, by in [
        ("s.mgf", "pool.csv", "mass"),
        ("s.msp", "lists.json", "mass"),
        ("s.tsv", "pool.csv", "formula"),
    ]:
        found = (
            bb.retrieve(tmp_path / name, tmp_path / candidates, by=by)
            .candidates.drop("run")
            .collect()
        )
        assert (
            found.drop("scored_by")
            .sort("spectrum_id", "candidate_id")
            .equals(expected.drop("scored_by").sort("spectrum_id", "candidate_id"))
        )


@pytest.mark.parametrize("kind", ["mgf", "msp"])
def test_a_cut_off_file_is_refused(kind, tmp_path):
    (tmp_path / f"s.{kind}").write_text(
        "".join(as_text(library(), kind).splitlines(keepends=True)[:-2])
    )
    with pytest.raises(bb.InputError, match=r"line \d+.*cut off"):
        bb.retrieve(tmp_path / f"s.{kind}", {})


def test_nothing_is_dropped_in_silence():
    row = pl.int_range(pl.len())
    spectra = (
        library()
        .head(5)
        .with_columns(
            adduct=pl.when(row == 0).then(pl.lit("[M+Xx]+")).when(row != 1).then("adduct"),
            intensities=pl.when(row == 2).then([0.0, 0.0, 0.0]).otherwise("intensities"),
        )
    )
    odd = ["not a molecule", f"{ESTERS[4]}.Cl", "C" * 300, "C" * 100_000]
    result = bb.retrieve(spectra, {"s001": ESTERS[:3], "s004": odd})
    assert {item[:24]: problem.split(",")[0] for _, item, problem in result.problems.rows()} == {
        "s000": "skipped: its adduct is not understood",
        "s001": "has no adduct",
        "s002": "skipped: it has no peaks",
        "s003": "skipped: it has no candidates",
        "not a molecule": "skipped: it does not parse",
        odd[1][:24]: "is a salt",
        "C" * 24: "has over 200 atoms",
    }
    assert result.candidates.filter("is_correct")["smiles"].to_list() == [ESTERS[1], odd[1]]


def test_a_cap_keeps_the_best_and_cannot_see_the_truth():
    lists = {smiles: [smiles, *(other for other in ESTERS if other != smiles)] for smiles in ESTERS}
    whole, capped = (bb.retrieve(library(), lists, max_candidates=n) for n in (None, 5))
    best = pl.col("score").sort(descending=True)
    assert dict(capped.candidates.group_by("spectrum_id").agg(best).rows()) == dict(
        whole.candidates.group_by("spectrum_id").agg(best.head(5)).rows()
    )
    assert capped.problems["problem"].to_list() == ["had its list cut to 5"] * len(ESTERS)
    noise = library().with_columns(mzs=pl.lit([1.5, 2.5, 3.5]))
    tied = bb.retrieve(noise, lists, max_candidates=5).candidates
    assert tied["candidate_id"].n_unique() == tied["is_correct"].sum() == 5


def test_a_long_list_is_not_cut():
    chains = [
        f"{'C' * a}O{'C' * b}N{'C' * (26 - a - b)}" for a in range(26) for b in range(1, 27 - a)
    ]
    spectrum = (
        library()
        .head(1)
        .with_columns(precursor_mz=mass(chains[0]) + PROTON, smiles=pl.lit(chains[0]))
        .drop("formula")
    )
    found = bb.retrieve(spectrum, pl.DataFrame({"smiles": chains})).candidates
    assert found.height == len(chains) > 256


def test_formulas_are_in_hill_order():
    expected = {
        "ClCBr": "CH2BrCl",
        "OB(O)c1ccccc1": "C6H7BO2",
        "NCl": "ClH2N",
        "CC(=O)[O-].[Na+]": "C2H4O2",
    }
    found = bb.retrieve(library().head(1), {"s000": list(expected)}).candidates
    assert dict(found["smiles", "formula"].rows()) == expected


def test_a_second_job_computes_no_structure_again(monkeypatch):
    pool = pl.DataFrame({"smiles": ESTERS})
    first = bb.retrieve(library(), pool).candidates
    monkeypatch.setattr("batchbrew.formats.molecules.structures.parse_smiles", None)
    assert bb.retrieve(library(), pool).candidates.equals(first)


def test_the_commands_from_a_library_to_shortlists(tmp_path):
    (tmp_path / "library.mgf").write_text(as_text(library(12), "mgf"))
    pl.DataFrame({"smiles": ESTERS}).write_csv(tmp_path / "pool.tsv")
    folds, search = (
        tmp_path / "folds/spectra",
        ["--candidates", tmp_path / "pool.tsv", "--model", tmp_path / "model"],
    )
    for *command, out in [
        ("split", tmp_path / "library.mgf", "--scenario", "S1", "folds"),
        ("train", folds, "--epochs", 60, "model"),
        ("retrieve", folds, *search, "--fold", "calibration", "known"),
        ("retrieve", folds, *search, "--fold", "test", "new"),
        ("calibrate", tmp_path / "known/candidates", "--unknowns-in-training", "calibration"),
        ("predict", tmp_path / "new/candidates", "--calibration", tmp_path / "calibration", "sets"),
    ]:
        assert cli(*command, "--out", tmp_path / out).exit_code == 0
    assert (
        json.loads((tmp_path / "model/summary.json").read_text())["n_spectra"]
        == pl.read_parquet(folds).filter(fold="train").height
    )
    assert top_1(pl.read_parquet(tmp_path / "new/candidates")) > 0.3
    assert pl.read_parquet(tmp_path / "sets/spectra")["covered"].mean() > 0.8


def test_training_is_seeded_and_blind_to_order_and_workers():
    first, second = (
        bb.train(table, epochs=2, n_jobs=n)
        for table, n in [(library(2), 1), (library(2).reverse(), 2)]
    )
    assert first.digest() == second.digest()


@pytest.mark.parametrize(
    ("scenario", "by", "unit"),
    [("S2", "molecule", "smiles"), ("S3", "lab", "lab")],
)
def test_splits_never_divide_a_unit(scenario, by, unit):
    spectra = library(4).with_columns(lab=pl.int_range(pl.len()) % 10)
    folds = bb.split(spectra, scenario=scenario, by=by)
    assert folds.height == spectra.height
    assert folds["fold"].n_unique() > 1
    assert folds.group_by(unit).agg(pl.col("fold").n_unique())["fold"].max() == 1


def test_like_structures_are_one_cluster():
    with pytest.raises(bb.InputError, match="too few units"):
        bb.split(library())
    unlike = ["c1ccncc1", "OCC(O)CO", "ClC(Cl)Br", "O=S(=O)(N)C"]
    spectra = pl.concat([library(), *(library().with_columns(smiles=pl.lit(s)) for s in unlike)])
    folds = bb.split(spectra, scenario="S3")
    assert folds.filter(pl.col("smiles").is_in(ESTERS))["fold"].n_unique() == 1


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    from batchbrew.formats.molecules import structures

    structures.rdkit.cache_clear()
    monkeypatch.setitem(sys.modules, "rdkit.RDLogger", None)
    with pytest.raises(bb.InputError, match=r'pip install "\.\[molecules\]"'):
        bb.retrieve(library(), {})


def test_a_structure_without_a_usable_mass_gets_its_own():
    structures = pl.DataFrame({"smiles": ESTERS[:4], "exact_mass": [None, np.nan, np.inf, 0]})
    assert bb.retrieve(library().head(1), structures).summary["n_candidates"] == 4


def test_pandas_cells_may_be_arrays():
    table = pd.DataFrame(library().head(3).to_dict(as_series=False))
    table["mzs"] = table["mzs"].map(np.array)
    found = bb.retrieve(table, pl.DataFrame({"smiles": ESTERS}))
    assert found.summary["n_spectra"] == 3
