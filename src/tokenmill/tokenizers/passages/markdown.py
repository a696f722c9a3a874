"""Where a Markdown text has headings and fenced code."""

import re
from itertools import pairwise

import numpy as np

from tokenmill.arrays.batch import Int64s, Texts

# Each match starts at the line end before its line, since a pattern that starts with a literal is found far sooner.
_LANDMARK = re.compile(
    rb"\n(?:[ \t]*(?P<fence>`{3,}(?=[^`\n]*\n)|~{3,})"
    rb"|(?P<heading> {0,3}#{1,6}(?=\s)[^\n]*"
    rb"|\r?\n(?![ \t]*(?:```|~~~)) {0,3}[^\s#][^\n]*\n {0,3}(?:=+|-{2,})[ \t\r]*(?=\n)))"
)
_FENCE_LINE = re.compile(rb"\n[ \t]*(`{3,}|~{3,})[ \t\r]*(?=\n)")
_BLANK = re.compile(rb"\s*")


def outline(texts: Texts) -> tuple[Int64s, Int64s]:
    """Where the texts' sections start and the last one ends; and the start and end of each fenced block in turn.

    A heading opens a section, unless it follows another heading directly. All are positions in `texts.data`.
    """
    sections: list[int] = []
    fences: list[int] = []
    for start, end in pairwise(texts.bounds.tolist()):
        # With these line ends around it, the first and last lines are like any other.
        text, origin = b"".join((b"\n\n", texts.data.data[start:end], b"\n")), start - 2
        sections.append(start)
        at = heading_end = 0
        while found := _LANDMARK.search(text, at):
            at = found.end()
            if found["fence"]:
                closings = (line for line in _FENCE_LINE.finditer(text, at) if line[1].startswith(found["fence"]))
                at = next((line.end(1) for line in closings), len(text) - 1)
                fences += [origin + found.start("fence"), origin + at]
            else:
                if not _BLANK.fullmatch(text, heading_end, found.start()):
                    sections.append(origin + found.start() + 1)
                heading_end = at
    return np.array([*sections, texts.bounds[-1]], np.int64), np.array(fences, np.int64)
