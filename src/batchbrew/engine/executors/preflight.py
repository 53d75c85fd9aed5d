"""Before any work, check that every node runs this version and sees the same files."""

import os
from collections.abc import Sequence
from pathlib import Path

from batchbrew import __version__
from batchbrew.engine.executors.ray_pool import RayExecutor
from batchbrew.errors import JobError
from batchbrew.formats.io.paths import write_whole
from batchbrew.formats.io.sources import Source

_MOST_INPUTS = 100


def check_nodes(pool: RayExecutor, sources: Sequence[Source], work_folder: Path) -> None:
    probe = work_folder.with_name(f".probe-{os.urandom(8).hex()}")
    write_whole(probe, b"probe")
    inputs = {
        str(source.path): source.size for source in sources[:: len(sources) // _MOST_INPUTS + 1]
    }
    version, probe_name = __version__, str(probe)

    def inspect() -> str | None:  # travels by value, so it runs whatever is installed there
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
                f"does not see the work folder {as_path(probe_name).parent}. Set work_dir to "
                "shared or object storage"
            )
        return None

    problems = pool.on_every_node(inspect)
    probe.unlink()
    for node, problem in problems.items():
        if problem is not None:
            raise JobError(
                f"Node {node} {problem if isinstance(problem, str) else f'fails: {problem}'}."
            )
