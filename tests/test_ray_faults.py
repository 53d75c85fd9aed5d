"""A head and two worker nodes, some of which die in the middle of a task."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl
import pytest
from helpers import assert_same_tables, in_order
from test_resume import kill_after

import batchbrew as bb
from batchbrew.engine.executors import preflight
from batchbrew.engine.executors.ray_pool import RayExecutor
from batchbrew.engine.executors.ray_start import private_ray_settings
from batchbrew.engine.job import start_job
from batchbrew.formats.io.sources import Source
from batchbrew.simulate import candidate_table


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with private_ray_settings(tmp_path_factory.mktemp("home")):
        import ray
        from ray.cluster_utils import Cluster

        small = {"object_store_memory": 80 << 20}
        nodes = Cluster(
            initialize_head=True,
            head_node_args={"num_cpus": 0, "include_dashboard": False, **small},
        )
        nodes.grow = partial(nodes.add_node, num_cpus=1, **small)
        ray.init(nodes.address, log_to_driver=False)
        yield nodes
        ray.shutdown()
        nodes.shutdown()


@pytest.fixture
def job(cluster, tmp_path):
    while len(cluster.worker_nodes) < 2:
        cluster.grow()
    return {"ray": cluster.address, "work_dir": tmp_path / "work", "n_partitions": 4}


def disturbed(work, stage_name, fault, cluster, marker, monkeypatch):
    """Run `work`. The first worker to finish a task of that stage dies before it answers."""
    run = RayExecutor.run

    def run_with_fault(executor, task, items, on_actors):
        def victim(item):
            import ray

            result = task(item)
            try:
                with open(marker, "x") as stream:
                    stream.write(ray.get_runtime_context().get_node_id())
            except FileExistsError:
                return result
            if fault == "actor":
                os.kill(os.getpid(), 9)
            time.sleep(60)

        return run(executor, victim if task.func.__name__ == stage_name else task, items, on_actors)

    def remove_node():
        deadline = time.monotonic() + 60
        while not (marker.exists() and marker.read_text()) and time.monotonic() < deadline:
            time.sleep(0.05)
        (node,) = (node for node in cluster.worker_nodes if node.node_id == marker.read_text())
        cluster.remove_node(node, allow_graceful=True)

    monkeypatch.setattr(RayExecutor, "run", run_with_fault)
    with ThreadPoolExecutor(1) as pool:
        removal = pool.submit(remove_node if fault == "node" else lambda: None)
        result = work()
        removal.result()
    assert marker.exists()
    return result


@pytest.mark.parametrize("fault", ["actor", "node"])
@pytest.mark.parametrize("stage", ["parse", "_train_fold", "score_partition"])
def test_rescoring_survives(stage, fault, cluster, job, pins, tmp_path, monkeypatch, caplog):
    result = disturbed(
        lambda: bb.rescore(pins, **job), stage, fault, cluster, tmp_path / "marker", monkeypatch
    )
    assert "A worker was lost" in caplog.text
    assert_same_tables(result, bb.rescore(pins))


def test_prediction_survives(cluster, job, tmp_path, monkeypatch):
    calibration, new = bb.calibrate(candidate_table(500)), candidate_table(800, seed=1)
    result = disturbed(
        lambda: calibration.predict(new, **job),
        "_stream",
        "node",
        cluster,
        tmp_path / "marker",
        monkeypatch,
    )
    assert_same_tables(result, calibration.predict(new), ["sets", "spectra"])


def test_a_killed_driver_resumes_on_the_cluster(job, pins, tmp_path):
    arguments = [
        "rescore",
        *pins,
        "--out",
        tmp_path / "out",
        "--ray",
        job["ray"],
        "--partitions",
        3,
    ]
    kill_after(12, *arguments)
    command = list(map(str, [sys.executable, "-m", "batchbrew", *arguments]))
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "12 finished tasks are reused" in done.stderr
    assert in_order(pl.read_parquet(tmp_path / "out/psms")).equals(in_order(bb.rescore(pins).psms))


def test_nodes_are_checked_first(job, pins, monkeypatch):
    with (
        monkeypatch.context() as patch,
        pytest.raises(bb.JobError, match=r"has batchbrew .*, not 0\.0"),
    ):
        patch.setattr(preflight, "__version__", "0.0")
        bb.rescore(pins, **job)
    unseen = Source(pins[0].with_name("elsewhere.pin"), "elsewhere", 1, "")
    with pytest.raises(bb.JobError, match="does not see the input"), start_job(job, [unseen], []):
        pass
