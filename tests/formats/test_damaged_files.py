"""Every reader, fed damaged files, gives the rows that are there or ends with status 2."""

import bz2
import gzip
import io
import json
import lzma
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl
import pytest
from click.testing import CliRunner
from esters import ESTERS, as_text, library
from hypothesis import given, settings
from hypothesis import strategies as st
from search_files import PEPXML

import batchbrew as bb
from batchbrew.cli import main
from batchbrew.cli.percolator import percolator
from batchbrew.simulate import Cohort, candidate_table

COHORT = Cohort(1, 12, n_features=2, correct_share=0, n_peptides=20)
FLAT = COHORT.table().drop("is_correct").with_columns(pl.col("proteins").list.join(";"))
PIN = COHORT.as_pin(COHORT.table()).write_csv(separator="\t", quote_style="never").encode()
LISTS = candidate_table(4, list_length=3)
LISTS = LISTS.with_columns(candidate_id=pl.Series([chr(65 + n) * 14 for n in range(LISTS.height)]))
MZID = b"""<MzIdentML><DBSequence id="d" accession="P1"/><Peptide id="p"><PeptideSequence>ACK</PeptideSequence>
<Modification location="2" monoisotopicMassDelta="57.02"/></Peptide><PeptideEvidence id="t" dBSequence_ref="d"/>
<PeptideEvidence id="r" dBSequence_ref="d" isDecoy="true"/><SpectraData id="s" location="a.mzML"/>
<SpectrumIdentificationResult spectraData_ref="s" spectrumID="1">
<SpectrumIdentificationItem id="a" rank="1" chargeState="2" peptide_ref="p"><PeptideEvidenceRef peptideEvidence_ref="t"/>
<cvParam name="score" value="2"/></SpectrumIdentificationItem>
<SpectrumIdentificationItem id="b" rank="2" chargeState="2" peptide_ref="p"><PeptideEvidenceRef peptideEvidence_ref="r"/>
<cvParam name="score" value="1"/></SpectrumIdentificationItem></SpectrumIdentificationResult></MzIdentML>"""
WEIGHTS = b"feature_0\tfeature_1\tm0\n1.5\t0.5\t0.25\n1.5\t0.5\t0.25\n" * 3


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def tsv(table, **columns):
    """The table with these columns alone, where `__` in a name is a space."""
    named = {name.replace("__", " "): value for name, value in columns.items()}
    return (table.select(**named) if named else table).write_csv(separator="\t").encode()


def data_lines(data):
    return sum(bool(line.strip(b' \t\r,"')) for line in data.split(b"\n")) - 1


def occurrences(pattern):
    return lambda data: len(re.findall(pattern, data))


@dataclass
class Reader:
    clean: bytes | None
    """None for a file that batchbrew wrote."""
    command: str
    rows: Callable
    """What the result holds, given its folder."""
    count: Callable | None = data_lines
    """How many rows a file has. None if any damage must be noticed, or have no effect."""


def table(name, *columns):
    return lambda out: pl.read_parquet(out / name).select(columns or pl.all()).rows()


def spectra(out):
    problems = pl.read_parquet(out / "problems").filter(kind="spectrum")
    skipped = problems.filter(pl.col("problem").str.starts_with("skipped"))["item"]
    return [*pl.read_parquet(out / "candidates")["spectrum_id"].unique(), *skipped]


def matches(data, count=data_lines, command="rescore"):
    rows = table("psms", "spectrum_id", "peptidoform", "is_decoy")
    return Reader(data, f"{command} FILE --multi-rank", rows, count)


def candidates(data, count=data_lines):
    rows = table("sets", "spectrum_id", "candidate_id")
    return Reader(data, "predict FILE --calibration whole_lists", rows, count)


def library_file(data, count):
    return Reader(data, "retrieve FILE --candidates esters.csv --cache-dir cache", spectra, count)


def nothing_required(data):
    return 0


LABEL = 1 - 2 * pl.col("is_decoy").cast(int)
SMALL_LIBRARY = library().head(3)
RETRIEVE = "retrieve three.mgf --cache-dir cache --candidates"
READERS = {
    "a.pin": matches(PIN),
    "a.pin.gz": matches(gzip.compress(PIN, mtime=0), None),
    "a.pin.bz2": matches(bz2.compress(PIN), None),
    "a.pin.xz": matches(lzma.compress(PIN), None),
    "a.csv": matches(FLAT.write_csv().encode()),
    "a.parquet": matches(written(FLAT.write_parquet), lambda _: 12),
    "a.xlsx": matches(written(FLAT.write_excel), None),
    "a.pepXML": matches(PEPXML.format("").encode(), occurrences(rb"<search_hit ")),
    "a.mzid": matches(MZID, occurrences(rb"<SpectrumIdentificationItem ")),
    "sage.tsv": matches(
        tsv(FLAT, scannr="spectrum_id", peptide="peptidoform", proteins="proteins", label=LABEL, hyperscore="feature_0", delta_next="feature_1", poisson=1)
    ),
    "crux.txt": matches(
        tsv(FLAT, scan="spectrum_id", charge=2, xcorr__score="feature_0", sequence="peptidoform", protein__id="proteins")
    ),
    "psm_utils.tsv": matches(
        tsv(FLAT, peptidoform=pl.col("peptidoform") + "/2", spectrum_id="spectrum_id", is_decoy="is_decoy", score="feature_0", precursor_mz=500, protein_list=pl.format("['{}']", "proteins"))
    ),
    "percolator.psms": matches(
        tsv(FLAT, PSMId="psm_id", score="feature_0", **{"q-value": 1}, peptide="peptidoform", proteinIds="proteins"),
        command="evaluate --score score",
    ),
    "candidates.tsv": candidates(tsv(LISTS)),
    "candidates.parquet": candidates(written(LISTS.write_parquet), lambda _: LISTS.height),
    "sirius.tsv": candidates(tsv(LISTS, id="spectrum_id", InChIkey2D="candidate_id", **{"CSI:FingerIDScore": "score"})),
    "metfrag.tsv": candidates(tsv(LISTS, name="spectrum_id", InChIKey1="candidate_id", FragmenterScore=1, Score="score")),
    "gnps.tsv": candidates(tsv(LISTS, SpectrumID="candidate_id", **{"#Scan#": "spectrum_id"}, SpectrumFile=pl.lit("a.mzML"), MQScore="score")),
    "truth.tsv": Reader(
        tsv(LISTS.filter("is_correct"), spectrum_id="spectrum_id", inchikey="candidate_id"),
        "predict lists.parquet --calibration whole_lists --truth FILE",
        lambda out: pl.read_parquet(out / "spectra").drop_nulls("covered")["spectrum_id", "covered"].rows(),
        lambda data: data_lines(data) - 2,  # a changed identifier names no spectrum
    ),
    "pairs.tsv": Reader(
        tsv(FLAT.head(4), target="peptide", decoy=pl.col("peptide").str.reverse()),
        "rescore run.pin --peptide-fdr paired --pairs FILE",
        table("peptides", "peptide"),
        nothing_required,
    ),
    "weights.tsv": Reader(WEIGHTS, "-U --static -W FILE run.pin", lambda out: pl.read_csv(out, separator="\t", columns=[0], truncate_ragged_lines=True).rows(), lambda _: FLAT.height - FLAT["is_decoy"].sum()),
    "s.mgf": library_file(as_text(SMALL_LIBRARY, "mgf").encode(), occurrences(rb"BEGIN IONS")),
    "s.msp": library_file(as_text(SMALL_LIBRARY, "msp").encode(), occurrences(rb"Num Peaks:")),
    "s.tsv": library_file(tsv(SMALL_LIBRARY.with_columns(pl.col("mzs", "intensities").cast(pl.List(str)).list.join(","))), data_lines),
    "lists.json": Reader(json.dumps(dict.fromkeys(ESTERS[:3], ESTERS[:2])).encode(), f"{RETRIEVE} FILE", spectra, lambda _: 3),
    "structures.tsv": Reader(tsv(pl.DataFrame({"smiles": ESTERS[:4], "name": list("abcd")})), f"{RETRIEVE} FILE", table("candidates", "candidate_id"), nothing_required),
    "cohort/model.json": Reader(None, "rescore run.pin --model cohort", table("psms"), None),
    "cohort/summary.json": Reader(None, "rescore other.pin --extend cohort", table("psms"), None),
    "calibration/calibration.json": Reader(None, "predict lists.parquet --calibration calibration", table("spectra"), None),
    "calibration/calibration.parquet": Reader(None, "predict lists.parquet --calibration calibration", table("spectra"), None),
    "network/model.npz": Reader(None, f"{RETRIEVE} esters.csv --model network", table("candidates"), None),
}  # fmt: skip


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    for name in ("run.pin", "other.pin"):
        (folder / name).write_bytes(PIN)
    (folder / "three.mgf").write_text(as_text(SMALL_LIBRARY, "mgf"))
    pl.DataFrame({"smiles": ESTERS[:2]}).write_csv(folder / "esters.csv")
    LISTS.write_parquet(folder / "lists.parquet")
    bb.rescore(folder / "run.pin", out=folder / "cohort")
    bb.calibrate(candidate_table(5), out=folder / "whole_lists")
    bb.calibrate(candidate_table(50), out=folder / "calibration")
    bb.train(SMALL_LIBRARY, members=1, epochs=1, out=folder / "network", cache_dir=folder / "cache")
    return folder


@st.composite
def damaged(draw, data):
    place = draw(st.randoms(use_true_random=False)).randrange(len(data))
    kind = draw(st.sampled_from(["cut", "stray", "stray", "overwrite", "swap"]))
    if kind == "cut":
        return data[:place]
    if kind == "swap":
        parts = re.split(rb"([\t, ])", data)
        first = 2 * (place % max(len(parts) // 2, 1))
        parts[first : first + 3] = parts[first : first + 3][::-1]
        return b"".join(parts)
    stray = draw(st.sampled_from([bytes([byte]) for byte in b'\0\xff"\t,\n\r<x 9']))
    return data[:place] + stray + data[place + (kind == "overwrite") :]


@pytest.mark.parametrize("name", READERS)
def test_damage_ends_in_the_rows_that_are_there_or_a_message(name, files, tmp_path, monkeypatch):
    reader, path, out = READERS[name], tmp_path / name, tmp_path / "out"
    monkeypatch.chdir(shutil.copytree(files, tmp_path, dirs_exist_ok=True))
    clean, words = reader.clean or path.read_bytes(), reader.command.replace("FILE", name).split()
    command, flag = (percolator, "-m") if words[0].startswith("-") else (main, "--out")

    def run(data):
        path.write_bytes(data)
        done = CliRunner().invoke(command, [*words, flag, str(out)], catch_exceptions=False)
        assert done.exit_code == 0 or (done.exit_code == 2 and "Error: " in done.stderr)
        return None if done.exit_code else reader.rows(out)

    expected = run(clean)
    assert expected

    @settings(max_examples=settings().max_examples // 2)
    @given(damaged(clean))
    def check(data):
        if (found := run(data)) is None:
            return
        if reader.count is None:
            assert sorted(map(str, found)) == sorted(map(str, expected))
            return
        has_its_header = data.split(b"\n")[0] == clean.split(b"\n")[0]
        if has_its_header or not name.endswith(("csv", "tsv", "txt", "psms", "pin")):
            assert len(found) >= reader.count(data)
        if has_its_header and not name.endswith(".parquet"):  # which has no checksums
            assert len(set(found) - set(expected)) <= 3, "only the damaged rows may differ"

    check()
