import gzip
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
from search_files import (
    amanda,
    idxml,
    idxml_run,
    idxml_spectrum,
    read,
    tandem,
    tandem_group,
    tandem_protein,
    written,
)

import batchbrew as bb

needs_openms = pytest.mark.skipif(not find_spec("pyopenms"), reason="needs the extra `formats`")


TANDEM = tandem(
    tandem_group(1, tandem_protein("rev_P2 two", "ACDK") + tandem_protein("P1 one", "ACDK"))
    + tandem_group(2, tandem_protein("P3 a long description:reversed", "AMDK", '<aa type="M" at="12" modified="15.995"/>'))
)  # fmt: skip
AMANDA = amanda([(1, "AcDK", "REV_P2;P1"), (2, "AMDK", "REV_P3")])
IONBOT = """ionbot_match_id,spectrum_title,scan,spectrum_file,precursor_mass,observed_retention_time,charge,matched_peptide,modifications,database,psm_score,q-value,PEP,proteins
0,one,1,a.mgf,900,1,2,ACDK,2|[4]Carbamidomethyl[C],T,2,0,0,P1((1-4))((Q1))
1,two,2,a.mgf,900,1,2,AMDK,,D,1,0,0,P3((1-4))((Q3))
"""
LATE = '<UserParam type="float" name="MS:1002054" value="0.5"/>'
SPECTRA = idxml_spectrum(1, ".(Acetyl)AC(Carbamidomethyl)DK", "target")
SPECTRA += idxml_spectrum(2, "AMDK", "decoy", LATE)
IDXML = idxml(idxml_run("/x/a.mzML", SPECTRA) + idxml_run("/y/a.mzML", SPECTRA))
FILES = {"a.t.xml": TANDEM, "amanda.csv": AMANDA, "ionbot.first.csv": IONBOT, "a.idXML": IDXML}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("name", "score", "expected"),
    [
        ("a.t.xml", "hyperscore", [("ACDK", ["P1", "rev_P2"]), ("AM[+15.995]DK", ["P3:reversed"])]),
        ("amanda.csv", "Amanda Score", [("AC[Carbamidomethyl]DK", ["P1", "REV_P2"]), ("AMDK", ["REV_P3"])]),
        ("ionbot.first.csv", "psm_score", [("AC[UNIMOD:4]DK", ["P1"]), ("AMDK", ["P3"])]),
    ],
)  # fmt: skip
def test_a_target_and_a_decoy(name, score, expected, packed, tmp_path):
    path = written(tmp_path, name, FILES[name])
    if packed:
        (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress(FILES[name].encode()))
    psms = bb.evaluate(path, score_col=score).psms.collect().sort("is_decoy")
    assert psms["peptidoform", "proteins"].rows() == expected
    assert psms["run", "peptide", "is_decoy"].rows() == [("a", "ACDK", False), ("a", "AMDK", True)]


@pytest.mark.parametrize(
    ("name", "score"),
    [("a.t.xml", "hyperscore"), pytest.param("a.idXML", "xcorr", marks=needs_openms)],
)
def test_a_folder_gives_its_xml_results(name, score, tmp_path):
    path = written(tmp_path, name, FILES[name])
    written(tmp_path, "input.xml", '<bioml><note type="input">a</note></bioml>')
    result = bb.evaluate(tmp_path, score_col=score)
    assert [entry["path"] for entry in result.summary["inputs"].values()] == [str(path)]
    assert "input.xml" in result.summary["notes"][0]
    assert name not in result.summary["notes"][0]


def test_xml_results_are_not_read_beside_the_tables_made_from_them(pins, tmp_path):
    written(tmp_path, "a.t.xml", TANDEM)
    (tmp_path / "converted").mkdir()
    (tmp_path / "converted/a.pin").write_bytes(pins[0].read_bytes())
    summary = bb.rescore(tmp_path).summary
    assert list(summary["inputs"]) == ["a"]
    assert "a.t.xml" in summary["notes"][0]


def test_the_masses_and_e_values_of_xtandem(tmp_path):
    row = read(written(tmp_path, "a.xml", TANDEM)).row(0, named=True)
    assert float(row["observed_mass"]) == pytest.approx(901.002 - 1.007276, abs=1e-5)
    assert float(row["calculated_mass"]) == pytest.approx(901 - 1.007276, abs=1e-5)
    assert float(row["expect"]) == 1e-3


@needs_openms
def test_idxml_with_two_searches(tmp_path):
    path = written(tmp_path, "a.idXML", IDXML)
    psms = bb.evaluate(path, score_col="xcorr").psms.collect().sort("run", "is_decoy")
    assert psms["run", "peptidoform", "is_decoy"].rows() == [
        (run, *match)
        for run in ("x/a", "y/a")
        for match in [("[Acetyl]-AC[Carbamidomethyl]DK", False), ("AMDK", True)]
    ]
    assert read(path)["MS-GF:QValue"].cast(float, strict=False).to_list() == [None, 0.5] * 2


def test_no_connection_is_attempted(tmp_path):
    names = [name for name in FILES if name != "a.idXML" or find_spec("pyopenms")]
    script = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
from search_files import read
print(sum(read(path).height for path in sys.argv[1:]))
"""
    paths = [written(tmp_path, name, FILES[name]) for name in names]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script, *paths], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 6


@pytest.mark.parametrize("name", FILES)
def test_without_the_extra_it_is_named(name, tmp_path, monkeypatch):
    for module in ("psm_utils", "pyopenms"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(bb.InputError, match=r"pip install .*\[formats\]"):
        bb.rescore(written(tmp_path, name, FILES[name]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TANDEM[:-40], "X!Tandem results that psm_utils cannot read"),
        ('<!DOCTYPE bioml [<!ENTITY e "a">]>' + TANDEM, "entities"),
    ],
)
def test_a_bad_file_is_refused(text, message, tmp_path):
    with pytest.raises(bb.InputError, match=message):
        bb.rescore(written(tmp_path, "a.xml", text))
