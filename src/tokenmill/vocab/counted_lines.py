"""Text files with a count beside each token, as tf.Transform, `uniq -c`, fairseq and subword-nmt write them."""

import re
from collections.abc import Sequence

_NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
_LAYOUTS = [
    re.compile(rf"[ \t]*(?P<count>{_NUMBER})[ \t]+(?P<token>\S.*?)[ \t\r]*", re.ASCII),
    re.compile(rf"[ \t]*(?P<token>\S.*?)[ \t]+(?P<count>{_NUMBER})[ \t\r]*", re.ASCII),
]
_AS_CSV = re.compile(r'\s*"?\d+"?\s*[,;|].*[^\d\s].*|.*[^\d\s].*[,;|]\s*"?\d+"?\s*|"\d+"\s.+|.+\s"\d+"\s*', re.ASCII)
_LINES_TRIED = 1000


def parse_counted_lines(lines: Sequence[str]) -> list[tuple[str, str]] | None:
    """Each line's token and number, or None if most lines are not `count token` or `token count`."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t\r")]
    tried = [line for _, line in filled[:_LINES_TRIED] if len(line) < 1000]
    matches = [sum(bool(layout.fullmatch(line)) for line in tried) for layout in _LAYOUTS]
    if 2 * max(matches) <= len(tried):
        if 2 * sum(bool(_AS_CSV.fullmatch(line)) for line in tried) > len(tried) > 1:
            raise ValueError(
                "it looks like CSV with counts; write each count and its token with a space between, unquoted"
            )
        return None
    layout, pairs = _LAYOUTS[matches.index(max(matches))], []
    for number, line in filled:
        if not (found := layout.fullmatch(line)):
            raise ValueError(f"its lines have a token and a count, but line {number} is {line!r:.80}")
        pairs.append((found["token"], found["count"]))
    return pairs
