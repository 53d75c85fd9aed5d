import socket
import subprocess
import sys
import textwrap

import polars as pl
import psutil
import pytest
from esters import ESTERS, library
from helpers import assert_same_tables

import batchbrew as bb
from batchbrew.engine.executors.ray_start import connected
from batchbrew.simulate import candidate_table


@pytest.fixture(scope="module")
def local_ray():
    pytest.importorskip("ray")
    with connected("local", 2):
        yield


def test_ray_gives_the_tables_that_threads_give(local_ray, pins):
    assert_same_tables(bb.rescore(pins, ray="local", n_partitions=3), bb.rescore(pins))


@pytest.mark.parametrize("method", ["cluster", "neighbors"])
def test_ray_gives_the_sets_that_threads_give(local_ray, method):
    known, new = candidate_table(1500, seed=1), candidate_table(500, seed=2)
    job = {"ray": "local", "n_partitions": 3}
    on_ray = bb.calibrate(known.sample(fraction=1, shuffle=True), method=method, **job).predict(
        new, **job
    )
    assert_same_tables(on_ray, bb.calibrate(known, method=method).predict(new), ["sets", "spectra"])


def test_ray_trains_and_retrieves_as_threads_do(local_ray, tmp_path):
    def candidates(name, **job):
        job["cache_dir"] = tmp_path / name
        model = bb.train(library(), epochs=2, **job)
        return bb.retrieve(
            library(), pl.DataFrame({"smiles": ESTERS}), model=model, **job
        ).candidates

    assert candidates("ray", ray="local").equals(candidates("threads"))


def test_bad_input_is_reported_from_a_worker(local_ray, pins, tmp_path):
    (tmp_path / "cut.pin").write_text(pins[0].read_text().rsplit("\tK.", 1)[0])
    with pytest.raises(bb.InputError, match=r"cut\.pin, line 3001"):
        bb.rescore(tmp_path / "cut.pin", ray="local")


def test_our_ray_listens_on_loopback_and_has_a_private_home(local_ray):
    family = {process.pid: process for process in psutil.Process().children(recursive=True)}
    sockets = psutil.net_connections()
    listening = [c.laddr.ip for c in sockets if c.status == "LISTEN" and c.pid in family]
    assert listening
    assert all(address.endswith(("127.0.0.1", "::1")) for address in listening), listening
    (server,) = (
        p
        for p in psutil.process_iter(["name"])
        if p.pid in family and p.info["name"] == "gcs_server"
    )
    assert "batchbrew-ray-" in server.environ()["HOME"]


@pytest.mark.parametrize("listens", [False, True])
def test_a_dead_address_is_a_clear_error(listens, pins, tmp_path):
    pytest.importorskip("ray")
    script = """
        from batchbrew.cli import main
        from batchbrew.engine.executors import ray_start
        ray_start._JOIN_SECONDS = 2
        ray_start._is_ray_node = lambda: IS_NODE
        main()
    """.replace("IS_NODE", str(listens))
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        command = [
            "-c",
            textwrap.dedent(script),
            "rescore",
            pins[0],
            "--out",
            tmp_path / "out",
            "--ray",
            address,
        ]
        done = subprocess.run(
            [sys.executable, *command], capture_output=True, text=True, timeout=60
        )
    assert done.returncode == 2
    assert f"Cannot join Ray at {address}" in done.stderr
    assert ("ssh and run it there with --ray auto" in done.stderr) == (not listens)
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_mistyped_address_is_told_from_a_dead_one(pins):
    script = "import sys, batchbrew; batchbrew.rescore(sys.argv[1], ray='locl')"
    command = [sys.executable, "-c", script, pins[0]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "`ray` must be 'local', 'auto' or HOST:PORT, not 'locl'" in done.stderr


def test_without_ray_only_the_ray_option_is_refused(pins):
    script = """
        import sys
        sys.modules["ray"] = None
        import batchbrew as bb
        print(bb.rescore(sys.argv[1]).psms.lazy().collect().height)
        bb.rescore(sys.argv[1], ray="local")
    """
    command = [sys.executable, "-c", textwrap.dedent(script), pins[0]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert int(done.stdout) == 1500
    assert "InputError: Ray is not installed" in done.stderr
