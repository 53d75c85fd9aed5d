"""Spectra, labels, proteins and column types, as real tables get them wrong."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_same_tables, cli
from hypothesis import given, settings
from hypothesis import strategies as st

import batchbrew as bb
from batchbrew.formats.psms.evidence import is_evidence
from batchbrew.formats.psms.proteins import protein_lists
from batchbrew.simulate import Cohort

COHORT = Cohort(n_runs=2, n_spectra=700, n_features=3, n_peptides=600, separation=6)
MATCHES = COHORT.table().drop("is_correct")
FLAT = MATCHES.with_columns(pl.col("proteins").list.join(";"))
ONE_RUN = FLAT.filter(run="run00000").drop("run")
col = pl.col


def saved(table, path):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        table.write_parquet(path)
    else:
        table.write_csv(path, separator="\t", quote_style="never")
    return path


def counts(result):
    return tuple(result.summary[name] for name in ("n_rows", "n_spectra", "n_runs"))


def noted(result, words):
    return any(words in note for note in result.summary["notes"])


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return bb.rescore(saved(MATCHES, tmp_path_factory.mktemp("clean") / "all.parquet"))


def answers(result):
    """Each table's statistics, whatever its kind of frame and its names for the keys."""
    tables = {}
    for level in ("psms", "peptidoforms", "peptides", "proteins"):
        table = getattr(result, level)
        table = table.collect() if isinstance(table, pl.LazyFrame) else table
        names = ("is_decoy", "score", "qvalue", "pep")
        tables[level] = sorted(zip(*(table[name].to_list() for name in names), strict=True))
    return tables, result.summary["features"], counts(result)


LABELS = {
    "is_decoy": col("is_decoy"),
    "Label": ~col("is_decoy"),
    "label": 1 - 2 * col("is_decoy").cast(pl.Int8),
    "is_target": (~col("is_decoy")).cast(pl.Int8),
    "Reverse": pl.when("is_decoy").then(pl.lit("+")),
    "no label at all": pl.lit("x"),
}


@settings(max_examples=4)
@given(
    seed=st.integers(0, 999),
    matches=st.integers(1, 3),
    label=st.sampled_from(list(LABELS)),
    run=st.sampled_from(["run", "FileName", "Raw file"]),
    separator=st.sampled_from([";", ",", "; "]),
)
def test_every_format_and_frame_gives_one_result(
    tmp_path_factory, seed, matches, label, run, separator
):
    cohort = Cohort(2, 300, matches, n_features=3, n_peptides=300, separation=6, seed=seed)
    rows = cohort.table()
    table = rows.select(
        "psm_id",
        LABELS[label].alias(label),
        col("run").alias(run),
        col("spectrum_id").alias("scan"),
        col(cohort.features).cast(pl.Float64).round(3),
        peptide=pl.format("K.{}.A", "peptidoform"),
        proteins="proteins",
    )
    flat = table.with_columns(col("proteins").list.join(separator))
    folder = tmp_path_factory.mktemp("formats")
    pin = cohort.as_pin(rows.with_columns(table[cohort.features]))
    flat.write_csv(folder / "a.csv")
    flat.write_excel(folder / "a.xlsx", dtype_formats={pl.Int64: "0"})
    sources = [
        saved(table, folder / "a.parquet"),
        saved(flat, folder / "b.parquet"),
        saved(flat, folder / "a.tsv"),
        saved(pin.insert_column(3, rows["run"].alias("filename")), folder / "a.pin"),
        folder / "a.csv",
        folder / "a.xlsx",
        table,
        flat.lazy(),
        pd.DataFrame(table.to_dict(as_series=False)),
    ]
    expected = answers(bb.rescore(sources[0]))
    assert expected[2] == (600 * matches, 600, 2)
    for source in sources:
        for n in (1, 7):
            assert answers(bb.rescore(source, n_partitions=n)) == expected, source


@pytest.mark.parametrize("name", ["sample", "NA", "0"])
def test_two_files_are_two_runs_whatever_they_call_them(name, tmp_path):
    for (run,), rows in FLAT.group_by("run"):
        saved(rows.with_columns(run=pl.lit(name)), tmp_path / run / "search.tsv")
    assert counts(bb.rescore(tmp_path)) == (1400, 1400, 2)
    if name != "NA":
        assert counts(bb.rescore(tmp_path, run_col="run")) == (1400, 700, 1)


def test_target_and_decoy_files_of_one_run_compete(tmp_path):
    for day in ("day1", "day2"):
        for is_decoy, half in ((False, "target"), (True, "decoy")):
            rows = ONE_RUN.filter(is_decoy=is_decoy).head(150)
            rows = rows.with_columns(spectrum_id=pl.int_range(150), run=pl.lit("raw"))
            saved(rows, tmp_path / day / f"{half}_psms.tsv")
    assert counts(bb.rescore(tmp_path / "day1")) == (300, 150, 1)
    assert counts(bb.rescore(tmp_path)) == (600, 300, 2)


@pytest.mark.parametrize("n_partitions", [1, 5])
@pytest.mark.parametrize(
    "identifier",
    ["{run}_{scan}_2_1", "{run}.{scan}.{scan}.2_1", "target_{n}_{scan}_2_1", "{run}:scan={scan}"],
)
def test_runs_come_from_identifiers_where_scans_collide(identifier, n_partitions, tmp_path):
    keys = MATCHES.select("run", "spectrum_id").iter_rows()
    ids = pl.Series([identifier.format(run=run, n=run[-1], scan=scan) for run, scan in keys])
    pin = saved(COHORT.as_pin(MATCHES).with_columns(SpecId=ids), tmp_path / "merged.pin")
    result = bb.rescore(pin, n_partitions=n_partitions)
    assert counts(result) == (1400, 1400, 2)
    assert noted(result, "taken from the identifiers")


@pytest.mark.parametrize("identifier", ["rank{rank}_{scan}", "a_{scan}_{rank}_1", "{scan}_{rank}"])
def test_ranks_in_identifiers_are_no_runs(identifier, tmp_path):
    cohort = Cohort(1, 300, 3, n_features=3)
    ids = pl.Series([identifier.format(scan=n // 3 + 1, rank=n % 3 + 1) for n in range(900)])
    pin = saved(cohort.as_pin(cohort.table()).with_columns(SpecId=ids), tmp_path / "a.pin")
    assert counts(bb.rescore(pin)) == (900, 300, 1)


@pytest.mark.parametrize("share", [1, 0.5])
def test_a_placeholder_scan_is_refused_with_an_option_that_helps(share, tmp_path):
    scans = pl.when(col("spectrum_id") > 700 * share).then("spectrum_id").otherwise(-1)
    path = saved(ONE_RUN.with_columns(scans), tmp_path / "a.tsv")
    done = cli("rescore", path, "--out", tmp_path / "out")
    assert done.exit_code == 2
    assert "--spectrum-id-col, such as 'psm_id'" in done.stderr
    assert counts(bb.rescore(path, spectrum_id_col="psm_id")) == (700, 700, 1)


def test_the_peptides_mass_does_not_split_a_scan(tmp_path):
    cohort = Cohort(1, 300, 2, n_features=3)
    masses = pl.Series("ExpMass", 1000 + np.arange(600) / 100)
    pin = cohort.as_pin(cohort.table()).insert_column(3, masses)
    path = saved(pin, tmp_path / "a.pin")
    assert counts(bb.rescore(path)) == (600, 600, 1)
    assert counts(bb.rescore(path, spectrum_id_col="ScanNr")) == (600, 300, 1)
    result = bb.rescore(saved(pin.insert_column(4, masses.alias("CalcMass")), path))
    assert counts(result) == (600, 300, 1)
    assert noted(result, "ExpMass equals CalcMass")


def test_the_given_tag_labels_a_file_whose_labels_are_all_one(clean, tmp_path):
    table = FLAT.drop("is_decoy").with_columns(label=1)
    path = saved(table, tmp_path / "all.tsv")
    assert_same_tables(bb.rescore(path, decoy_pattern="^rev_(?=sp)"), clean, ["psms"])
    with pytest.raises(bb.InputError, match=r"marks no decoys.*give their tag"):
        bb.rescore(path)


@pytest.mark.parametrize("job", [bb.rescore, lambda t: bb.evaluate(t, score_col="feature_0")])
def test_swapped_labels_end_the_job(job):
    with pytest.raises(bb.InputError, match="labels look swapped, as the decoys outscore"):
        job(MATCHES.with_columns(~col("is_decoy")))
    with pytest.raises(bb.InputError, match="labels look swapped in run 'run00001'"):
        job(MATCHES.with_columns(col("is_decoy") ^ (col("run") == "run00001")))


@pytest.mark.parametrize("tag", ["rev_", "FAKE|"])
@pytest.mark.parametrize("also_a_decoy", [True, False])
def test_a_decoy_that_lists_a_target_protein_is_a_target(tag, also_a_decoy, tmp_path):
    proteins = col("proteins").str.replace_all("rev_", tag)
    is_shared = col("is_decoy") & (col("spectrum_id") % 20 == 0)
    listed = proteins + ";sp|P1|SIM_HUMAN" if also_a_decoy else pl.lit("sp|P1|SIM_HUMAN")
    table = FLAT.with_columns(proteins=pl.when(is_shared).then(listed).otherwise(proteins))
    n_shared = FLAT.filter(is_shared).height
    for source in (saved(table, tmp_path / "a.tsv"), table):
        result = bb.rescore(source)
        assert result.summary["n_relabelled"] == n_shared > 10
        assert result.psms.lazy().collect()["is_decoy"].sum() == FLAT["is_decoy"].sum() - n_shared


def test_labels_stand_where_most_decoys_seem_to_list_a_target():
    result = bb.rescore(FLAT.with_columns(col("proteins") + ";isoform2"))
    assert result.summary["n_decoys"] == FLAT["is_decoy"].sum()
    assert noted(result, "labels were kept")


def test_a_cross_link_to_a_decoy_stays_a_decoy():
    linked = pl.lit("p1_P1;P2_p2_REV_P3;REV_P4")
    is_linked = col("is_decoy") & (col("spectrum_id") % 20 == 0)
    table = FLAT.with_columns(proteins=pl.when(is_linked).then(linked).otherwise("proteins"))
    assert bb.rescore(table).summary["n_decoys"] == FLAT["is_decoy"].sum()


def test_a_tool_may_leave_out_its_last_empty_fields(tmp_path):
    table = ONE_RUN.select(
        "is_decoy", scan="spectrum_id", sequence="peptide", xcorr_score="feature_0"
    ).with_columns(ONE_RUN["proteins"].alias("protein id"), genes=None, notes=None)
    whole = bb.rescore(path := saved(table, tmp_path / "a.txt"))
    path.write_text(path.read_text().replace("\t\t\n", "\n", 300))
    assert_same_tables(bb.rescore(path), whole)


def test_decoys_without_proteins_still_count_against_proteins():
    result = bb.rescore(FLAT.with_columns(pl.when(~col("is_decoy")).then("proteins")))
    assert result.proteins["is_decoy"].sum() == result.peptides["is_decoy"].sum()


@pytest.mark.parametrize("n_partitions", [1, 7])
@pytest.mark.parametrize("labelled", [True, False])
def test_a_row_per_protein_is_one_match(labelled, n_partitions, clean, tmp_path):
    rows = MATCHES.explode("proteins").sample(fraction=1, shuffle=True, seed=1)
    rows = rows.with_row_index("ResultID").drop([] if labelled else "is_decoy")
    result = bb.rescore(saved(rows, tmp_path / "all.tsv"), n_partitions=n_partitions)
    assert_same_tables(result, clean)
    assert (result.summary["n_rows"], result.summary["n_matches"]) == (rows.height, 1400)


def test_rivals_with_a_placeholder_peptide_are_not_merged():
    rows = Cohort(1, 300, 2, n_features=3).table().drop("is_correct", "peptide")
    summary = bb.rescore(rows.with_columns(peptidoform=pl.lit("X"))).summary
    assert (summary["n_matches"], summary["n_decoys"]) == (600, rows["is_decoy"].sum())


@pytest.mark.parametrize(
    ("written", "names"),
    [
        ("A,B, C", ["A", "B", "C"]),
        (";A; B;;", ["A", "B"]),
        ("['A', \"B's\"]", ["A", "B's"]),
        ('["A x; y","B"]', ["A x; y", "B"]),
        ("['A' 'B']", ["A", "B"]),
        ("[]", [""]),
        ("P1 subunit a; mitochondrial", ["P1 subunit a; mitochondrial"]),
        (
            "P1 kinase; CDK2 type;rev_P22 pore PIP2;1",
            ["P1 kinase; CDK2 type", "rev_P22 pore PIP2;1"],
        ),
        ("sp|P1|A 1,4-lyase, long; sp|P2|B", ["sp|P1|A 1,4-lyase, long", "sp|P2|B"]),
        ("sp|P1|A lyase, long,sp|P2|B", ["sp|P1|A lyase, long", "sp|P2|B"]),
        ("Protein 1;Protein 2", ["Protein 1", "Protein 2"]),
        ("P1(pre=K,post=A)", ["P1(pre=K,post=A)"]),
        ("P1_A1T,G2C;P2", ["P1_A1T,G2C", "P2"]),
    ],
)
def test_protein_lists(written, names):
    assert protein_lists(pl.Series([written, "Z", None])).to_list() == ["\t".join(names), "Z", ""]


def test_records_give_their_accessions_or_are_refused(clean, tmp_path):
    def records(field):
        inner = pl.struct(pl.element().str.len_bytes().alias("start"), pl.element().alias(field))
        return saved(MATCHES.with_columns(col("proteins").list.eval(inner)), tmp_path / "a.parquet")

    assert_same_tables(bb.rescore(records("accession")), clean)
    with pytest.raises(bb.InputError, match="no field named accession"):
        bb.rescore(records("other"))


@pytest.mark.parametrize("name", ["a.tsv", "a.parquet"])
@pytest.mark.parametrize("n_partitions", [1, 7])
def test_the_whole_column_decides_its_type(name, n_partitions, tmp_path):
    row = pl.int_range(700)
    table = ONE_RUN.with_columns(
        late_text=pl.when(row == 690).then(pl.lit("1_V_15.99")),
        then_text=pl.when(row < 500).then(pl.lit("1")).otherwise(pl.lit("A1")),
        late_number=pl.when(row > 400).then(col("feature_1").cast(pl.String)),
    )
    result = bb.rescore(saved(table, tmp_path / name), n_partitions=n_partitions)
    assert result.summary["features"] == [*COHORT.features, "late_number"]
    assert result.summary["unused_columns"] == ["late_text", "then_text"]
    assert noted(result, "'then_text'")


def test_counters_and_verdicts_are_no_features():
    no = [
        "ResultID",
        "SpecIndex",
        "Scan index",
        "id",
        "Protein group IDs",
        "file_idx",
        "First Scan",
    ]
    no += ["QValue", "PepQValue", "mokapot q-value", "percolator PEP", "spectrum_q", "EFDR"]
    yes = ["PepLen", "numPep", "lnExpect", "Xcorr", "retention_index", "num", "peptide_len", "acid"]
    assert list(filter(is_evidence, no + yes)) == yes
    by_label = MATCHES.sort("run", "is_decoy").with_row_index("n").with_columns(k=3 * col("n") + 7)
    whole = (100 * col("feature_0")).round().alias("whole")
    assert bb.rescore(by_label.with_columns(whole)).summary["features"] == [
        *COHORT.features,
        "whole",
    ]


def test_features_may_differ_in_case_alone(clean, tmp_path):
    names = dict(zip(COHORT.features, ["Mass", "mass", "MASS"], strict=True))
    result = bb.rescore(path := saved(MATCHES.rename(names), tmp_path / "a.parquet"))
    assert_same_tables(result, clean, ["psms"])
    assert_same_tables(bb.rescore(path, model=result.model), clean, ["psms"])


def test_a_numeric_group_may_be_empty():
    charges = pl.when(col("spectrum_id") % 3 > 0).then(col("spectrum_id") % 3).alias("z")
    result = bb.rescore(MATCHES.with_columns(charges), group_col="z")
    assert set(result.peptides["z"]) == {None, 1, 2}
    assert result.psms["group_qvalue"].null_count() == 0


def test_a_pin_may_lack_scans_or_name_its_spectra_file(tmp_path):
    pin = COHORT.as_pin(MATCHES)
    assert counts(bb.rescore(saved(pin.drop("ScanNr"), tmp_path / "a.pin"))) == (1400, 1400, 1)
    pin = pin.insert_column(3, MATCHES["run"].alias("SpectraFile"))
    assert counts(bb.rescore(saved(pin, tmp_path / "a.pin"))) == (1400, 1400, 2)
