import pandas as pd
import pytest
from click.testing import CliRunner
from psm_utils.io import read_file

import batchbrew as bb
from batchbrew.cli.percolator import percolator

COLUMNS = ["PSMId", "score", "q-value", "posterior_error_prob", "peptide", "proteinIds"]
CALLERS = {
    "FragPipe": "--only-psms --no-terminate --post-processing-tdc --num-threads 2 --results-psms t.psms "
    "--decoy-results-psms d.psms --protein-decoy-pattern rev_",
    "Oktoberfest": "--weights w.tsv --num-threads=2 --subset-max-train 500000 --post-processing-tdc --testFDR 0.01 "
    "--trainFDR 0.01 --results-psms t.psms --decoy-results-psms d.psms --results-peptides t.peptides "
    "--decoy-results-peptides d.peptides",
    "OpenMS": "-U -m t.psms -M d.psms -r t.peptides -B d.peptides -N 0 -Y -F 0.01 -t 0.01 -i 10 -S 42 -p 0 -n 0 "
    "-v 2 -w w.tsv --num-threads 2",
}


@pytest.fixture
def run(pins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda flags, pin=pins[0]: CliRunner().invoke(
        percolator, [*flags.split(), str(pin)], catch_exceptions=False
    )


def lines(path):
    return [line.split("\t") for line in path.read_text().splitlines()]


@pytest.mark.parametrize("caller", CALLERS)
def test_the_callers_command_lines(caller, run, pins, tmp_path):
    assert run(CALLERS[caller]).exit_code == 0
    (header, *targets), (_, *decoys) = lines(tmp_path / "t.psms"), lines(tmp_path / "d.psms")
    assert header == COLUMNS
    assert [float(row[1]) for row in targets] == sorted(
        (float(row[1]) for row in targets), reverse=True
    )
    expected = bb.rescore(pins[0]).psms.collect()
    assert {row[0]: float(row[2]) for row in targets + decoys} == dict(
        expected.select("psm_id", "qvalue").rows()
    )
    given = {row[0]: row[-len(row) + 9 :] for row in lines(pins[0])}
    assert all(row[4:] == given[row[0]] for row in targets + decoys)
    assert len(read_file(tmp_path / "t.psms", filetype="percolator")) == len(targets)


def test_peptides_file_names_and_standard_output(run, cohort, tmp_path):
    pin = cohort.as_pin(cohort.run(0))
    pin = pin.with_columns(pin["Proteins"].str.replace("\t.*", "")).insert_column(
        3, pin["SpecId"].str.head(3).alias("filename")
    )
    pin.write_csv(tmp_path / "a.pin", separator="\t")
    (tmp_path / "out.tsv").write_text(run("-Y", tmp_path / "a.pin").stdout)
    table = pd.read_csv(tmp_path / "out.tsv", sep="\t")
    assert list(table) == [COLUMNS[0], "filename", *COLUMNS[1:]]
    assert table["peptide"].is_unique
    assert (table["q-value"] <= 0.01).sum() == bb.rescore(tmp_path / "a.pin").summary[
        "discoveries"
    ]["peptidoforms"]


def test_weights_can_be_applied_or_started_from(run, cohort, tmp_path):
    run("-U -m first.psms -w w.tsv")
    weights = lines(tmp_path / "w.tsv")
    assert [row[0][0] for row in weights[:3]] == ["#"] * 3
    assert weights[3::3] == [[*cohort.features, "m0"]] * 3
    assert run("-U -m static.psms --init-weights w.tsv --static --override").exit_code == 0
    assert run("-U -m started.psms -W w.tsv").exit_code == 0
    first, static = (
        {row[0]: float(row[1]) for row in lines(tmp_path / f"{n}.psms")[1:]}
        for n in ("first", "static")
    )
    assert static == first


@pytest.mark.parametrize(
    "flags", ["--post-processing-mix-max", "--picked-protein db.fasta", "-p 0.5", "--override"]
)
def test_a_flag_that_would_change_the_result_is_refused_by_name(flags, run):
    done = run(flags)
    assert done.exit_code == 2
    assert flags.split()[0] in done.stderr
