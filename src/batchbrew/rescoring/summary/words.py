"""How notes and the report speak of the levels."""

from collections.abc import Iterable

LEVEL_NAMES = {
    "psms": "PSMs",
    "peptidoforms": "peptidoforms",
    "peptides": "peptides",
    "proteins": "protein groups",
}


def in_words(items: Iterable[str], conjunction: str = "and") -> str:
    *most, last = items
    return f"{', '.join(most)} {conjunction} {last}" if most else last
