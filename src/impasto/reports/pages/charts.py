"""Curves, as SVG."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from impasto.reports.pages.markup import Html, tag

Points = Sequence[tuple[int, float]]

_WIDTH, _HEIGHT = 340, 170
_LEFT, _BOTTOM, _TOP, _RIGHT = 46, 32, 8, 8
_MOST_POINTS = 150
_MOST_DOTS = 12
_COLOURS = "#d9572b", "#2f7fc1", "#2f9e73", "#9a5fc4", "#c79a16", "#d1518f"


def chart(title: str, curves: Mapping[int, Points]) -> Html:
    """Draw curves, each keyed by its colour's number. Very unlike values get a log axis."""
    lines = {colour: _thinned(points) for colour, points in curves.items()}
    steps, values = np.concatenate(list(lines.values())).T
    is_log = values.min() > 0 and values.max() > 30 * values.min() and not title.startswith("lr/")
    scaled = np.log10 if is_log else np.positive
    low, high = _with_margin(scaled(values.min()), scaled(values.max()))
    last = max(1, steps.max())

    def x(step: float) -> float:
        return round(_LEFT + step / last * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(level: float) -> float:
        return round(_TOP + (high - level) / (high - low) * (_HEIGHT - _TOP - _BOTTOM), 1)

    marks = []
    for level in _ticks(low, high):
        marks.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y(level), y2=y(level)))
        label = number(10**level if is_log else level, 2 if is_log else 4)
        marks.append(tag("text", label, x=_LEFT - 6, y=y(level) + 3.5, text_anchor="end"))
    for step in _ticks(0, last):
        if step == int(step):
            anchor = "end" if x(step) > _WIDTH - 25 else "middle"
            marks.append(tag("text", number(step), x=x(step), y=_HEIGHT - 17, text_anchor=anchor))
    axis = "step; values on a log scale" if is_log else "step"
    marks.append(tag("text", axis, x=x(last / 2), y=_HEIGHT - 3, text_anchor="middle"))
    for colour, line in lines.items():
        places = [(x(s), y(scaled(v))) for s, v in line]
        style = coloured(colour)
        marks.append(tag("polyline", points=" ".join(f"{a},{b}" for a, b in places), style=style))
        if len(places) <= _MOST_DOTS:
            marks += [tag("circle", cx=a, cy=b, r=2.5, style=style) for a, b in places]
    latest = [tag("b", number(points[-1][1]), style=coloured(c)) for c, points in curves.items()]
    return tag(
        "figure",
        tag("figcaption", tag("span", title), latest),
        tag("svg", marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title),
        class_="chart",
    )


def coloured(number: int) -> str:
    """The style that gives a run its colour. After the chosen few, hues go by the golden angle."""
    if number < len(_COLOURS):
        return f"--c:{_COLOURS[number]}"
    return f"--c:hsl({(number * 137.508 + 85) % 360:.1f} 60% {(30, 58, 42)[number % 3]}%)"


def number(value: float, digits: int = 4) -> str:
    if 1e4 <= abs(value) < 1e9:
        return f"{value / 1e6:.3g}M" if abs(value) >= 999_500 else f"{value / 1e3:.3g}k"
    return f"{float(f'{value:.{digits}g}'):g}"


def _with_margin(low: float, high: float) -> tuple[float, float]:
    margin = (high - low) * 0.06
    if high - low <= 1e-9 * abs(high):  # a flat line
        margin = abs(high) * 0.1 or 1.0
    return low - margin, high + margin


def _thinned(points: Points) -> np.ndarray:
    parts = np.array_split(np.array(points, float), min(len(points), _MOST_POINTS))
    return np.stack([part.mean(0) for part in parts])


def _ticks(low: float, high: float) -> list[float]:
    """Two to five round numbers."""
    unit = 10 ** math.floor(math.log10((high - low) / 4))
    gap = next(n * unit for n in (1, 2, 5, 10) if (high - low) / (n * unit) <= 5)
    return [n * gap for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
