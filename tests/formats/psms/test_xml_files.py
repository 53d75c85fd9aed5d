import re

import pytest
from search_files import hit, item, mzid, pepxml, query, read, result, written

import batchbrew as bb
from batchbrew.formats.psms import matches

TWO_SPECTRA = query(1, hit(xcorr=3)) + query(2, hit("DCAK", "rev_P1", xcorr=1))
RUN_NAMES = [
    (["C:\\day0\\run", "C:\\day1\\run", "/x/other"], ["day0/run", "day1/run", "other"]),
    (["/a/x/run", "/b/x/run"], ["a/x/run", "b/x/run"]),
    (["run", "day1/run"], ["run", "day1/run"]),
    (["/a/run", "/a/run"], ["run", "run"]),
    (["NA"], [None]),
    ([""], [None]),
    (["NA", "NA", ""], ["run#1", "run#2", "run#3"]),
]


@pytest.mark.parametrize(("locations", "names"), RUN_NAMES)
def test_the_runs_of_a_file_stay_apart(locations, names, tmp_path):
    pep = pepxml(*((at, query(1, hit(), "title")) for at in locations))
    results = "".join(result(1, item(), run) for run in range(len(locations)))
    for name, text in (("a.pep.xml", pep), ("a.mzid", mzid(results, locations=locations))):
        assert read(written(tmp_path, name, text))["run"].to_list() == names


@pytest.mark.parametrize("base_name", ["NA", "merged"])
def test_titles_name_the_runs_that_were_searched_as_one(base_name, tmp_path):
    queries = query(7, hit(), "a.00007.00007.2") + query(7, hit(), "b.00007.00007.2")
    rows = read(written(tmp_path, "a.pep.xml", pepxml((base_name, queries))))
    assert rows["run", "spectrum_id"].rows() == [("a", "7"), ("b", "7")]


@pytest.mark.parametrize("base_name", ["NA", "run"])
def test_two_files_with_one_base_name_are_two_runs(base_name, tmp_path):
    for day in ("day1", "day2"):
        written(tmp_path, f"{day}/a.pep.xml", pepxml((base_name, TWO_SPECTRA)))
    psms = bb.evaluate(tmp_path, score_col="xcorr").psms.collect()
    assert (psms.height, psms["run"].n_unique()) == (4, 2)


def test_titles_stand_in_for_scans_that_do_not_tell_spectra_apart(tmp_path):
    pep = pepxml(("a", query(1, hit(), "x") + query(1, hit(), "y")), ("b", query(1, hit(), "x")))
    assert read(written(tmp_path, "a.pep.xml", pep))["spectrum_id"].to_list() == ["x", "y", "1"]
    for term in ("spectrum title", "scan number(s)"):
        items = [f'{item()}<cvParam name="{term}" value="{n}"/>' for n in (5, 6)]
        rows = read(written(tmp_path, "a.mzid", mzid("".join(result("index=0", i) for i in items))))
        assert rows["spectrum_id"].to_list() == ["5", "6"]
        assert term not in rows


def test_two_precursors_of_a_scan_each_have_a_winner(tmp_path):
    second = query(1, hit("CCCK", xcorr=2), mass=2200.1, charge=3)
    again = query(1, hit("EEEK", xcorr=2), mass=900.0012)
    path = written(tmp_path, "a.pep.xml", pepxml(("a", TWO_SPECTRA + second), ("a", again)))
    psms = bb.evaluate(path, score_col="xcorr").psms.collect()
    assert sorted(psms["peptide"]) == ["ACDK", "CCCK", "DCAK"]


@pytest.mark.parametrize(
    ("other", "n_precursors"),
    [
        ({"mz": 451.0002}, 1),
        ({"mz": 451.5017}, 1),
        ({"mz": 470.3, "rank": 2}, 1),
        ({"charge": 3, "rank": 2}, 1),
        ({"mz": 451.3}, 2),
        ({"mz": 452.3, "charge": 3, "rank": 2}, 2),
    ],
)
def test_the_matches_of_a_precursor_share_its_mass(other, n_precursors, tmp_path):
    rows = read(written(tmp_path, "a.mzid", mzid(result(1, item(**other) + item()))))
    assert rows["observed_mass"].n_unique() == n_precursors
    assert rows["stated_mass"].n_unique() == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.pep.xml", pepxml(("a", TWO_SPECTRA))), ("a.mzid", mzid(result(1, item())))],
)
def test_a_namespace_prefix_changes_nothing(name, text, tmp_path):
    prefixed = re.sub("<(/?)", r"<\1ns0:", text).replace(">", ' xmlns:ns0="urn:x">', 1)
    assert read(written(tmp_path, name, prefixed)).equals(read(written(tmp_path, name, text)))


def test_older_spellings_of_mzidentml(tmp_path):
    text = mzid(result(1, item(evidence="d")))
    expected = read(written(tmp_path, "a.mzid", text))
    comet = text.replace("dBSequence_ref", "DBSequence_Ref").replace('_ref="s0"', '_ref="SD0"')
    inline = '<PeptideEvidence id="e" DBSequence_Ref="D" isDecoy="true"/>'
    first = mzid(result(1, item(evidence=None, inside=inline))).replace("MzIdent", "mzIdent")
    first = first.replace("PeptideSeq", "peptideSeq").replace("peptide_ref", "Peptide_ref")
    for variant in (comet, first):
        assert read(written(tmp_path, "a.mzid", variant)).equals(expected)


def test_mzidentml_modifications(tmp_path):
    swap = '<SubstitutionModification originalResidue="C" replacementResidue="V"'
    peptidoforms = {
        f'{swap} location="2"/>': "AVDK",
        f'<Modification location="2" monoisotopicMassDelta="1"/>{swap}/>': "AV[+1.0000]DK",
        '<Modification location="4"><cvParam name="Acetyl"/></Modification>': "ACDK[Acetyl]",
        '<Modification location="0"><cvParam accession="UNIMOD:34"/></Modification>': "[UNIMOD:34]ACDK",
        '<Modification location="1"><cvParam name="unknown modification" value="x"/></Modification>': "A[x]CDK",
        '<Modification location="2" avgMassDelta="57.05"/>': "AC[+57.0500]DK",
    }
    results = "".join(result(n, item(n)) for n in range(len(peptidoforms)))
    rows = read(written(tmp_path, "a.mzid", mzid(results, peptidoforms)))
    assert rows["peptidoform"].to_list() == list(peptidoforms.values())


def test_pepxml_modifications(tmp_path):
    peptidoforms = {
        '><aminoacid_substitution position="2" orig_aa="V"/>': "ACDK",
        '><aminoacid_substitution peptide_prev_aa="K" orig_aa="V"/>': "ACDK",
        'modified_peptide="AC[160]DK">': "AC[160]DK",
        'modified_peptide="ACDK"><mod_aminoacid_mass position="2" mass="160.03"/>': "AC[160.03]DK",
    }
    hits = "".join(hit(inside=f"<modification_info {m}</modification_info>") for m in peptidoforms)
    rows = read(written(tmp_path, "a.pep.xml", pepxml(("a", query(1, hits)))))
    assert rows["peptidoform"].to_list() == list(peptidoforms.values())


def test_a_score_that_first_appears_late_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(matches, "_BATCH_ROWS", 2)
    monkeypatch.setattr(matches, "_BYTES_IN_MEMORY", 1)
    text = pepxml(("a", TWO_SPECTRA + query(3, hit(xcorr=2, late=5))))
    rows = read(written(tmp_path, "a.pep.xml", text))
    assert rows["xcorr", "late"].rows() == [("3", None), ("1", None), ("2", "5")]


def test_a_score_that_turns_out_to_be_text_is_no_feature(tmp_path):
    hits = [
        hit(
            protein="P" if n % 3 else "rev_P",
            xcorr=n / 900 + (n % 3 == 1),
            sites="S4" if n > 400 else 0,
        )
        for n in range(450)
    ]
    text = pepxml(("a", "".join(query(n + 1, h) for n, h in enumerate(hits))))
    features = bb.rescore(written(tmp_path, "a.pep.xml", text)).summary["features"]
    assert "xcorr" in features
    assert "sites" not in features


def test_a_match_without_evidence_takes_that_of_its_peptide(tmp_path):
    rows = read(written(tmp_path, "a.mzid", mzid(result(1, item(evidence=None)))))
    assert rows["proteins"].to_list() == ["P1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (mzid(result(1, item(1, evidence=None)), ("", "")), "neither a target nor a decoy"),
        (mzid(result(1, item(inside='<cvParam accession="MS:1002511" value="1"/>'))), "cross-link"),
        (pepxml(("a", query(1, hit(inside='<linked_peptide peptide="AK"/>')))), "cross-link"),
    ],
)
def test_matches_that_give_no_error_rate_are_refused(text, message, tmp_path):
    with pytest.raises(bb.InputError, match=message):
        bb.rescore(written(tmp_path, "a.xml", text))
