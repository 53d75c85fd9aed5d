"""Numba, for loops over one molecule's atoms and fragments, where NumPy is ten times slower.

Numba keeps the machine code beside the source, and notices a change only in a function's own file.
After editing a function that another file calls, delete the `*.nbi` files.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])
_njit: Any = partial(njit, nogil=True, error_model="numpy")


def compiled(function: F) -> F:
    try:
        return _njit(function, cache=True)
    except RuntimeError:  # there is no writable folder for the code
        return _njit(function)


@compiled
def mix(first: int, second: int) -> int:
    """A hash of two integers. Stored models rely on it, so it must never change."""
    mixed = first * 6364136223846793005 + second + 1442695040888963407
    mixed = (mixed ^ (mixed >> 31 & 0x1FFFFFFFF)) * 2685821657736338717
    return mixed ^ (mixed >> 29 & 0x7FFFFFFFF)
