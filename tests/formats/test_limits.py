"""Each stated limit gives a refusal, wherever in a file it is passed."""

import gzip

import polars as pl
import pytest
from limits import MB, pin

import batchbrew as bb
from batchbrew.formats.tables.limits import MAX_FEATURES
from batchbrew.stats.hashing import hash_text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["run.pin", "run.pin.gz"])
def test_a_long_line_in_the_middle_is_refused(name, encoding, tmp_path):
    data = pin(proteins="P" * 17 * MB).replace("\tP0\n", "\tprotéine\n").encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(data, 1) if name.endswith(".gz") else data)
    with pytest.raises(bb.InputError, match="limit of 16 MB"):
        bb.rescore(tmp_path / name)


def test_too_many_features_are_refused_and_the_remedy_helps(tmp_path):
    (path := tmp_path / "run.pin").write_text(pin(MAX_FEATURES + 1, 200))
    with pytest.raises(bb.InputError, match="limit is 2,000"):
        bb.rescore(path)
    assert bb.rescore(path, feature_cols=["f0", "f1"]).summary["features"] == ["f0", "f1"]


def test_a_long_text_has_one_hash_alone_and_among_many():
    for text in ("é" * 4, "a" * 9, "ab" * 8, "xyz" * 333):
        assert hash_text(pl.Series([text]))[0] == hash_text(pl.Series([text] * 100))[0]
