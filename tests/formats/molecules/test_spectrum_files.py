"""Spectra and structures as programs write them, and the mass at which each is searched."""

import gzip
import re

import polars as pl
import pytest
from helpers import cli
from rdkit import Chem
from study_files import read_spectra

import batchbrew as bb
from batchbrew.retrieval.spectra.adducts import parse_adduct
from batchbrew.simulate import candidate_table

GLYCINE, CHOLINE, AMINOPENTANOL = "NCC(=O)O", "C[N+](C)(C)CCO", "NCCCCCO"
DEHYDROGLYCINE = "N=CC(=O)O"  # its [M+H]+ is 15 ppm from glycine's [M-H]-
PEAKS = "30.0338 80\n48.0444 20.5\n"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def saved(text, name="s.mgf"):
    with open(name, "w") as file:
        file.write(text)
    return name


def block(fields, peaks=PEAKS):
    return "BEGIN IONS\n" + fields.replace("|", "\n") + f"\n{peaks}END IONS\n"


def searched(text, smiles=(GLYCINE,), name="s.mgf", **options):
    """The candidates and the problems."""
    candidates = smiles if isinstance(smiles, dict) else pl.DataFrame({"smiles": smiles})
    result = bb.retrieve(saved(text, name), candidates, **options)
    found = result.candidates.select("spectrum_id", "smiles", "adduct").collect()
    return sorted(found.rows()), result.problems.select("item", "problem").collect().rows()


@pytest.mark.parametrize(
    ("spellings", "mz"),
    [
        ("[M+OAc]- [M+Ac]- M+Ac-H [M+Hac-H]- M+CH3COO [M+Oac]- [M-H+AcOH]1-", 159.01385),
        ("M+FA-H [M+FA]- [M+HCOO]- M+HCOOH-H [M+CH2O2-H]-", 144.99820),
        ("M+2Na-H [M-H+2Na]+ [M+2Na-H]", 144.97116),
        ("M+Na-2H [M+Na-2H]-", 120.97467),
        ("M+2H [M+2H]++ [M+2H]+2 M+2H2+ [M+H+H]2+", 51.00728),
        ("M-2H [M-2H]-- [M\u22122H]2\u2212", 48.99272),
        ("M+NH4+ (M+NH4)+ [M+H3N+H]+", 118.03383),
        ("M+ACN+H [M+AcN+H]+ [M+CH3CN+H]+", 142.03383),
        ("[M+IsoProp+H]+", 161.06479),
        ("[M+DMSO+H]+", 179.02121),
        ("M+TFA-H [M+TFA]-", 212.98559),
        ("M+ [M]+* [Cat]+", 99.99945),
        ("M+Ca [M+Ca]2+", 69.98075),
    ],
)
def test_spellings_of_an_adduct(spellings, mz):
    for spelling in spellings.split():
        adduct = parse_adduct(spelling)
        assert adduct.neutral_mass(mz) == pytest.approx(100, abs=1e-4), spelling
        assert parse_adduct(adduct.name()) == adduct


@pytest.mark.parametrize(
    ("text", "adduct"),
    [
        (block("PEPMASS=98.0212|CHARGE=1+|ION=[M+Na]+"), "[M+Na]+"),
        (block("PEPMASS=98.0212|CHARGE=1|SCANS=1|NAME=Glycine M+Na"), "[M+Na]+"),
        (block("PEPMASS=110.0014|CHARGE=1|SCANS=1|NAME=Glycine M+Cl"), "[M+Cl]-"),
        (block("PEPMASS=76.0393|CHARGE=+1|SCANS=1|NAME=Antibiotic M-GTF"), "[M+H]+"),
        (block("PEPMASS=38.5233|CHARGE=2+"), "[M+2H]2+"),
        (block("PEPMASS=38.5233|ION=[M+?]2+"), "[M+2H]2+"),
        (block("PEPMASS=-74.0248"), "[M-H]-"),
        (block("PEPMASS=74.0248- 1000"), "[M-H]-"),
        (block("PEPMASS=74.0248 1000 1-"), "[M-H]-"),
        (block("PEPMASS=74,0248|CHARGE=1+|POLARITY=NEG"), "[M-H]-"),
        (block("PEPMASS=74.0248|ION=Negative"), "[M-H]-"),
        ("CHARGE=1-\n" + block("PEPMASS=74.0248"), "[M-H]-"),
        ("CHARGE=1-\n" + block("PEPMASS=76.0393|CHARGE=1+"), "[M+H]+"),
    ],
)
def test_the_ion_is_read_wherever_it_is_stated(text, adduct):
    found, problems = searched(text, [GLYCINE, DEHYDROGLYCINE])
    assert found == [("1", GLYCINE, adduct)]
    assert not any("polarity" in problem for _, problem in problems)


def test_a_polarity_without_support_is_refused():
    text, both = block("PEPMASS=74.0242|CHARGE=1"), [GLYCINE, DEHYDROGLYCINE]
    for smiles in (both, [CHOLINE]):
        with pytest.raises(bb.InputError, match='polarity="negative"'):
            searched(text, smiles)
    assert searched(text, both, polarity="negative")[0] == [("1", GLYCINE, "[M-H]-")]
    assert searched(text, both, adducts=["M+H"])[0] == [("1", DEHYDROGLYCINE, "[M+H]+")]
    command = ["retrieve", "s.mgf", "--candidates", saved("\n".join(both), "s.smi"), "--out", "o"]
    assert "--polarity negative" in cli(*command).stderr
    assert cli(*command, "--polarity", "negative", "--adducts", "M-H,M+Cl").exit_code == 0


@pytest.mark.parametrize(
    ("text", "smiles", "reason"),
    [
        (block(f"PEPMASS=74.0248|SMILES={GLYCINE}"), [GLYCINE], "fits its structure"),
        (block("PEPMASS=74.0248") + block("PEPMASS=9|ION=M-H"), [GLYCINE], "rest of its file"),
        (
            block("PEPMASS=74.0248|CHARGE=1+") + block("PEPMASS=9|CHARGE=1+|ION=M-H"),
            [GLYCINE],
            "rest of",
        ),
        (block("PEPMASS=74.0248"), [GLYCINE], "in the other polarity"),
        (block("PEPMASS=74.0248"), {"1": [GLYCINE]}, "in the other polarity"),
    ],
)
def test_an_inferred_polarity_is_listed_with_its_reason(text, smiles, reason):
    found, problems = searched(text, smiles)
    assert found == [("1", GLYCINE, "[M-H]-")]
    assert any("taken as negative" in problem and reason in problem for _, problem in problems)


@pytest.mark.parametrize("is_listed", [False, True])
def test_several_adducts_give_one_list(is_listed):
    text = block("TITLE=a|PEPMASS=98.0212") + block("TITLE=b|PEPMASS=76.0393|ION=[M+H]+")
    other = "O=C1C=CC(=O)N1"
    smiles = {"a": [GLYCINE, other], "b": [GLYCINE]} if is_listed else [GLYCINE, other]
    options = {"adducts": "[M+H]+,[M+Na]+", "ppm": 30}
    assert searched(text, smiles, **options)[0] == [
        ("a", GLYCINE, "[M+Na]+"),
        ("a", other, "[M+H]+"),
        ("b", GLYCINE, "[M+H]+"),
    ]
    assert len(searched(text, smiles, max_candidates=1, **options)[0]) == 2


def test_a_cation_is_found_at_its_own_mass():
    ions = ["104.1070|CHARGE=1+", "104.1070|ION=[M]+", "105.1148|ION=[M+H]+"]
    text = "".join(block(f"PEPMASS={ion}") for ion in ions)
    assert searched(text, [CHOLINE, AMINOPENTANOL], ppm=2)[0] == [
        ("1", CHOLINE, "[M]+"),
        ("1", AMINOPENTANOL, "[M+H]+"),
        ("2", CHOLINE, "[M]+"),
    ]


def test_a_standard_that_contradicts_its_precursor_is_listed():
    text = "".join(block(f"PEPMASS=76.0393|ION=M+H|SMILES={s}") for s in (GLYCINE, CHOLINE))
    assert searched(text)[1] == [("s: 2", "has a structure that contradicts its precursor")]


def test_ms1_blocks_are_skipped():
    text = "".join(block(f"FEATURE_ID=7|PEPMASS=76.0393|ION=M+H|MSLEVEL={n}") for n in (1, 2))
    assert searched(text) == (
        [("7", GLYCINE, "[M+H]+")],
        [("s: 7#1", "skipped: it is an MS1 spectrum")],
    )


def test_a_split_keeps_polarity_and_charge():
    text = "".join(
        block(f"PEPMASS=36.5087|CHARGE=2-|SMILES={GLYCINE}", f"{20 + n} 1\n") for n in range(40)
    )
    bb.split(saved(text), scenario="S1", out="folds")
    found = bb.retrieve("folds/spectra", pl.DataFrame({"smiles": [GLYCINE]})).candidates.collect()
    assert found["adduct"].to_list() == ["[M-2H]2-"] * 40


def msp(peaks=PEAKS, fields="", name="a"):
    return f"Name: {name}\nPrecursorMZ: 76.0393\nIon_mode: P\n{fields}Num Peaks: 2\n{peaks}\n"


@pytest.mark.parametrize(
    "text",
    [
        msp("Comment: later\n" + PEAKS),
        msp("30.0338:80 48.0444:20.5\n"),
        msp("(30.0338 80) ( 48.0444, 20.5)\n"),
        msp("30.0338 80 48.0444 20.5\n"),
        msp("30.0338 80; 48.0444 20.5;\n"),
        msp("30.0338,80\n48.0444, 20.5\n"),
        msp("30,0338\t80\n48,0444\t20,5\n"),
        msp('30.0338 8e1 "a; 1 2"\n48.0444 20.5 1 0\n'),
        msp(fields='Comments: "one\nand two"\n'),
        msp(fields='Comments: "one\n2 3 and four"\n'),
        msp().replace("\n", "\n\n"),
        "MS:1009003|Name = a\nMS:1000744|Selected Ion m/z = 76.0393\nMS:1000073|Electrospray ionization\n"
        f"MS:1000130|Positive scan\nMS:1009006|number of peaks = 2\n{PEAKS}",
    ],
)
def test_msp_dialects(text):
    spectra, faulty = read_spectra(saved(text * 2, "s.msp"))
    expected = (76.0393, "positive", [30.0338, 48.0444], [80, 20.5])
    assert spectra["precursor_mz", "ionmode", "mzs", "intensities"].rows() == [expected] * 2
    assert faulty.is_empty()


def test_decimal_commas_in_a_table():
    text = "precursor_mz\tmzs\tintensities\n76,0393\t30,0338 48,0444\t80 20,5\n"
    spectra, _ = read_spectra(saved(text, "s.tsv"))
    assert spectra["precursor_mz", "mzs", "intensities"].rows() == [
        (76.0393, [30.0338, 48.0444], [80, 20.5])
    ]


def test_an_empty_structure_file_is_named():
    with pytest.raises(bb.InputError, match=r"No structure.*c\.smi"):
        bb.retrieve(saved(GOOD), saved("SMILES\n", "c.smi"))


def test_a_smiles_among_the_comments():
    text = msp(fields=f'Comments: "cas=1" "SMILES={GLYCINE}" "computed SMILES=C"\n')
    assert read_spectra(saved(text, "s.msp"))[0]["smiles"][0] == GLYCINE


GOOD = block("PEPMASS=76.0393|CHARGE=1+")


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("s.mgf", GOOD.replace("END IONS\n", "")),
        ("s.mgf", GOOD.replace("BEGIN IONS\n", "")),
        ("s.mgf", GOOD.replace("76.0393", "76.x393")),
        ("s.mgf", GOOD.replace(" 80", "")),
        ("s.mgf", GOOD.replace(" 80", " 8x")),
        ("s.mgf", GOOD.replace(" 80", " 1,080")),
        ("s.mgf", GOOD.replace("30.0338 80", "30,0338 1.080,5")),
        ("s.mgf", GOOD.replace("76.0393", "1,076.0393")),
        ("s.msp", msp("30.0338 80\n")),
        ("s.msp", msp(PEAKS + "oops\n")),
        ("s.msp", "Name: a\nPrecursorMZ: 99\n\n"),
    ],
)
def test_one_bad_record_is_listed_and_skipped(name, bad):
    good = GOOD if name == "s.mgf" else msp()
    found, problems = searched(good + bad + good, name=name)
    assert [spectrum[-1] for spectrum, *_ in found] == ["1", "3"]
    assert sum(problem.startswith("skipped") for _, problem in problems) == 1


MOL = Chem.MolToMolBlock(Chem.MolFromSmiles(GLYCINE))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.csv", f"id,canonical_smiles\n1,{GLYCINE}\n2,C(\n"),
        ("c.tsv", f"IsomericSMILES\tExactMass\n{GLYCINE}\t75.03\nC(\tunknown\n"),
        ("c.smi", f"SMILES Name\n{GLYCINE} amino acetic acid\n\nC(\tbad\n"),
        ("c.sdf", f"bad\n$$$$\n{MOL}> <name>\nglycine\n\n$$$$\n"),
    ],
)
def test_structure_files(name, text):
    result = bb.retrieve(saved(GOOD), saved(text, name))
    assert result.candidates.collect()["smiles"].to_list() == [GLYCINE]
    assert result.problems.collect().filter(kind="structure").height == 1


def test_a_table_without_smiles_is_told_what_it_needs():
    with pytest.raises(bb.InputError, match="column named 'smiles'"):
        bb.retrieve(saved(GOOD), saved("id,name\n1,a\n", "c.csv"))


@pytest.mark.parametrize(("names", "spectra"), [("abcd", ["one"]), ("aabb", ["a", "b"])])
def test_metfrags_name_may_be_the_compounds(names, spectra):
    keys = [letter * 14 for letter in "ABCD"]
    columns = {"name": list(names), "InChIKey1": keys, "Score": [1, 0.8, 0.5, 0.1]}
    pl.DataFrame(columns, strict=False).with_columns(FragmenterScore=1).write_csv("one.csv")
    found = bb.calibrate(candidate_table(5)).predict("one.csv").spectra.collect()
    assert sorted(found["spectrum_id"]) == spectra


def test_the_stated_adducts_of_real_studies_are_used(shared_data):
    statement = r"(?im)^(?:ion|adduct|precursor_type) ?[=:] ?(\S+)|^NAME=.* (M[+-]\S+)\s*$"
    shares = []
    for path in (shared_data / "studies").glob("*.m[gs][fp].gz"):
        text = gzip.decompress(path.read_bytes()).decode()
        blocks = re.split("BEGIN IONS", text)
        fragments = "".join(part for part in blocks if "MSLEVEL=1" not in part)
        if stated := re.findall(statement, fragments):
            adducts = read_spectra(path)[0]["adduct"].drop_nulls()
            shares.append(sum(parse_adduct(name) is not None for name in adducts) / len(stated))
    assert len(shares) >= 6
    assert all(0.95 < share <= 1 for share in shares)
