"""Start a Ray that talks to nothing outside this machine, or join one without hanging."""

import logging
import os
import secrets
import site
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from batchbrew.engine.executors.signals import sigterm_restored
from batchbrew.errors import InputError, require

_JOIN_SECONDS = 20
_OBJECT_STORE_BYTES = 200 << 20  # partitions go through the work folder, not through Ray
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would upload the working folder
}
_CHECK_THE_HEAD = (
    "Check the address, that the head is running, and that RAY_AUTH_TOKEN or ~/.ray/auth_token "
    "holds its token."
)
_START_ON_THE_HEAD = (
    "Ray is not running on this machine, and a job can only start on one of the cluster's own. "
    'Log in to the head with ssh and run it there with `ray="auto"`, or send it there with '
    "`ray job submit`, as batchbrew's cluster/README.md shows."
)


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def private_ray_settings(home: Path) -> Iterator[None]:
    """Ray processes started in this block stay on loopback, and want a token."""
    # Without this file the head asks cloud-metadata addresses which cloud it is on.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    settings = {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # `pip install --user` lives under the real home
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # not in a file: workers have another home
    }
    with _environment(_QUIET | settings):
        from ray._private import ray_constants

        ray_constants.ENABLE_RAY_CLUSTER = False  # read at import, which may have come earlier
        _forget_token()
        yield


def _forget_token() -> None:
    """Ray caches the first token that it reads, and the next connection may need another."""
    import_module("ray._raylet").AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def connected(address: str, cores: int) -> Iterator[None]:
    """Ray for the length of a job. A connection that the caller made is used, and left open."""
    require(
        find_spec("ray"),
        "Ray is not installed. Leave out `ray` to run on this machine's cores, or install it "
        "with pip install ray (there is no build for Intel Macs).",
    )
    with _environment(_QUIET):
        import ray

    if ray.is_initialized():
        yield
        return
    with tempfile.TemporaryDirectory(prefix="batchbrew-ray-") as home:
        if address == "local":
            with private_ray_settings(Path(home)), sigterm_restored():
                ray.init(
                    "local",
                    num_cpus=cores,
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    logging_level=logging.ERROR,
                )
        else:
            with sigterm_restored():
                _join(address)
        try:
            yield
        finally:
            with sigterm_restored():
                ray.shutdown()
            _forget_token()


def knock(address: str, seconds: float) -> None:
    """Raises OSError unless something accepts a connection at this address."""
    socket.create_connection(_host_and_port(address), seconds).close()


def _host_and_port(address: str) -> tuple[str | None, int]:
    with suppress(ValueError):
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.port:
            return place.hostname, place.port
    raise InputError(f"`ray` must be 'local', 'auto' or HOST:PORT, not {address!r}.")


def _join(address: str) -> None:
    import ray

    joined: Future[object] = Future()

    def attempt() -> None:
        try:
            if address != "auto":
                knock(address, _JOIN_SECONDS)
            joined.set_result(ray.init(address, logging_level=logging.ERROR))
        except Exception as error:
            joined.set_exception(error)

    # Ray retries a dead address for many minutes, and cannot be interrupted.
    threading.Thread(target=attempt, daemon=True).start()
    try:
        joined.result(_JOIN_SECONDS)
    except InputError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0] or f"no answer in {_JOIN_SECONDS} s"
        remedy = _CHECK_THE_HEAD if "://" in address or _is_ray_node() else _START_ON_THE_HEAD
        raise InputError(f"Cannot join Ray at {address}: {reason.rstrip('.')}. {remedy}") from None


def _is_ray_node() -> bool:
    """Ray joins a cluster through the raylet process of the machine that it is called on."""
    names = (process.info["name"] for process in psutil.process_iter(["name"]))
    return any(name in ("raylet", "raylet.exe") for name in names)
