"""Competition between a target peptide and its own decoy (Lin et al. 2022)."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from batchbrew.engine.store import Piece, Store
from batchbrew.formats.batch import Header, RoleLayout
from batchbrew.formats.peptides import without_modifications
from batchbrew.formats.reader import read
from batchbrew.formats.sources import Source, Span
from batchbrew.stats.hashing import hash_text


class _PairColumns:
    known = ("target", "decoy", "decoy(s)")

    def resolve(self, header: Header) -> RoleLayout:
        remedy = "A file of pairs has the columns target and decoy."
        names = header.need(remedy, "target"), header.need(remedy, "decoy", "decoy(s)")
        return RoleLayout(
            dict(zip(("target", "decoy"), names, strict=True)), dict.fromkeys(names, pl.String())
        )


def read_pairs(sources: Sequence[Source]) -> pl.DataFrame:
    """The key of each decoy's bare sequence, and of its target's."""
    tables = [pl.DataFrame(schema={"pair_key": pl.UInt64, "peptide_key": pl.UInt64})]
    for layout, batch in read(map(Span, sources), _PairColumns()):
        sequences = [batch.filled(name, "a peptide") for name in layout.roles.values()]
        keys = [hash_text(text.clone().scatter(*without_modifications(text))) for text in sequences]
        tables.append(pl.DataFrame(keys, tables[0].schema, orient="col"))
    return pl.concat(tables).group_by("peptide_key").min().sort("peptide_key")


def pair_keys(peptides: pl.DataFrame, pairs: Piece | None) -> np.ndarray:
    """Equal for a target and its decoy: by the file of pairs, or else by composition."""
    if pairs is None:
        return hash_text(peptides["peptide"].str.split("").list.sort().list.join(""))
    found = peptides.select("peptide_key").join(
        pairs.read(), on="peptide_key", how="left", maintain_order="left"
    )
    return found["pair_key"].fill_null(found["peptide_key"]).to_numpy()


def compete_pairs(piece: Piece, store: Store) -> tuple[Piece, int]:
    """The winners, and how many peptides had a partner.

    Where a composition has several of each, the n-th best target meets the n-th best decoy.
    """
    best_first = piece.read().sort("score", "tie", descending=True)
    pair = ["pair_key", "turn"]
    table = best_first.with_columns(turn=pl.int_range(pl.len()).over("pair_key", "is_decoy"))
    winners = table.unique(pair, keep="first", maintain_order=True).drop(pair)
    return store.put(winners), 2 * (table.height - winners.height)
