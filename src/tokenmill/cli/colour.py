"""Marked text on a terminal."""

import argparse
import os
import sys
import unicodedata
from typing import TYPE_CHECKING

from tokenmill.reports.wording import visible

if TYPE_CHECKING:
    from tokenmill.reports.marking import Marked

_BACKGROUNDS = (153, 223, 157, 218, 183)  # pale, so that black on them reads on any theme
_BAR = "│"


def add_colour_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--color", choices=("auto", "always", "never"), default="auto", help="auto: on a terminal")


def wants_colour(when: str = "auto") -> bool:
    if when != "auto":
        return when == "always"
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def marked_line(marked: "Marked", colour: bool) -> str:
    """Each token has a background, or without colour lies between bars. One that covers no text is named in ⟨⟩."""
    if marked.has_mask:
        return _masked_lines(marked, colour)
    parts, number = [], 0
    for text, tokens in marked.pieces():
        shown = visible(text) or f"⟨{visible(tokens[0].token)}⟩"
        if tokens and colour:
            shown = f"\x1b[38;5;16;48;5;{_BACKGROUNDS[number % len(_BACKGROUNDS)]}m{shown}\x1b[0m"
        number += bool(tokens)
        parts.append(shown)
    return ("" if colour else _BAR).join(parts)


def mask_key(colour: bool) -> str:
    return f"Trained tokens are {_trained('marked like this', colour)}, and special ones are in ⟨⟩."


def _trained(text: str, colour: bool) -> str:
    if not colour:
        return f"⟦{text}⟧"
    return "\n".join(f"\x1b[38;5;16;48;5;157m{line}\x1b[0m" if line else "" for line in text.split("\n"))


def _masked_lines(marked: "Marked", colour: bool) -> str:
    """A line break is named as well as made, so that it shows whether it is trained."""
    parts = []
    for trained, pieces in marked.stretches():
        texts = (text or f"⟨{tokens[0].token}⟩" for text, tokens in pieces)
        shown = "\\n\n".join(map(visible, "".join(texts).split("\n")))
        parts.append(_trained(shown, colour) if trained else shown)
    return "".join(parts).removesuffix("\n")


def width(text: str) -> int:
    """The columns that a terminal gives to printable text."""
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in spacing)


def padded(text: str, columns: int) -> str:
    return text + " " * (columns - width(text))
