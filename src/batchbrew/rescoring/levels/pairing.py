"""Competition between a target peptide and its own decoy (Lin et al. 2022)."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from batchbrew.engine.store import Piece
from batchbrew.errors import require
from batchbrew.formats.batch import Header, RoleLayout
from batchbrew.formats.peptides import without_modifications
from batchbrew.formats.reader import read
from batchbrew.formats.sources import Source, Span
from batchbrew.stats.grouping import Grouping, falling_keys, sorting_order
from batchbrew.stats.hashing import hash_letters, hash_text
from batchbrew.stats.segments import segment_lengths, segment_starts, spans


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
    require(sum(map(len, tables)), f"{sources[0].path} holds no pairs.")
    return pl.concat(tables).group_by("peptide_key").min().sort("peptide_key")


def pair_keys(peptides: pl.DataFrame, pairs: Piece | None) -> np.ndarray:
    """Equal for a target and its decoy: by the file of pairs, or else by composition."""
    if pairs is None:
        return hash_letters(peptides["peptide"])
    found = peptides.select("peptide_key").join(
        pairs.read(), on="peptide_key", how="left", maintain_order="left"
    )
    return found["pair_key"].fill_null(found["peptide_key"]).to_numpy()


def pair_winners(peptides: pl.DataFrame) -> np.ndarray:
    """The rows that beat their partner, or have none.

    Where a composition has several of each, the n-th best target meets the n-th best decoy.
    """
    scores = Grouping.of(falling_keys(peptides["score"].to_numpy())).numbers
    best_first = sorting_order(scores.view(np.uint64) << 32 | ~peptides["tie"].to_numpy())
    pairs = Grouping.of(peptides["pair_key"].to_numpy()[best_first]).numbers
    sides = (2 * pairs + peptides["is_decoy"].to_numpy()[best_first]).view(np.uint64)
    order = sorting_order(sides)
    starts = segment_starts(sides[order])
    turns = spans(np.zeros_like(starts), segment_lengths(starts, len(order)))
    duels = np.empty(len(order), np.int64)
    duels[order] = pairs[order] << len(order).bit_length() | turns
    return np.sort(best_first[Grouping.of(duels.view(np.uint64)).firsts])
