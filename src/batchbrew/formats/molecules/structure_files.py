"""Structures to search: tables with a SMILES column, SMILES files and SD files.

They come in batches with the columns of `SCHEMA`, null where a source does not state one.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from batchbrew.formats.io.sources import TABLES, Source, Span
from batchbrew.formats.io.streams import open_text
from batchbrew.formats.molecules.structures import rdkit
from batchbrew.formats.tables.batch import Header, RoleLayout, plain_name, without_point_zero
from batchbrew.formats.tables.reader import FrameSpan, read

LINE_KINDS = ("smi", "sdf")
KINDS = (*TABLES, *LINE_KINDS)
LABELS = ("name", "identifier")
SCHEMA = pl.Schema(
    {"smiles": pl.String(), "mass": pl.Float64()} | dict.fromkeys(("formula", *LABELS), pl.String())
)
RECORD = "record"
"""The batches of an SD file have only this raw text and `place`. `parsed_records` reads them."""
_SMILES_NAME = re.compile(r"[\w.-]{0,20}smiles[\w.()-]{0,12}|smi")
_PREFERRED = ("smiles", "canonical_smiles", "isomeric_smiles")
_MASSES = ("monoisotopic_mass", "exact_mass", "structure_exact_mass")
_FORMULAS = ("formula", "molecular_formula", "structure_molecular_formula", "mf")
# A structure takes the first of these names that it has, so common names lead.
_NAMES = """name compound_name preferred_name common_name generic_name chebi_name cmpdname title
    traditional_name structure_name_traditional structure_name molecule_name chemical_name
    pubchem_iupac_traditional_name iupac_name pubchem_iupac_name systematic_name
    structure_name_iupac"""
# Databases cite each other's identifiers, so the most cited, such as PubChem's, come last.
_IDENTIFIERS = """identifier accession database_id coconut_id lotus_id structure_wikidata dtxsid
    lm_id compound_id id hmdb_id chebi_id chebi_accession pubchem_compound_cid compound_cid cid
    pubchem_cid"""
_EXTENSION = r"\s+\|[^|]*\|"  # of CXSMILES
_SECOND_FIELD = r"^\s*[^\s,]+(?:,\s*(?:\"([^\"]*)\"|([^,]*))|\s+([^\t]*))"
_RECORD_END = re.compile(r"(?m)^\$\$\$\$.*\n?")
_TAG = re.compile(r"(?m)^>[^<\n]*<([^>\n]+)>.*\n(.*)")


class _SmilesNames(frozenset[str]):
    """Databases call the column canonical_smiles, IsomericSMILES, SMILES_2D and much else."""

    def __contains__(self, name: object) -> bool:
        return bool(_SMILES_NAME.fullmatch(str(name)))


class StructureColumns:
    known = _SmilesNames(["smiles"])

    def resolve(self, header: Header) -> RoleLayout:
        alike = [column for column in header.columns if plain_name(column) in self.known]
        found = {
            "smiles": header.find(*_PREFERRED, *alike)
            or header.need("A table of structures needs it.", "smiles"),
            "mass": header.find(*_MASSES),
            "formula": header.find(*_FORMULAS),
            "identifier": next(iter(_among(_IDENTIFIERS, header.columns)), None),
            **{f"name {n}": name for n, name in enumerate(_among(_NAMES, header.columns))},
        }
        roles = {role: column for role, column in found.items() if column}
        return RoleLayout(roles, dict.fromkeys(roles.values(), pl.String()))


def _among(spellings: str, columns: Sequence[str]) -> list[str]:
    present = {plain_name(column): column for column in reversed(columns)}
    return [present[name] for name in map(plain_name, spellings.split()) if name in present]


def read_structures(spans: Sequence[Span | FrameSpan], size: int) -> Iterator[pl.DataFrame]:
    """Batches from about `size` bytes each. A SMILES or SD file must be a single span."""
    for span in spans:
        if isinstance(span, Span) and span.source.extension in LINE_KINDS:
            reader = _smiles_file if span.source.extension == "smi" else _sd_file
            yield from reader(span.source, size)
            continue
        for layout, batch in read([span], StructureColumns(), size):
            cells = {role: batch.frame[column] for role, column in layout.roles.items()}
            yield _canonical(pl.DataFrame(cells))


def _canonical(cells: pl.DataFrame) -> pl.DataFrame:
    cells = cells.with_columns(pl.all().str.strip_chars().replace("", None))
    names = [column for column in cells.columns if column.startswith("name")]
    cells = cells.with_columns(name=pl.coalesce(*names, pl.lit(None, pl.String)))
    cells = cells.with_columns(pl.lit(None).alias(name) for name in SCHEMA if name not in cells)
    whole_number = without_point_zero(pl.col("identifier"))
    return cells.select(SCHEMA.names()).cast(SCHEMA, strict=False).with_columns(whole_number)


def _blocks_of_lines(source: Source, size: int) -> Iterator[str]:
    with open_text(source) as stream:
        while block := stream.read(size) + stream.readline():
            yield block.decode("utf-8-sig", "replace")


def _smiles_file(source: Source, size: int) -> Iterator[pl.DataFrame]:
    """Each line is a SMILES and perhaps a name, below a header if there is one."""
    is_first = True
    for block in _blocks_of_lines(source, size):
        line = pl.col("line").str.replace(_EXTENSION, "")
        cells = pl.DataFrame({"line": block.splitlines()}).select(
            smiles=line.str.extract(r"^\s*([^\s#,][^\s,]*)"),
            name=pl.coalesce(line.str.extract(_SECOND_FIELD, group) for group in (1, 2, 3)),
        )
        cells = cells.drop_nulls("smiles")
        if is_first and cells.height:
            has_header = plain_name(cells["smiles"][0]) in StructureColumns.known
            cells, is_first = cells.slice(int(has_header)), False
        yield _canonical(cells)


def _sd_file(source: Source, size: int) -> Iterator[pl.DataFrame]:
    def batch(texts: list[str]) -> pl.DataFrame:
        records = pl.DataFrame({RECORD: [t for t in texts if t.strip()]}, {RECORD: pl.String})
        number = pl.int_range(pl.len()) + n_before + 1
        return records.with_columns(place=f"{source.name}: record " + number.cast(pl.String))

    rest, n_before = "", 0
    for block in _blocks_of_lines(source, size):
        *texts, rest = _RECORD_END.split(rest + block)
        yield (records := batch(texts))
        n_before += records.height
    yield batch([rest])


def parsed_records(records: pl.Series) -> pl.DataFrame:
    """The structures in SD records. `smiles` is null for a record that does not parse."""
    rows = [_parsed_record(record) for record in records]
    return _canonical(pl.DataFrame(rows, dict.fromkeys(SCHEMA, pl.String), orient="row"))


def _parsed_record(record: str) -> tuple[Any, ...]:
    chem, descriptors = rdkit(), rdkit("Chem.rdMolDescriptors")
    molecule = chem.MolFromMolBlock(record)
    if molecule is None:
        return (None,) * len(SCHEMA)
    tags = {tag: value.strip() for tag, value in _TAG.findall(record) if value.strip()}
    name, identifier = (
        next((tags[tag] for tag in _among(spellings, list(tags))), None)
        for spellings in (_NAMES, _IDENTIFIERS)
    )
    title = record.partition("\n")[0].strip()
    return (
        chem.MolToSmiles(molecule),
        repr(descriptors.CalcExactMolWt(molecule)),
        descriptors.CalcMolFormula(molecule),
        name or (title if title != identifier else None),
        identifier,
    )
