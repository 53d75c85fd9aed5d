"""MS-DIAL's exports, which count their peaks and state an adduct for every feature."""

import polars as pl
import pytest
from study_files import block, read_spectra

import batchbrew as bb
from batchbrew.formats.molecules.peak_lists import FAULT

GLYCINE = "NCC(=O)O"
PEAKS = "30.0338\t80\n48.0444\t20\n"


def mgf_5(mz=76.0393, adduct="[M+H]+", count="Num Peaks: 2", peaks=PEAKS):
    title = "Unknown|ID=7|RT=2.1||PEAKID=7|ISOTOPE=M+0"
    fields = f"TITLE={title};PEPMASS={mz};ION={adduct};CHARGE=1{adduct[-1]};RTINMINUTES=2.1"
    return block(f"{fields};{count}", peaks)


def msp_5(mz, adduct, smiles=""):
    return (
        f"NAME: Unknown|ID=7\nPRECURSORMZ: {mz}\nPRECURSORTYPE: {adduct}\nINCHIKEY: \n"
        f"SMILES: {smiles}\nCOMMENT: |PEAKID=7|ISOTOPE=M+0\nNum Peaks: 2\n{PEAKS}\n"
    )


def mgf_4(mz, adduct):
    """Its charge is positive in either polarity."""
    return block(f"SCANS=7;PEPMASS={mz};MSLEVEL=2;CHARGE=1+;RTINMINUTES=2.1;ION={adduct}", PEAKS)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / ("s.mgf" if text.startswith("BEGIN") else "s.msp")
        path.write_text(text, newline="\r\n")
        return path

    return save


@pytest.fixture
def adducts_found(saved, tmp_path):
    def search(text, adducts="M+H,M+Na,M-H,M+Cl,M+H+Na"):
        structures = pl.DataFrame({"smiles": [GLYCINE]})
        result = bb.retrieve(saved(text), structures, adducts=adducts, cache_dir=tmp_path / "cache")
        return result.candidates.collect()["adduct"].to_list()

    return search


def test_an_mgf_may_count_its_peaks(saved):
    records = [
        mgf_5(),
        mgf_5(count="Num Peaks: 0", peaks=""),
        mgf_5(peaks='30.0338\t80\t"CH4N 1"\n48.0444\t20\t"?"\n'),
        mgf_5(count="NUM_PEAKS=9"),
    ]
    spectra, faulty = read_spectra(saved("".join(records)))
    assert spectra["intensities"].to_list() == [[80, 20], [], [80, 20], [80, 20]]
    assert spectra["feature_id", "retention_time"].unique().rows() == [("7", 2.1)]
    assert faulty.is_empty()


@pytest.mark.parametrize(
    ("count", "fault"),
    [
        ("Num Peaks: 3", "number of peaks"),
        ("Num Peaks: 0", "number of peaks"),
        ("Num Peaks: 230.0338 80", "neither a field nor a peak"),
        ("Num Peaks: 2;Error: disk full", "neither a field nor a peak"),
    ],
)
def test_a_count_does_not_excuse_damage(count, fault, saved):
    spectra, faulty = read_spectra(saved(mgf_5() + mgf_5(count=count) + mgf_5()))
    assert spectra.height == 2
    assert fault in faulty[FAULT].item()


@pytest.mark.parametrize("export", [mgf_5, msp_5, mgf_4])
def test_a_placeholder_gives_only_polarity_and_charge(export, adducts_found):
    ions = [(76.0393, "[M+H]+"), (98.0212, "[M+H]+"), (110.0014, "[M-H]-"), (49.5142, "[M+2H]2+")]
    found = adducts_found("".join(export(*ion) for ion in ions))
    assert sorted(found) == ["[M+Cl]-", "[M+H+Na]2+", "[M+H]+", "[M+Na]+"]


@pytest.mark.parametrize(
    "text",
    [
        mgf_5(98.0212, "[M+K]+") + mgf_5(),
        msp_5(98.0212, "[M+H]+", GLYCINE) + msp_5(76.0393, "[M+H]+"),
        block("FEATURE_ID=1;SCANS=1;PEPMASS=98.0212;RTINSECONDS=9;ION=[M+H]+") + mgf_5(),
    ],
    ids=["found by MS-DIAL", "of a known structure", "from mzmine"],
)
def test_other_adducts_are_taken_as_true(text, adducts_found):
    assert adducts_found(text) == ["[M+H]+"]


def test_references_keep_their_adducts(saved):
    assert read_spectra(saved(msp_5(76.0393, "[M+H]+")))[0]["adduct"].item() == "[M+H]+"
