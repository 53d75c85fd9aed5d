"""The lock of a result folder, between hosts and containers that cannot see each other's jobs."""

import json
import os
import threading

import pytest

import batchbrew as bb
from batchbrew.formats.results import lock


@pytest.fixture
def lease(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_RENEW_SECONDS", 0.02)
    monkeypatch.setattr(lock, "_POLL_SECONDS", 0.02)
    return lambda: lock.Lease(tmp_path / "lock", tmp_path)


def test_a_live_job_in_another_container_keeps_its_lock(lease, monkeypatch):
    own = lock.psutil.Process()
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(lock, "_pid_space", lambda: "another container")
        elsewhere.setattr(lock.psutil, "Process", lambda: own)
        elsewhere.setattr(os, "getpid", lambda: 2**22 + 1)  # no process here has this id
        holder = lease()
    holder.acquire()
    with pytest.raises(bb.InputError, match="Another job"):
        lease().acquire()
    assert holder.is_held()
    holder.release()


@pytest.mark.parametrize(
    "change",
    [{"pid_space": "restarted"}, {"host": "other", "pid_space": "other"}, {"started": 1}, None],
    ids=["restarted container", "other host", "reused process id", "empty after a full disk"],
)
def test_a_dead_jobs_lock_is_taken_over(change, lease, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_EXPIRY_SECONDS", 0.1)
    monkeypatch.setattr(lock, "_WRITING_SECONDS", 0.1)
    claim = json.dumps(json.loads(lease()._claim) | change) if change else ""
    (tmp_path / "lock").write_text(claim)
    (rerun := lease()).acquire()
    assert rerun.is_held()
    rerun.release()
    assert not (tmp_path / "lock").exists()


def test_renewal_goes_on_after_an_outage(lease, monkeypatch):
    failures, renewed = [bb.JobError("S3 is down"), TimeoutError()], threading.Event()

    def renew(path):
        if failures:
            raise failures.pop()
        renewed.set()

    monkeypatch.setattr(os, "utime", renew)
    (holder := lease()).acquire()
    assert renewed.wait(30)
    holder.release()
