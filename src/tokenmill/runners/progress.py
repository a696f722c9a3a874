"""How a running job tells its caller what it is doing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[int, int], None]
"""Called by a task with the input bytes it has read and the tokens it has made since its last call."""


class Progress:
    """Shows nothing; subclass it to show something."""

    def start(self, label: str, total_bytes: int) -> None:
        """A stage begins. `total_bytes` is 0 when the runner will not report on it."""

    def advance(self, input_bytes: int, tokens: int) -> None:
        """Some of the stage's work is done."""

    def note(self, message: str) -> None:
        """Something that explains a wait."""

    def finish(self) -> None:
        """The stage has ended, well or not."""


@contextmanager
def announce_compiling(note: Callable[[str], None]) -> Iterator[None]:
    """Pass on the engine's word that it has to compile, which makes a first run slow."""
    log, handler = logging.getLogger("tokenmill.compile"), _Forward(note)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


class _Forward(logging.Handler):
    def __init__(self, note: Callable[[str], None]) -> None:
        super().__init__()
        self._note = note

    def emit(self, record: logging.LogRecord) -> None:
        self._note(record.getMessage())
