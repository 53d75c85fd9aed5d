"""One job at a time in a result folder, on a disk or in an object store."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from batchbrew.errors import InputError, JobError
from batchbrew.formats.io.paths import make_folder, write_whole

_RENEW_SECONDS = 15
_EXPIRY_SECONDS = 120


class Lease:
    """A lock file that its holder renews, so that a killed job does not block its own rerun."""

    def __init__(self, path: Path, guarded: Path) -> None:
        self._path = path
        self._guarded = guarded
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "token": os.urandom(8).hex()}
        self._claim = json.dumps(holder).encode()
        self._released = threading.Event()
        self._renewal = threading.Thread(target=self._renew, daemon=True)

    def acquire(self) -> None:
        make_folder(self._path.parent)
        with suppress(FileNotFoundError):
            if self._is_abandoned():
                self._path.unlink()
        try:
            with self._path.open("xb") as stream:
                stream.write(self._claim)
        except FileExistsError:
            raise InputError(
                f"Another job is writing to {self._guarded}. Wait for it or choose another folder. "
                f"The lock of a job that died elsewhere expires within {_EXPIRY_SECONDS} s."
            ) from None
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
        if self.is_held():
            self._path.unlink()

    def _renew(self) -> None:
        while not self._released.wait(_RENEW_SECONDS):
            with suppress(OSError):
                if self.is_held():
                    write_whole(self._path, self._claim)

    def _is_abandoned(self) -> bool:
        if time.time() - self._path.stat().st_mtime > _EXPIRY_SECONDS:
            return True
        try:
            holder = json.loads(self._path.read_bytes())
            return (
                holder["host"] == socket.gethostname()
                and psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE
            )
        except psutil.NoSuchProcess:
            return True
        except ValueError:  # its holder is still writing it
            return False
