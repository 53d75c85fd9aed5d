"""Structures to search: tables with a SMILES column, SMILES files and SD files."""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from batchbrew.formats.io.sources import TABLES, Source, Span
from batchbrew.formats.io.streams import read_text
from batchbrew.formats.molecules.structures import rdkit
from batchbrew.formats.tables.batch import Header, RoleLayout, plain_name
from batchbrew.formats.tables.frames import is_frame
from batchbrew.formats.tables.reader import FrameSpan, read, whole_frame

KINDS = (*TABLES, "smi", "sdf")
_SCHEMA = {"smiles": pl.String, "mass": pl.String, "formula": pl.String}
_SMILES_NAME = re.compile(r"[\w.-]{0,20}smiles[\w.()-]{0,12}|smi")
_PREFERRED = ("smiles", "canonical_smiles", "isomeric_smiles")


class _SmilesNames(frozenset[str]):
    """Databases call the column canonical_smiles, IsomericSMILES, SMILES_2D and much else."""

    def __contains__(self, name: object) -> bool:
        return bool(_SMILES_NAME.fullmatch(str(name)))


class _StructureColumns:
    known = _SmilesNames(["smiles"])

    def resolve(self, header: Header) -> RoleLayout:
        alike = [column for column in header.columns if plain_name(column) in self.known]
        found = {
            "smiles": header.find(*_PREFERRED, *alike)
            or header.need("A table of structures needs it.", "smiles"),
            "mass": header.find("monoisotopic_mass", "exact_mass"),
            "formula": header.find("formula", "molecular_formula"),
        }
        roles = {role: column for role, column in found.items() if column}
        return RoleLayout(roles, dict.fromkeys(roles.values(), pl.String()))


def read_structures(given: Any, sources: Sequence[Source]) -> tuple[pl.DataFrame, list[str]]:
    """`smiles`, with `mass` and `formula` where they are stated; and the unreadable records."""
    columns = _StructureColumns()
    spans: list[Span | FrameSpan] = [Span(s) for s in sources if s.extension not in ("smi", "sdf")]
    if is_frame(given):
        spans = [whole_frame(given, columns)[1]]
    parts = [
        pl.DataFrame({role: batch.frame[column] for role, column in layout.roles.items()})
        for layout, batch in read(spans, columns)
    ]
    unreadable = []
    for source in sources:
        if source.extension == "smi":
            parts.append(_smiles_file(source).to_frame())
        elif source.extension == "sdf":
            smiles = _sd_file(source)
            unreadable += [f"{source.name}: record {n + 1}" for n in smiles.is_null().arg_true()]
            parts.append(smiles.drop_nulls().to_frame())
    table = pl.concat([pl.DataFrame(schema=_SCHEMA), *parts], how="diagonal")
    table = table.with_columns(pl.all().str.strip_chars().replace("", None))
    return table.cast({"mass": pl.Float64}, strict=False), unreadable


def _smiles_file(source: Source) -> pl.Series:
    """The first word of each line, below a header if there is one."""
    lines = pl.Series("smiles", read_text(source).splitlines(), pl.String)
    words = lines.str.extract(r"^\s*([^\s#,][^\s,]*)").drop_nulls()
    return words[1:] if len(words) and plain_name(words[0]) in _StructureColumns.known else words


def _sd_file(source: Source) -> pl.Series:
    """Null for a record that does not parse."""
    chem, records = rdkit(), re.split(r"(?m)^\$\$\$\$.*\n?", read_text(source))
    molecules = (chem.MolFromMolBlock(record) for record in records if record.strip())
    smiles = [None if m is None else chem.MolToSmiles(m) or None for m in molecules]
    return pl.Series("smiles", smiles, pl.String)
