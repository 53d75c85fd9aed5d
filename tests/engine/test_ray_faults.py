"""A cluster whose head has no cores, and whose nodes come late, die or fall silent."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl
import psutil
import pytest
from helpers import assert_same_tables, cli, in_order

import batchbrew as bb
from batchbrew.engine.executors import preflight
from batchbrew.engine.executors.ray_start import private_ray_settings
from batchbrew.engine.job import start_job
from batchbrew.formats.io.sources import Source
from batchbrew.simulate import candidate_table

ray = pytest.importorskip("ray")

STALLS_IN_THIRD_STAGE = """
import sys, time
from pathlib import Path
from batchbrew.cli import main
from batchbrew.engine.executors import local, ray_executor

marker, stages, ray_executor._HEAD_SECONDS = Path(sys.argv.pop(1)), [], 6

def stalling(run):
    def stall(item):
        marker.touch()
        while marker.exists():
            time.sleep(0.05)

    def run_or_stall(executor, task, items, on_actors):
        stages.extend(items[:1])
        return run(executor, stall if len(stages) == 3 else task, items, on_actors)

    return run_or_stall

for executor in local.ThreadExecutor, ray_executor.RayExecutor:
    executor.run = stalling(executor.run)
main()
"""


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    from ray.cluster_utils import Cluster

    with private_ray_settings(tmp_path_factory.mktemp("home")):
        small = {"object_store_memory": 80 << 20}
        health = {"period_ms": 500, "timeout_ms": 2000, "failure_threshold": 3}
        head = {
            "num_cpus": 0,
            "include_dashboard": False,
            "_system_config": {f"health_check_{name}": value for name, value in health.items()},
        }
        nodes = Cluster(initialize_head=True, head_node_args=head | small)
        nodes.grow = partial(nodes.add_node, num_cpus=1, **small)
        ray.init(nodes.address, log_to_driver=False)
        yield nodes
        ray.shutdown()
        nodes.shutdown()


@pytest.fixture
def options(cluster, tmp_path):
    return {"ray": cluster.address, "work_dir": tmp_path / "work", "n_partitions": 2}


@pytest.fixture
def job(cluster, options):
    if not cluster.worker_nodes:
        cluster.grow()
    return options


@pytest.fixture(scope="module")
def both_jobs(pins):
    """Starts rescoring and prediction at once. On leaving, their tables must be the threads'."""
    calibration, new = bb.calibrate(candidate_table(500)), candidate_table(800, seed=1)
    rescored, predicted = bb.rescore(pins), calibration.predict(new)

    def run(meanwhile, **job):
        with ThreadPoolExecutor(2) as pool:
            rescoring = pool.submit(bb.rescore, pins, **job)
            predicting = pool.submit(calibration.predict, new, **job)
            meanwhile()
            assert_same_tables(rescoring.result(), rescored)
            assert_same_tables(predicting.result(), predicted, ["sets", "spectra"])

    return run


@pytest.fixture
def hold(tmp_path, monkeypatch):
    """Tasks of the chosen stages sign in as NODE-PID, and wait until `release` is called."""
    from batchbrew.engine.executors.ray_executor import RayExecutor

    run, gate = RayExecutor.run, tmp_path / "gate"

    def hold(chooses):
        def run_held(executor, task, items, on_actors):
            def held(item):
                (tmp_path / f"{ray.get_runtime_context().get_node_id()}-{os.getpid()}").touch()
                while not gate.exists():
                    time.sleep(0.05)
                return task(item)

            return run(executor, held if chooses(on_actors) else task, items, on_actors)

        monkeypatch.setattr(RayExecutor, "run", run_held)

    hold.on = lambda node: [int(p.name.split("-")[1]) for p in tmp_path.glob(f"{node.node_id}-*")]
    hold.release = gate.touch
    return hold


def test_two_jobs_use_all_cores_that_come_late_and_outlive_a_silent_node(
    cluster, options, both_jobs, hold, caplog
):
    for node in list(cluster.worker_nodes):
        cluster.remove_node(node, allow_graceful=True)
    hold(lambda on_actors: True)

    def grow_then_cut():
        wait_until(lambda: caplog.text.count("no cores yet") == 2)
        first = cluster.grow()
        wait_until(lambda: hold.on(first))
        late = cluster.grow(num_cpus=2)
        wait_until(lambda: len(hold.on(late)) == 2)
        # As behind a cut link, nothing answers and no connection is reset.
        (raylet,) = first.all_processes["raylet"]
        frozen = [psutil.Process(pid) for pid in (raylet.process.pid, *hold.on(first))]
        for process in frozen:
            process.suspend()
        hold.release()
        wait_until(lambda: not all(node["Alive"] for node in ray.nodes()))
        cut.extend([first, frozen])

    cut = []
    both_jobs(grow_then_cut, **options)
    for process in cut[1]:
        process.kill()
    cluster.remove_node(cut[0], allow_graceful=False)


def test_a_four_core_node_dies_while_its_actors_train(cluster, job, both_jobs, hold):
    hold(lambda on_actors: on_actors)
    large = cluster.grow(num_cpus=4)

    def kill():
        wait_until(lambda: hold.on(large))
        cluster.remove_node(large, allow_graceful=False)
        hold.release()

    both_jobs(kill, **job)
    wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"])


def test_the_plan_has_room_for_more_nodes_and_n_jobs_is_a_cap(job, tmp_path):
    def alone(item, store):
        (tmp_path / "running").touch(exist_ok=False)
        time.sleep(0.2)
        (tmp_path / "running").unlink()
        return item

    with start_job(job, [], []) as uncapped:
        assert uncapped.engine.workers > 4 * ray.cluster_resources()["CPU"]
    with start_job(job | {"n_jobs": 1}, [], []) as capped:
        for engine in capped.engine, capped.engine.actors:
            assert engine.map("Alone", alone, range(4)) == [0, 1, 2, 3]


def test_a_task_whose_worker_dies_is_run_again(job, tmp_path):
    def dies_once(item, store):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), 9)
        return item

    with start_job(job, [], []) as started:
        assert started.engine.map("Dying", dies_once, [7]) == [7]


def test_nodes_are_checked_before_they_work(job, pins, monkeypatch):
    with (
        monkeypatch.context() as patch,
        pytest.raises(bb.JobError, match=r"has batchbrew .*, not 0\.0"),
    ):
        patch.setattr(preflight, "__version__", "0.0")
        bb.rescore(pins, **job)
    unseen = Source(pins[0].with_name("elsewhere.pin"), "elsewhere", 1, "")
    with (
        pytest.raises(bb.JobError, match="does not see the input"),
        start_job(job, [unseen], []) as started,
    ):
        started.engine.map("Nothing", lambda item, store: item, [0])


def test_a_late_node_is_checked_too(cluster, job, tmp_path, hold):
    (path := tmp_path / "input.pin").write_text("x")
    hold(lambda on_actors: True)
    nodes, cores = list(cluster.worker_nodes), int(ray.cluster_resources()["CPU"])
    with ThreadPoolExecutor(1) as pool, start_job(job, [Source(path, "run", 1, "")], []) as started:
        work = pool.submit(started.engine.map, "Nothing", lambda n, store: n, range(cores + 1))
        wait_until(lambda: sum(len(hold.on(node)) for node in nodes) == cores)
        path.unlink()
        cluster.grow()
        with pytest.raises(bb.JobError, match="does not see the input"):
            work.result()


def stalled(marker, *arguments):
    command = [sys.executable, "-c", STALLS_IN_THIRD_STAGE, marker, *arguments]
    driver = subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True)
    wait_until(lambda: marker.exists() or driver.poll() is not None)
    return driver


@pytest.mark.parametrize("where", ["threads", "local", "cluster"])
def test_a_job_resumes_after_sigterm(where, job, pins, tmp_path):
    arguments = ["rescore", *pins, "--out", tmp_path / "out", "--work-dir", job["work_dir"]]
    arguments += ["--workers", 1, "--memory-limit", "8GB"]
    on_ray = [] if where == "threads" else ["--ray", job["ray"] if where == "cluster" else where]
    driver = stalled(marker := tmp_path / "stalled", *arguments, *on_ray)
    driver.terminate()
    marker.unlink()
    assert "Stopped by SIGTERM" in driver.communicate(timeout=120)[1]
    assert driver.returncode == 128 + signal.SIGTERM
    assert "finished tasks are reused" in cli(*arguments).stderr
    assert in_order(pl.read_parquet(tmp_path / "out/psms")).equals(in_order(bb.rescore(pins).psms))


def test_a_lost_head_is_reported(pins, tmp_path):
    arguments = ["rescore", *pins, "--out", tmp_path / "out", "--ray", "local", "--workers", 1]
    driver = stalled(tmp_path / "stalled", *arguments)
    (head,) = (p for p in psutil.Process(driver.pid).children() if p.name() == "gcs_server")
    head.kill()
    message = driver.communicate(timeout=120)[1]
    assert "The Ray head does not answer" in message
    assert "Traceback" not in message
    assert driver.returncode
    assert list((tmp_path / "out").rglob("records/*"))
