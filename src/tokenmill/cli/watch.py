"""Tokenize files as they arrive in a folder, each exactly once, also across restarts.

It takes the options of `tokenmill tokenize`. Ctrl-C or SIGTERM stops it once the files in hand are done.

examples:
  tokenmill watch incoming --tokenizer openai-community/gpt2 --output out
  tokenmill watch 'incoming/*.jsonl.zst' --tokenizer tokenizer.json --output out --settle 60 --on-error skip
"""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from tokenmill.cli.progress_bar import progress_for
from tokenmill.cli.terminal import print_summary
from tokenmill.pipelines.watch import WatchJob, watch
from tokenmill.reports.wording import counted

CONFIG = WatchJob


def run_job(job: WatchJob, quiet: bool) -> None:
    with _stop_on_signal() as stop:
        for outcome in watch(job, stop, progress_for(quiet)):
            if not quiet and (totals := outcome.manifest.totals):
                files, rows = counted(len(outcome.manifest.inputs), "file"), counted(totals.tokens.rows, "row")
                text = f"{files}, {rows}, {totals.tokens.written:,} tokens, {totals.records.rejected:,} rejected"
                print_summary([(time.strftime("%X"), text)])
                sys.stdout.flush()


@contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    """The first signal asks for a stop. A second has its usual effect, from which a job can always resume."""
    stop = threading.Event()
    usual: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def ask_to_stop(number: int, frame: FrameType | None) -> None:
        restore()
        threading.Thread(target=stop.set).start()  # this thread may be holding the event's lock

    usual |= {number: signal.signal(number, ask_to_stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        restore()
