"""Real search results, with the counts that the standard library's readers find."""

import csv
import gzip
import json
import lzma
import re
from collections import defaultdict
from xml.etree import ElementTree

import polars as pl
import pytest
from helpers import ROOT, cli

import batchbrew as bb

FORMATS = ROOT / "docs/formats.md"


def text_rows(path, title_lines=0):
    opener = {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix, open)
    with opener(path, "rt", newline="") as stream:
        return list(csv.DictReader(list(stream)[title_lines:], delimiter="\t"))


def table(is_decoy, *spectrum, title_lines=0):
    """A reader of each row's label and spectrum."""

    def read(path):
        is_text = path.suffix != ".parquet"
        rows = text_rows(path, title_lines) if is_text else pl.read_parquet(path).to_dicts()
        return [(is_decoy(row), tuple(row[name] for name in spectrum)) for row in rows]

    return read


def xml_root(path):
    with gzip.open(path) as stream:
        return ElementTree.parse(stream)


def pepxml(path):
    return [
        (
            all(e.get("protein").startswith("rev_") for e in hit.iter() if e.get("protein")),
            (query.get("start_scan"), query.get("precursor_neutral_mass")),
        )
        for query in xml_root(path).iterfind(".//{*}spectrum_query")
        for hit in query.iterfind(".//{*}search_hit")
    ]


def mzid(path):
    root = xml_root(path)
    evidence = root.iterfind(".//{*}PeptideEvidence")
    decoys = {e.get("id") for e in evidence if e.get("isDecoy") == "true"}
    return [
        (
            {r.get("peptideEvidence_ref") for r in item.iterfind("{*}PeptideEvidenceRef")}
            <= decoys,
            (result.get("spectrumID"), item.get("chargeState")),
        )
        for result in root.iterfind(".//{*}SpectrumIdentificationResult")
        for item in result.iterfind("{*}SpectrumIdentificationItem")
    ]


def is_comet_decoy(row):
    return all(name.startswith("DECOY_") for name in row["protein"].split(","))


READERS = {
    "comet_hek293.txt.gz": table(is_comet_decoy, "scan", "exp_neutral_mass", title_lines=1),
    "crux_makepin_small.pin": table(lambda row: row["Label"] == "-1", "ScanNr", "ExpMass"),
    "msfragger_PXD020243.pepXML.gz": pepxml,
    "msgf_bsa_andes.pin": table(lambda row: row["Label"] == "-1", "ScanNr", "ExpMass"),
    "msgf_shewanella.mzid.gz": mzid,
    "msstitch_few_spectra.sage.tsv": table(lambda row: row["label"] == "-1", "scannr", "expmass"),
    "openms_erwinia_msgf.parquet": table(lambda row: row["is_decoy"], "spectrum_reference"),
    "xtandem_pyrococcus_psm_utils.tsv.gz": table(
        lambda row: row["is_decoy"] == "True", "run", "spectrum_id"
    ),
}


def counts(summary):
    return summary["n_rows"], summary["n_decoys"], summary["n_spectra"]


@pytest.mark.parametrize("name", READERS)
def test_rows_decoys_and_spectra(name, shared_data):
    labels, spectra = zip(*READERS[name](path := shared_data / "psm-formats" / name), strict=True)
    assert counts(bb.rescore(path).summary) == (len(labels), sum(labels), len(set(spectra)))


def test_the_manuals_recipe_for_openswath(shared_data, tmp_path):
    rows = text_rows(path := shared_data / "psm-formats/openswath_pyprophet.tsv.gz")
    options = re.search(r"peak_groups\.tsv (--.*?) --out", FORMATS.read_text())[1].split()
    assert cli("rescore", path, *options, "--out", tmp_path / "out").exit_code == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    groups = {(row["run_id"], row["group_id"]) for row in rows}
    assert counts(summary) == (len(rows), sum(row["decoy"] == "1" for row in rows), len(groups))
    assert summary["features"] == [name for name in rows[0] if "var_" in name]


def test_a_cohort_of_synopsis_files(shared_data):
    paths = sorted((shared_data / "motrpac").glob("W_*"))
    n_rows, proteins = 0, defaultdict(set)
    for path in paths:
        with lzma.open(path, "rt") as stream:
            next(stream)
            for line in stream:
                cells = line.split("\t", 11)
                proteins[path, cells[1], cells[4], cells[9][2:-2]].add(cells[10])
                n_rows += 1
    n_decoys = sum(all(name.startswith("XXX_") for name in names) for names in proteins.values())
    summary = bb.rescore(paths).summary
    assert counts(summary) == (n_rows, n_decoys, len({match[:3] for match in proteins}))
    assert (summary["n_runs"], summary["n_matches"]) == (len(paths), len(proteins))
