r"""Parse a regular expression in Oniguruma's syntax, which the tokenizers library uses.

Whatever matches one character (`a`, `\s`, `[^\p{L}]`) is kept as it is written: the library says which those are.
"""

import re
from typing import NamedTuple, TypeAlias

from tokenmill.engine.unsupported import Unsupported, require


class Character(NamedTuple):
    source: str
    any_case: bool = False


class Series(NamedTuple):
    parts: tuple["Expression", ...]


class Choice(NamedTuple):
    """The first option that leads to a match wins."""

    options: tuple["Expression", ...]


class Repeat(NamedTuple):
    body: "Expression"
    least: int
    most: int | None
    greedy: bool = True


class Atomic(NamedTuple):
    """Once the body has matched, it is not tried in another way."""

    body: "Expression"


class Ahead(NamedTuple):
    body: "Expression"
    wanted: bool


class Behind(NamedTuple):
    body: Character
    wanted: bool


Expression: TypeAlias = Character | Series | Choice | Repeat | Atomic | Ahead | Behind

COUNT = r"\{(?:\d+,?\d*|,\d+)\}"
_ANY = r"[\s\S]"
_SHORTHANDS = {
    r"\A": f"(?<!{_ANY})",
    r"\z": f"(?!{_ANY})",
    r"\Z": r"(?=\n?\z)",
    "^": rf"\A|(?<=\n)(?={_ANY})",
    "$": r"(?![^\n])",
    r"\b": r"(?<=\w)(?!\w)|(?<!\w)(?=\w)",
    r"\B": r"(?!\b)",
}
# Two hexadecimal digits above 7F are a byte, and so only a part of a character.
_ESCAPE = r"\\(?:[pP]\{[^}]*\}|x\{[0-9a-fA-F]+\}|x[0-7][0-9a-fA-F]|u[0-9a-fA-F]{4}|[sSdDwWhHtnrfvae]|[^0-9A-Za-z])"
_MAX_DEPTH = 40


def parse(pattern: str) -> Expression:
    """`pattern` must be one that the library accepts. Raises `Unsupported`, naming the part that is not understood."""
    parser = _Parser(pattern)
    expression = parser.choice(any_case=False, depth=0)
    require(parser.at == len(pattern), "an unmatched ) in the split pattern")
    return expression


def literal(text: str) -> Expression:
    return Series(tuple(Character(rf"\x{{{ord(character):x}}}") for character in text))


def class_end(pattern: str, at: int) -> int:
    """The position after the bracketed class that opens at `at`. Classes can hold classes."""
    depth = 0
    for found in re.compile(r"\\.|\[\^?\]?|\]", re.DOTALL).finditer(pattern, at):
        depth += {"[": 1, "]": -1}.get(found[0][0], 0)
        if not depth:
            return found.end()
    return len(pattern)


def _can_be_empty(expression: Expression) -> bool:
    match expression:
        case Character():
            return False
        case Series(parts):
            return all(map(_can_be_empty, parts))
        case Choice(options):
            return any(map(_can_be_empty, options))
        case Repeat(body, least):
            return not least or _can_be_empty(body)
        case Atomic(body):
            return _can_be_empty(body)
    return True


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern, self.at = pattern, 0

    def _take(self, token: str) -> str:
        """Step over what matches `token` here, if anything does."""
        found = re.compile(token, re.DOTALL).match(self._pattern, self.at)
        self.at = found.end() if found else self.at
        return found[0] if found else ""

    def choice(self, any_case: bool, depth: int) -> Expression:
        require(depth < _MAX_DEPTH, "groups nested so deeply in the split pattern")
        options = [self._series(any_case, depth)]
        while self._take(r"\|"):
            options.append(self._series(any_case, depth))
        return options[0] if len(options) == 1 else Choice(tuple(options))

    def _series(self, any_case: bool, depth: int) -> Expression:
        parts = []
        while self._pattern[self.at : self.at + 1] not in ("", "|", ")"):
            if switch := self._take(r"\(\?-?i\)"):  # it opens a group that ends with the one around it
                parts.append(self.choice("-" not in switch, depth + 1))
            else:
                parts.append(self._repeated(self._item(any_case, depth)))
        return parts[0] if len(parts) == 1 else Series(tuple(parts))

    def _repeated(self, body: Expression) -> Expression:
        # After a count, + repeats again and is not possessive; after an exact count, ? makes it optional.
        while sign := self._take(f"[?*+]|{COUNT}"):
            low, comma, high = {"?": "0,1", "*": "0,", "+": "1,"}.get(sign, sign[1:-1]).partition(",")
            least, most = int(low or 0), int(high) if high else None if comma else int(low)
            require(most is None or least <= most, f"the count {sign} in the split pattern")
            require(most == 1 or not _can_be_empty(body), "a repeat of what can be empty in the split pattern")
            lazy = bool(comma and self._take(r"\?"))
            body = Repeat(body, least, most, not lazy)
            if not lazy and len(sign) == 1 and self._take(r"\+"):
                body = Atomic(body)
        return body

    def _item(self, any_case: bool, depth: int) -> Expression:
        start = self.at
        if opening := self._take(r"\((?:\?(?:[:>=!]|<[=!]|-?i:|<\w+>)|(?![?*]))"):
            body = self.choice({"(?i:": True, "(?-i:": False}.get(opening, any_case), depth + 1)
            self._take(r"\)")
            if opening in ("(?<=", "(?<!"):
                if not isinstance(body, Character):
                    raise Unsupported(f"the look-behind {self._pattern[start : self.at]} in the split pattern")
                return Behind(body, "=" in opening)
            if opening in ("(?=", "(?!"):
                return Ahead(body, "=" in opening)
            return Atomic(body) if opening == "(?>" else body
        if shorthand := self._take(r"[$^]|\\[AzZbB]"):
            return parse(_SHORTHANDS[shorthand])
        if self._pattern[start] == "[":
            self.at = class_end(self._pattern, start)
        elif not self._take(rf"{_ESCAPE}|[^\\(]"):
            raise Unsupported(f"{self._take(r'[(]..|..')} in the split pattern")
        return Character(self._pattern[start : self.at], any_case)
