"""Charge, m/z and time in the result, the columns that are kept, and the groups that follow."""

import shutil

import numpy as np
import polars as pl
import pytest
from helpers import STORED, assert_at_most, assert_same_tables, cli, naive_qvalues

import batchbrew as bb
from batchbrew.simulate import Cohort

PROTON = 1.007276467
OWN = ("charge", "precursor_mz", "retention_time")
SEQUEST = dict.fromkeys(("deltCn", "enzN", "enzC", "PepLen", "absdM"), 1)
MSFRAGGER = dict.fromkeys(("hyperscore", "ntt", "nmc", "log10_evalue"), 1)
SAGE = dict.fromkeys(("ln(hyperscore)", "ln(delta_next)"), 1)


def written(path, columns):
    """Two rows, of which the second is a decoy."""
    pl.DataFrame(columns).write_csv(path, separator="\t")
    return path


def pin(path, columns, ids=("a", "b")):
    first = {"SpecId": ids, "Label": [1, -1], "ScanNr": [1, 2], "x": [2.0, 1.0]}
    last = {"Peptide": ["K.AAAK.A", "K.CCCK.A"], "Proteins": ["P", "decoy_P"]}
    return written(path, first | columns | last)


def psms_of(given, score="x", **options):
    psms = bb.evaluate(given, score_col=score, **options).psms
    return psms.collect().sort("run", "is_decoy")


def assert_precursors(psms, expected):
    assert [name for name in OWN if name in psms] == list(expected)
    for name, values in expected.items():
        assert psms[name].to_list() == pytest.approx(values)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, {}),
        ({"z2": [1, 0], "z3": [0, 1], "ExpMass": 900.0, "rt": 5.0}, {"charge": [2, 3]}),
        ({"charge_2": [1, 0], "charge_7_or_more": [0, 1]}, {"charge": [2, None]}),
        ({"Charge2": [1, 1], "Charge3": [0, 1]}, {"charge": [2, None]}),
        ({"charge": [0.31, -1.2]}, {}),
        ({"rt_sec": [90, -1]}, {"retention_time": [1.5, None]}),
        (
            {"Charge2": [1, 0], "Charge3": [0, 1], "ExpMass": 1200 + PROTON, **SEQUEST},
            {"charge": [2, 3], "precursor_mz": [600 + PROTON, 400 + PROTON]},
        ),
        (
            {"z=2": [1, 0], "z=other": [0, 8], "ExpMass": 1200, "retentiontime": 7.5, **SAGE},
            {
                "charge": [2, 8],
                "precursor_mz": [600 + PROTON, 150 + PROTON],
                "retention_time": [7.5, 7.5],
            },
        ),
    ],
)
def test_a_pin_gives_what_its_header_tells(tmp_path, columns, expected):
    assert_precursors(psms_of(pin(tmp_path / "a.pin", columns)), expected)


def test_an_identifier_settles_an_open_ended_charge(tmp_path):
    columns = {"charge_2": [1, 0], "charge_7_or_more": [0, 1], "ExpMass": 1200, **MSFRAGGER}
    psms = psms_of(pin(tmp_path / "a.pin", columns, ("r.1.1.2_1", "r.2.2.8_1")))
    assert_precursors(psms, {"charge": [2, 8], "precursor_mz": [600 + PROTON, 150 + PROTON]})


PEPTIDES, PROTEINS = ["AAAK", "CCCK"], ["P", "rev_P"]
TOOLS = {
    "comet": {
        **{"scan": [1, 2], "xcorr": 1, "plain_peptide": PEPTIDES, "protein": PROTEINS},
        **{"charge": 5, "exp_neutral_mass": 5 * (500 - PROTON), "retention_time_sec": 90},
    },
    "sage": {
        **{"scannr": [1, 2], "peptide": PEPTIDES, "proteins": PROTEINS, "label": [1, -1]},
        **{"hyperscore": 1, "delta_next": 1, "poisson": 1},
        **{"charge": 5, "expmass": 5 * (500 - PROTON), "rt": 1.5},
    },
    "fragpipe": {
        **{"Spectrum": ["r.1.1.5", "r.2.2.5"], "Peptide": PEPTIDES, "Protein": PROTEINS},
        **{"Assigned Modifications": "", "Charge": 5, "Observed M/Z": 500, "Retention": 90},
    },
    "maxquant": {
        **{"Raw file": "r", "Scan number": [1, 2], "Sequence": PEPTIDES, "Reverse": ["", "+"]},
        **{"Modified sequence": PEPTIDES, "Score": 1, "Charge": 5, "Retention time": 1.5},
        **{"m/z": 499.995, "Mass error [ppm]": 10},
    },
    "msgf": {
        **{"ScanNum": [1, 2], "SpecID": ["a", "b"], "Peptide": PEPTIDES, "Protein": PROTEINS},
        **{"DeNovoScore": 1, "MSGFScore": 1, "Charge": 5, "Precursor": 500, "ScanTime(Min)": 1.5},
    },
}


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tool_has_its_units(tmp_path, tool):
    psms = psms_of(written(tmp_path / "a.tsv", {"x": [2, 1]} | TOOLS[tool]))
    expected = {"charge": [5, 5], "precursor_mz": [500, 500], "retention_time": [1.5, 1.5]}
    assert_precursors(psms, expected)


@pytest.mark.parametrize(
    ("unit", "time"),
    [('unitName="second"', [1.5] * 2), ('unitAccession="UO:0000031"', [90] * 2), ("", None)],
)
def test_a_time_in_mzidentml_needs_its_unit(tmp_path, unit, time):
    sequences, results = "", ""
    for n, (peptide, protein) in enumerate(zip(PEPTIDES, PROTEINS, strict=True)):
        sequences += f"""<DBSequence id="d{n}" accession="{protein}"/>
            <Peptide id="p{n}"><PeptideSequence>{peptide}</PeptideSequence></Peptide>
            <PeptideEvidence id="e{n}" dBSequence_ref="d{n}" peptide_ref="p{n}"/>"""
        results += f"""<SpectrumIdentificationResult id="r{n}" spectrumID="{n}" spectraData_ref="s">
            <SpectrumIdentificationItem id="i{n}" rank="1" chargeState="3" peptide_ref="p{n}"
            experimentalMassToCharge="500"><PeptideEvidenceRef peptideEvidence_ref="e{n}"/>
            <userParam name="x" value="1"/></SpectrumIdentificationItem>
            <cvParam accession="MS:1000016" name="scan start time" value="90" {unit}/>
            </SpectrumIdentificationResult>"""
    path = tmp_path / "a.mzid"
    path.write_text(f'<MzIdentML>{sequences}<SpectraData id="s"/>{results}</MzIdentML>')
    expected = {"charge": [3, 3], "precursor_mz": [500, 500]}
    assert_precursors(psms_of(path), expected | ({"retention_time": time} if time else {}))


def test_files_without_a_charge_are_left_out_of_precursors_with_a_note(tmp_path):
    files = [pin(tmp_path / "a.pin", {"Charge2": 1}), pin(tmp_path / "b.pin", {})]
    result = bb.evaluate(files, score_col="x", n_partitions=2)
    assert result.psms.collect().sort("run")["charge"].to_list() == [2, 2, None, None]
    assert result.precursors.collect()["n_psms"].to_list() == [1, 1]
    assert any("2 rows give no charge" in note for note in result.summary["notes"])


def test_kept_columns_stay_as_they_are_in_all_files(tmp_path):
    first = {"well": ["007", "08"], "n": [1, 2], "area": [1, 2], "tie": [1, 2]}
    second = {"well": [9, 10], "n": [3, None], "area": [0.1234567890123, 4], "tie": ["a", "b"]}
    files = [pin(tmp_path / "a.pin", first), pin(tmp_path / "b.pin", second)]
    keep = ("--keep", "well,n,area,tie,Label")
    assert not cli("evaluate", *files, "--score", "x", *keep, "--out", tmp_path / "out").exit_code
    psms = pl.read_parquet(tmp_path / "out" / "psms").sort("run", "is_decoy")
    assert psms[:, -5:].to_dict(as_series=False) == {
        "well": ["007", "08", "9", "10"],
        "n": [1, 2, 3, None],
        "area": [1, 2, 0.1234567890123, 4],
        "tie": ["1", "2", "a", "b"],
        "Label": [1, -1, 1, -1],
    }


def test_parquet_keeps_its_types(tmp_path):
    kept = pl.DataFrame({"code": ["1", "2"], "ions": [[1.5], []]})
    table = pl.read_csv(pin(tmp_path / "a.pin", {}), separator="\t").hstack(kept)
    table.write_parquet(tmp_path / "a.parquet")
    assert psms_of(tmp_path / "a.parquet", keep=kept.columns)[kept.columns].equals(kept)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": ["area"]}, r"a\.pin has no column 'area'"),
        ({"keep": ["qvalue"]}, "psms has such a column already"),
        ({"group_col": "charge"}, "gives no charge"),
    ],
)
def test_what_cannot_be_given_is_refused(tmp_path, options, message):
    with pytest.raises(bb.InputError, match=message):
        psms_of(pin(tmp_path / "a.pin", {}), **options)


def charged(cohort):
    matches = cohort.table()
    return matches.with_columns(charge=np.random.default_rng(0).integers(2, 5, matches.height))


def one_hot_pins(cohort, folder):
    flags = {f"Charge{z}": (pl.col("charge") == z).cast(pl.Int8) for z in (2, 3, 4)}
    paths = []
    for (run,), rows in charged(cohort).group_by("run", maintain_order=True):
        table = cohort.as_pin(rows)
        table = table[:, :-2].hstack(rows.select(**flags)).hstack(table[:, -2:])
        table.write_csv(path := folder / f"{run}.pin", separator="\t", quote_style="never")
        paths.append(path)
    return paths


SMALL = Cohort(n_runs=2, n_spectra=600, n_features=4, n_peptides=400)


@pytest.mark.parametrize(
    ("by", "groups"), [("charge", {"2", "3", "4"}), ("modifications", {"none", "15.9949"})]
)
def test_groups_need_no_column(tmp_path, by, groups):
    psms = psms_of(one_hot_pins(SMALL, tmp_path), "feature_0", group_col=by)
    assert set(psms["group"]) == groups
    for rows in psms.partition_by("group"):
        expected = naive_qvalues(rows["score"], rows["is_decoy"])
        assert rows["group_qvalue"].to_list() == pytest.approx(expected)


@pytest.mark.parametrize("kind", [pl.DataFrame.clone, pl.DataFrame.to_pandas])
@pytest.mark.parametrize("by", [None, "charge", "modifications"])
def test_a_frame_has_precursors_and_keeps_columns(kind, by):
    matches = charged(SMALL).drop("proteins")
    result = bb.evaluate(kind(matches), score_col="feature_0", group_col=by, keep=["is_correct"])
    for name in ("charge", "is_correct"):
        assert list(result.psms[name]) == list(matches[name])
    assert len(result.precursors["charge"]) == matches.n_unique(["peptidoform", "charge"])


def test_extending_gives_what_one_job_gives(tmp_path):
    first, second = one_hot_pins(SMALL, tmp_path)
    options = {"keep": ["feature_1"], "group_col": "charge"}
    bb.rescore(first, out=tmp_path / "one", context=False, report=False, **options)
    whole = bb.rescore([first, second], model=tmp_path / "one", **options)
    assert_same_tables(bb.rescore(second, extend=tmp_path / "one"), whole, ["psms", "precursors"])


def test_a_result_without_charges_extends_by_a_run_with_them(tmp_path):
    header, *rows = pl.read_lines(STORED / "runs" / "run2.pin.gz").to_series()
    place = header.split("\t").index("Peptide")
    lines = [line.split("\t") for line in (header, *rows)]
    for fields in lines:
        fields.insert(place, "Charge2" if fields is lines[0] else "1")
    (tmp_path / "run2.pin").write_text("".join("\t".join(fields) + "\n" for fields in lines))
    cohort = shutil.copytree(STORED / "result", tmp_path / "result")
    result = bb.rescore(tmp_path / "run2.pin", extend=cohort)
    charges = result.psms.select("run", "charge").unique().collect().sort("run")["charge"]
    assert charges.to_list() == [None, None, 2]
    assert any("stored runs have no charge" in note for note in result.summary["notes"])


def test_at_most_one_percent_of_accepted_precursors_are_wrong():
    errors, key = [], ["peptidoform", "charge"]
    for seed in range(10):
        matches = charged(
            Cohort(n_runs=2, n_spectra=4000, n_features=6, n_peptides=2000, seed=seed)
        )
        given = matches.drop("is_correct", "proteins", "psm_id")
        accepted = bb.rescore(given, model="lda").precursors.filter(
            ~pl.col("is_decoy"), pl.col("qvalue") <= 0.01
        )
        assert accepted.height > 1000
        wrong = accepted.join(matches.filter("is_correct"), on=key, how="anti")
        errors.append(wrong.height / accepted.height)
    assert_at_most(errors, 0.01)


def test_a_time_of_unknown_unit_is_kept_under_another_name(tmp_path):
    given = pin(tmp_path / "a.pin", {"retention_time": [600.5, 900.5], "charge": [2, 3]})
    psms = psms_of(given, keep=["retention_time", "charge"])
    assert psms["input_retention_time"].to_list() == [600.5, 900.5]
    assert psms["input_charge"].to_list() == [2, 3]
    assert_precursors(psms, {"charge": [2, 3]})


def test_one_column_to_keep_needs_no_list(pins):
    assert "feature_0" in bb.rescore(pins[0], keep="feature_0").psms.collect_schema()
