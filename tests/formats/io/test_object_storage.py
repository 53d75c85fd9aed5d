import gzip
import json
import os
import socket
import sys

import polars as pl
import pytest
from helpers import assert_same_tables, cli

import batchbrew as bb
from batchbrew.engine.executors.ray_start import connected
from batchbrew.engine.job import start_job
from batchbrew.formats.io.paths import as_path, for_polars
from batchbrew.formats.io.s3 import Client
from batchbrew.simulate import Cohort, candidate_table


@pytest.fixture(scope="module")
def bucket():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
            patch.setenv(name, "us-east-1")
        as_path("s3://lab").fs.mkdir("lab")
        yield as_path("s3://lab")
    server.stop()


@pytest.fixture
def environment(bucket, monkeypatch):
    """For a test that changes the AWS settings, which a client reads once."""
    Client.clear_instance_cache()
    yield monkeypatch
    Client.clear_instance_cache()


@pytest.mark.parametrize("table_format", ["parquet", "tsv"])
def test_input_work_and_output_in_s3(table_format, bucket, pins):
    for pin in pins:
        (bucket / "runs" / pin.name).write_bytes(pin.read_bytes())
    job = {
        "out": "s3://lab/out",
        "work_dir": "s3://lab/work",
        "format": table_format,
        "n_partitions": 2,
    }
    for inputs in ("s3://lab/runs", "s3://lab/runs/*.pin")[: 1 + (table_format == "parquet")]:
        result = bb.rescore(inputs, **job)
    assert_same_tables(result, bb.rescore(pins))
    assert not [name for name in bucket.fs.find("lab") if "work" in name or ".batchbrew" in name]


def test_an_export_reaches_s3_and_leaves_no_draft(bucket, pins, tmp_path):
    bb.rescore(pins[0], out=tmp_path / "result")
    options = {"to": "psm-utils", "fixed": "none", "mass_check": False}
    for out in (tmp_path / "psms.tsv", "s3://lab/export/psms.tsv"):
        bb.export(tmp_path / "result", out=out, **options)
    assert bucket.fs.find("lab/export") == ["lab/export/psms.tsv"]
    assert (bucket / "export/psms.tsv").read_bytes() == (tmp_path / "psms.tsv").read_bytes()


def test_candidate_sets_in_s3(bucket, tmp_path):
    table = candidate_table(600)
    table.write_parquet(tmp_path / "table.parquet")
    (bucket / "table.parquet").write_bytes((tmp_path / "table.parquet").read_bytes())
    bb.calibrate("s3://lab/table.parquet", out="s3://lab/calibration")
    result = bb.Calibration.load("s3://lab/calibration").predict(
        "s3://lab/table.parquet", out="s3://lab/sets"
    )
    assert_same_tables(result, bb.calibrate(table).predict(table), ["sets", "spectra"])


def test_the_lock_and_missing_objects(bucket, pins):
    with (
        start_job({"out": "s3://lab/busy"}, [], []),
        pytest.raises(bb.InputError, match="Another job"),
    ):
        bb.rescore(pins, out="s3://lab/busy")
    with pytest.raises(bb.InputError, match="does not exist"):
        bb.rescore("s3://lab/absent.pin")


def test_brackets_are_part_of_a_name(bucket, pins):
    (bucket / "in[1]/run[a].pin").write_bytes(pins[0].read_bytes())
    bystanders = [bucket / name for name in ("in1/x.pin", "out1/summary.json", "work1/x")]
    for path in bystanders:
        path.write_bytes(b"mine")
    for inputs in ("s3://lab/in[1]/run[a].pin", "s3://lab/in[1]/*.pin"):
        result = bb.rescore(inputs, out="s3://lab/out[1]", work_dir="s3://lab/work[1]", max_iter=1)
        assert result.psms.collect()["run"].unique().to_list() == ["run[a]"]
    assert [path.read_bytes() for path in bystanders] == [b"mine"] * 3
    assert not bucket.fs.find("lab/work[1]") + bucket.fs.find("lab/out[1]/.batchbrew")
    for path in bystanders:
        path.unlink()


@pytest.mark.parametrize("name", ["big.pin", "big.tsv", "big.pin.gz"])
def test_text_is_fetched_once(name, bucket, tmp_path, monkeypatch):
    (pin,) = Cohort(n_runs=1, n_spectra=30_000, n_features=20).write_pins(tmp_path)
    data = gzip.compress(pin.read_bytes(), 1) if name.endswith("gz") else pin.read_bytes()
    (tmp_path / name).write_bytes(data)
    (bucket / name).write_bytes(data)
    fetched, call = [], Client._call_s3

    async def counting(client, method, *arguments, **keywords):
        answer = await call(client, method, *arguments, **keywords)
        fetched.append(answer["ContentLength"] if method == "get_object" else 0)
        return answer

    monkeypatch.setattr(Client, "_call_s3", counting)
    score = pin.read_text().split("\t", 9)[7]
    result = bb.evaluate(f"s3://lab/{name}", score_col=score, n_partitions=3, n_jobs=1)
    assert 2 << 20 < len(data) <= sum(fetched) < 1.1 * len(data)
    assert_same_tables(result, bb.evaluate(tmp_path / name, score_col=score), ["psms"])


def test_a_profile_serves_polars_too(environment, tmp_path):
    keys = {"Version": 1, "AccessKeyId": "of-the-profile", "SecretAccessKey": "secret"}
    (tmp_path / "keys.py").write_text(f"print({json.dumps(keys)!r})")
    (tmp_path / "config").write_text(
        f"[profile lab]\ncredential_process = {sys.executable} {tmp_path / 'keys.py'}\n"
        f"endpoint_url = {os.environ['AWS_ENDPOINT_URL']}\n"
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        environment.delenv(name)
    environment.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    environment.setenv("AWS_PROFILE", "lab")
    path = as_path("s3://lab/profile.csv")
    path.write_bytes(b"a\n1\n")
    assert for_polars(path)["credential_provider"]()[0]["aws_access_key_id"] == "of-the-profile"
    assert pl.scan_csv(**for_polars(path)).collect().item() == 1


@pytest.mark.parametrize("is_asked", [False, True])
def test_the_instance_role_is_used_only_on_request(is_asked, environment):
    environment.delenv("AWS_EC2_METADATA_DISABLED")
    if is_asked:
        environment.setenv("AWS_EC2_METADATA_DISABLED", "false")
    chain = Client().session.get_component("credential_provider").providers  # none is called
    assert ("iam-role" in [provider.METHOD for provider in chain]) == is_asked


def test_missing_credentials_are_named(environment):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        environment.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        environment.setenv(name, os.devnull)
    with pytest.raises(bb.JobError, match="No credentials"):
        bb.rescore("s3://lab/run.pin")


@pytest.mark.parametrize("remote", ["input", "--out", "--work-dir"])
def test_an_unreachable_server_gives_one_message(remote, environment, pins, tmp_path):
    places = {"input": pins[0], "--out": tmp_path, "--work-dir": tmp_path, remote: "s3://lab/x"}
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        environment.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        environment.setenv("AWS_MAX_ATTEMPTS", "1")
        done = cli("rescore", places.pop("input"), *(x for pair in places.items() for x in pair))
    assert done.exit_code == 2
    assert done.stderr.startswith("Error: S3 cannot be used: Could not connect")
    assert done.stderr.count("\n") == 1


def test_ray_workers_share_nothing_but_s3(bucket, pins):
    pytest.importorskip("ray")
    calibration, new = bb.calibrate(candidate_table(500)), candidate_table(300, seed=1)
    (bucket / "ray/new.csv").write_bytes(new.write_csv().encode())
    (bucket / "ray" / pins[0].name).write_bytes(pins[0].read_bytes())
    with connected("local", 1):
        rescored = bb.rescore("s3://lab/ray/*.pin", out="s3://lab/ray/psms", ray="local")
        predicted = calibration.predict(
            "s3://lab/ray/new.csv", out="s3://lab/ray/sets", ray="local"
        )
    assert_same_tables(rescored, bb.rescore(pins[0]))
    assert_same_tables(predicted, calibration.predict("s3://lab/ray/new.csv"), ["sets", "spectra"])
