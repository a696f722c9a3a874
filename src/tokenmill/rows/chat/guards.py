"""Every operation of a template passes through here, to be charged to a budget and shown to the `Watcher`.

Jinja's sandbox keeps a template from files and from Python's insides, but not from running without end or filling
memory. The budget does. It counts work, not time, so a template fails on every machine or on none.
"""

import json
import operator
import re
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, Sized, ValuesView
from typing import Any

from jinja2.exceptions import SecurityError

from tokenmill.rows.chat import placeholders
from tokenmill.rows.chat.placeholders import PLACEHOLDER, NeedsText, Sealed, Watcher, has_placeholder

STEP = 16
"""What one node of a template or one item of a list costs. A character costs 1."""

_CONTAINERS = (list, tuple, set, frozenset, ItemsView, KeysView, ValuesView)
_LARGEST_NUMBER = 4096  # bits
_WIDE_FIELD = re.compile(r"\d{5}")
_STRIPS = frozenset({"strip", "lstrip", "rstrip", "trim"})
_SEARCHES = frozenset(
    {"startswith", "endswith", "split", "rsplit", "partition", "rpartition", "removeprefix", "removesuffix", "replace"}
)
# These pass texts on without looking into them. Any filter or test that they call is guarded itself.
_ON_LISTS = frozenset(
    {"length", "count", "list", "first", "last", "reverse", "items", "map"}
    | {"select", "reject", "selectattr", "rejectattr"}
)
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {"*": operator.mul, "**": operator.pow, "%": operator.mod}


class Guards:
    """The state of one template's rendering. `watcher` is None where the template is given real text."""

    def __init__(self) -> None:
        self.budget = 2**20  # Jinja works out constants as it compiles
        self.watcher: Watcher | None = None

    def spend(self, amount: int) -> None:
        self.budget -= amount
        if self.budget < 0:
            raise SecurityError("it does far more work than a chat of this size can need")

    def holds_placeholder(self, value: Any) -> bool:
        """Walking a value also pays for it, as a small list can repeat a large one many times."""
        found, waiting, cost = False, [value], 0
        while waiting:
            item = waiting.pop()
            if isinstance(item, str):
                cost += len(item)
                found = found or has_placeholder(item)
            elif isinstance(item, (dict, *_CONTAINERS)):
                self.spend(cost + STEP * len(item))
                cost = 0
                waiting += item
                if isinstance(item, dict):
                    waiting += item.values()
            elif type(item) is Sealed:
                item.unseal()
        self.spend(cost)
        return found and self.watcher is not None

    def read(self, value: Any) -> Any:
        """The template depends on all of this value."""
        if self.holds_placeholder(value):
            raise NeedsText
        return value

    def listed(self, value: Any) -> Any:
        """The template takes items of this value, which in a string are characters."""
        if isinstance(value, str):
            return self.read(value)
        if isinstance(value, Sized):
            self.spend(STEP * len(value))
        return value

    def rest(self, value: Any, start: Any) -> Any:
        """`value[start:]`, which depends only on what it cuts off."""
        self.listed(value[:start] if isinstance(value, str) and isinstance(start, int) and start >= 0 else value)
        return self.printed(value[start:]) if isinstance(value, str) else value[start:]

    def printed(self, value: Any) -> Any:
        if isinstance(value, str):
            self.spend(len(value))
            return value
        return self.read(value)

    def equal(self, left: Any, right: Any) -> bool:
        if isinstance(left, str):
            self.budget -= len(left)
            if self.watcher and isinstance(right, str) and not (left.isascii() and right.isascii()):
                self.watcher.equal(left, right)
        elif type(left) is type(right) and self.holds_placeholder([left, right]) and self.watcher:
            if not (isinstance(left, dict) and "role" in left and "role" in right):
                raise NeedsText
            self.watcher.compare_texts()
        return bool(left == right)

    def within(self, item: Any, whole: Any) -> bool:
        if isinstance(whole, str):
            self.budget -= len(whole)
            if self.watcher and isinstance(item, str) and (has_placeholder(whole) or has_placeholder(item)):
                self.watcher.search(whole, item)
        elif isinstance(whole, Mapping):
            self.read(item)
        else:
            return any(self.equal(item, other) for other in self.listed(whole))
        return item in whole

    def add(self, left: Any, right: Any) -> Any:
        total = left + right
        if type(total) is str:
            self.spend(
                len(right) + len(left) // 8
            )  # adding to a long string is quick, and some templates do little else
            return total
        return self.listed(total)  # a string here is markup, which escapes what is added to it

    def multiply(self, sign: str, left: Any, right: Any) -> Any:
        """Also `**` and `%`: all that can make a large value of small ones."""
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if sign == "**" else left.bit_length() + right.bit_length()
            if bits > _LARGEST_NUMBER:
                raise SecurityError("it works out a number that is too large")
        elif sign == "%":
            self._check_any("format", left, right if isinstance(right, tuple) else (right,))
        elif sign == "*":
            times, repeated = (left, right) if isinstance(left, int) else (right, left)
            if isinstance(repeated, Sized) and isinstance(times, int):
                self.spend(len(repeated) * max(times, 0) * (1 if isinstance(repeated, str) else STEP))
        return _OPERATORS[sign](left, right)

    def before(self, name: str, value: Any, arguments: tuple[Any, ...]) -> None:
        """Check a filter or a method of `value` before it runs."""
        if type(value) is str and name in _STRIPS:
            self.spend(len(value))
            if self.watcher and has_placeholder(value):
                self.watcher.strip(*self.read(arguments))
            elif arguments:
                self.read(arguments)
        elif type(value) is str and name in _SEARCHES:
            self._check_search(name, value, arguments)
        elif name in _ON_LISTS:
            self.listed(value)
        elif name == "dictsort" and type(value) is dict and not arguments:
            self.read(list(value))
        elif name in ("string", "safe"):
            self.printed(value)
        elif name == "join" and isinstance(value, list) and all(type(item) is str for item in (*value, *arguments)):
            self.spend(sum(map(len, value)) + len(value) * (STEP + sum(map(len, arguments))))
        else:
            self._check_any(name, value, arguments)

    def to_json(
        self,
        value: Any,
        ensure_ascii: bool = False,
        indent: int | str | None = None,
        separators: Any = None,
        sort_keys: bool = False,
    ) -> str:
        """The `tojson` of transformers, which unlike Jinja's escapes no HTML."""
        if type(value) is Sealed:
            self._afford(2**12 * max(map(_size, self.read([indent, *(separators or ())]))))
            style = {"ensure_ascii": ensure_ascii, "indent": indent, "separators": separators, "sort_keys": sort_keys}
            return value.as_json(style)
        budget = self.budget
        self.holds_placeholder(value)
        if indent or separators:
            self._afford((budget - self.budget) * max(map(_size, self.read([indent, *(separators or ())]))))
        text = json.dumps(value, ensure_ascii=False, indent=indent, separators=separators, sort_keys=sort_keys)
        if not ensure_ascii and not has_placeholder(text):
            return text
        parts = PLACEHOLDER.split(text)
        for at in range(1, len(parts), 2):
            number, form = placeholders.number_and_form(parts[at])
            if form != placeholders.AS_IT_IS and self.watcher:
                raise NeedsText
            parts[at] = placeholders.placeholder(number, placeholders.AS_JSON + bool(ensure_ascii))
        if ensure_ascii:
            parts[::2] = [re.sub("[^\0-~]+", lambda found: json.dumps(found[0])[1:-1], part) for part in parts[::2]]
        return "".join(parts)

    def _check_search(self, name: str, text: str, arguments: tuple[Any, ...]) -> None:
        self.spend(len(text))
        if not arguments or not isinstance(arguments[0], str | tuple) or arguments[0] == "":
            return self._check_any(name, text, arguments)
        if name == "replace" and len(arguments) > 1 and isinstance(arguments[0], str):
            self.spend(text.count(arguments[0]) * _size(self.printed(arguments[1])))
        if self.watcher and self.holds_placeholder([text, arguments[0]]):
            if name.endswith("with") and len(arguments) > 1:  # positions
                raise NeedsText
            for sought in arguments[0] if isinstance(arguments[0], tuple) else arguments[:1]:
                self.watcher.search(text, sought)

    def _check_any(self, name: str, value: Any, arguments: tuple[Any, ...]) -> None:
        """Nothing is known of this operation. At worst it puts its largest argument at each item of its value."""
        self.read([value, arguments])
        if name.startswith("format") and isinstance(value, str) and _WIDE_FIELD.search(value):
            raise SecurityError("it formats a field that is too wide")
        if arguments:
            widest = max(_size(item) for argument in arguments for item in _with_items(argument))
            self._afford((len(value) + 1 if isinstance(value, Sized) else 1) * widest)
            if name == "join":
                self._afford(_size(value) * _size(arguments[0]))

    def _afford(self, amount: int) -> None:
        if amount > self.budget:
            self.spend(amount)


def _size(value: Any) -> int:
    return abs(value) if isinstance(value, int) else len(value) if isinstance(value, Sized) else 1


def _with_items(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict):
        yield from value.values()
