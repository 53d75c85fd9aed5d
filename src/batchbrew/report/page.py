"""HTML pieces. Every value is escaped here, so text from a user's file stays text."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from html import escape
from typing import Any
from xml.etree import ElementTree

import leather

from batchbrew.errors import spelled

_COLOURS = ("#1f6fb2", "#d1603d", "#3d8f63", "#8a5fb0")
_WIDTH, _HEIGHT = 480, 300
_MOST_LABELS = 14
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430 }
body { max-width: 1040px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; line-height: 1.3 }
h2 { font-size: 1.15rem; margin: 2rem 0 .4rem }
.note { background: #fdf3dc; border-left: 4px solid #d9a31e; padding: .4rem .8rem }
.charts { display: flex; flex-wrap: wrap; gap: 0 2rem }
figure { margin: .5rem 0; width: 480px; max-width: 100% }
figcaption { font-weight: 600 }
svg text { font: 12px system-ui, sans-serif; fill: #4a5462 }
.scroll { overflow: auto; max-height: 48rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #e3e7ec }
th { vertical-align: bottom; line-height: 1.2 }
th:first-child, td:first-child { text-align: left }
td:first-child { overflow-wrap: anywhere; min-width: 7rem }
.scroll { margin: .3rem 0 .8rem }
.wide { width: 100% }
.wide th + th { width: 1px }
.wide table { font-size: 14px }
.wide th, .wide td { padding-inline: .45rem }
th { cursor: pointer; position: sticky; top: 0; background: white }
"""
_SORTING = """
for (const head of document.querySelectorAll("th")) head.onclick = () => {
  const body = head.closest("table").tBodies[0], sign = head.sign = -(head.sign || -1);
  const key = row => row.cells[head.cellIndex].dataset.value;
  const order = (a, b) => isNaN(a - b) ? a.localeCompare(b) : a - b;
  body.append(...[...body.rows].sort((a, b) => sign * order(key(a), key(b))));
};
"""

Points = Iterable[tuple[float, float]]


class Share(float):
    """A table shows it in percent."""


def page(answer: str, notes: Sequence[str], sections: Iterable[str]) -> bytes:
    warnings = "".join(f'<p class="note">{escape(note)}</p>' for note in notes)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>batchbrew report</title>'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f"<style>{_STYLE}</style><h1>{escape(answer)}</h1>{warnings}{''.join(sections)}"
        f"<script>{_SORTING}</script></html>"
    ).encode()


def section(title: str, text: str, *parts: str) -> str:
    heading = f"<h2>{escape(title)}</h2><p>{escape(spelled(text))}</p>"
    return f'{heading}<div class="charts">{"".join(parts)}</div>'


def table(rows: Sequence[Mapping[str, object]]) -> str:
    """Sorts when a heading is clicked."""
    if not rows:
        return ""
    head = "".join(f"<th>{escape(name.replace('_', ' '))}</th>" for name in rows[0])
    body = "".join(f"<tr>{''.join(map(_cell, row.values()))}</tr>" for row in rows)
    rows_html = f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody>"
    return f'<div class="scroll{" wide" * (len(rows[0]) > 8)}"><table>{rows_html}</table></div>'


def _cell(value: object) -> str:
    raw = "" if value is None else str(value)
    shown = (
        format(value, {int: ",", float: ".3g", Share: ".2%"}.get(type(value), "")) if raw else ""
    )
    return f'<td data-value="{escape(raw)}">{escape(shown)}</td>'


def chart(
    title: str, x_name: str, y_name: str, lines: Mapping[str, Points], dashed: Points = ()
) -> str:
    """`dashed` is a line to compare with."""
    series = {name: points for name, line in lines.items() if (points := _exact(line))}
    if not series:
        return ""
    guide = _exact(dashed)
    xs, ys = zip(*guide, *(point for points in series.values() for point in points), strict=True)
    figure = leather.Chart()
    figure.add_x_scale(min(xs), max(xs) if max(xs) > min(xs) else min(xs) + 1)
    whole_numbers = sorted(set(xs)) if len(set(xs)) <= 20 and all(x == int(x) for x in xs) else None
    figure.add_y_scale(0, max(ys) or 1)
    figure.add_x_axis(whole_numbers, name=x_name, tick_formatter=_tick)
    figure.add_y_axis(name=y_name, tick_formatter=_tick)
    for (name, points), colour in zip(series.items(), _COLOURS, strict=False):
        figure.add_line(points, name=name, stroke_color=colour)
    if guide:
        figure.add_line(guide, name="ideal", stroke_color="#8b95a1", width=1, stroke_dasharray="4")
    return _drawn(title, figure)


def bars(title: str, x_name: str, y_name: str, heights: Mapping[Any, int]) -> str:
    if not any(heights.values()):
        return ""
    names, figure = list(map(str, heights)), leather.Chart()
    figure.add_x_axis(names[:: -(-len(names) // _MOST_LABELS)], name=x_name)
    figure.add_y_axis(name=y_name, tick_formatter=_tick)
    figure.add_columns(list(zip(names, heights.values(), strict=True)), fill_color=_COLOURS[0])
    return _drawn(title, figure)


def captioned(title: str, content: str) -> str:
    return f"<figure><figcaption>{escape(title)}</figcaption>{content}</figure>"


def _drawn(title: str, figure: leather.Chart) -> str:
    leather.theme.background_color = "none"
    drawing = ElementTree.tostring(figure.to_svg_group(_WIDTH, _HEIGHT), encoding="unicode")
    image = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">{drawing}</svg>'
    return captioned(title, image)


def _exact(points: Points) -> list[tuple[Decimal, Decimal]]:
    """The float 0.1 is a little more than 0.1, so an axis that ends there would get a tick more."""
    return [(Decimal(f"{x:.6g}"), Decimal(f"{y:.6g}")) for x, y in points]


def _tick(value: float, _index: int, _count: int) -> str:
    number = float(value)
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if abs(number) >= size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"
