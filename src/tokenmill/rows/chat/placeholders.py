"""Placeholders: single characters that stand for the texts of a chat while its template runs.

Rendering with placeholders shows where each text lands, whatever the template trims or moves, and the result serves
every chat of the same outline. That is exact only while the template cannot tell a placeholder from its text, so
`Watcher` sees each thing that the template does to one.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

# CJK Extension B: rare, caseless, not white space, and printed as they are by `repr`.
_FIRST, _LAST = 0x20000, 0x2A6D3
ANY, BLOCK_START, BLOCK_END = chr(_LAST), chr(_LAST + 1), chr(_LAST + 2)
"""A placeholder that has no number yet, and the bounds of a generation block."""
PLACEHOLDER = re.compile(f"([{chr(_FIRST)}-{ANY}])")
RESERVED = f"[{chr(_FIRST)}-{BLOCK_END}]"

# A text's forms: itself, between the quotes of a JSON string (two ways), and the JSON of a `Sealed` value.
AS_IT_IS, AS_JSON, AS_ASCII_JSON, AS_SEALED = range(4)
MOST_PLACEHOLDERS = (_LAST - _FIRST) // 4
_MOST_SOUGHT = 64


def placeholder(number: int, form: int = AS_IT_IS) -> str:
    return chr(_FIRST + 4 * number + form)


def number_and_form(character: str) -> tuple[int, int]:
    return divmod(ord(character) - _FIRST, 4)


def has_placeholder(text: str) -> bool:
    return not text.isascii() and PLACEHOLDER.search(text) is not None


def in_form(text: bytes, form: int) -> bytes:
    """The text as it stands between the quotes of a JSON string."""
    return json.dumps(text.decode(), ensure_ascii=form == AS_ASCII_JSON)[1:-1].encode()


def any_of(strings: Iterable[str]) -> str:
    """A regular expression that matches the longest of these."""
    return "|".join(map(re.escape, sorted(strings, key=lambda string: (-len(string), string)))) or "(?!)"


class NeedsText(Exception):
    """The template depends on a text in a way that a placeholder cannot stand for."""


class Learned(Exception):
    """The template looks at something that placeholders have hidden so far. Outline the chat again."""


class Watcher:
    """What a template has been seen to look for in texts. An outline shows these, and hides only the rest."""

    def __init__(self) -> None:
        self.sought: set[str] = set()
        self.strips = False  # white space at the ends of a text
        self.compares = False  # whether two texts are equal
        # How the template writes each kind of value that it has not been seen to look into, once that is known.
        self.sealed: dict[str, dict[str, Any] | None] = {"tools": None, "calls": None}
        # The strings of tools and calls that get placeholders. The template has been seen to need the others.
        self.replaced = frozenset({"ids", "names", "arguments", "descriptions"})

    def unseal(self, kind: str) -> NoReturn:
        self.sealed.pop(kind, None)
        raise Learned

    def strip(self, characters: str | None = None) -> None:
        if not self.strips:
            self.strips = True
            raise Learned
        for character in characters or "":
            if not character.isspace():
                self.seek(character)

    def search(self, text: str, sought: str) -> None:
        """The template looks for `sought` in `text`, which has placeholders."""
        if has_placeholder(sought):
            raise NeedsText
        if not sought:
            return
        self.seek(sought)
        parts = PLACEHOLDER.split(text)
        if any(number_and_form(character)[1] != AS_IT_IS for character in parts[1::2]):
            raise NeedsText
        if len(sought) > 1 and not all(parts[2:-1:2]):
            raise NeedsText  # a match could lie across two texts
        for cut in range(1, len(sought)):  # or partly in a text
            head, tail = sought[:cut], sought[cut:]
            if any(part.endswith(head) for part in parts[:-1:2]):
                self._rule_out(tail[0])
            if any(part.startswith(tail) for part in parts[2::2]):
                self._rule_out(head[-1])
        for between in set(parts[2:-1:2]):
            if between and between in sought[1:-1]:  # or in two texts and what lies between them
                self._rule_out(sought[sought.index(between, 1) - 1])

    def equal(self, left: str, right: str) -> None:
        if left == right:
            return
        if has_placeholder(left):
            self.search(left, right)
        elif has_placeholder(right):
            self.search(right, left)

    def compare_texts(self) -> None:
        if not self.compares:
            self.compares = True
            raise Learned

    def _rule_out(self, character: str) -> None:
        """No placeholder's text may start or end with this."""
        if not character.isspace():
            raise NeedsText
        self.strip()

    def seek(self, sought: str) -> None:
        if not sought or sought in self.sought:
            return
        if len(self.sought) == _MOST_SOUGHT:  # they come from the data, then
            raise NeedsText
        self.sought.add(sought)
        raise Learned


class Sealed(Mapping[str, Any]):
    """Stands for a tool's definition or a call's arguments, as long as the template only writes them as JSON."""

    def __init__(self, kind: str, character: str, watcher: Watcher) -> None:
        self._kind, self._number, self._watcher = kind, number_and_form(character)[0], watcher

    def as_json(self, style: dict[str, Any]) -> str:
        if (known := self._watcher.sealed[self._kind]) is None:
            self._watcher.sealed[self._kind] = style
            raise Learned
        return placeholder(self._number, AS_SEALED) if style == known else self.unseal()

    def unseal(self) -> NoReturn:
        self._watcher.unseal(self._kind)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: str) -> Any:
        self.unseal()

    def __iter__(self) -> Iterator[str]:
        self.unseal()

    def __len__(self) -> int:
        self.unseal()
