"""What `batchbrew-percolator` does with the paths and the odd runs that it is given."""

import os
import re
import shutil
import stat
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

from batchbrew.cli.percolator import percolator


@pytest.fixture(autouse=True)
def pin(pins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copy(pins[0], "a.pin"))


def run(flags):
    return CliRunner().invoke(percolator, [*flags.split(), "a.pin"], catch_exceptions=False)


def rows(name):
    return [line.split("\t") for line in Path(name).read_text().splitlines()]


def test_links_and_modes_stay():
    Path("link").symlink_to("real")
    Path("first").touch()
    os.link("first", "second")
    Path("private").touch(0o600)
    assert run("-m link -M second -r private").exit_code == 0
    assert Path("link").is_symlink()
    assert all(len(rows(name)) > 100 for name in ("real", "first", "private"))
    assert stat.S_IMODE(os.stat("private").st_mode) == 0o600


def test_a_pipe_gets_the_result():
    os.mkfifo("pipe")
    os.link("pipe", "other_end")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(rows, "other_end")
        with open("other_end", "wb"):  # closing it frees the reader, whatever the command does
            run("-U -m pipe")
    run("-U -m file")
    assert Path("pipe").is_fifo()
    assert received.result() == rows("file")


def test_a_device_gets_the_result():
    reader, device = os.openpty()
    try:
        Path("terminal").symlink_to(os.ttyname(device))
        assert run("-U -m t -w terminal").exit_code == 0
        assert Path("terminal").is_char_device()
        assert os.read(reader, 1) == b"#"
    finally:
        os.close(reader)
        os.close(device)


@pytest.mark.parametrize(
    "flags", ["-m a.pin", "-M link", "-w hard", "-m t -M ./t", "-m .", "-W w -w w"]
)
def test_an_output_that_would_destroy_something_is_refused(flags, pin):
    Path("link").symlink_to(pin)
    os.link(pin, "hard")
    Path("w").write_text("feature_0\tm0\n1\t0\n1\t0\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(flags).exit_code == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_skipped_input_is_not_written_over(pin):
    shutil.copy(pin, "a_edited.pin")
    assert "would replace the input" in run("-m a.pin a_edited.pin").stderr


def test_only_psms_sends_them_to_the_peptide_files():
    done = run("-U -r r -B b")
    assert not done.stdout
    assert "unused is not written" in run("-U -m m -M d -r unused").stderr
    assert (rows("r"), rows("b")) == (rows("m"), rows("d"))
    assert not Path("unused").exists()


def test_protein_files_are_accepted_with_a_note():
    done = run("-m t -r r --results-proteins p --decoy-results-proteins=dp")
    assert done.exit_code == 0
    assert "dp is not written" in done.stderr


def test_help_has_the_line_that_workflows_look_for():
    assert run("-h").stdout.startswith("Percolator version")


def test_a_first_feature_may_start_like_a_comment(pin):
    run("-U -m t -w w")
    run("-U -m plain -W w --static")
    pin.write_text(pin.read_text().replace("feature_0", "#matched", 1))
    run("-U -m t -w w")
    assert rows("w")[3][0] == "#matched"
    assert run("-U -m hashed -W w --static").exit_code == 0
    assert rows("hashed") == rows("plain")


def keep_rows(pin, chosen):
    header, *body = rows(pin)
    body = chosen(body)
    pin.write_text("".join("\t".join(row) + "\n" for row in (header, *body)))
    return body


@pytest.mark.parametrize("label", ["1", "-1", "neither"])
def test_a_run_without_targets_or_decoys_passes_nothing(label, pin):
    body = keep_rows(pin, lambda body: [row for row in body if row[1] == label])
    assert run("-m t").exit_code == 2
    assert not Path("t").exists()
    done = run("--no-terminate -m t -M d -r tp -B dp -w w")
    assert done.exit_code == 0
    assert "nothing passes" in done.stderr
    assert not re.search(r"decoy_pattern|_col\b", done.stderr)
    given = {row[0]: row[9:] for row in body}
    for name, own in (("t", "1"), ("d", "-1")):
        (header, *psms), (_, *peptides) = rows(name), rows(f"{name}p")
        assert header[0] == "PSMId"
        assert len(psms) == (label == own) * len({row[2] for row in body})
        assert len(peptides) == len({row[4] for row in psms})
        assert all(row[2:] == ["1.0", "1.0", *given[row[0]]] for row in psms + peptides)


@pytest.mark.parametrize("n_rows", [2, 3, 5, 12])
def test_a_run_of_a_few_matches_is_finished(n_rows, pin):
    keep_rows(pin, lambda body: body[:n_rows])
    assert run("--no-terminate -m t -M d -r tp -w w").exit_code == 0
    assert len(rows("t") + rows("d")) == 2 + (n_rows + 1) // 2


def test_no_terminate_hides_no_damage(pin):
    keep_rows(pin, lambda body: [[*row[:3], "text", *row[4:]] for row in body[:1]] + body[1:])
    assert run("--no-terminate -m t").exit_code == 2


def test_identifiers_and_proteins_stay_as_given(pin):
    def awkward(body):
        return [
            [f'"{row[0]}";\'=x, y"', *row[1:10], f'{row[10]};Q5,"Q6"', "['a', 'b']"] for row in body
        ]

    given = {row[0]: row[9:] for row in keep_rows(pin, awkward)}
    assert run("-m t -M d -r p").exit_code == 0
    written = [row for name in "tdp" for row in rows(name)[1:]]
    assert len(written) > 1500
    assert all(row[4:] == given[row[0]] for row in written)


def test_spectra_file_is_the_run(cohort, pin):
    table = pl.concat(cohort.as_pin(cohort.run(number)) for number in (0, 1))
    names = pl.Series("SpectraFile", ["x.mzML", "y.mzML"]).gather(
        pl.int_range(table.height, eager=True) * 2 // table.height
    )
    table.insert_column(3, names).write_csv(pin, separator="\t", quote_style="never")
    assert run("-U -m t -M d").exit_code == 0
    (header, *targets), (_, *decoys) = rows("t"), rows("d")
    assert header[1] == "filename"
    assert Counter(row[1] for row in targets + decoys) == dict.fromkeys(names, cohort.n_spectra)


def test_without_scan_numbers_each_row_is_a_spectrum(pin):
    lines = rows(pin)
    pin.write_text("".join("\t".join(row[:2] + row[3:]) + "\n" for row in lines))
    assert run("-U -m t -M d").exit_code == 0
    assert sorted(row[0] for row in rows("t")[1:] + rows("d")[1:]) == sorted(
        r[0] for r in lines[1:]
    )
