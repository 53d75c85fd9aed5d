"""One row and one spectrum for each feature of a study."""

import gzip
import random
import re

import pytest
from polars.testing import assert_frame_equal
from study_files import block, read_features, read_spectra


@pytest.fixture
def features(tmp_path):
    def of(*records, **options):
        (tmp_path / "s.mgf").write_text("".join(records))
        return read_features(tmp_path / "s.mgf", **options)

    return of


def test_spectra_are_scaled_and_their_peaks_joined(features):
    found = features(
        block("FEATURE_ID=7;PEPMASS=400.02;MSLEVEL=1;CHARGE=1+;RTINSECONDS=60", "400 9\n"),
        block("FEATURE_ID=7;PEPMASS=400;IONMODE=negative", "300.000 1000\n100 500\n"),
        block("FEATURE_ID=7;PEPMASS=400.002;ION=[M-H]-", "300.0015 2\n300.02 4\n50 0\n"),
    ).row(0, named=True)
    assert found["mzs"] == pytest.approx([100, 300.0005, 300.02], abs=1e-9)
    assert found["intensities"] == pytest.approx([0.25, 0.75, 0.5])
    assert found["precursor_mz"] == pytest.approx(400.001, abs=1e-9)
    carried = ("spectrum_id", "feature_id", "n_spectra", "retention_time", "adduct", "ionmode")
    assert [found[name] for name in carried] == ["7", "7", 2, 1, "[M-H]-", "negative"]


def test_a_chain_of_close_peaks_does_not_become_one(features):
    mzs = (300, 300.002, 300.004, 300.0069, 300.009)
    found = features(*(block("FEATURE_ID=1;PEPMASS=400", f"{mz} 1\n") for mz in mzs))
    assert found["mzs"][0].to_list() == pytest.approx([300.002, 300.00795], abs=1e-9)


def test_every_feature_has_a_row(features, tmp_path):
    found = features(
        block("FEATURE_ID=1;PEPMASS=80", "50 7\n30 0\n"),
        block("FEATURE_ID=1;PEPMASS=80", ""),
        block("FEATURE_ID=2;PEPMASS=90;MSLEVEL=1"),
        block("FEATURE_ID=3;PEPMASS=95", "50 x\n"),
        block("MSLEVEL=1"),
    )
    assert found["feature_id", "precursor_mz", "mzs", "intensities", "n_spectra"].rows() == [
        ("1", 80, [50, 30], [7, 0], 1),
        ("2", 90, [], [], 0),
        ("3", 95, [], [], 0),
    ]
    assert found.columns == [*read_spectra(tmp_path / "s.mgf")[0].columns, "n_spectra"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("PEPMASS=80", "PEPMASS=81"),
        ("PEPMASS=80;CHARGE=1-", "PEPMASS=80.01;CHARGE=1+"),
        ("PEPMASS=80;IONMODE=negative;CHARGE=1+", "PEPMASS=80;ION=[M+H]+"),
        ("PEPMASS=80;RTINMINUTES=1", "PEPMASS=80;RTINMINUTES=5"),
    ],
)
def test_joined_exports_are_not_merged(first, second, features):
    records = [
        block(f"FEATURE_ID=1;{fields}", f"{mz} 1\n") for fields, mz in ((second, 60), (first, 50))
    ]
    assert features(*records * 2)["feature_id", "mzs", "n_spectra"].rows() == [
        ("1 (1)", [50], 2),
        ("1 (2)", [60], 2),
    ]


def test_only_a_stated_feature_joins_spectra(features):
    found = features(
        block("TITLE=a;FEATURE_ID=7;PEPMASS=80"),
        block("TITLE=b;FEATURE_ID=7 (1);PEPMASS=80"),
        block("TITLE=7;PEPMASS=80"),
        *[block("TITLE=same;NAME=same;PEPMASS=80")] * 2,
        n_partitions=3,
    )
    assert found["feature_id"].to_list() == ["7", "7 (1)", "7 (1) (1)", "same#4", "same#5"]
    assert found["n_spectra"].to_list() == [1] * 5


def test_runs_stay_apart(tmp_path):
    for run in "ab":
        (tmp_path / f"{run}.mgf").write_text(block("FEATURE_ID=1;PEPMASS=80"))
    assert read_features(tmp_path)["run", "feature_id"].rows() == [("a", "1"), ("b", "1")]


def test_order_and_partitions_change_nothing(features):
    rng = random.Random(0)
    records = [
        block(
            f"FEATURE_ID={n % 9};PEPMASS={400 + n % 2 + rng.random() / 100};NAME=c{n}",
            "".join(f"{250 + rng.random() / 50} {rng.random()}\n" for _ in range(8)),
        )
        for n in range(90)
    ]
    expected = features(*records)
    rng.shuffle(records)
    assert expected["n_spectra"].to_list() == [5] * 18
    assert_frame_equal(features(*records, n_partitions=4), expected, check_exact=True)


@pytest.mark.parametrize(
    "name", ["gnps_fbmn_study", "metaboscape_lipids", "tima_example_spectra_mini"]
)
def test_real_studies(name, shared_data):
    path = shared_data / "studies" / f"{name}.mgf.gz"
    stated = re.findall(r"FEATURE_ID=(\d+)", gzip.decompress(path.read_bytes()).decode())
    found = read_features(path)
    assert found["feature_id"].to_list() == sorted(set(stated))
    assert not found["retention_time"].has_nulls()
