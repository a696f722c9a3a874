"""How a running job tells its caller what it is doing."""

from collections.abc import Callable

Report = Callable[[int, int], None]
"""Called by a task with the input bytes it has read and the tokens it has made since its last call."""


class Progress:
    """Shows nothing; subclass it to show something. Its methods are called from several threads."""

    def start(self, label: str, total_bytes: int) -> None:
        """A step begins. `total_bytes` is 0 when the runner will not report on it."""

    def advance(self, input_bytes: int, tokens: int) -> None:
        """Some of the step's work is done."""

    def note(self, message: str) -> None:
        """Something that explains a wait."""

    def finish(self) -> None:
        """The step has ended, well or not."""
