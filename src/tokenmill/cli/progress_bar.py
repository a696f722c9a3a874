"""Progress on stderr."""

import sys
import threading
from typing import Any

from tokenmill.cli.terminal import printable
from tokenmill.runners.progress import Progress

_LAYOUT = "{desc} {percentage:3.0f}% |{bar}| {n_fmt}B/{total_fmt}B{postfix}, {rate_fmt}, {remaining} left"


class ProgressBar(Progress):
    """A bar on a terminal. A pipe or a log file gets the notes alone."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bar: Any = None
        self._tokens = 0
        self._noted: set[str] = set()

    def start(self, label: str, total_bytes: int) -> None:
        if not sys.stderr.isatty():
            return
        from tqdm import tqdm

        tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which would start a helper process
        layout = _LAYOUT if total_bytes else "{desc}..."
        self._tokens = 0
        self._bar = tqdm(
            desc=label, total=total_bytes, bar_format=layout, unit="B", unit_scale=True, leave=False, smoothing=0.05
        )

    def advance(self, input_bytes: int, tokens: int) -> None:
        with self._lock:
            if self._bar is not None:
                self._tokens += tokens
                self._bar.set_postfix_str(f"{self._bar.format_sizeof(self._tokens)} tokens", refresh=False)
                self._bar.update(input_bytes)

    def note(self, message: str) -> None:
        with self._lock:
            if message not in self._noted:
                self._noted.add(message)
                (print if self._bar is None else self._bar.write)(f"tokenmill: {printable(message)}", file=sys.stderr)

    def finish(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
                self._bar = None


def progress_for(quiet: bool) -> Progress:
    return Progress() if quiet else ProgressBar()
