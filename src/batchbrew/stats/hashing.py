"""A 64-bit hash that is the same in every release, on every machine.

Folds, samples and tie-breaks come from it and saved models rely on it, so it must never change.
Polars' own hash does change between versions.
"""

import struct
from functools import lru_cache

import numpy as np
import polars as pl

from batchbrew.stats.segments import as_bytes

_GOLDEN = 0x9E3779B97F4A7C15
_MIXERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_ALL_BITS = 2**64 - 1
_FEW_ROWS = 16
_LOW_BYTES = np.array([(1 << 8 * n) - 1 for n in range(9)], dtype=np.uint64)
_BLOCK_ROWS = 32_768  # keeps the temporaries in cache


def mix(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser: a bijection in which every bit affects every other."""
    mixed = values ^ (values >> 30)
    mixed *= _MIXERS[0]
    mixed ^= mixed >> 27
    mixed *= _MIXERS[1]
    mixed ^= mixed >> 31
    return mixed


def combine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return mix(first * np.uint64(_GOLDEN) + second)


def joint_key(hashes: str, *others: str | pl.Expr) -> pl.Expr:
    """One number for a hash and further integers, since Polars groups far quicker by one column."""
    key = pl.col(hashes)
    for other in others:
        number = pl.col(other) if isinstance(other, str) else other
        key = key * pl.lit(_GOLDEN, pl.UInt64) + number.cast(pl.UInt64, wrap_numerical=True)
    return key.alias("joint_key")


def seeded(keys: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """Rehash keys, independently for each seed and purpose."""
    return mix(keys ^ _salt(f"{purpose} {seed}"))


@lru_cache(maxsize=256)
def _salt(text: str) -> np.uint64:
    return hash_text(pl.Series([text]))[0]


def uniform(keys: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """One draw from [0, 1) per key."""
    return (seeded(keys, seed, purpose) >> 11) * 2.0**-53


def hash_text(text: pl.Series) -> np.ndarray:
    """Hash the UTF-8 bytes of each value as text. Null counts as empty."""
    text = text if text.dtype == pl.String else text.cast(pl.String)
    text = text.fill_null("") if text.has_nulls() else text
    hashes = np.empty(len(text), np.uint64)
    for start in range(0, len(text), _BLOCK_ROWS):
        hashes[start : start + _BLOCK_ROWS] = _hash_block(text.slice(start, _BLOCK_ROWS))
    return hashes


def hash_repetitive_text(text: pl.Series) -> np.ndarray:
    """`hash_text`, faster where equal values follow each other."""
    stretches = text.rle().struct.unnest()
    return np.repeat(hash_text(stretches["value"]), stretches["len"].to_numpy())


def hash_letters(text: pl.Series) -> np.ndarray:
    """Equal for texts with the same letters in any order. None may be empty."""
    worth = mix(np.arange(1, 257, dtype=np.uint64))
    hashes = np.empty(len(text), np.uint64)
    for start in range(0, len(text), _BLOCK_ROWS):
        data, starts, _ = as_bytes(text.slice(start, _BLOCK_ROWS))
        hashes[start : start + _BLOCK_ROWS] = np.add.reduceat(worth[data], starts)
    return hashes


def _hash_block(text: pl.Series) -> np.ndarray:
    data, starts, lengths = as_bytes(text)
    data = np.append(data, np.zeros(8, np.uint8))
    word_at = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    hashes = combine(lengths.view(np.uint64), word_at[starts] & _LOW_BYTES[np.minimum(lengths, 8)])
    done = 8
    rows = np.flatnonzero(lengths > done)
    while len(rows) > _FEW_ROWS:
        left = lengths[rows] - done
        words = word_at[starts[rows] + done] & _LOW_BYTES[np.minimum(left, 8)]
        hashes[rows] = combine(hashes[rows], words)
        rows = rows[left > 8]
        done += 8
    for row in rows:
        rest = data[starts[row] + done : starts[row] + lengths[row]].tobytes()
        hashes[row] = _continued(int(hashes[row]), rest)
    return hashes


def _continued(value: int, rest: bytes) -> int:
    """`combine` over the words of one text, for which NumPy's cost per call would be too high."""
    for (word,) in struct.iter_unpack("<Q", rest + bytes(-len(rest) % 8)):
        value = (value * _GOLDEN + word) & _ALL_BITS
        value = (value ^ value >> 30) * _MIXERS[0] & _ALL_BITS
        value = (value ^ value >> 27) * _MIXERS[1] & _ALL_BITS
        value ^= value >> 31
    return value
