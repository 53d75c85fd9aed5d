"""Streams the matches of pepXML and mzIdentML, keeping no tree and resolving no entity."""

import re
from xml.parsers import expat

from batchbrew.errors import InputError
from batchbrew.formats.io.sources import Source
from batchbrew.formats.io.streams import open_bytes
from batchbrew.formats.psms.matches import Matches, Unusable
from batchbrew.formats.psms.mzid import MzIdentML
from batchbrew.formats.psms.pepxml import PepXml

READERS: dict[str, type[PepXml | MzIdentML]] = {
    "msms_pipeline_analysis": PepXml,
    "MzIdentML": MzIdentML,
    "mzIdentML": MzIdentML,  # version 1.0
}
_ROOT = re.compile(r"\s*(?:(?:<\?.*?\?>|<!--.*?-->)\s*)*+<(?:[\w.-]+:)?([\w.-]+)", re.DOTALL)


def root_of(head: str) -> str | None:
    """The root element's name. None if a DOCTYPE comes first, as it could load other files."""
    return found[1] if (found := _ROOT.match(head)) else None


def collect(source: Source, matches: Matches) -> None:
    parser = expat.ParserCreate()
    parser.buffer_text = True

    def choose_reader(root: str, attributes: dict[str, str]) -> None:
        if _local(root) not in READERS:
            raise InputError(
                f"{source.path} is neither pepXML nor mzIdentML: it starts with <{root[:40]}>. "
                "Give the result file of a search engine."
            )
        reader = READERS[_local(root)](parser, matches)
        has_prefixes = ":" in root or any(
            name.startswith("xmlns:") and re.search("mzIdentML|pepXML", value)
            for name, value in attributes.items()
        )
        if has_prefixes:
            parser.StartElementHandler = lambda tag, given: reader.start(_local(tag), given)
            parser.EndElementHandler = lambda tag: reader.end(_local(tag))
        else:
            parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end

    def refuse_entity(*_declaration: object) -> None:
        raise InputError(
            f"{source.path} declares XML entities, which are never resolved. Remove them."
        )

    parser.StartElementHandler, parser.EntityDeclHandler = choose_reader, refuse_entity
    with open_bytes(source) as stream:
        while True:
            data = stream.read(1 << 20)
            try:
                parser.Parse(data, not data)
            except expat.ExpatError as error:
                raise InputError(
                    f"{source.path} is cut off or damaged: {error}. Copy or export it again."
                ) from None
            except InputError:
                raise
            except Unusable as error:
                raise InputError(f"{source.path} {error}") from None
            except (KeyError, ValueError, IndexError) as error:
                where = f"{source.path}, line {parser.CurrentLineNumber}"
                raise InputError(
                    f"{where}: an attribute or reference is missing or wrong ({error}). "
                    "Write the file again."
                ) from None
            if not data:
                return


def _local(tag: str) -> str:
    return tag.rpartition(":")[2]
