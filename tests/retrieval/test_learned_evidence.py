"""The fragment model and the analogues: what they learn, and what they must not know."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem.rdMolDescriptors import CalcExactMolWt

import batchbrew as bb
from batchbrew.formats.molecules import structures
from batchbrew.retrieval.evidence.analogues import Analogues
from batchbrew.retrieval.evidence.graphs import MASS_STEPS, graphs_of
from batchbrew.retrieval.evidence.peaks import Peaks, Spectrum, matches
from batchbrew.retrieval.spectra.adducts import HYDROGEN, PROTON, parse_adduct
from batchbrew.retrieval.structures.description import describe, weigh

ADDUCT = parse_adduct("[M+H]+")
PAIRS = list(product(range(1, 15), repeat=2))
AMIDES = [f"{'C' * acid}C(=O)N{'C' * amine}" for acid, amine in PAIRS]


def mass(smiles):
    return CalcExactMolWt(Chem.MolFromSmiles(smiles))


def spectra(smiles=AMIDES):
    """Against the fixed rules, these amides keep the acid's alkyl chain and nothing else."""
    rows = [
        (
            f"s{n}",
            [mass(text[: text.index("C(=O)")]) - 2 * HYDROGEN + PROTON],
            [1.0],
            mass(text) + PROTON,
            text,
        )
        for n, text in enumerate(smiles)
    ]
    names = ["identifier", "mzs", "intensities", "precursor_mz", "smiles"]
    return pl.DataFrame(rows, names, orient="row").with_columns(adduct=pl.lit("[M+H]+"))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return {"cache_dir": tmp_path_factory.mktemp("cache")}


@pytest.fixture(scope="module")
def model(cache):
    return bb.train(spectra(), members=0, **cache)


def ranked(rows, model, cache, pool=AMIDES):
    found = bb.retrieve(rows, pl.DataFrame({"smiles": pool}), model=model, **cache).candidates
    return found.sort("spectrum_id", "candidate_id")


def top_1(candidates, column):
    is_best = pl.col(column) == pl.col(column).max()
    return (
        candidates.group_by("spectrum_id")
        .agg(pl.col("is_correct").filter(is_best).mean())["is_correct"]
        .mean()
    )


def test_the_library_teaches_what_the_rules_get_wrong(model, cache):
    candidates = ranked(spectra(), model, cache)
    assert top_1(candidates, "evidence_likelihood") < 0.2
    assert top_1(candidates, "evidence_learned") > 0.9
    assert not candidates["in_training"].any()


def test_a_molecule_is_scored_as_if_the_library_had_another_spectrum_of_it(model, cache):
    is_own = pl.col("smiles") == AMIDES[90]
    changed = spectra().with_columns(pl.when(is_own).then([58.0651]).otherwise("mzs").alias("mzs"))
    other = bb.train(changed, members=0, **cache)
    assert other.digest() != model.digest()
    first, second = (ranked(spectra().filter(is_own), each, cache) for each in (model, other))
    assert first["evidence_learned"].equals(second["evidence_learned"])
    assert np.allclose(first["evidence_analogues"], second["evidence_analogues"], atol=1e-3)


def test_swapped_spectra_rank_at_chance(model, cache):
    rows = spectra().with_columns(
        pl.col("mzs").shuffle(seed=0).over(pl.col("precursor_mz").round(2))
    )
    candidates = ranked(rows, model, cache)
    chance = (1 / candidates.group_by("spectrum_id").len()["len"]).mean()
    assert top_1(candidates, "score") == pytest.approx(chance, abs=0.07)


def test_scores_do_not_depend_on_how_atoms_are_written(model, cache):
    rewritten = [Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(s), 1, 7)[0] for s in AMIDES]
    first, second = (ranked(spectra()[::9], model, cache, pool) for pool in (AMIDES, rewritten))
    assert np.allclose(first["score"], second["score"], atol=1e-4)


def test_ions_that_the_library_lacks_are_scored_by_the_rules(model, cache):
    anions = spectra()[::9].with_columns(
        pl.col("precursor_mz", "mzs") - 2 * PROTON, adduct=pl.lit("[M-H]-")
    )
    candidates = ranked(anions, model, cache)
    assert candidates["evidence_likelihood"].max() > 0
    assert candidates["evidence_learned"].equals(
        candidates["evidence_likelihood"], check_names=False
    )
    assert (candidates["evidence_analogues"] == 0).all()


def test_a_stored_model_scores_alike(model, cache, tmp_path):
    bb.train(spectra().reverse(), members=0, out=tmp_path, n_partitions=3, **cache)
    assert ranked(spectra()[::9], tmp_path, cache).equals(ranked(spectra()[::9], model, cache))


def test_leaving_analogues_out_equals_fitting_without_them():
    random = np.random.default_rng(0)
    smiles = AMIDES[::3]
    masses, graphs = np.array([mass(s) for s in smiles]), describe(smiles)["graph"].to_numpy()
    known = [
        Spectrum(random.choice(np.arange(30.0, 60), 6, False), random.random(6), m + PROTON, ADDUCT)
        for m in masses
    ]
    nominal = round(masses[30])
    others = np.flatnonzero(abs(masses - nominal) > 2)
    whole = Analogues.fit(graphs_of(graphs), masses, known)
    part = Analogues.fit(graphs_of(graphs[others]), masses[others], [known[n] for n in others])
    vars(part)["_place_weights"] = whole._place_weights
    found = [
        a.resemblance(a.blends(known[30:31]), graphs_of(graphs[:9]), nominal, nominal + 1)
        for a in (whole, part)
    ]
    assert abs(found[0]).max() > 0.1
    assert np.allclose(*found, atol=1e-3)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 40), max_size=12), st.lists(st.integers(0, 40), max_size=12))
def test_matches_are_all_pairs_within_the_tolerance(peak_steps, fragment_steps):
    def near(steps):
        return np.array([100 + step // 8 * HYDROGEN + step % 8 * 0.0011 for step in steps])

    peaks = Peaks.of(
        [Spectrum(near(peak_steps) + PROTON, np.ones(len(peak_steps)), 500, ADDUCT)], 15
    )
    masses = near(fragment_steps)
    found = matches(np.round(masses * MASS_STEPS).astype(np.int64), peaks.targets())
    assert sorted(zip(found.fragments, found.shifts, found.peaks, strict=True)) == [
        (fragment, shift, peak)
        for fragment, shift, peak in product(range(len(masses)), range(7), range(len(peak_steps)))
        if abs(masses[fragment] + (shift - 3) * HYDROGEN - peaks.masses[peak]) < 0.003
    ]


ODD = [
    *(
        "C[N](=O)=O",
        "[NH3]->[Pt](<-[NH3])(Cl)Cl",
        "C~C",
        "C[N](C)(C)[Fe]",
        "c1ccnc1",
        "[2H]C",
        "[H][H]",
    ),
    *(
        "[CH3]",
        "C1.C1",
        "[Na+]",
        "",
        "C1=CC=CN1",
        "C/C=C/[C@H](N)O",
        "C12C3C4C1C5C2C3C45",
        "C" * 201,
    ),
]


def test_quick_parsing_equals_rdkits_own(monkeypatch):
    quick = describe(ODD), weigh(ODD)
    monkeypatch.setattr(structures, "parse_quickly", lambda text, _: structures.parse_smiles(text))
    assert quick[0].equals(describe(ODD))
    assert (
        quick[1]
        .with_columns(pl.col("mass").round(8))
        .equals(weigh(ODD).with_columns(pl.col("mass").round(8)))
    )


def test_odd_structures_get_finite_scores(model, cache):
    candidates = bb.retrieve(spectra()[50], {"s50": ODD}, model=model, **cache).candidates
    assert candidates.height >= 10
    assert candidates["score"].is_finite().all()
