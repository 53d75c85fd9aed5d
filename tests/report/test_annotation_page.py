"""The page of `annotate`, and the words for groups and shifts."""

import sys

import polars as pl
import pytest

import batchbrew as bb
from batchbrew.formats.molecules import structures
from batchbrew.report import render_report
from batchbrew.report.annotation import headline
from batchbrew.simulate import candidate_table

CAFFEINE = {
    "run": "liver",
    "feature_id": "17",
    "level": "library",
    "qvalue": 0.004,
    "name": "Caffeine",
    "smiles": "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "formula": "C8H10N4O2",
    "adduct": "[M+H]+",
    "precursor_mz": 195.0877,
    "retention_time": 3.2,
    "mass_error_ppm": -1.24,
    "peaks": [[138.066, 100.0, True], [110.071, 30.0, True], [91.0, 8.0, False]],
}


def summary(*best, sets=None):
    return {
        "job": "annotate",
        "fdr": 0.05,
        "n_features": 2000,
        "n_runs": 3,
        "levels": {"library": 300, "structure": 20, "formula": 900, "unknown": 780},
        "n_molecules": 111,
        "best": list(best),
        "library": None,
        "sets": {"positive": sets} if sets else {},
        "notes": [],
    }


def page(*best, sets=None):
    return render_report(summary(*best, sets=sets)).decode()


def test_the_answer_comes_first_and_the_best_are_drawn():
    pytest.importorskip("rdkit")
    answer, molecules = headline(summary()).splitlines()
    assert answer == (
        "Annotated 1,220 of 2,000 features in 3 runs at 5% FDR: 300 by the library, 20 by "
        "structure and 900 by formula."
    )
    html = page(CAFFEINE)
    assert f"<h1>{answer}</h1>" in html
    assert molecules in html
    assert html.count('class="explained"') == 2
    assert html.count('class="other"') == 1
    assert html.count("class='bond-") >= 15
    assert "http" not in html


def test_the_page_needs_neither_rdkit_nor_any_value(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit.RDLogger", None)
    structures.rdkit.cache_clear()
    html = page(CAFFEINE, dict.fromkeys(CAFFEINE), CAFFEINE | {"peaks": [[50.0, 0.0, True]]})
    assert 'class="structure"' not in html
    assert CAFFEINE["smiles"] in html
    assert html.count('class="spectrum"') == 1
    assert "None" not in html


@pytest.mark.parametrize("smiles", ["C1CC<b>", "CC |$<b>;$|"])
def test_text_stays_text(smiles):
    texts = dict.fromkeys(["run", "feature_id", "name", "formula", "adduct"], "<b>")
    html = page(CAFFEINE | texts | {"smiles": smiles})
    assert "<b>" not in html
    assert "&lt;b&gt;" in html


def test_groups_are_labelled_by_their_ranges():
    known = candidate_table(600, list_length=4)
    calibration = bb.calibrate(known, condition_on="precursor_mz")
    result = calibration.predict(known)
    labels = result.summary["group_labels"]
    assert [group["label"] for group in calibration.summary["groups"]] == labels
    assert [group["label"] for group in result.metrics["groups"]] == labels
    spectra = result.spectra.join(known["spectrum_id", "precursor_mz"].unique(), on="spectrum_id")
    assert len(labels) > 2
    for (group,), members in spectra.group_by("group"):
        name, low, _, high = labels[group].split()
        masses = members["precursor_mz"]
        assert name == "precursor_mz"
        assert (float(low), float(high)) == pytest.approx((masses.min(), masses.max()), abs=10)
    for html in (render_report(s).decode() for s in (calibration.summary, result.summary)):
        assert all(label in html for label in labels)


def test_categories_and_several_variables_are_labelled():
    kind = pl.when(pl.col("precursor_mz") < 500).then(pl.lit("light")).otherwise(pl.lit("heavy"))
    known = candidate_table(600, list_length=4).with_columns(kind=kind)
    one, two = (
        [group["label"] for group in bb.calibrate(known, condition_on=names).summary["groups"]]
        for names in (["kind"], ["kind", "n_candidates"])
    )
    assert sorted(one) == ["kind 'heavy'", "kind 'light'"]
    assert all(label.startswith("kind ") and "; n_candidates " in label for label in two)


def test_a_shift_names_its_variable():
    calibration = bb.calibrate(candidate_table(800, list_length=4))
    new = candidate_table(800, list_length=4, seed=1).drop("is_correct")
    assert calibration.predict(new).summary["shift"]["variables"] == []
    shifted = calibration.predict(new.with_columns(pl.col("precursor_mz") + 300)).summary
    assert shifted["shift"]["variables"] == ["precursor_mz"]
    assert any("calibration set in precursor_mz (" in note for note in shifted["notes"])
    for html in (render_report(shifted).decode(), page(sets=shifted)):
        assert "They differ in precursor_mz." in html
        assert shifted["group_labels"][0] in html


def test_a_summary_of_the_first_release_renders():
    known = candidate_table(600, list_length=4)
    calibration = bb.calibrate(known)
    later = ("label", "group_labels", "variables", "formulas_accepted", "molecules_accepted")
    later += ("absent_share", "assumed_absent_share", "measured")

    def older(value):
        if isinstance(value, dict):
            return {name: older(each) for name, each in value.items() if name not in later}
        return list(map(older, value)) if isinstance(value, list) else value

    assert b"<td" in render_report(older(calibration.summary))
    for table in (known, known.drop("is_correct")):
        assert b"pass 10% FDR" in render_report(older(calibration.predict(table).summary))
