import pytest
from helpers import assert_same_tables

import batchbrew as bb
from batchbrew.engine.job import start_job
from batchbrew.formats.io.paths import as_path
from batchbrew.simulate import candidate_table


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
