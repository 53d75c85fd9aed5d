"""Files from search engines, annotation tools and spreadsheets."""

import csv
import gzip
from xml.etree import ElementTree

import polars as pl
import pytest
from helpers import assert_same_tables
from search_files import PEPXML

import batchbrew as bb
from batchbrew.formats.tables import text
from batchbrew.simulate import Cohort, candidate_table

FLAT = (
    Cohort(1, 400, n_features=3)
    .table()
    .drop("run", "is_correct")
    .with_columns(pl.col("proteins").list.join(";") + "é")
)


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


def elements(path, tag):
    with gzip.open(path) as stream:
        return ElementTree.parse(stream).findall(f".//{{*}}{tag}")


def pepxml_labels(path):
    hits = elements(path, "search_hit")
    return [
        all(
            e.get("protein").startswith("rev_")
            for e in (hit, *hit.findall("{*}alternative_protein"))
        )
        for hit in hits
    ]


def mzid_labels(path):
    decoys = {e.get("id") for e in elements(path, "PeptideEvidence") if e.get("isDecoy") == "true"}
    items = elements(path, "SpectrumIdentificationItem")
    return [
        all(r.get("peptideEvidence_ref") in decoys for r in item.findall("{*}PeptideEvidenceRef"))
        for item in items
    ]


def column_is(name, value):
    return lambda path: [row[name] == value for row in rows_of(path)]


INDEPENDENT_LABELS = {
    "crux_makepin_small.pin": column_is("Label", "-1"),
    "msgf_bsa_andes.pin": column_is("Label", "-1"),
    "sage_tiny_openms.pin": column_is("Label", "-1"),
    "msstitch_few_spectra.sage.tsv": column_is("label", "-1"),
    "xtandem_pyrococcus_psm_utils.tsv.gz": column_is("is_decoy", "True"),
    "psm_utils_results.sage.parquet": lambda path: pl.read_parquet(path)["is_decoy"].to_list(),
    "msfragger_PXD020243.pepXML.gz": pepxml_labels,
    "msgf_shewanella.mzid.gz": mzid_labels,
}


@pytest.mark.parametrize("name", INDEPENDENT_LABELS)
def test_public_psm_samples(name, shared_data):
    labels = INDEPENDENT_LABELS[name](path := shared_data / "psm-formats" / name)
    if not any(labels):
        with pytest.raises(bb.InputError, match="marks no decoys"):
            bb.rescore(path)
        return
    summary = bb.rescore(path).summary
    assert (summary["n_matches"], summary["n_decoys"]) == (len(labels), sum(labels))
    assert not [
        name for name in summary["features"] if "qvalue" in name.lower() or "posterior" in name
    ]


def test_percolator_results_of_one_run_in_two_files(shared_data):
    decoys, targets = sorted((shared_data / "psms").glob("iprg*.psms.gz"))
    summary = bb.evaluate([decoys, targets]).summary
    assert (summary["n_runs"], summary["n_decoys"]) == (1, len(rows_of(decoys)))
    assert summary["n_matches"] == len(rows_of(decoys)) + len(rows_of(targets))


@pytest.mark.parametrize(
    ("name", "spectrum", "candidate"),
    [
        ("v5_compound_identifications_all.head200.tsv", "id", "InChIkey2D"),
        ("v6_structure_identifications_all.tsv", "alignedFeatureId", "InChIkey2D"),
        ("galaxy_winter_pos.tabular", "name", "InChIKey1"),
        ("result_specnets_DB.head50.tsv", "#Scan#", "SpectrumID"),
    ],
)
def test_public_annotation_samples(name, spectrum, candidate, shared_data):
    rows = rows_of(path := shared_data / "candidate-formats" / name)
    sets = bb.calibrate(candidate_table(5)).predict(path).sets.collect()
    assert sorted(sets.select("spectrum_id", "candidate_id").rows()) == sorted(
        {(r[spectrum], r[candidate]) for r in rows}
    )


def test_the_public_mgf_and_its_candidates(shared_data, tmp_path):
    spectra, lists = (
        shared_data / "candidate-formats" / f"example_5_spectra{end}"
        for end in (".mgf", "_candidates.json")
    )
    candidates = bb.retrieve(spectra, lists, cache_dir=tmp_path).candidates.collect()
    assert candidates["spectrum_id"].n_unique() == candidates["is_correct"].sum() == 5


@pytest.mark.parametrize("truth", ["inchikey\n1,LFQSCWFLJHTTHZ-UHFFFAOYSA-N", "SMILES\n1,OCC"])
@pytest.mark.parametrize("ids", [["LFQSCWFLJHTTHZ", "LCGLNKUTAGEVQW"], ["ethanol", "ether"]])
def test_a_truth_file_joins_by_structure(truth, ids, tmp_path):
    (tmp_path / "truth.csv").write_text(f"spectrum_id,{truth}\n")
    table = pl.DataFrame(
        {
            "feature": [1, 1, 2, 2],
            "hit": ids * 2,
            "smiles": ["CCO", "COC"] * 2,
            "score": [1.0, 2.0] * 2,
        }
    )
    result = bb.calibrate(candidate_table(5)).predict(
        table, truth=tmp_path / "truth.csv", spectrum_id_col="feature", candidate_id_col="hit"
    )
    assert result.spectra["covered"].to_list() == [True, None]
    assert result.metrics["mean_true_rank"] == 2


def test_pepxml_modifications_proteins_and_labels(tmp_path):
    (tmp_path / "a.pep.xml").write_text(PEPXML.format(""))
    psms = bb.evaluate(tmp_path, score_col="expect", multi_rank_rescoring=True).psms.collect()
    assert psms.select(
        "run", "spectrum_id", "peptidoform", "peptide", "proteins", "is_decoy"
    ).rows() == [
        ("a", "7", "n[43.0]AC[160.0]K", "ACK", ["rev_P1", "P2"], False),
        ("a", "7", "CAK", "CAK", ["rev_P3"], True),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PEPXML.format('<!DOCTYPE x [<!ENTITY e SYSTEM "other.txt">]>'), "entities"),
        (PEPXML.format("")[:-30], "cut off"),
        (PEPXML.format("").replace(' peptide="CAK"', ""), "line 6.*peptide"),
        ("<notes/>", "neither pepXML nor mzIdentML"),
    ],
)
def test_bad_xml_is_refused(content, message, tmp_path):
    (tmp_path / "a.pepXML").write_text(content)
    with pytest.raises(bb.InputError, match=message):
        bb.rescore(tmp_path / "a.pepXML")


def test_crux_tab_files_pair_by_name(tmp_path):
    crux = FLAT.select(
        "is_decoy",
        pl.col("spectrum_id").alias("scan"),
        pl.lit(2).alias("charge"),
        pl.col("feature_0").alias("xcorr score"),
        (10 ** -pl.col("feature_1")).alias("exact p-value"),
        pl.col("peptidoform").alias("sequence"),
        (pl.col("proteins").str.replace(";", "(3),") + "(12)").alias("protein id"),
    )
    for name, is_decoy in {"target": False, "decoy": True}.items():
        crux.filter(is_decoy=is_decoy).drop("is_decoy").write_csv(
            tmp_path / f"tide.{name}.txt", separator="\t"
        )
    result = bb.rescore(tmp_path / "tide.*.txt")
    assert result.summary["features"][:2] == ["xcorr score", "exact p-value"]
    psms = result.psms.collect().sort(pl.col("spectrum_id").cast(int))
    assert psms.select("is_decoy", pl.col("proteins").list.join(";")).equals(
        FLAT.select("is_decoy", "proteins")
    )


@pytest.mark.parametrize("form", ["utf-16", "cp1252", "utf-8-sig", "carriage returns", "xlsx"])
def test_what_excel_saves(form, tmp_path):
    (tmp_path / "clean").mkdir()
    FLAT.write_csv(tmp_path / "clean/run.csv")
    path = tmp_path / ("run.xlsx" if form == "xlsx" else "run.csv")
    if form == "xlsx":
        FLAT.write_excel(path, position="A3")
    elif form == "carriage returns":
        path.write_bytes(FLAT.write_csv(line_terminator="\r").encode())
    else:
        path.write_bytes(FLAT.write_csv(separator="\t", line_terminator="\r\n").encode(form))
    assert_same_tables(bb.rescore(path), bb.rescore(tmp_path / "clean"))


@pytest.mark.parametrize("word", ["é", "\u2212", "µm ℃", "谷侧", "Веле", "👨"])
def test_one_accent_in_utf8_stays_what_it_is(word, tmp_path):
    table = FLAT.with_columns(
        pl.col("proteins").str.strip_suffix("é"), FLAT["psm_id"].clone().scatter(0, word)
    )
    table.write_csv(tmp_path / "run.csv")
    assert word in bb.rescore(tmp_path).psms.collect()["psm_id"]


def test_ambiguous_numbers_and_limits(tmp_path):
    path = tmp_path / "run.tsv"
    for content, message in [
        (
            FLAT.with_columns(feature_0=pl.lit("1,234")).write_csv(separator="\t"),
            "decimal comma or a thousands",
        ),
        ("x" * (text.MAX_LINE_BYTES + 1), "limit of 16 MB"),
        ("\t".join(map(str, range(text.MAX_COLUMNS + 1))), "limit of 20,000 columns"),
    ]:
        path.write_text(content)
        with pytest.raises(bb.InputError, match=message):
            bb.rescore(path)
