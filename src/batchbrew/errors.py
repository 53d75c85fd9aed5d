"""The failures that a user can mend. Each message names the cause and the remedy.

A message or note names an option by its Python keyword in backticks: `fdr`, `context=False`,
`model="boost"`. A command shows these as flags. Names of columns and files go in quotes instead.
"""

from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from itertools import islice

SPELLING: ContextVar[Callable[[str], str]] = ContextVar("spelling", default=str)


class InputError(ValueError):
    """The input or the options are wrong."""


class MissingLabelsError(InputError):
    """The input has no targets, no decoys, or no matches at all."""


class JobError(RuntimeError):
    """The machine, the storage or the cluster let the job down."""


def spelled(message: str) -> str:
    """With options as this user types them: flags under a command, and otherwise keywords."""
    return SPELLING.get()(message)


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    require(value in choices, f"`{name}` must be one of {listing(choices)}, not {value!r}.")


def listing(names: Iterable[object], most: int = 12) -> str:
    shown = [_shortened(repr(name)) for name in islice(names, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))


def _shortened(text: str) -> str:
    """Keeps the end, where a path has its file's name."""
    return text if len(text) <= 80 else f"{text[:20]}...{text[-57:]}"


def in_words(items: Iterable[str], conjunction: str = "and") -> str:
    *most, last = items
    return f"{', '.join(most)} {conjunction} {last}" if most else last


def counted(n: int, noun: str) -> str:
    """Such as "1 run" or "2,000 spectra"."""
    return f"{n:,} {noun if n == 1 else f'{noun}s'.replace('spectrums', 'spectra')}"


def as_percent(share: float) -> str:
    """With the digits that it needs: 1%, 0.5%."""
    return f"{100 * share:g}%"
