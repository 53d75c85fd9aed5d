"""Library search: its similarities, its choice of entries and its q-values."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.job import start_job
from batchbrew.engine.resume import Records
from batchbrew.formats.io.sources import find_sources
from batchbrew.retrieval.library import search_library

ms_entropy = pytest.importorskip("ms_entropy")
pytest.importorskip("rdkit")


def table(spectra, prefix="s", **columns):
    """From (truth, precursor m/z, m/z values, intensities)."""
    schema = {"truth": pl.String, "precursor_mz": pl.Float64}
    schema |= dict.fromkeys(("mzs", "intensities"), pl.List(pl.Float64))
    rows = pl.DataFrame([(*s[:2], list(s[2]), list(s[3])) for s in spectra], schema, orient="row")
    empty = dict.fromkeys(("adduct", "instrument", "smiles", "inchikey", "formula"), pl.lit(None))
    ids = prefix + pl.int_range(pl.len()).cast(pl.String)
    rows = rows.with_columns(
        run=pl.lit("a"), spectrum_id=ids, name="truth", is_negative=False, **empty
    )
    return rows.with_columns(**columns)


def search(study, library, standards=None, pieces=1, sources=(), **options):
    with start_job(options, sources, [], recipe=tuple) as job:

        def dataset(rows):
            parts = [rows.gather_every(pieces, offset) for offset in range(pieces)]
            return Dataset.of(job.engine, [job.engine.store.put(part) for part in parts])

        known = None if standards is None else dataset(standards)
        hits, summary = search_library(dataset(study), dataset(library), known, 10, 15, 0)
        found = hits.collect("Hits")
    truths = study.select("spectrum_id", own="truth")
    return found.join(truths, "spectrum_id").sort("spectrum_id"), summary


def molecules(rng, n_families, n_isomers):
    """Isomers draw on their family's fragments, some so alike that no spectrum parts them."""
    found = []
    for family in range(n_families):
        fragments = np.sort(rng.choice(np.arange(50, 200, 0.25), 30, replace=False))
        shared = rng.normal(0, 2, 30)
        for isomer in range(n_isomers):
            likeness = rng.uniform(0, 1) ** 0.5
            own = np.where(
                rng.random(30) < likeness, fragments, fragments + rng.integers(1, 4, 30) / 16
            )
            logs = likeness * shared + np.sqrt(1 - likeness**2) * rng.normal(0, 2, 30)
            found.append((f"{family}-{isomer}", 220.0 + family, own, np.exp(logs)))
    return found


def measured(rng, spectra, noise=0.7):
    return [(*s[:3], s[3] * rng.lognormal(0, noise, len(s[3]))) for s in spectra]


def passed(hits):
    accepted = hits.filter(pl.col("qvalue") <= 0.1)
    return accepted.height, (accepted["truth"] != accepted["own"]).sum()


def test_similarities_are_those_of_the_package():
    rng = np.random.default_rng(0)
    known = molecules(rng, 40, 5)
    asked = measured(rng, known[::3])
    hits, _ = search(table(asked), table(known, "l"))
    index = ms_entropy.FlashEntropySearch(mz_index_step=0.01)
    listed = [{"id": s[0], "precursor_mz": s[1], "peaks": np.column_stack(s[2:])} for s in known]
    listed = index.build_index(listed)
    assert hits.height == len(asked)
    for hit in hits.iter_rows(named=True):
        _, precursor, *peaks = asked[int(hit["spectrum_id"][1:])]
        cleaned = index.clean_spectrum_for_search(precursor, np.column_stack(peaks))
        scores, counts = index.identity_search(
            precursor, cleaned, 0.01, 0.003, output_matched_peak_number=True
        )
        assert hit["similarity"] == pytest.approx(scores.max(), abs=1e-5)
        assert hit["truth"] == listed[scores.argmax()]["id"]
        assert hit["n_matched_peaks"] == len(hit["matched_mzs"]) == counts[scores.argmax()]


ONE = ("x", 300.0, [100.0, 150.0, 300.0], [1.0, 2.0, 9.0])


def test_a_hit_describes_its_entry():
    study = table([("x", 300.0015, [80.0, 100.002, 150.004, 300.0], [1.0] * 4)])
    hits, _ = search(study, table([ONE], "l", adduct=pl.lit("[M+H]+")))
    hit = hits.row(0, named=True)
    assert (hit["library_id"], hit["name"], hit["adduct"]) == ("l0", "x", "[M+H]+")
    assert hit["mass_error_ppm"] == pytest.approx(5)
    assert hit["matched_mzs"] == pytest.approx([100.002])


@pytest.mark.parametrize(
    ("change", "n_hits"),
    [
        ({"precursor_mz": 300.0029}, 1),
        ({"precursor_mz": 300.0031}, 0),
        ({"is_negative": True}, 0),
        ({"adduct": pl.lit("M+H")}, 1),
        ({"adduct": pl.lit("[M]+")}, 1),
        ({"adduct": pl.lit("unknown")}, 1),
        ({"adduct": pl.lit("[M+Na]+")}, 0),
        ({"adduct": pl.lit("[2M+H]+")}, 0),
        ({"mzs": [90.0, 140.0, 300.0]}, 0),
        ({"intensities": [0.0, 0.0, 0.0]}, 0),
        ({"intensities": [np.nan, 1.0, 1.0]}, 1),
        ({"mzs": [], "intensities": []}, 0),
    ],
)
def test_which_spectra_match(change, n_hits):
    hits, summary = search(table([ONE], **change), table([ONE], adduct=pl.lit("[M+H]+")))
    assert hits.height == summary["n_hits"] == n_hits


def test_empty_input_gives_no_hits():
    for study, library in ([], [ONE]), ([ONE], []):
        hits, summary = search(table(study), table(library))
        assert hits.is_empty()
        assert "No spectrum" in summary["notes"][-1]


def test_results_do_not_depend_on_order_or_partitions(monkeypatch):
    rng = np.random.default_rng(1)
    known = molecules(rng, 60, 6)
    known = [(s[0], 300 + s[1] / 1000, *s[2:]) for s in known]  # every window spans a cut
    twins = [(f"twin of {s[0]}", *s[1:]) for s in known[::7]]
    inputs = table(measured(rng, known)), table(known[::2] + twins, "l"), table(known[::9])
    expected, summary = search(*inputs)
    monkeypatch.setattr("batchbrew.retrieval.library.search.busy_buckets", lambda *_: 23)
    found, other = search(*(rows.reverse() for rows in inputs), pieces=3, n_jobs=2)
    assert_frame_equal(found, expected, check_exact=True)
    assert other == summary


@pytest.mark.parametrize("n_isomers", [2, 5, 20])
@pytest.mark.parametrize("absent", [0.2, 0.5, 0.9, 1.0])
def test_the_error_holds_whatever_share_is_absent(absent, n_isomers):
    errors, counts = [], []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        known = molecules(rng, 1200 // n_isomers, n_isomers)
        is_listed = rng.random(len(known)) < 0.6
        odds = np.where(is_listed, 1 - absent, 1.5 * absent)
        asked = [
            s
            for s, kept in zip(known, rng.random(len(known)) < odds / odds.max(), strict=True)
            if kept
        ]
        listed = [s for s, kept in zip(known, is_listed, strict=True) if kept]
        n, n_wrong = passed(search(table(measured(rng, asked)), table(listed, "l"))[0])
        errors.append(n_wrong / max(n, 1))
        counts.append(n / len(asked))
    assert np.mean(errors) <= 0.1
    assert np.mean(counts) >= 0.6 * (1 - absent) or absent > 0.5


def test_exact_matches_pass_only_if_the_library_is_large_enough():
    known = molecules(np.random.default_rng(2), 500, 1)
    hits, summary = search(table(known[:5]), table(known))
    assert passed(hits) == (5, 0)
    hits, summary = search(table(known[:5] * 40), table(known[:5]))
    assert passed(hits) == (0, 0)
    assert "only 5 molecules" in summary["notes"][0]


def test_isomers_with_one_spectrum_do_not_pass_or_hold_others_back():
    known = molecules(np.random.default_rng(3), 300, 1)
    twins = [(f"twin of {s[0]}", *s[1:]) for s in known[:10]]
    hits, _ = search(table(known), table(known + twins))
    has_twin = pl.col("own").is_in([s[0] for s in known[:10]])
    assert hits.filter(has_twin)["qvalue"].min() > 0.1
    assert hits.filter(~has_twin)["qvalue"].max() <= 0.1


def test_standards_show_look_alikes_that_the_library_lacks():
    known = molecules(np.random.default_rng(4), 400, 1)
    alike = [(f"isomer of {s[0]}", *s[1:]) for s in known]
    hits, summary = search(table(alike[:200]), table(known), table(alike[200:]))
    assert summary["null_molecules"] == {"standards": 200}
    assert passed(hits) == (0, 0)


def test_an_interrupted_search_goes_on(tmp_path, monkeypatch):
    rng = np.random.default_rng(5)
    known = molecules(rng, 100, 3)
    inputs = table(measured(rng, known)), table(known[::2], "l")
    inputs[0].write_parquet(path := tmp_path / "study.parquet")
    options = {"out": tmp_path / "out", "sources": find_sources(path), "n_jobs": 1}
    options |= {"work_dir": tmp_path / "work"}
    monkeypatch.setattr("batchbrew.retrieval.library.search.busy_buckets", lambda *_: 4)
    save, saved = Records.save, []

    def save_then_stop(records, task, result):
        save(records, task, result)
        saved.append(task)
        if task == "searching-the-library-3-1":
            raise KeyboardInterrupt

    monkeypatch.setattr(Records, "save", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        search(*inputs, **options)
    assert_frame_equal(search(*inputs, **options)[0], search(*inputs)[0])
    assert len(saved) == len(set(saved))
