"""The watch job: the tokenize job's resume, run again whenever whole files arrive."""

import os
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tokenmill.config import WatchJob as WatchJob
from tokenmill.errors import ConfigError, InputError
from tokenmill.pipelines.running import run_job
from tokenmill.pipelines.tokenize import Outcome, outcome_of
from tokenmill.runners import startup
from tokenmill.runners.progress import Progress
from tokenmill.storage.files import Storage, StoredFile, absolute, is_local
from tokenmill.storage.options import redact
from tokenmill.storage.settling import SettledFiles
from tokenmill.storage.standard_input import is_stream

# However many files there are, looking at them takes no more than this share of a core.
_LOOKING_SHARE = 0.01


def watch(job: WatchJob, stop: threading.Event, progress: Progress | None = None) -> Iterator[Outcome]:
    """Tokenize files as they arrive in a folder, and give the outcome of each pass.

    Args:
        job: A tokenize job, with how often to look and how long a file must stay unchanged.
        stop: Set it to end the watch. A pass that has begun is finished first.
        progress: A `Progress` of your own, to show how far each pass is.

    >>> import tempfile, threading, tokenmill
    >>> job = tokenmill.WatchJob(
    ...     inputs="samples/corpus", tokenizer="samples/tokenizer.json", output=tempfile.mkdtemp(), settle=0
    ... )
    >>> next(tokenmill.watch(job, threading.Event())).manifest.format
    'parquet'
    """
    progress = progress or Progress()
    startup.preload()
    from tokenmill.jobs.tokenize_run import tokenize_runs

    if any(map(is_stream, job.inputs)):
        raise ConfigError("watch needs a folder to look at, not standard input")
    for folder in map(absolute, job.inputs):
        if is_local(folder) and not os.path.exists(folder) and not set("*?[") & set(folder):
            raise InputError(f"{folder}: no such folder")
    each_pass, arrivals = job.each_pass, SettledFiles(job.settle)
    runs = tokenize_runs(each_pass, files=[])  # which loads the tokenizer, once
    taken = set() if job.overwrite else {name for run in runs for name in run.files_taken()}
    done: list[StoredFile] = []
    progress.note(f"watching {', '.join(map(redact, job.inputs))}; Ctrl-C stops")
    while not stop.is_set():
        looking_since = time.thread_time()
        whole, unsettled = arrivals.sort(_list(job), time.monotonic())
        pause = max(job.interval, (time.thread_time() - looking_since) / _LOOKING_SHARE)
        # A pass without a file that has rows in the output would be refused, so it waits for that file.
        if held_up := [file.name for file in unsettled if file.name in taken]:
            if done:
                progress.note(f"{held_up[0]} is being written again; waiting for it")
        elif whole and whole != done:
            try:
                make_runs = partial(tokenize_runs, each_pass, whole, like=runs[0])
                outcome = outcome_of(each_pass, run_job(each_pass, make_runs, progress))
            except InputError:
                if set(whole) <= set(_list(job)):
                    raise
                done = []  # a writer came back to a file, which must settle again
            else:
                done, taken = whole, {file.name for file in whole}
                each_pass = replace(each_pass, overwrite=False)  # only what was there at the start
                yield outcome
        stop.wait(pause)


def _list(job: WatchJob) -> list[StoredFile]:
    from tokenmill.formats.reading.listing import list_inputs

    return list_inputs(job.inputs, Storage(job.storage_option), output=job.output, may_be_empty=True)
