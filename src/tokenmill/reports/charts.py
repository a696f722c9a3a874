"""Small charts as inline SVG. They take their colours from the page's style sheet."""

import math
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

_WIDTH, _HEIGHT = 480, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 466, 12, 182
_LABELS_UNDER_BARS = 7


class Bar(NamedTuple):
    label: str
    height: float
    tip: str


class Axis(NamedTuple):
    """`place` gives where a value lies, from 0 to 1."""

    place: Callable[[float], float]
    ticks: list[tuple[float, str]]


def short(number: float) -> str:
    for limit, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= limit * 0.9995:
            return f"{number / limit:.3g}{suffix}"
    return f"{number:.3g}"


def linear_axis(most: float) -> Axis:
    """From zero, in whole steps."""
    unit = 10 ** max(math.floor(math.log10(max(most, 1) / 5)), 0)
    step = next(unit * factor for factor in (1, 2, 5, 10) if most <= 5 * unit * factor)
    top = max(math.ceil(most / step), 1) * step
    return Axis(lambda value: value / top, [(value, short(value)) for value in range(0, top + 1, step)])


def log_axis(most: float) -> Axis:
    """From one."""
    decades = max(math.ceil(math.log10(most)), 1)
    ticks = [(10.0**power, short(10**power)) for power in range(decades + 1)]
    return Axis(lambda value: math.log10(value) / decades, ticks)


SHARE_AXIS = Axis(lambda value: value, [(part / 4, f"{25 * part}%") for part in range(5)])


def bar_chart(bars: Sequence[Bar], caption: str) -> str:
    up = linear_axis(max(bar.height for bar in bars))
    room = min((_RIGHT - _LEFT) / len(bars), 60)
    shapes = []
    for number, bar in enumerate(bars):
        left = _LEFT + number * room
        height = max(_BOTTOM - _y(up, bar.height), bar.height > 0)  # a rare case must not vanish
        shapes.append(
            f'<rect x="{left + 0.06 * room:.1f}" y="{_BOTTOM - height:.1f}" width="{0.88 * room:.2f}" '
            f'height="{height:.1f}"><title>{escape(bar.tip)}</title></rect>'
        )
        if number % math.ceil(len(bars) / _LABELS_UNDER_BARS) == 0:
            shapes.append(_text(left + room / 2, _BOTTOM + 15, bar.label))
    return _frame(shapes, up, caption)


def row_chart(bars: Sequence[Bar]) -> str:
    """Bars that lie flat, each under its label, for a few things with long names."""
    most, shapes = max(bar.height for bar in bars) or 1, []
    for number, bar in enumerate(bars):
        top, width = 34 * number, (_RIGHT - _LEFT) * bar.height / most
        shapes += [_text(0, top + 11, bar.label, "start"), _text(width + 6, top + 26, f"{bar.height:.2f}", "start")]
        shapes.append(f'<rect y="{top + 15}" width="{width:.1f}" height="14"><title>{escape(bar.tip)}</title></rect>')
    return f'<svg viewBox="0 0 {_WIDTH} {34 * len(bars)}" role="img">{"".join(shapes)}</svg>'


def line_chart(points: Sequence[tuple[float, float]], across: Axis, up: Axis, caption: str) -> str:
    line = " ".join(f"{_x(across, x):.1f},{_y(up, y):.1f}" for x, y in (points[0], *points))
    labels = [_text(_x(across, value), _BOTTOM + 15, label) for value, label in across.ticks]
    return _frame([f'<polyline points="{line}"/>', *labels], up, caption)


def _frame(shapes: list[str], up: Axis, caption: str) -> str:
    grid = [
        f'<path d="M{_LEFT} {_y(up, value):.1f}H{_RIGHT}"/>{_text(_LEFT - 6, _y(up, value) + 4, label, "end")}'
        for value, label in up.ticks
    ]
    content = "".join([*grid, *shapes, _text((_LEFT + _RIGHT) / 2, _HEIGHT - 5, caption)])
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(caption)}">{content}</svg>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _x(axis: Axis, value: float) -> float:
    return _LEFT + (_RIGHT - _LEFT) * axis.place(value)


def _y(axis: Axis, value: float) -> float:
    return _BOTTOM - (_BOTTOM - _TOP) * axis.place(value)
