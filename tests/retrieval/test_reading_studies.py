"""Studies and libraries as programs export them, read in blocks."""

import base64
import gzip
import json
import zlib

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from study_files import block, datasets, read_spectra

import batchbrew as bb
from batchbrew.formats.molecules.peak_lists import FAULT
from batchbrew.retrieval.spectra import reading

DESCRIBED = ("feature_id", "retention_time", "name", "instrument")


@pytest.fixture
def saved(tmp_path):
    def save(text, name="s.mgf"):
        data = text.encode() if isinstance(text, str) else text
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return save


def untidy_mgf():
    records = [block(f"SCANS={n};PEPMASS={100 + n}", f"{n + 20} 1\n" * (n % 4)) for n in range(40)]
    records[0] = "CHARGE=1-\n" + records[0]
    records[9] = "# remark\nCHARGE=2+\nIONMODE=positive\n" + records[9]
    records[13] = records[13].replace("END IONS\n", "")
    records[22] = records[22].replace("BEGIN IONS\n", "")
    for n, title in ((17, "twice"), (30, "once"), (38, "twice")):
        records[n] = records[n].replace("SCANS", f"TITLE={title}\nSCANS")
    records[25] = block("TITLE=once;MSLEVEL=1;PEPMASS=9")
    return "\r\n".join(records)


def untidy_msp():
    records = [f"Name: c{n % 30}\nPrecursorMZ: {100 + n}\nNum Peaks: 1\n50 1\n" for n in range(40)]
    records[7] = records[7].replace("Num", "Comment: one\n2 3 and four\nNum")
    records[11] = records[11].replace("50 1\n", "")
    records[20] = "Formula: CH4\n" + records[20] + "\nName: bare\nPrecursorMZ: 5\n"
    return "\n".join(records)


@pytest.mark.parametrize("ending", ["mgf", "msp", "mgf.gz"])
def test_blocks_and_partitions_change_nothing(ending, saved, monkeypatch):
    path = saved(untidy_msp() if ending == "msp" else untidy_mgf(), f"s.{ending}")
    whole = read_spectra(path)
    for size, n_partitions in ((1, None), (300, 5)):
        monkeypatch.setattr(reading, "_LARGEST_BLOCK", size)
        for table, same in zip(whole, read_spectra(path, n_partitions=n_partitions), strict=True):
            assert_frame_equal(table, same)


def test_ids_charges_and_places_span_partitions(saved):
    path = saved(text := untidy_mgf())
    with datasets(path, n_partitions=6) as (spectra, _):
        assert len(spectra.partitions) > 3
    spectra, faulty = read_spectra(path, n_partitions=6)
    ids = dict(spectra["precursor_mz", "spectrum_id"].rows())
    assert [ids[mz] for mz in (100, 117, 130, 138)] == ["1", "twice#18", "once", "twice#39"]
    assert spectra["charge"].to_list() == ["1-"] * 9 + ["2+"] * 28
    lines = [text[: text.index(f"SCANS={n}\n")].count("\n") for n in (13, 22)]
    assert faulty["spectrum_id", "place", "precursor_mz"].rows() == [
        ("14", f"line {lines[0]}", 113),
        ("23", f"line {lines[1] + 1}", 122),
        ("once#26", None, 9),
    ]


def test_a_position_is_not_taken_for_a_stated_id(saved):
    spectra, _ = read_spectra(saved(block("SCANS=2;PEPMASS=80") + block("PEPMASS=90")))
    assert spectra["spectrum_id"].to_list() == ["2#1", "2"]


def test_a_named_field_must_be_somewhere_in_its_file(saved):
    path = saved(block("PEPMASS=80") * 20 + block("PEPMASS=80;LAB=a"))
    assert read_spectra(path, ["lab"], n_partitions=4)[0]["lab"].to_list() == [None] * 20 + ["a"]
    with pytest.raises(bb.InputError, match="no column 'site'"):
        read_spectra(path, ["site"], n_partitions=4)


def test_damage_far_into_a_file_is_named(saved):
    text = block("PEPMASS=80") * 20
    with pytest.raises(bb.InputError, match="line 81: the last record is not whole"):
        read_spectra(saved(text + "BEGIN IONS\nPEPMASS=8"), n_partitions=4)
    with pytest.raises(bb.InputError, match=r"s\.mgf cannot be read"):
        read_spectra(saved(text.encode() * 2000 + b"\xff\n"))


def test_reading_resumes(saved, tmp_path, monkeypatch):
    path = saved(untidy_mgf())
    expected = read_spectra(path)[0]
    options = {"out": tmp_path / "out", "work_dir": tmp_path / "work", "n_partitions": 3}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):

        def interrupt(records):
            raise KeyboardInterrupt

        patch.setattr(reading, "_with_ids", interrupt)
        read_spectra(path, **options)
    monkeypatch.setattr(reading, "read_batches", None)
    assert_frame_equal(read_spectra(path, **options)[0], expected)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("FEATURE_ID=7;RTINSECONDS=90", ("7", 1.5, None, None)),
        ("FEATURE_ID=-1;RTINSECONDS=-1;TITLE=a", (None, None, None, None)),
        ("SCANS=3;RTINMINUTES=1,5", (None, 1.5, None, None)),
        ("RTINSECONDS=60-120", (None, 1.5, None, None)),
        ("NAME=Glycine M+H;SOURCE_INSTRUMENT=qTof", (None, None, "Glycine", "qTof")),
        ("NAME=Antibiotic M-GTF", (None, None, "Antibiotic M-GTF", None)),
        ("TITLE=Glycine||PEAKID=12|ISOTOPE=M+0;RTINMINUTES=2", ("12", 2, "Glycine", None)),
        ("TITLE=Unknown|ID=4|MZ=76.04|RT=2||PEAKID=4|MS1SCAN=9", ("4", None, None, None)),
        ("Name: Glycine [M+H]+;RT: 90 s;Instrument_type: QQQ", (None, 1.5, "Glycine", "QQQ")),
        ("NAME: Unknown|ID=0|MZ=76;RETENTIONTIME: 3;COMMENT: |PEAKID=0|", ("0", 3, None, None)),
        ("Name: Unknown (0.21_76.0393m/z)", ("0.21_76.0393m/z", 0.21, None, None)),
        (
            "Name: Glycine (0.5_75.0320n);Comment: 0.5_75.0320n",
            ("0.5_75.0320n", 0.5, "Glycine", None),
        ),
        (
            "MS:1009003|Name = GLYCINE;MS:1000894|RetentionTime = 2.04",
            (None, 2.04, "GLYCINE", None),
        ),
    ],
)
def test_feature_time_name_and_instrument(fields, expected, saved):
    if ":" in fields:
        path = saved(fields.replace(";", "\n") + "\nNum Peaks: 1\n30 1\n", "s.msp")
    else:
        path = saved(block(fields))
    spectra, _ = read_spectra(path)
    assert spectra[DESCRIBED].rows() == [expected]
    spectra.write_parquet(table := path.with_suffix(".parquet"))
    assert_frame_equal(read_spectra(table)[0], spectra)
    assert read_spectra(spectra.drop(DESCRIBED))[0][DESCRIBED].rows() == [(None,) * 4]


def test_an_inchi_stands_in_for_a_smiles(saved):
    ethanol = "1S/C2H6O/c1-2-3/h3H,2H2,1H3"
    fields = [f'SMILES=N/A;INCHI="InChI={ethanol}"', f"SMILES=CN;INCHI={ethanol}", "INCHI=1S/?"]
    assert read_spectra(saved("".join(map(block, fields))))[0]["smiles"].to_list() == [
        "CCO",
        "CN",
        None,
    ]


def term(name, value="", unit=""):
    unit = f' unitName="{unit}"' if unit else ""
    return f'<cvParam cvRef="MS" name="{name}" value="{value}"{unit}/>'


def scan(number, level=2, time=(90, "second"), kind="centroid", packing="zlib compression"):
    arrays = "".join(
        f"<binaryDataArray>{term('64-bit float')}{term(packing)}{term(name)}<binary>"
        f"{base64.b64encode(zlib.compress(np.array(values).tobytes())).decode()}</binary></binaryDataArray>"
        for name, values in (("m/z array", [30.0338, 48.5]), ("intensity array", [80.0, 2.0]))
    )
    ion = f"<selectedIon>{term('selected ion m/z', 74.0248)}{term('charge state', 1)}</selectedIon>"
    precursor = f"<precursorList><precursor><selectedIonList>{ion}</selectedIonList></precursor></precursorList>"
    return (
        f'<spectrum id="scan={number}" defaultArrayLength="2"><referenceableParamGroupRef ref="ions"/>'
        f"{term('ms level', level)}{term(kind + ' spectrum')}<scanList><scan>{term('scan start time', *time)}"
        f"</scan></scanList>{precursor * (level > 1)}<binaryDataArrayList>{arrays}</binaryDataArrayList></spectrum>"
    )


def mzml(*scans):
    groups = (("ions", "negative scan"), ("model", "Q Exactive"))
    return (
        '<?xml version="1.0"?><mzML xmlns="http://psi.hupo.org/ms/mzml" version="1.1.0"><referenceableParamGroupList>'
        + "".join(
            f'<referenceableParamGroup id="{i}">{term(t)}</referenceableParamGroup>'
            for i, t in groups
        )
        + '</referenceableParamGroupList><instrumentConfigurationList><instrumentConfiguration id="a">'
        '<referenceableParamGroupRef ref="model"/></instrumentConfiguration></instrumentConfigurationList>'
        f"<run><spectrumList>{''.join(scans)}</spectrumList></run></mzML>"
    )


@pytest.mark.parametrize("name", ["s.mzML", "s.mzml.gz"])
def test_mzml(name, saved):
    good = [scan(1, level=1), scan(2), scan(3, time=(1.5, "minute"))]
    bad = [scan(4, kind="profile"), scan(5, level=3), scan(6).replace("<binary>", "<binary>AAAA")]
    spectra, faulty = read_spectra(saved(mzml(*good, *bad), name))
    assert spectra["run", "spectrum_id"].rows() == [("s", "scan=2"), ("s", "scan=3")]
    columns = (
        "precursor_mz",
        "charge",
        "ionmode",
        "retention_time",
        "instrument",
        "mzs",
        "intensities",
    )
    assert (
        spectra[columns].rows()
        == [(74.0248, "1", "negative", 1.5, "Q Exactive", [30.0338, 48.5], [80, 2])] * 2
    )
    for fault, words in zip(faulty[FAULT], ("peak picking", "beyond MS2", "decoded"), strict=True):
        assert words in fault


def test_raw_runs_yield_to_an_export_in_their_folder(saved, tmp_path):
    saved(mzml(scan(2)), "s.mzML")
    assert read_spectra(tmp_path)[0]["spectrum_id"].to_list() == ["scan=2"]
    (tmp_path / "raw").mkdir()
    saved(mzml(scan(2)), "raw/t.mzML")
    saved(block("TITLE=a"))
    assert read_spectra(tmp_path)[0]["spectrum_id"].to_list() == ["a"]


def gnps(number, peaks="[[30.0338,80.0], [48.5, 2e0]]"):
    return {
        "spectrum_id": f"L{number}",
        "peaks_json": peaks,
        "Compound_Name": "Glycine",
        "Adduct": "M+H",
        "Precursor_MZ": 76.0393,
        "Charge": "0",
        "Smiles": "NCC(=O)O",
        "annotation_history": [{"Compound_Name": "older"}],
    }


def test_gnps_json(saved):
    records = [gnps(n) for n in range(6000)] + [gnps("a", "N/A"), gnps("b", "[[1,2,3]]")]
    spectra, faulty = read_spectra(saved(json.dumps(records, indent=1), "s.json.gz"))
    columns = "name", "precursor_mz", "adduct", "charge", "smiles", "mzs", "intensities"
    assert (
        spectra[columns].rows()
        == [("Glycine", 76.0393, "M+H", None, "NCC(=O)O", [30.0338, 48.5], [80, 2])] * 6000
    )
    assert faulty["spectrum_id", "place"].rows() == [("La", "record 6001"), ("Lb", "record 6002")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.mzML", mzml(scan(1, level=1)), "MS1 scans do not count"),
        ("s.mzML", mzml(scan(1), scan(2))[:-90], "s.mzML cannot be read"),
        (
            "s.mzML",
            mzml(scan(1, packing="zstd compression")),
            "zstd compression, which is not read",
        ),
        ("s.mzML", "<mzXML/>", "does not start as mzML"),
        ("s.json", json.dumps([gnps(1), gnps(2)])[:-1], "cut off"),
        ("s.json", json.dumps([gnps(1), gnps(2)])[:-30], "cut off"),
        ("s.json", '{"a": ["CCO"]}', "no record has peaks_json"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_that_cannot_be_used_is_refused(name, text, message, saved):
    with pytest.raises(bb.InputError, match=message):
        read_spectra(saved(text, name))


def test_a_frame_in_partitions():
    frame = pl.DataFrame(
        {"name": ["a", "b"] * 10, "mzs": [[1.5]] * 20, "intensities": [[2.0]] * 20}
    )
    ids = read_spectra(frame, n_partitions=4)[0]["spectrum_id"]
    assert ids.to_list() == [f"{name}#{n + 1}" for n, name in enumerate(frame["name"])]
