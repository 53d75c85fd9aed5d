"""The files in cluster/, as far as they can be checked without a cluster or a network."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from importlib.resources import files

import jsonschema
import pytest
import yaml
from helpers import ROOT

from batchbrew.cli import main

CLUSTER = ROOT / "cluster"
DOCKERFILE = (CLUSTER / "Dockerfile").read_text()
AWS = yaml.safe_load((CLUSTER / "aws.yaml").read_text())
JOB = yaml.safe_load((CLUSTER / "rayjob.yaml").read_text())["spec"]

# Stand-ins for what slurm.sh calls. A node is alive once its file exists.
STUBS = {
    "ray": 'echo "$RAY_AUTH_MODE $RAY_USAGE_STATS_ENABLED $RAY_AUTH_TOKEN" >> nodes; exec sleep 20',
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "python": "for _ in {1..100}; do (($(wc -l < nodes) >= $4)) && exit; sleep 0.02; done; exit 1",
    "batchbrew": 'printf "%s\\n" batchbrew "$@" > command',
}


def parse(words):
    """The options of a command line, which is not run."""
    assert words[:2] == ["batchbrew", "rescore"]
    with main.commands["rescore"].make_context("rescore", words[2:]) as context:
        return context.params


@pytest.fixture
def sbatch(tmp_path):
    if not all(map(shutil.which, ("bash", "timeout"))):
        pytest.skip("needs bash and timeout")

    def run(start_seconds=10, **replaced):
        (tmp_path / "nodes").touch()
        for name, body in (STUBS | replaced).items():
            (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
            (tmp_path / name).chmod(0o755)
        environment = {
            "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(tmp_path),
            "SLURM_JOB_NUM_NODES": "2",
            "SLURM_CPUS_PER_TASK": "8",
            "SLURMD_NODENAME": "localhost",
            "START_SECONDS": str(start_seconds),
        }
        command = ["bash", CLUSTER / "slurm.sh", "my runs", "result", "--per-run"]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=15
        )

    return run


def test_image_has_the_projects_ray_bounds_a_token_and_no_root():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (bounds,) = (need.removeprefix("ray") for need in needs if re.match(r"ray\b", need))
    assert f'"ray[default]{bounds.partition(";")[0]}"' in DOCKERFILE
    assert "RAY_AUTH_MODE=token" in DOCKERFILE
    assert "RAY_USAGE_STATS_ENABLED=0" in DOCKERFILE
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE) == ["1000"]


def test_aws_file_fits_rays_schema():
    schema = json.loads((files("ray") / "autoscaler" / "ray-schema.json").read_text())
    jsonschema.validate(AWS, schema)


def test_aws_cluster_is_private():
    assert AWS["auth_mode"] == "token"
    assert AWS["provider"]["use_internal_ips"]
    for node in AWS["available_node_types"].values():
        assert node["node_config"]["SecurityGroupIds"]
    for role in ("head", "worker"):
        assert "--disable-usage-stats" in AWS[f"{role}_start_ray_commands"][-1]


def test_aws_command_uses_every_core():
    text = (CLUSTER / "aws.yaml").read_text().replace("\\\n#", "")
    (command,) = re.findall(r"'(batchbrew .*)'", text)
    worker = AWS["available_node_types"]["worker"]
    cores = worker["min_workers"] * worker["resources"]["CPU"]
    assert parse(shlex.split(command))["n_jobs"] == cores


def test_commands_for_a_laptop_join_on_the_head():
    commands = re.findall(r"(batchbrew rescore /[^'\n]*)", (CLUSTER / "README.md").read_text())
    assert [parse(shlex.split(command))["ray"] for command in commands] == ["auto", "auto"]


def test_kubernetes_cluster_is_private():
    cluster = JOB["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["rayVersion"]
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        (container,) = group["template"]["spec"]["containers"]
        assert {"name": "RAY_USAGE_STATS_ENABLED", "value": "0"} in container["env"]


def test_kubernetes_command_uses_every_core_and_is_retried():
    (group,) = JOB["rayClusterSpec"]["workerGroupSpecs"]
    cores = int(group["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"])
    assert parse(shlex.split(JOB["entrypoint"]))["n_jobs"] == group["replicas"] * cores
    assert JOB["backoffLimit"] > 0


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_slurm_script_passes_shellcheck():
    subprocess.run(["shellcheck", CLUSTER / "slurm.sh"], check=True)


def test_slurm_nodes_share_a_token_and_use_every_core(sbatch, tmp_path):
    result = sbatch()
    assert result.returncode == 0, result.stderr
    head, worker = (tmp_path / "nodes").read_text().splitlines()
    assert head == worker
    assert re.fullmatch("token 0 [0-9a-f]{64}", head)
    assert head.split()[-1] not in result.stdout + result.stderr
    words = (tmp_path / "command").read_text().splitlines()
    assert {"my runs", "--per-run"} <= set(words)
    assert parse(words)["n_jobs"] == 16


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ray": "exit 0", "python": "sleep 0.2; exit 1"}, "exited during start-up"),
        ({"srun": "exit 1", "python": "sleep 0.2; (($4 == 1))"}, "exited during start-up"),
        ({"python": "sleep 0.2; (($4 == 1))", "start_seconds": 0}, "lacks 2 node(s)"),
    ],
    ids=["head exits", "workers exit", "a node never joins"],
)
def test_slurm_job_fails_when_ray_does_not_start(sbatch, tmp_path, changes, message):
    result = sbatch(**changes)
    assert result.returncode == 1
    assert message in result.stderr
    assert not (tmp_path / "command").exists()


def test_slurm_job_exits_as_batchbrew_does(sbatch):
    assert sbatch(batchbrew="exit 3").returncode == 3
