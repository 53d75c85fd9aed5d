"""One job at a time in a result folder, on a disk or in an object store."""

import json
import logging
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from batchbrew.errors import InputError, JobError
from batchbrew.formats.io.paths import is_local, make_folder

logger = logging.getLogger("batchbrew")
_RENEW_SECONDS = 3.0
_EXPIRY_SECONDS = 30.0
_WRITING_SECONDS = 2.0
_POLL_SECONDS = 0.25


class Lease:
    """A lock file that its holder renews, so that a killed job does not block its own rerun."""

    def __init__(self, path: Path, guarded: Path) -> None:
        self._path = path
        self._guarded = guarded
        holder = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "started": psutil.Process().create_time(),
            "pid_space": _pid_space(),
            "token": os.urandom(8).hex(),
        }
        self._claim = json.dumps(holder).encode()
        self._released = threading.Event()
        self._renewal = threading.Thread(target=self._renew, daemon=True)

    def acquire(self) -> None:
        if (found := self._state()) and self._is_abandoned(found) and self._state() == found:
            self._path.unlink(missing_ok=True)
        make_folder(self._path.parent)
        try:
            with self._path.open("xb") as stream:
                stream.write(self._claim)
        except FileExistsError:
            raise InputError(
                f"Another job is writing to {self._guarded}. Wait for it or choose another folder."
            ) from None
        except OSError:
            with suppress(OSError):  # a full disk can leave our lock file half written
                if self._claim.startswith(self._path.read_bytes()):
                    self._path.unlink()
            raise
        self._renewal.start()

    def is_held(self) -> bool:
        try:
            return self._path.read_bytes() == self._claim
        except FileNotFoundError:
            return False

    def check(self) -> None:
        if not self.is_held():
            raise JobError(f"Another job has taken over {self._guarded}. Run this one again.")

    def release(self) -> None:
        self._released.set()
        self._renewal.join()
        # A lock that cannot be removed expires, which is no reason to fail the job.
        with suppress(OSError, JobError):
            if self.is_held():
                self._path.unlink()

    def _renew(self) -> None:
        while not self._released.wait(_RENEW_SECONDS):
            with suppress(Exception):  # each store has its own error types for an outage
                if not self.is_held():
                    continue
                if is_local(self._path):
                    os.utime(self._path)  # this works on a full disk too
                else:
                    self._path.write_bytes(self._claim)

    def _state(self) -> tuple[bytes, float] | None:
        try:
            return self._path.read_bytes(), self._path.stat().st_mtime
        except FileNotFoundError:
            return None

    def _is_abandoned(self, found: tuple[bytes, float]) -> bool:
        """If the holder is on another machine, wait for it to renew, so clocks need not agree."""
        try:
            is_alive, patience = _is_alive(json.loads(found[0])), _EXPIRY_SECONDS
        except (ValueError, AttributeError):  # the lock file is not fully written
            is_alive, patience = None, _WRITING_SECONDS
        if is_alive is not None:
            return not is_alive
        logger.warning(
            "Waiting up to %d s to see whether another job is still writing to %s.",
            patience,
            self._guarded,
        )
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            if self._state() != found:
                return False
        return True


def _pid_space() -> str:
    """The scope in which process ids are unique. Containers may share a host name, but not this."""
    name = socket.gethostname()
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{name} {boot} {os.readlink('/proc/self/ns/pid')}"
    return f"{name} {psutil.boot_time()}"


def _is_alive(holder: dict) -> bool | None:
    """None if this process cannot tell."""
    if holder.get("pid_space") != _pid_space():
        return None
    try:
        process = psutil.Process(holder["pid"])
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        # A different start time may mean a reused id, or only that the clock was adjusted.
        return process.create_time() == holder["started"] or None
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None
