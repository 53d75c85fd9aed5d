"""Files as search engines and people write them."""

import re

import polars as pl
import pytest
from helpers import assert_same_tables, cli
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

import batchbrew as bb
from batchbrew.formats.psms.peptides import without_flanks, without_modifications
from batchbrew.simulate import Cohort

COHORT = Cohort(n_runs=1, n_spectra=600, n_features=3, n_peptides=500, separation=6)
MATCHES = COHORT.table().drop("is_correct")
PIN = COHORT.as_pin(MATCHES).write_csv(separator="\t", quote_style="never")
FLAT = MATCHES.drop("run").with_columns(pl.col("proteins").list.join(";"))
HEADER, BODY = PIN.split("\n", 1)


def rescore(folder, content, name="run.pin", **options):
    folder.mkdir(exist_ok=True)
    with xopen(folder / name, "wb", threads=0) as stream:
        stream.write(content if isinstance(content, bytes) else content.encode())
    return bb.rescore(folder / name, **options)


def with_cell(line, field, value):
    lines = [row.split("\t") for row in PIN.splitlines()]
    lines[line - 1][field] = value
    return "".join("\t".join(row) + "\n" for row in lines)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return rescore(tmp_path_factory.mktemp("clean"), PIN)


SAME_RUN = {
    "trailing tab": ("run.pin", PIN.replace("\n", "\t\n")),
    "crlf": ("run.pin", PIN.replace("\n", "\r\n")),
    "trailing tab and crlf": ("run.pin", PIN.replace("\n", "\t\r\n")),
    "byte-order mark": ("run.pin", "\ufeff" + PIN),
    "no final newline": ("run.pin", PIN.rstrip()),
    "blank lines": ("run.pin", PIN.replace("\n", "\n\n", 5) + "\n\t\t\n"),
    "upper-case identifiers": (
        "run.pin",
        re.sub("SpecId|Label|ScanNr|Peptide|Proteins", lambda m: m[0].upper(), PIN),
    ),
    "no flanks": ("run.pin", re.sub(r"\tK\.(\S+)\.A\t", r"\t\1\t", PIN)),
    "empty protein fields": ("run.pin", PIN.replace("HUMAN\t", "HUMAN\t\t")),
    "quoted proteins": ("run.pin", COHORT.as_pin(MATCHES).write_csv(separator="\t")),
    "zero direction": ("run.pin", f"{HEADER}\nDefaultDirection\t-\t-\t0\t0\t0\n{BODY}"),
    "scans as floats": ("run.csv", FLAT.cast({"spectrum_id": float}).write_csv()),
    "typeset minus": ("run.csv", FLAT.write_csv().replace(",-", ",\u2212", 1)),
    "gzip": ("run.pin.gz", PIN),
    "zstd": ("run.pin.zst", PIN),
    "pin by another name": ("run.tab", PIN),
    "tsv": ("run.tsv", FLAT.write_csv(separator="\t")),
    "csv": ("run.csv", FLAT.write_csv()),
    "all quoted": ("run.csv", FLAT.write_csv(quote_style="always")),
    "decimal commas": ("run.csv", FLAT.write_csv(separator=";", decimal_comma=True)),
    "title and spaces": ("run.csv", "Search of May 3\n\n" + FLAT.write_csv().replace(",", " , ")),
    "words for labels": (
        "run.csv",
        FLAT.write_csv().replace("true", "Decoy").replace("false", "TARGET"),
    ),
    "cell with a line break": ("run.csv", FLAT.with_columns(note=pl.lit("two\nlines")).write_csv()),
    "stray quote": (
        "run.tsv",
        FLAT.with_columns(note=pl.lit('5" disk')).write_csv(separator="\t", quote_style="never"),
    ),
}


@pytest.mark.parametrize(
    "options", [{}, {"n_partitions": 3, "memory_limit": "1MB"}], ids=["whole", "split"]
)
@pytest.mark.parametrize("variant", SAME_RUN)
def test_variants_give_the_clean_result(variant, options, clean, tmp_path):
    name, content = SAME_RUN[variant]
    assert_same_tables(rescore(tmp_path, content, name, **options), clean)


def test_parquet_and_brackets_in_names(clean, tmp_path):
    (folder := tmp_path / "r[1]").mkdir()
    MATCHES.drop("run").write_parquet(folder / "run.parquet")
    assert_same_tables(bb.rescore(folder / "run.parquet", n_partitions=2), clean)
    result = rescore(folder, PIN, "r[2].pin", out=folder / "o[3]")
    assert result.psms.collect()["run"].to_list() == ["r[2]"] * 600


def test_no_protein_is_lost(tmp_path):
    lines = [
        line + "".join(f"\tP{n}" for n in range(place % 40))
        for place, line in enumerate(BODY.splitlines())
    ]
    psms = rescore(tmp_path, "\n".join([HEADER, *lines, ""])).psms.collect()
    assert dict(psms.select("psm_id", "proteins").rows()) == {
        f[0]: f[7:] for f in (line.split("\t") for line in lines)
    }


def test_a_pin_without_proteins_has_no_protein_level(tmp_path):
    result = rescore(tmp_path, COHORT.as_pin(MATCHES).drop("Proteins").write_csv(separator="\t"))
    assert result.proteins is None
    assert result.psms.collect()["proteins"].to_list() == [[]] * 600


def test_what_is_a_feature_and_what_is_a_spectrum(tmp_path):
    pin = COHORT.as_pin(MATCHES).with_columns(SpecId=pl.lit("same"), ScanNr=pl.col("ScanNr") // 2)
    late_fraction = pl.Series("late", ["1"] * 599 + ["0.5"])
    mass = (pl.int_range(600, eager=True) % 2 + 900.5).alias("ExpMass")
    for column in (
        late_fraction,
        mass.alias("retentiontime"),
        (mass + 0.01).alias("CalcMass"),
        mass,
    ):
        pin.insert_column(3, column)
    result = rescore(tmp_path, pin.write_csv(separator="\t"))
    assert result.summary["features"] == ["late", *COHORT.features]
    assert result.psms.collect()["spectrum_id"].n_unique() == 600
    assert (
        rescore(tmp_path, pin.drop("ExpMass").write_csv(separator="\t")).psms.collect().height
        == 301
    )


def test_a_good_default_direction_is_the_start(tmp_path):
    weak = Cohort(n_runs=1, n_spectra=3000, n_features=3, separation=3)
    body = weak.as_pin(weak.table()).write_csv(separator="\t", include_header=False)
    result = rescore(tmp_path, f"{HEADER}\nDefaultDirection\t-\t-\t1\t0.5\t0.25\n{body}")
    assert result.model.start.tolist() == [1, 0.5, 0.25]


@pytest.mark.parametrize(
    ("written", "peptidoform", "peptide"),
    [
        ("K.PEPM[15.99]K.R", "PEPM[15.99]K", "PEPMK"),
        ("PEPM[15.99]K", "PEPM[15.99]K", "PEPMK"),
        ("PEPM+15.9", "PEPM+15.9", "PEPM"),
        ("-.n[42.01]MC[UNIMOD:4]K.-", "n[42.01]MC[UNIMOD:4]K", "MCK"),
        ("R.+42.011M+15.995K.A", "+42.011M+15.995K", "MK"),
        ("_.M(Oxidation (M))K._", "M(Oxidation (M))K", "MK"),
        (".PEP.", "PEP", "PEP"),
        ("[+304.207]-LYK[+304.207]", "[+304.207]-LYK[+304.207]", "LYK"),
    ],
)
def test_peptide_notations(written, peptidoform, peptide):
    forms = without_flanks(pl.Series([written, "K.A.R"]))
    rows, bare = without_modifications(forms)
    assert forms[0] == peptidoform
    assert forms.scatter(rows, bare)[0] == peptide


REFUSED = {
    "no decoys": (PIN.replace("\t-1\t", "\t1\t"), r"'Label' marks no decoys"),
    "unknown label": (with_cell(400, 1, "0"), r"line 400, column 'Label': '0'"),
    "empty label": (with_cell(9, 1, ""), r"line 9, column 'Label': an empty cell"),
    "text in a feature": (with_cell(555, 4, "high"), r"line 555, column 'feature_1': 'high'"),
    "a field too many": (with_cell(30, 4, "1\t2"), r"line 30, column 'Peptide'"),
    "a short line": (PIN.replace("\n", "\nx\t1\t5\t0.3\n", 1), r"line 2, column 'Peptide'"),
    "cut off": (PIN[: PIN.rindex("\tK.") + 6], r"line 601 has 7 fields .* cut off"),
    "not a table": ("Dear diary,\nnothing.\n", r"no header"),
    "header only": (HEADER + "\n", r"no matches"),
    "no bytes": ("", r"no matches"),
}


@pytest.mark.parametrize("partitions", [1, 4])
@pytest.mark.parametrize("case", REFUSED)
def test_bad_files_exit_2_with_the_place(case, partitions, tmp_path):
    content, message = REFUSED[case]
    (tmp_path / "bad.pin").write_text(content)
    done = cli(
        "rescore", tmp_path / "bad.pin", "--out", tmp_path / "out", "--partitions", partitions
    )
    assert done.exit_code == 2
    assert re.search(rf"bad\.pin.*{message}", done.stderr), done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["run.pin.gz", "run.pin.zst", "run.parquet"])
def test_cut_off_binary_files_are_refused(name, tmp_path):
    path = tmp_path / name
    MATCHES.write_parquet(path) if name.endswith("parquet") else rescore(tmp_path, PIN, name)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(bb.InputError, match=f"{name} cannot be read"):
        bb.rescore(path)


def test_short_and_long_csv_rows_are_refused(tmp_path):
    lines = FLAT.write_csv().splitlines()
    for damaged in (lines[50].rsplit(",", 1)[0], lines[50] + ",7"):
        with pytest.raises(bb.InputError, match=r"line 51 has \d+ fields"):
            rescore(tmp_path, "\n".join([*lines[:50], damaged, *lines[51:]]), "run.csv")


def test_an_empty_run_is_listed_and_a_one_sided_run_is_refused(tmp_path):
    (tmp_path / "run.pin").write_text(PIN)
    (tmp_path / "blank.pin").write_text(HEADER + "\n")
    (tmp_path / "void.pin").touch()
    assert bb.rescore(tmp_path).summary["empty_runs"] == ["blank", "void"]
    (tmp_path / "targets.pin").write_text(PIN.replace("\t-1\t", "\t1\t"))
    with pytest.raises(bb.InputError, match=r"targets\.pin: column 'Label' marks all 600"):
        bb.rescore(tmp_path)


def test_files_may_differ_in_charge_columns_only(tmp_path):
    pin = COHORT.as_pin(MATCHES)
    pin.write_csv(tmp_path / "a.pin", separator="\t")
    pin.insert_column(3, pl.Series("Charge5", [0, 1] * 300)).write_csv(
        tmp_path / "b.pin", separator="\t"
    )
    assert "Charge5" in bb.rescore(tmp_path).summary["features"]
    pin.drop("feature_1").write_csv(tmp_path / "c.pin", separator="\t")
    with pytest.raises(bb.InputError, match=r"c\.pin lacks the numeric column 'feature_1'"):
        bb.rescore(tmp_path)


@given(
    st.lists(st.lists(st.sampled_from(["P1", "XP1", "", " "]), max_size=7), min_size=2, max_size=5)
)
def test_every_protein_of_a_line_is_read(tmp_path_factory, lists):
    lines = [
        "\t".join([f"{n}\t{(-1) ** n}\t{n}\t0.5\tK.PEPTIDE.A\tP0", *names])
        for n, names in enumerate(lists)
    ]
    pin = tmp_path_factory.getbasetemp() / "proteins.pin"
    pin.write_text("\n".join(["SpecId\tLabel\tScanNr\tscore\tPeptide\tProteins", *lines, ""]))
    found = bb.evaluate(pin).psms.sort("psm_id").collect()["proteins"].to_list()
    assert found == [["P0", *filter(str.strip, names)] for names in lists]


def test_an_empty_file_of_pairs_is_refused(pins, tmp_path):
    (tmp_path / "pairs.csv").write_text("target,decoy\n\n")
    with pytest.raises(bb.InputError, match="holds no pairs"):
        bb.rescore(pins[0], peptide_fdr="paired", pairs=tmp_path / "pairs.csv")
