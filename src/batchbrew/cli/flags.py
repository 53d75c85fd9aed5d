"""Messages name an option by its Python keyword, in backticks. A command shows its flag."""

import re
from collections.abc import Iterable

import click

_KEYWORD = re.compile(r"`(\w+)(?:=([^`]+))?`")
_QUOTED = re.compile(r"""(["'])(.*?)\1""")
_SAFE_IN_A_SHELL = re.compile(r"[\w.,:/+-]+")


def as_flags(message: str, commands: Iterable[click.Command], template: str = "{}") -> str:
    """The first command that has a keyword spells it. Other words in backticks stay."""
    options: dict[str | None, click.Option] = {}
    for command in commands:
        options = {p.name: p for p in command.params if isinstance(p, click.Option)} | options

    def spell(found: re.Match[str]) -> str:
        option = options.get(found[1])
        return template.format(_as_typed(option, found[2])) if option else found[0]

    return _KEYWORD.sub(spell, message)


def _as_typed(option: click.Option, value: str | None) -> str:
    flag = max(option.opts, key=len)
    if value is None:
        return flag
    if option.is_flag:
        return flag if (value == "False") == flag.startswith("--no-") else f"no {flag}"
    text = ",".join(quoted for _, quoted in _QUOTED.findall(value)) or value
    return f"{flag} {text}" if _SAFE_IN_A_SHELL.fullmatch(text) else f'{flag} "{text}"'
