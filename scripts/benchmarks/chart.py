"""The README's bar chart, as SVG."""

from html import escape
from typing import NamedTuple

LEFT, WIDTH, ROW, TOP = 170, 480, 34, 56
OURS, THEIRS = "#1f6feb", "#9aa4b2"


class Bar(NamedTuple):
    label: str
    ours: float
    peer: str
    theirs: float


def draw(bars: list[Bar]) -> str:
    scale = WIDTH / max(max(bar.ours, bar.theirs) for bar in bars)
    parts = [
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="20" font-size="14" font-weight="bold">MB per CPU-second, one thread, cold cache</text>',
    ]

    def box(x: float, y: float, width: float, colour: str, text: str) -> None:
        parts.append(f'<rect x="{x}" y="{y}" width="{width:.1f}" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + width + 5:.1f}" y="{y + 10}">{escape(text)}</text>')

    box(LEFT, 31, 12, OURS, "tokenmill: ids and offsets")
    box(LEFT + 200, 31, 12, THEIRS, "fastest peer: no offsets")
    for number, bar in enumerate(bars):
        y = TOP + number * ROW
        parts.append(f'<text x="{LEFT - 8}" y="{y + 17}" text-anchor="end">{escape(bar.label)}</text>')
        box(LEFT, y, bar.ours * scale, OURS, f"{bar.ours:.0f}")
        box(LEFT, y + 13, bar.theirs * scale, THEIRS, f"{bar.theirs:.3g} {bar.peer}")
    size = f'width="{LEFT + WIDTH + 110}" height="{TOP + len(bars) * ROW}"'
    body = "\n".join(parts)
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">\n{body}\n</svg>\n'
