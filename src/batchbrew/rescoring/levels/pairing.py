"""Competition between a target peptide and its own decoy (Lin et al. 2022)."""

from collections.abc import Sequence

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.errors import require
from batchbrew.formats.io.sources import Source, Span
from batchbrew.formats.psms.peptides import without_modifications
from batchbrew.formats.tables.batch import Header, RoleLayout
from batchbrew.formats.tables.reader import read
from batchbrew.stats.hashing import hash_letters, hash_text


class _PairColumns:
    known = ("target", "decoy", "decoy(s)")

    def resolve(self, header: Header) -> RoleLayout:
        remedy = "The file of `pairs` needs the columns 'target' and 'decoy'."
        names = header.need(remedy, "target"), header.need(remedy, "decoy", "decoy(s)")
        return RoleLayout(
            dict(zip(("target", "decoy"), names, strict=True)), dict.fromkeys(names, pl.String())
        )


def _read_pairs(sources: Sequence[Source]) -> pl.DataFrame:
    """The key of each decoy's bare sequence, and of its target's."""
    tables = [pl.DataFrame(schema={"pair_key": pl.UInt64, "peptide_key": pl.UInt64})]
    for layout, batch in read(map(Span, sources), _PairColumns()):
        sequences = [batch.filled(name, "a peptide") for name in layout.roles.values()]
        keys = [hash_text(text.clone().scatter(*without_modifications(text))) for text in sequences]
        tables.append(pl.DataFrame(keys, tables[0].schema, orient="col"))
    require(
        sum(map(len, tables)),
        f"{sources[0].path} holds no pairs. Leave `pairs` out to pair peptides by composition.",
    )
    return pl.concat(tables).group_by("peptide_key").min().sort("peptide_key")


def without_losing_partners(peptides: Dataset, sources: Sequence[Source]) -> Dataset:
    """Partners are those of the file of pairs, or else have the same composition."""
    if sources:
        pairs = Dataset.of(peptides.engine, [peptides.engine.store.put(_read_pairs(sources))])
        peptides = peptides.join("Pairing", pairs, ["peptide_key"])
    keyed = peptides.map(_with_pair_keys).by_key("Pairing", "pair_key")
    return keyed.map(_winners).checkpoint("Pairing")


def _with_pair_keys(peptides: pl.LazyFrame) -> pl.DataFrame:
    table = peptides.collect()
    if "pair_key" in table:
        return table.with_columns(pl.coalesce("pair_key", "peptide_key"))
    return table.with_columns(pair_key=hash_letters(table["peptide"]))


def _winners(peptides: pl.LazyFrame) -> pl.LazyFrame:
    """Where a composition has several of each, the n-th best target meets the n-th best decoy."""
    return (
        peptides.sort("score", "tie", descending=True)
        .with_columns(turn=pl.int_range(pl.len()).over("pair_key", "is_decoy"))
        .unique(["pair_key", "turn"], keep="first", maintain_order=True)
        .drop("pair_key", "turn")
    )
