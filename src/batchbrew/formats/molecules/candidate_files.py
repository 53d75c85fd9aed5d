"""Which files hold candidates: those that are named, or the table in a result of `retrieve`."""

from collections.abc import Iterable

from batchbrew.formats.io.paths import PathLike
from batchbrew.formats.io.sources import Source, find_sources


def find_candidates(
    locations: PathLike | Iterable[PathLike],
) -> tuple[list[Source], dict[str, str]]:
    return find_sources(locations), {}
