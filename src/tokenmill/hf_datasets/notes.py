"""Warnings about what became of a dataset's records. A job prints the same facts in its summary."""

import logging
from collections.abc import Callable, Iterator
from typing import Literal

from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.kind import RowKind

log = logging.getLogger("tokenmill")

OnError = Literal["fail", "skip"] | Callable[[int, str], None]

_SHOWN = 5


class Notes:
    """Reports on one pass over a dataset. Each warning is logged once."""

    def __init__(self, kind: RowKind, on_error: OnError = "fail", place: str = "") -> None:
        self._matches_special = kind.tokenizer.match_special_tokens
        self._on_error, self._place = on_error, place
        self._skipped = 0
        self._said: set[str] = set()

    def skip(self, row: int, reason: str) -> None:
        """Report a bad record that is left out."""
        if callable(self._on_error):
            self._on_error(row, reason)
            return
        self._skipped += 1
        if self._skipped <= _SHOWN:
            log.warning("%sskipped row %d (counting from 0): %s", self._place, row, reason)

    def so_far(self, counts: TokenCounts) -> None:
        """For a stream, whose end may never be reached: say what has begun to happen, without numbers."""
        for count, text in self._facts(counts):
            if count and text not in self._said:
                self._said.add(text)
                log.warning("%s%s", self._place, text.format("some"))

    def in_all(self, counts: TokenCounts) -> None:
        skipped = (self._skipped, "{} bad records were skipped; to see each, pass a function as on_error")
        for count, text in (*self._facts(counts), skipped):
            if count:
                log.warning("%s%s", self._place, text.format(f"{count:,}"))

    def _facts(self, counts: TokenCounts) -> Iterator[tuple[int, str]]:
        if not self._matches_special:
            advice = "match_special_tokens=True makes them tokens"
            yield counts.special_text, "special tokens spelled in {} documents were kept as text; " + advice
        yield counts.unplaced_spans, "no written token stands for {} spans, answers or tagged words"
        yield counts.too_short, "{} records were left out for having fewer tokens than min_length"
        yield counts.untrained_rows, "{} rows were left out, as max_length left them no token to train on"
