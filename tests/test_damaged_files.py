"""Every reader, fed damaged files, gives a result with all its rows or an InputError."""

import gzip
import io
import json
import re

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_other_tools import PEPXML
from test_retrieval import ESTERS, as_text, library

import batchbrew as bb
from batchbrew.simulate import Cohort, candidate_table

COHORT = Cohort(1, 12, n_features=2, correct_share=0, n_peptides=20)
FLAT = COHORT.table().drop("is_correct").with_columns(pl.col("proteins").list.join(";"))
PIN = COHORT.as_pin(COHORT.table()).write_csv(separator="\t", quote_style="never").encode()
MZID = b"""<MzIdentML><DBSequence id="d" accession="P1"/><Peptide id="p"><PeptideSequence>ACK</PeptideSequence>
<Modification location="2" monoisotopicMassDelta="57.02"/></Peptide><PeptideEvidence id="t" dBSequence_ref="d"/>
<PeptideEvidence id="r" dBSequence_ref="d" isDecoy="true"/><SpectraData id="s" location="a.mzML"/>
<SpectrumIdentificationResult spectraData_ref="s" spectrumID="1">
<SpectrumIdentificationItem id="a" rank="1" chargeState="2" peptide_ref="p"><PeptideEvidenceRef peptideEvidence_ref="t"/>
<cvParam name="score" value="2"/></SpectrumIdentificationItem>
<SpectrumIdentificationItem id="b" rank="2" chargeState="2" peptide_ref="p"><PeptideEvidenceRef peptideEvidence_ref="r"/>
<cvParam name="score" value="1"/></SpectrumIdentificationItem></SpectrumIdentificationResult></MzIdentML>"""


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def matches(path):
    return bb.rescore(path).summary["n_matches"]


def candidates(path, calibration=bb.calibrate(candidate_table(5))):  # noqa: B008
    return calibration.predict(path).summary["n_candidates"]


def spectra(path):
    result = bb.retrieve(path, pl.DataFrame({"smiles": ESTERS[:2]}), cache_dir=path.parent)
    skipped = result.problems.filter(
        pl.col("kind") == "spectrum", pl.col("problem").str.starts_with("skipped")
    )
    return result.summary["n_spectra"] + skipped.collect().height


def lists(path):
    return bb.retrieve(library().head(1), path, cache_dir=path.parent).summary["n_spectra"]


def rows_after_header(data):
    return sum(bool(line.strip(b' \t\r,"')) for line in data.split(b"\n")) - 1


def occurrences(pattern):
    return lambda data: len(re.findall(pattern, data))


READERS = {
    "a.pin": (PIN, matches, rows_after_header),
    "a.pin.gz": (gzip.compress(PIN, mtime=0), matches, lambda _: 12),
    "a.csv": (FLAT.write_csv().encode(), matches, rows_after_header),
    "a.parquet": (written(FLAT.write_parquet), matches, lambda _: 12),
    "a.xlsx": (written(FLAT.write_excel), matches, lambda _: 12),
    "a.pepXML": (PEPXML.format("").encode(), matches, occurrences(rb"<search_hit ")),
    "a.mzid": (MZID, matches, occurrences(rb"<SpectrumIdentificationItem ")),
    "c.tsv": (
        candidate_table(3, list_length=3).write_csv(separator="\t").encode(),
        candidates,
        rows_after_header,
    ),
    "s.mgf": (as_text(library().head(3), "mgf").encode(), spectra, occurrences(rb"BEGIN IONS")),
    "s.msp": (as_text(library().head(3), "msp").encode(), spectra, occurrences(rb"Num Peaks:")),
    "l.json": (json.dumps({ESTERS[0]: ESTERS[:2]}).encode(), lists, lambda _: 1),
}


@st.composite
def damaged(draw, data):
    place = draw(st.integers(0, len(data) - 1))
    kind = draw(st.sampled_from(["cut", "stray", "stray", "overwrite", "swap"]))
    if kind == "cut":
        return data[:place]
    if kind == "swap":
        parts = re.split(rb"([\t, ])", data)
        first = 2 * (place % max(len(parts) // 2, 1))
        parts[first : first + 3] = parts[first : first + 3][::-1]
        return b"".join(parts)
    stray = draw(
        st.sampled_from([b"\0", b"\xff", b'"', b"\t", b",", b"\n", b"\r", b"<", b"x", b" ", b"9"])
    )
    return data[:place] + stray + data[place + (kind == "overwrite") :]


@pytest.mark.parametrize("name", READERS)
def test_damage_ends_in_all_rows_or_a_message(name, tmp_path):
    clean, job, count_rows = READERS[name]
    (path := tmp_path / name).write_bytes(clean)
    assert job(path) == count_rows(clean)

    @settings(max_examples=80)
    @given(damaged(clean))
    def check(data):
        path.write_bytes(data)
        try:
            found = job(path)
        except bb.InputError as error:
            assert str(error)
        else:
            assert found >= count_rows(data)

    check()
