"""What a FASTA file says of the proteins that the peptides name."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.errors import listing, require
from batchbrew.formats.io.sources import Source
from batchbrew.formats.psms.fasta import look_up, read_fasta
from batchbrew.formats.psms.proteins import DECOY_TAG
from batchbrew.formats.tables.cells import LIST_SEPARATOR
from batchbrew.rescoring.levels.decoy_tags import untagged

GENE_DECOY_TAG = "decoy:"
_NAME = "Describing proteins"
_LEAST_FOUND = 0.1
_EXAMPLES = 3
col = pl.col


@dataclass
class Database:
    entries: pl.DataFrame
    files: str

    @classmethod
    def read(cls, sources: Sequence[Source]) -> "Database":
        return cls(read_fasta(sources), listing(source.path.name for source in sources))

    def proteins_of(self, peptides: Dataset, decoy_pattern: str | None) -> pl.DataFrame:
        """One row per `name`. A decoy is looked up as its target, so that both are treated alike.

        `unit` is what gene groups are made of: the protein's gene or, lacking one, its own name.
        """
        named = peptides.map(_names).collect(_NAME).group_by("name").agg(col("is_target").any())
        named = named.sort("name")
        names, known = named["name"], self.entries["name"]
        plain = untagged(names, decoy_pattern)
        targets = self.entries.filter(untagged(untagged(known, decoy_pattern), DECOY_TAG) == known)
        is_tagged = pl.lit(plain != names)
        tag = pl.when(is_tagged).then(pl.lit(GENE_DECOY_TAG)).otherwise(pl.lit(""))
        proteins = named.hstack(look_up(plain, targets)).with_columns(
            is_target=col("is_target") & ~is_tagged,
            is_found=col("accession").is_not_null(),
            gene=tag + col("gene"),
            unit=tag + col("gene").fill_null(plain),
        )
        wanted = proteins.filter("is_target")
        missing = wanted.filter(is_found=False)["name"]
        require(
            wanted["is_found"].sum() >= _LEAST_FOUND * wanted.height,
            f"{self.files} has only {wanted['is_found'].sum():,} of the {wanted.height:,} target "
            f"proteins. The matches name {listing(missing, _EXAMPLES)}, "
            f"and its entries are {listing(known, _EXAMPLES)}. Give the database that was "
            "searched, or leave `fasta` out.",
        )
        return proteins


def _names(peptides: pl.LazyFrame) -> pl.LazyFrame:
    lists = peptides.select("proteins", is_target=~col("only_decoys")).unique()
    names = lists.select("is_target", name=col("proteins").str.split(LIST_SEPARATOR))
    return names.explode("name").filter(col("name") != "").unique()


def lookup_counts(proteins: pl.DataFrame) -> dict[str, int | list[str]]:
    targets, is_missing = proteins.filter("is_target"), ~col("is_found")
    decoys = proteins.filter(~col("is_target"))
    return {
        "n_proteins": targets.height,
        "n_missing": targets.filter(is_missing).height,
        "missing_examples": targets.filter(is_missing)["name"].head(_EXAMPLES).to_list(),
        "n_without_gene": targets.filter("is_found", col("gene").is_null()).height,
        "n_inferred_genes": targets.filter("gene_is_inferred").height,
        "n_decoys": decoys.height,
        "n_missing_decoys": decoys.filter(is_missing).height,
    }


def with_descriptions(
    groups: Dataset, peptides: Dataset, proteins: pl.DataFrame, fdr: float
) -> Dataset:
    """Add `genes`, and the `description` and `coverage` of the member with the most peptides."""
    engine, targets = groups.engine, proteins.filter("is_target")
    sequences = Dataset.of(engine, [engine.store.put(targets["name", "sequence"])])
    listed = peptides.map(_accepted_by_protein, fdr=fdr).by_key(_NAME, "name").map(_gathered)
    covered = listed.join(_NAME, sequences, ["name"]).map(_coverage).collect(_NAME)
    members = proteins.join(covered, "name", "left").select(
        "name",
        "gene",
        "description",
        col("n_found").fill_null(0),
        coverage=col("n_covered").fill_null(0) / col("sequence").str.len_bytes().replace(0, None),
    )
    return groups.map(_described, members=members)


def _accepted_by_protein(peptides: pl.LazyFrame, fdr: float) -> pl.LazyFrame:
    accepted = peptides.filter(~col("is_decoy"), col("qvalue") <= fdr)
    names = col("proteins").str.split(LIST_SEPARATOR)
    return accepted.select(_i_as_l(col("peptide")), name=names).explode("name")


def _i_as_l(sequence: pl.Expr) -> pl.Expr:
    """Isoleucine and leucine have one mass, so a search cannot tell them apart."""
    return sequence.str.replace_all("I", "L", literal=True)


def _gathered(pairs: pl.LazyFrame) -> pl.LazyFrame:
    return pairs.group_by("name").agg(col("peptide").unique())


def _coverage(proteins: pl.LazyFrame) -> pl.LazyFrame:
    sequence, start, end = _i_as_l(col("sequence")), col("start"), col("end")
    return (
        proteins.drop_nulls("sequence")
        .select(
            "name",
            start=sequence.str.find_many(col("peptide"), overlapping=True),
            found=sequence.str.extract_many(col("peptide"), overlapping=True),
        )
        .explode("start", "found")
        .drop_nulls("start")
        .with_columns(start.cast(pl.Int64), end=start.cast(pl.Int64) + col("found").str.len_bytes())
        .sort("start")
        .with_columns(reached=end.cum_max().shift(fill_value=0).over("name"))
        .group_by("name")
        .agg(
            n_found=col("found").n_unique(),
            n_covered=(end - pl.max_horizontal(start, "reached")).clip(0).sum(),
        )
    )


def _described(groups: pl.LazyFrame, members: pl.DataFrame) -> pl.LazyFrame:
    rows, keys = groups.collect(engine="in-memory").lazy(), ["protein", "is_decoy"]
    described = (
        rows.select(*keys, name=col("members").str.split(LIST_SEPARATOR))
        .explode("name")
        .join(members.lazy(), "name")
        .sort(-col("n_found").cast(pl.Int64), col("description").is_null(), "name")
        .group_by(keys)
        .agg(
            col("description", "coverage").first(),
            genes=col("gene").drop_nulls().unique().sort().str.join(";").replace("", None),
        )
        .with_columns(pl.when(~col("is_decoy")).then(col("description", "coverage")))
    )
    return rows.join(described, keys, "left", maintain_order="left")
