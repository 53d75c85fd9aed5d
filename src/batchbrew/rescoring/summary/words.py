"""How notes and the report list things."""

from collections.abc import Iterable


def in_words(items: Iterable[str], conjunction: str = "and") -> str:
    *most, last = items
    return f"{', '.join(most)} {conjunction} {last}" if most else last
