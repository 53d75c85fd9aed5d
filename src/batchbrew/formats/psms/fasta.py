"""Protein databases in FASTA, with the headers of UniProt, Ensembl, GENCODE and RefSeq."""

import re
from collections.abc import Sequence

import polars as pl

from batchbrew.errors import InputError
from batchbrew.formats.io.paths import PathLike, as_path, one_or_many, resolved
from batchbrew.formats.io.sources import Source
from batchbrew.formats.io.streams import read_text

_START = re.compile(r"\s*(?:[#;].*\s+)*>")
_GENCODE = r"^ENS[A-Z]*P\d[^|]*\|ENS[^|]*\|ENS[^|]*\|(?:[^|]*\|){3}([^|]+)\|"
_GENES = (
    r" GN=(.+?)(?: [A-Z]{2}=|$)",
    r"\[gene=([^\]]+)\]",
    r" gene_symbol:(\S+)",
    r" gene:([^\s:]+?)(?:\.\d+)?(?:[\s:]|$)",
    r"\[(?:locus_tag|GeneID)=([^\]]+)\]",
    _GENCODE,
)
_ORGANISMS = (
    r" OS=(.+?)(?: [A-Z]{2}=|$)",
    r"\[organism=([^\]]+)\]",
    r"^(ENS[A-Z]*)P\d",
    r" \[([A-Z][^\]=:]+)\]$",
)
_DESCRIPTIONS = (
    r" description:(.+?)(?: \[Source:.*)?$",
    r"\[protein=([^\]]+)\]",
    r"^\S+ pep\b()",
    r"^\S+ (.+?)(?: (?:OS|OX|GN)=.*| \[\w+=.*| \[[A-Z][^\]]+\])?$",
)
_REFSEQ = r"^[NXY]P_\d"
_ISOFORM = r",? isoform \S+.*$"
_NAME_AFFIXES = r"^(?:PREDICTED|LOW QUALITY PROTEIN): | (?:precursor|preproprotein|proprotein)$"
_VERSION, _VERSION_OR_ISOFORM = r"(\d)\.\d+$", r"(\d)[.-]\d+$"
col = pl.col


def find_fasta(location: PathLike | Sequence[PathLike] | None) -> list[Source]:
    paths = () if location is None else one_or_many(location)
    return [Source.at(resolved(as_path(path))) for path in paths]


def read_fasta(sources: Sequence[Source]) -> pl.DataFrame:
    """One row per entry: `name`, `accession`, `gene`, `description` and `sequence`.

    `gene_is_inferred` marks the RefSeq entries whose protein name stands in for a gene.
    """
    parts = pl.col("entry").str.splitn("\n", 2).struct
    header = col("header")
    entries = (
        pl.concat(map(_entries, sources))
        .lazy()
        .select(
            header=parts[0].str.replace_all(r"\x01.*", "").str.replace_all(r"\s+", " "),
            sequence=parts[1].str.replace_all("[^A-Za-z]+", "").str.to_uppercase(),
        )
        .with_columns(header.str.strip_chars())
        .select(
            "sequence",
            name=_first_word(header),
            accession=_accession(header),
            gene=_first_found(header, _GENES),
            organism=_first_found(header, _ORGANISMS),
            description=_first_found(header, _DESCRIPTIONS).replace("", None),
        )
        .collect()
    )
    return _with_distinct_genes(_with_refseq_genes(entries)).drop("organism", "n_entries")


def look_up(names: pl.Series, entries: pl.DataFrame) -> pl.DataFrame:
    """For each protein as an engine names it, its entry, or nulls.

    An isoform or version that the FASTA lacks gets the gene of one that it has, but no sequence.
    """
    numbered, name = entries.with_row_index("row"), col("name")

    def row_of(wanted: pl.Expr, known: pl.Expr) -> pl.Expr:
        rows = numbered.select(known.alias("key"), "row").drop_nulls().unique("key", keep="first")
        return wanted.replace_strict(*rows, default=None, return_dtype=pl.UInt32)

    accession, known = _accession(name), col("accession")
    rows = names.to_frame("name").select(
        same=pl.coalesce(
            row_of(_first_word(name), name),
            row_of(accession, known),
            row_of(accession, known.str.replace(_VERSION, "$1")),
            row_of(accession, name.str.extract(r"\|([^|]+_[^|]+)$")),
        ),
        related=row_of(*(a.str.replace(_VERSION_OR_ISOFORM, "$1") for a in (accession, known))),
    )
    found = entries.select(pl.exclude("name").gather(rows["same"].fill_null(rows["related"])))
    return found.with_columns(sequence=entries["sequence"].gather(rows["same"]))


def _entries(source: Source) -> pl.DataFrame:
    text = read_text(source)
    if not (start := _START.match(text)):
        raise InputError(
            f"{source.path} is not FASTA: it does not start with a '>' line. Give the protein "
            "database of the search as `fasta`."
        )
    return pl.DataFrame({"entry": text[start.end() :].split("\n>")})


def _first_word(text: pl.Expr) -> pl.Expr:
    return text.str.extract(r"^(\S+)")


def _first_found(text: pl.Expr, patterns: Sequence[str]) -> pl.Expr:
    return pl.coalesce(text.str.extract(pattern) for pattern in patterns)


def _accession(text: pl.Expr) -> pl.Expr:
    forms = (r"^gi\|\d+\|\w+\|([^|\s]+)", r"^(?:\S*_)?(?:sp|tr|ref)\|([^|\s]+)", r"^(ENS[^|\s]+)")
    return _first_found(text, (*forms, r"^(\S+)")).str.replace("^CON__", "")


def _with_refseq_genes(entries: pl.DataFrame) -> pl.DataFrame:
    """RefSeq gives no gene, but names a gene's products alike, apart from `isoform X1`."""
    description = col("description")
    product = description.str.replace(_ISOFORM, "").str.replace_all(_NAME_AFFIXES, "")
    is_unnamed = col("gene").is_null() & col("accession").str.contains(_REFSEQ)
    has_isoforms = (is_unnamed & description.str.contains(_ISOFORM)).any()
    return (
        entries.with_columns(product=product)
        .with_columns(gene_is_inferred=is_unnamed & has_isoforms.over("product", "organism"))
        .with_columns(gene=pl.when("gene_is_inferred").then("product").otherwise("gene"))
        .drop("product")
    )


def _with_distinct_genes(entries: pl.DataFrame) -> pl.DataFrame:
    """Bovine ALB is not human ALB. The organism with more entries keeps the plain name."""
    gene, organism = col("gene").str.replace_all(";", ","), col("organism")
    counted = entries.with_columns(n_entries=organism.count().over("organism"))
    commonest = organism.sort_by("n_entries", "organism", descending=True).first().over("gene")
    marked = pl.format("{} ({})", gene, organism)
    return counted.with_columns(gene=pl.when(organism != commonest).then(marked).otherwise(gene))
