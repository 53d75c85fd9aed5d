"""Retrieval in partitions: invariance, resuming, the cache, labels, and its steps one by one."""

import json
import sqlite3
from collections import Counter

import polars as pl
import psutil
import pytest
from esters import ESTERS, PROTON, as_text, library, mass
from helpers import cli, kill_after
from rdkit import Chem

import batchbrew as bb
from batchbrew.engine.budget import Budget, usable_cores
from batchbrew.formats.molecules.structure_files import KINDS
from batchbrew.retrieval import candidates
from batchbrew.retrieval.job import Input, opened
from batchbrew.retrieval.spectra.annotated import searchable, with_truth
from batchbrew.retrieval.spectra.ions import Assumptions, find_ions
from batchbrew.retrieval.structures import description
from batchbrew.retrieval.structures.cache import StructureCache
from batchbrew.retrieval.structures.lookup import Lookup, Search

CHOLINE = "C[N+](C)(C)CCO"
ETHERS = [f"{'C' * a}O{'C' * b}" for a in range(1, 25) for b in range(1, a + 1)]
POOL = pl.DataFrame({"smiles": [*ESTERS, *ETHERS, CHOLINE, "nonsense"]})


def study():
    """Standards, and spectra without an adduct of which the last has no candidates."""
    precursors = [*(mass(smiles) + PROTON for smiles in ETHERS[::7]), mass(CHOLINE), 999.0]
    unknowns = pl.DataFrame({"precursor_mz": precursors}).with_columns(
        identifier=pl.format("u{}", pl.int_range(pl.len())),
        mzs=[43.0542, 57.0699],
        intensities=[1.0, 2.0],
        formula=pl.lit("C8H18O"),
    )
    return pl.concat([library(3), unknowns], how="diagonal")


def ordered(table):
    return table.lazy().sort(pl.all()).collect()


@pytest.fixture
def computed(monkeypatch):
    """How often each SMILES is weighed and described."""
    counts = {"weigh": Counter(), "describe": Counter()}
    for name, count in counts.items():
        compute = getattr(description, name)
        monkeypatch.setattr(description, name, lambda s, c=count, f=compute: c.update(s) or f(s))
    return counts


@pytest.mark.parametrize(
    ("structures", "options"),
    [
        (POOL, {}),
        (POOL, {"adducts": "M+H,M+Na,M+", "max_candidates": 4}),
        (POOL, {"by": "formula", "adducts": "M+H,M+Na"}),
        ({f"u{n}": ETHERS[n : n + 30] for n in range(40)} | {"s001": ESTERS}, {}),
    ],
)
def test_results_do_not_depend_on_partitions_or_tasks(structures, options, monkeypatch):
    options = {"polarity": "positive", **options}
    whole = bb.retrieve(study(), structures, **options)
    monkeypatch.setattr(candidates, "_PAIRS_PER_TASK", 600)
    monkeypatch.setattr("batchbrew.engine.dataset.busy_buckets", lambda engine, size: 3)
    parted = bb.retrieve(study().reverse(), structures, n_partitions=3, n_jobs=1, **options)
    assert whole.candidates.height > 150
    assert ordered(parted.candidates).equals(ordered(whole.candidates))
    assert ordered(parted.problems).equals(ordered(whole.problems))
    assert parted.summary == whole.summary


def test_a_run_has_one_polarity_across_partitions():
    first = pl.int_range(pl.len()) == 0
    spectra = library(8).drop("smiles").with_columns(adduct=pl.when(first).then("adduct"))
    result = bb.retrieve(spectra, POOL, n_partitions=4)
    assert result.problems["problem"].str.contains("like the rest").sum() == spectra.height - 1


@pytest.mark.parametrize("stage", ["describing", "scoring"])
def test_a_killed_job_goes_on_where_it_stopped(stage, tmp_path, monkeypatch):
    (tmp_path / "s.mgf").write_text(as_text(library(2), "mgf"))
    POOL.write_csv(tmp_path / "pool.csv")
    arguments = ["retrieve", tmp_path / "s.mgf", "--candidates", tmp_path / "pool.csv"]
    arguments += ["--partitions", 2, "--work-dir", tmp_path / "work", "--out", tmp_path / "out"]
    save, tasks = "batchbrew.engine.resume.Records.save", []
    with monkeypatch.context() as patch:
        patch.setattr(save, lambda self, task, result: tasks.append(task))
        assert cli(*arguments[:-1], tmp_path / "whole").exit_code == 0
    n_done = next(n for n, task in enumerate(tasks) if task.startswith(stage)) + 1
    kill_after(n_done, *arguments)
    assert not (tmp_path / "out/summary.json").exists()
    assert f"{n_done} finished tasks are reused" in cli(*arguments).stderr
    for name in ("candidates", "problems"):
        resumed, whole = (pl.read_parquet(tmp_path / out / name) for out in ("out", "whole"))
        assert resumed.height
        assert resumed.equals(whole)


def test_without_a_cache_only_candidates_are_described_and_each_once(
    computed, tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.setattr(candidates, "_PAIRS_PER_TASK", 100)
    pool = description.weigh([*ESTERS, *ETHERS]).drop("mass")
    computed["weigh"].clear()
    bb.retrieve(library(9).drop("smiles"), pool, cache_dir=tmp_path / "file", n_jobs=1)
    assert computed == {"weigh": {}, "describe": dict.fromkeys(ESTERS, 1)}


def test_a_formula_is_not_taken_for_another_structure():
    smiles = ["NCC(=O)O", "[2H]C([2H])(N)C(=O)O"]
    pool = pl.DataFrame({"smiles": smiles, "formula": ["C2H6ClNO2", "C2H5NO2"]})
    spectra = library().head(2).drop("smiles")
    spectra = spectra.with_columns(precursor_mz=pl.Series([mass(s) + PROTON for s in smiles]))
    found = bb.retrieve(spectra, pool).candidates
    assert found.sort("spectrum_id")["smiles"].to_list() == smiles
    assert found["mass_error_ppm"].abs().max() < 0.01


@pytest.mark.parametrize("damage", ["file", "row"])
def test_a_damaged_cache_is_mended(damage, tmp_path):
    describe, smiles = StructureCache.at(tmp_path).describe, pl.Series(ESTERS)
    expected = describe(smiles)
    if damage == "file":
        describe.path.write_bytes(b"damaged" * 1000)
    else:
        with sqlite3.connect(describe.path) as database:
            database.execute("UPDATE rows SET data = (SELECT max(data) FROM rows)")
        database.close()
    assert describe(smiles).sort("smiles").equals(expected.sort("smiles"))
    assert describe.n_missing(smiles) == 0


def test_a_small_job_starts_no_process():
    before = psutil.Process().children()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("batchbrew.engine.executors.local.ProcessExecutor", None)
        assert bb.retrieve(library(), POOL, n_partitions=3).candidates.height
    assert psutil.Process().children() == before


@pytest.mark.skipif(usable_cores() < 2, reason="one core gets no processes")
def test_processes_give_what_threads_give(monkeypatch):
    model = bb.train(library(), epochs=1, members=1)
    expected = bb.retrieve(study(), POOL, model=model).candidates
    monkeypatch.setattr(candidates, "_PAIRS_PER_TASK", 600)
    assert bb.retrieve(study(), POOL, model=model).candidates.equals(expected)


def test_processes_count_towards_the_limit(monkeypatch):
    monkeypatch.delenv("BATCHBREW_PROCESS_MB")
    low, high = (Budget.within(limit, 16, False, True) for limit in (10**9, 2 * 10**9))
    assert low.with_processes(16).processes == 0
    assert high.with_processes(16).processes == 2
    assert high.with_processes(16).free < high.free - 600e6


def sd_record(title, tags):
    molecule = Chem.MolFromSmiles(ESTERS[0])
    molecule.SetProp("_Name", title)
    fields = "".join(f"> <{tag}>\n{value}\n\n" for tag, value in tags.items())
    return f"{Chem.MolToMolBlock(molecule)}{fields}$$$$\n"


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("a.csv", f"cid,cmpdname,smiles\n0702,ester,{ESTERS[0]}\n", ("ester", "0702")),
        ("a.csv", f"DTXSID,PREFERRED_NAME,SMILES\nD1,ester,{ESTERS[0]}\n", ("ester", "D1")),
        ("a.csv", f"pubchem_cid,LM_ID,smiles\n7,LM1,{ESTERS[0]}\n", (None, "LM1")),
        ("a.csv", f"iupac_name,name,smiles\nlong,,{ESTERS[0]}\n", ("long", None)),
        ("a.smi", f"SMILES Name\n{ESTERS[0]} an ester\n", ("an ester", None)),
        ("a.smi", f"{ESTERS[0]}\t12\t257.2\n", ("12", None)),
        ("a.smi", f'{ESTERS[0]},"1,2-ester",3\n', ("1,2-ester", None)),
        ("a.smi", f"{ESTERS[0]} |c:1|\n", (None, None)),
        ("a.sdf", sd_record("ester", {}), ("ester", None)),
        ("a.sdf", sd_record("x", {"ChEBI ID": "C:1", "ChEBI Name": "ester"}), ("ester", "C:1")),
    ],
)
def test_names_and_identifiers(name, text, labels, tmp_path):
    (tmp_path / name).write_text(text)
    (row,) = bb.retrieve(library().head(1), tmp_path / name).candidates.to_dicts()
    assert (row.get("name"), row.get("identifier")) == labels
    assert ("name" in row, "identifier" in row) == tuple(label is not None for label in labels)


def test_a_named_row_stands_for_its_candidate():
    pool = pl.DataFrame(
        {"smiles": ["CC(N)C(=O)O", "C[C@H](N)C(=O)O"], "name": [None, "alanine"], "cid": [1, 2]}
    )
    spectrum = library().head(1).with_columns(precursor_mz=90.055)
    for rows in (pool, pool.reverse()):
        found = bb.retrieve(spectrum, rows).candidates
        assert found["smiles", "name", "identifier"].rows() == [(pool["smiles"][1], "alanine", "2")]


@pytest.mark.parametrize(
    ("smiles", "adduct", "mz"),
    [
        ("NCC(=O)O", "[M+H]+", 76.039305),
        ("NCC(=O)O.Cl", "[2M+Na]+", 173.053278),
        ("NCC(=O)O", "[M+2H]2+", 38.523291),
        (CHOLINE, "[M+H]+", 104.106990),
        (CHOLINE, "[M]+", 104.106990),
    ],
)
def test_the_mass_error_is_observed_less_computed(smiles, adduct, mz):
    spectrum = library().head(1).with_columns(adduct=pl.lit(adduct), precursor_mz=mz * (1 + 4e-6))
    found = bb.retrieve(spectrum, pl.DataFrame({"smiles": [smiles]})).candidates
    assert found["mass_error_ppm"].item() == pytest.approx(4, abs=0.03)


def test_one_lookup_serves_standards_and_a_study_without_candidates(tmp_path):
    misfit = pl.when(pl.col("identifier") == "s001").then(500.0).otherwise("precursor_mz")
    inputs = [
        Input.of(library().with_columns(precursor_mz=misfit)),
        Input.of(study().tail(1)),
        Input.of(pl.DataFrame({"smiles": ESTERS[2:5]}), KINDS),
    ]
    with opened(inputs, [], None, {"out": tmp_path, "report": False}) as work:
        lookup, found = Lookup.of(work, inputs[2], Search("mass", 10)), []
        for own, given in [(work.about("library spectrum"), inputs[0]), (work, inputs[1])]:
            spectra = with_truth(own, searchable(own, own.read(given)))
            ions = find_ions(own, spectra, Assumptions.of("positive", None))
            scorer = candidates.Scorer(None, 15)
            scored = candidates.score_candidates(own, ions, lookup, scorer, add_truths=True)
            found.append(scored.collect("Testing"))
        problems = work.finish({}, {}, {})["problems"]
    standards, unknowns = found
    assert (unknowns.height, unknowns.schema) == (0, standards.schema)
    truths = standards.filter("is_correct").sort("spectrum_id")
    assert truths["smiles"].to_list() == [ESTERS[0], *ESTERS[2:]]
    assert truths.filter(~pl.col("is_added"))["smiles"].to_list() == ESTERS[2:5]
    assert set(standards.filter(~pl.col("is_correct"))["smiles"]) == set(ESTERS[2:5])
    assert standards.filter(spectrum_id="s000").height == 4
    lost = problems.filter(problem="skipped: it has no candidates")
    assert lost["kind"].to_list() == ["library spectrum", "spectrum"]
    notes = json.loads((tmp_path / "summary.json").read_text())["notes"]
    assert "1 × library spectrum skipped: it has no candidates ('s001')." in notes
