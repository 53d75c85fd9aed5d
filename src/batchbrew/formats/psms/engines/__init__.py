"""The tables of search engines and rescorers, recognised by their columns, and their features.

A tool is one module here with a function `recognise`, and one entry in `_TOOLS`.
"""

from batchbrew.formats.psms.engines import (
    comet,
    crux,
    fragpipe,
    maxquant,
    msgf,
    openms,
    percolator,
    psm_utils,
    sage,
    xml,
)
from batchbrew.formats.tables.batch import Header
from batchbrew.formats.tables.exports import Export

_TOOLS = (xml, sage, psm_utils, crux, percolator, comet, msgf, maxquant, fragpipe, openms)


def recognise(header: Header) -> Export | None:
    for tool in _TOOLS:
        if export := tool.recognise(header):
            return export.within(set(header.columns))
    return None
