"""Before a worker's first task, check that its node runs this version and sees the same files."""

import os
import socket
from collections.abc import Callable, Sequence
from pathlib import Path

from batchbrew import __version__
from batchbrew.formats.io.sources import Source

_MOST_INPUTS = 100


def node_check(sources: Sequence[Source], probe: Path) -> Callable[[], str | None]:
    """A function to run on a node, which returns what is wrong there. It needs no batchbrew."""
    inputs = {str(s.path): s.size for s in sources[:: len(sources) // _MOST_INPUTS + 1]}
    version, probe_name = __version__, str(probe)

    def problem() -> str | None:
        try:
            import batchbrew
        except ImportError:
            return f"has no batchbrew. Install version {version} on every node"
        if batchbrew.__version__ != version:
            return (
                f"has batchbrew {batchbrew.__version__}, not {version}. Install one version on "
                "every node"
            )
        from batchbrew.formats.io.paths import as_path

        for name, size in inputs.items():
            if not (as_path(name).exists() and as_path(name).stat().st_size == size):
                return f"does not see the input {name}. Put it on shared or object storage"
        if not as_path(probe_name).exists():
            return (
                f"does not see the work folder {as_path(probe_name).parent}. Set `work_dir` to "
                "shared or object storage"
            )
        return None

    def check() -> str | None:
        # Once for each worker process: its environment lasts from one task to the next.
        if os.environ.get("BATCHBREW_CHECKED") != probe_name:
            if found := problem():
                return f"Node {socket.gethostname()} {found}."
            os.environ["BATCHBREW_CHECKED"] = probe_name
        return None

    return check
