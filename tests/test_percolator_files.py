"""What `batchbrew-percolator` does with the paths and the odd runs that it is given."""

import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
