"""Names, identifiers and ions in the results, and `retrieve`'s folder as input."""

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import batchbrew as bb
from batchbrew.errors import InputError
from batchbrew.simulate import candidate_table

ID = pl.col("candidate_id")
NUMBER = ID.str.extract(r"-(\d+)").cast(int)
DETAILS = {
    "name": pl.format("=name of {}", ID),
    "identifier": pl.format("00{}", NUMBER),
    "smiles": pl.format("C{}", NUMBER),
    "adduct": pl.format("[M+{}]+", NUMBER),
    "mass_error_ppm": -NUMBER / 8,
    "formula": pl.format("C{}H4", NUMBER + 2),
}
NEW = candidate_table(40, list_length=4, seed=1).drop("is_correct")


@pytest.fixture(scope="module")
def calibration():
    return bb.calibrate(candidate_table(300, list_length=4))


@pytest.mark.parametrize("table_format", ["parquet", "tsv"])
def test_each_table_has_its_candidates_details(calibration, tmp_path, table_format):
    NEW.with_columns(**DETAILS).sample(fraction=1, shuffle=True, seed=0).write_csv(
        tmp_path / "new.tsv", separator="\t"
    )
    out = tmp_path / "out"
    result = calibration.predict(tmp_path / "new.tsv", out=out, format=table_format, n_partitions=3)
    spectra = result.spectra.rename({"top_candidate": "candidate_id"})
    for table in (result.sets, spectra, result.molecules):
        assert_frame_equal(table.select(*DETAILS), table.select(**DETAILS))
    if table_format == "tsv":
        assert "\t=name" not in (out / "sets.tsv").read_text()
    plain = calibration.predict(NEW).sets
    assert_frame_equal(result.sets.select(plain.columns).collect(), plain, check_row_order=False)


@pytest.mark.parametrize("value", ["spectrum_id", pl.format("scan {}", "spectrum_id")])
def test_a_column_that_names_the_spectrum_is_not_shown_as_the_candidates(calibration, value):
    new = NEW.with_columns(identifier=value, name=DETAILS["name"])
    assert calibration.predict(new).sets.columns[-2:] == ["probability", "name"]
    named = NEW.rename({"spectrum_id": "identifier"})
    assert "identifier" not in calibration.predict(named, spectrum_id_col="identifier").sets


def test_details_of_any_type_may_differ_between_files(calibration, tmp_path):
    variants = [
        {},
        {"identifier": NUMBER, "name": pl.struct(ID), "mass_error_ppm": pl.lit("n.d.")},
        {"identifier": NUMBER.cast(float), "name": pl.concat_list(ID, ID), "adduct": pl.lit(None)},
        {"Identifier": ID.cast(pl.Categorical), "NAME": ID, "Name": ID, "mass_error_ppm": NUMBER},
        {
            "name": pl.lit(b"\xff"),
            "mass_error_ppm": pl.concat_list(NUMBER),
            "adduct": pl.date(2020, 1, 1),
        },
    ]
    for n, columns in enumerate(variants):
        rows = NEW.with_columns(run=pl.lit(str(n)), **columns)
        rows.write_parquet(tmp_path / f"{n}.parquet")
    sets = calibration.predict(tmp_path, n_partitions=5).sets.collect()
    assert sets.filter(run="0")["identifier"].is_null().all()
    for run in "12":
        own = sets.filter(run=run)
        assert own["identifier"].to_list() == own.select(NUMBER.cast(str)).to_series().to_list()
    assert sets.filter(run="2")["name"].str.contains(";").all()
    assert sets["mass_error_ppm"].count() >= sets.filter(run="3").height


def test_a_pandas_column_of_objects_is_no_error(calibration):
    new = pd.DataFrame(NEW.to_dict(as_series=False))
    new["name"] = [[object(), "text", 3, ["a"], {"b": 1}][n % 5] for n in range(len(new))]
    new["adduct"] = [[["a"], "text"][n % 2] for n in range(len(new))]
    assert len(calibration.predict(new).sets) == calibration.predict(NEW).sets.height


@pytest.mark.parametrize(
    ("own", "details"),
    [
        (
            {"id": "spectrum_id", "InChIkey2D": ID, "CSI:FingerIDScore": "score"},
            {"name": "name", "identifier": "links", "smiles": "smiles", "adduct": "adduct"}
            | {"formula": "molecularFormula"},
        ),
        (
            {"sample_name": "spectrum_id", "name": "spectrum_id", "InChIKey1": ID}
            | {"Score": "score", "FragmenterScore": "score"},
            {"name": "IUPACName", "identifier": "Identifier", "smiles": "SMILES"}
            | {"adduct": "precursor_type", "formula": "MolecularFormula"},
        ),
        (
            {"#Scan#": "spectrum_id", "SpectrumID": ID, "MQScore": "score"},
            {"name": "Compound_Name", "smiles": "Smiles", "adduct": "Adduct"}
            | {"mass_error_ppm": "MZErrorPPM"},
        ),
    ],
)
def test_other_tools_have_their_own_names(calibration, tmp_path, own, details):
    columns = {theirs: DETAILS[ours] for ours, theirs in details.items()}
    NEW.select(**own, **columns).write_csv(tmp_path / "new.tsv", separator="\t")
    sets = calibration.predict(tmp_path / "new.tsv").sets
    assert_frame_equal(sets.select(*details), sets.select(**{n: DETAILS[n] for n in details}))


def retrieved(folder, table_format):
    spectra = pl.DataFrame(
        {
            "spectrum_id": ["1", "2"],
            "precursor_mz": [61.0648, 61.0648],
            "adduct": "[M+H]+",
            "smiles": ["CCCO", "CCOC"],
            "mzs": [[43.054], [45.033]],
            "intensities": [[1.0], [1.0]],
        }
    )
    lists = {smiles: ["CCCO", "CCOC", "CC(C)O"] for smiles in spectra["smiles"]}
    bb.retrieve(spectra, lists, out=folder, format=table_format, cache_dir=folder.parent / "cache")
    return folder


def test_the_folders_of_retrieve_are_input(tmp_path):
    pytest.importorskip("rdkit")
    folders = [retrieved(tmp_path / f"out_{kind}", kind) for kind in ("parquet", "tsv")]
    calibration = bb.calibrate(folders[0])
    first, second = (calibration.predict(folder).sets.collect() for folder in folders)
    assert first.height == 6
    assert_frame_equal(first, second, check_row_order=False)
    for given in (folders, tmp_path / "out_*"):
        spectra = calibration.predict(given).spectra.collect()
        assert spectra["run"].sort().to_list() == ["out_parquet"] * 2 + ["out_tsv"] * 2
    assert bb.calibrate(folders).summary["n_spectra"] == 4


@pytest.mark.parametrize("name", ["a.mgf", "a.MSP", "a.mzML.gz"])
def test_spectra_are_pointed_to_annotate(calibration, tmp_path, name):
    (tmp_path / name).write_text("BEGIN IONS\n")
    for job in (calibration.predict, bb.calibrate):
        for given in (tmp_path / name, tmp_path):
            with pytest.raises(InputError, match=r"holds spectra.*batchbrew annotate"):
                job(given)
