"""Exact q-values and PEPs for scores that are spread over partitions, with no global sort.

Each partition counts targets and decoys per score. The counts meet in ranges of (context, score),
each range gets the running totals of those above it, and the answers travel back. A context is a
set of rows with an FDR of its own, such as a run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Piece, Scattered, Store, by_bucket, read_all
from batchbrew.stats.peps import PepCurve, bin_counts, fit_peps, mid_ranks
from batchbrew.stats.qvalues import ScoreCounts, count_scores, qvalues
from batchbrew.stats.segments import rows_by_value

_BYTES_PER_COUNT = 48
_SKETCH_ROWS = 20_000


class Boundary(NamedTuple):
    """Where a range starts. Contexts rise, and within one the scores fall."""

    context: int
    score: float


@dataclass
class Answers:
    """A partition's share of every range."""

    place: Piece
    ranges: list[Piece]
    ceilings: list[tuple[int, float]]
    """For each range, a context that goes on below it, and the least FDR found there."""
    curve: PepCurve


@dataclass
class Confidence:
    """Gives one partition its q-values and, over the whole input, its PEPs."""

    context: str | None = None
    answers: Answers | None = None
    """None if the partition holds its contexts whole."""

    def columns(self, frame: pl.DataFrame, name: str = "qvalue") -> dict[str, np.ndarray]:
        if self.answers is None:
            table, place = _count(frame, self.context)
            qvalue, ranks, bins = _rank(table, with_bins=self.context is None)
            curve = fit_peps(bins)
        else:
            ranges = [piece.read() for piece in self.answers.ranges]
            qvalue = np.concatenate(list(map(_capped, ranges, self.answers.ceilings)))
            ranks = np.concatenate([answer["rank"].to_numpy() for answer in ranges])
            place, curve = self.answers.place.read()["place"].to_numpy(), self.answers.curve
        if self.context is not None:
            return {name: qvalue[place]}
        return {name: qvalue[place], "pep": curve.at(ranks)[place]}


def estimate(
    engine: Engine, pieces: Sequence[Piece], context: str | None = None, whole: bool = False
) -> list[Confidence]:
    """`whole` promises that no context has rows in two pieces."""
    if whole or len(pieces) == 1:
        return [Confidence(context) for _ in pieces]
    stride = max(sum(piece.rows for piece in pieces) // _SKETCH_ROWS, 1)
    tables, places, sketches = zip(
        *engine.map("Counting", _count_piece, pieces, context=context, stride=stride), strict=True
    )
    n_ranges = engine.buckets_for(sum(table.rows for table in tables) * _BYTES_PER_COUNT)
    boundaries = _boundaries(pl.concat(sketches), n_ranges)
    if boundaries:
        sent, totals = zip(
            *engine.map("Counting", _split, tables, boundaries=boundaries), strict=True
        )
        inboxes, above = by_bucket(sent), np.sum(totals, axis=0).tolist()
        engine.store.release(tables)
    else:
        inboxes, above = [list(tables)], []
    starts = [None, *((b.context, *counts) for b, counts in zip(boundaries, above, strict=True))]
    replies, least, bins = zip(
        *engine.map(
            "Ranking",
            _rank_range,
            list(zip(inboxes, starts, strict=True)),
            with_bins=context is None,
        ),
        strict=True,
    )
    engine.store.release(piece for inbox in inboxes for piece in inbox)
    ceilings = [(0, 1.0)]
    for boundary, fdr in zip(boundaries[::-1], least[:0:-1], strict=True):
        goes_on = ceilings[-1][0] == boundary.context
        ceilings.append((boundary.context, min(fdr, ceilings[-1][1]) if goes_on else fdr))
    curve = fit_peps(np.sum(bins, axis=0))
    return [
        Confidence(context, Answers(place, ranges, ceilings[::-1], curve))
        for place, ranges in zip(places, by_bucket(replies), strict=True)
    ]


def _count(frame: pl.DataFrame, context: str | None) -> tuple[pl.DataFrame, np.ndarray]:
    is_decoy = frame["is_decoy"].to_numpy()
    contexts = None if context is None else frame[context].to_numpy()
    return _add_up(contexts, frame["score"].to_numpy(), ~is_decoy, is_decoy)


def _add_up(
    contexts: np.ndarray | None, scores: np.ndarray, targets: np.ndarray, decoys: np.ndarray
) -> tuple[pl.DataFrame, np.ndarray]:
    """One row per context and score, in order, and the place of each input row."""
    if contexts is None or not len(contexts):
        keys, parts = [0], [count_scores(scores, targets, decoys)]
        place = parts[0].place
    else:
        keys, parts, done = [], list[ScoreCounts](), 0
        place = np.empty(len(scores), np.int32)
        for key, rows in rows_by_value(contexts):
            counts = count_scores(scores[rows], targets[rows], decoys[rows])
            place[rows] = counts.place + done
            done += len(counts.scores)
            keys.append(key)
            parts.append(counts)
    table = {
        "context": np.repeat(np.array(keys, np.uint64), [len(part.scores) for part in parts]),
        "score": np.concatenate([part.scores for part in parts]),
        "targets": np.concatenate([part.targets for part in parts]),
        "decoys": np.concatenate([part.decoys for part in parts]),
    }
    return pl.DataFrame(table), place


def _rank(
    table: pl.DataFrame, with_bins: bool, start: tuple[int, int, int] | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """q-values, ranks and PEP bins. `start` is a context, and its targets and decoys above."""
    targets, decoys = table["targets"].to_numpy(), table["decoys"].to_numpy()
    qvalue, first = np.empty(table.height), 0
    for length, context in table["context"].rle().struct.unnest().iter_rows():
        rows = slice(first, first := first + length)
        above = start[1:] if start and start[0] == context else ()
        qvalue[rows] = qvalues(targets[rows], decoys[rows], *above)
    if not with_bins:
        return qvalue, np.zeros(table.height, np.uint8), np.zeros((2, 0))
    ranks = mid_ranks(targets + decoys, sum(start[1:]) if start else 0)
    return qvalue, ranks, bin_counts(ranks, targets, decoys)


def _count_piece(
    piece: Piece, store: Store, context: str | None, stride: int
) -> tuple[Piece, Piece, pl.DataFrame]:
    table, place = _count(piece.read(["score", "is_decoy", *filter(None, [context])]), context)
    sketch = table.select("context", "score").gather_every(stride, min(stride, table.height) // 2)
    return store.put(table), store.put(pl.DataFrame({"place": place.astype(np.uint32)})), sketch


def _boundaries(sketch: pl.DataFrame, n_ranges: int) -> list[Boundary]:
    if sketch.is_empty():
        return []
    ordered = sketch.sort("context", "score", descending=[False, True])
    picks = ordered[np.arange(1, n_ranges) * sketch.height // n_ranges].iter_rows()
    return [Boundary(*pick) for pick in dict.fromkeys(picks)]


def _split(
    piece: Piece, store: Store, boundaries: Sequence[Boundary]
) -> tuple[Scattered, np.ndarray]:
    """Send counts to their ranges, and total what lies above each boundary in its context."""
    table = piece.read()
    contexts, rising = table["context"].to_numpy(), -table["score"].to_numpy()
    keys = np.array([boundary.context for boundary in boundaries], np.uint64)
    firsts, ends = (np.searchsorted(contexts, keys, side) for side in ("left", "right"))
    cuts = [
        first + np.searchsorted(rising[first:end], -boundary.score)
        for first, end, boundary in zip(firsts, ends, boundaries, strict=True)
    ]
    totals = [np.append(0, np.cumsum(table[name].to_numpy())) for name in ("targets", "decoys")]
    ranges = np.repeat(np.arange(len(cuts) + 1), np.diff([0, *cuts, table.height]))
    above = np.stack([total[cuts] - total[firsts] for total in totals], axis=1)
    return store.scatter(table, ranges, len(cuts) + 1), above


def _rank_range(
    item: tuple[Sequence[Piece], tuple[int, int, int] | None], store: Store, with_bins: bool
) -> tuple[Scattered, float, np.ndarray]:
    inbox, start = item
    received = read_all(inbox)
    contexts, *counts = (column.to_numpy() for column in received)
    table, place = _add_up(None if with_bins else contexts, *counts)
    qvalue, ranks, bins = _rank(table, with_bins, start)
    reply = pl.DataFrame({"context": contexts, "qvalue": qvalue[place], "rank": ranks[place]})
    least = float(qvalue[0]) if len(qvalue) else 1.0
    return store.reply(reply, [piece.rows for piece in inbox]), least, bins


def _capped(answer: pl.DataFrame, ceiling: tuple[int, float]) -> np.ndarray:
    context, least_fdr = ceiling
    caps = np.where(answer["context"].to_numpy() == np.uint64(context), least_fdr, 1.0)
    return np.minimum(answer["qvalue"].to_numpy(), caps)
