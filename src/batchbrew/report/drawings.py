"""A structure and a spectrum as inline SVG. No text from a user's file gets into either."""

import math
from collections.abc import Sequence
from typing import TypeGuard

from batchbrew.errors import InputError
from batchbrew.formats.molecules import structures

EXPLAINED, UNEXPLAINED = "#1f6fb2", "#aab2bd"
_HEIGHT, _STRUCTURE_WIDTH, _SPECTRUM_WIDTH = 190, 280, 520
_MOST_ATOMS = 200
_MOST_PEAKS = 200
_MARGIN, _TOP, _BASE = 26, 18, _HEIGHT - 22
_MOST_TICKS, _MOST_LABELS, _LABEL_WIDTH = 8, 6, 58


def structure(smiles: str | None) -> str:
    """Nothing without RDKit, or if the SMILES does not parse."""
    if not (words := (smiles or "").split()):
        return ""
    try:
        molecule = structures.parse_smiles(words[0])  # text after a blank could label atoms
        if molecule is None or molecule.GetNumAtoms() > _MOST_ATOMS:
            return ""
        drawing = structures.rdkit("Chem.Draw.rdMolDraw2D")
        canvas = drawing.MolDraw2DSVG(_STRUCTURE_WIDTH, _HEIGHT)
        canvas.drawOptions().clearBackground = False
        drawing.PrepareAndDrawMolecule(canvas, molecule)
    except (ImportError, InputError, RuntimeError, ValueError):
        return ""
    canvas.FinishDrawing()
    shapes = canvas.GetDrawingText().partition("<svg")[2].partition(">")[2].rpartition("</svg>")[0]
    return _image("structure", _STRUCTURE_WIDTH, shapes)


def spectrum(peaks: Sequence[Sequence[float]], precursor_mz: float | None) -> str:
    """`peaks` has the m/z, the intensity and whether the peak is explained."""
    usable = [p for p in peaks if all(x is not None and 0 < x < math.inf for x in p[:2])]
    strongest = sorted(usable, key=lambda peak: -peak[1])[:_MOST_PEAKS]
    if not strongest:
        return ""
    end = 1.03 * max(precursor_mz if is_number(precursor_mz) else 0, *(p[0] for p in strongest))
    scale = (_SPECTRUM_WIDTH - 2 * _MARGIN) / end
    sticks, labels = list[str](), dict[float, str]()
    for mz, intensity, is_explained in strongest:
        x, y = _MARGIN + mz * scale, _BASE - (_BASE - _TOP) * intensity / strongest[0][1]
        colour, kind = (EXPLAINED, "explained") if is_explained else (UNEXPLAINED, "other")
        sticks.append(
            f'<path class="{kind}" d="M{x:.1f} {_BASE}V{min(y, _BASE - 1):.1f}" stroke="{colour}" '
            f'stroke-width="{2 if is_explained else 1.2}"><title>{mz:.4f}</title></path>'
        )
        has_room = len(labels) < _MOST_LABELS and all(abs(x - at) > _LABEL_WIDTH for at in labels)
        if is_explained and has_room:
            labels[x] = _text(x, y - 4, f"{mz:.3f}")
    decade = 10 ** math.floor(math.log10(end / _MOST_TICKS))
    step = next(n * decade for n in (1, 2, 5, 10, 20) if n * decade >= end / _MOST_TICKS)
    ticks = [
        _text(_MARGIN + n * step * scale, _HEIGHT - 6, f"{n * step:g}" if n else "m/z")
        for n in range(int(end / step) + 1)
    ]
    axis = f'<path d="M{_MARGIN} {_BASE}H{_SPECTRUM_WIDTH - _MARGIN}" stroke="#4a5462"/>'
    return _image("spectrum", _SPECTRUM_WIDTH, "".join([*sticks, axis, *ticks, *labels.values()]))


def is_number(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="middle">{text}</text>'


def _image(kind: str, width: int, shapes: str) -> str:
    size = f'width="{width}" viewBox="0 0 {width} {_HEIGHT}"'
    return f'<svg class="{kind}" {size} role="img" aria-label="{kind}">{shapes}</svg>'
