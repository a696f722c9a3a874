"""The watch job: the tokenize job's resume, run again whenever whole files arrive."""

import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING

from tokenmill.config import TokenizeJob
from tokenmill.errors import ConfigError, InputError
from tokenmill.options import option
from tokenmill.runners import startup
from tokenmill.runners.open_runner import open_runner
from tokenmill.runners.progress import Progress
from tokenmill.storage.files import Storage, StoredFile, absolute, is_local
from tokenmill.storage.options import redact
from tokenmill.storage.settling import Arrivals

if TYPE_CHECKING:
    from tokenmill.jobs.tokenize_run import Outcome

# However many files there are, looking at them takes no more than this share of a core.
_LOOKING_SHARE = 0.01


@dataclass(frozen=True, kw_only=True)
class WatchJob(TokenizeJob):
    """Watching"""

    interval: float = option(2.0, "seconds between looks at the folder", metavar="SECONDS")
    settle: float = option(10.0, "take a file once it has not changed for this long", metavar="SECONDS")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 < self.interval <= 86_400 and self.settle >= 0):
            raise ConfigError("--interval must be above 0 and at most a day, and --settle cannot be negative")
        if self.shuffle is not None:
            raise ConfigError("watch cannot --shuffle, since a shuffled output takes no new files")
        if absolute(self.output) in map(absolute, self.inputs):
            raise ConfigError("the output cannot be the watched folder; choose another --output")

    @property
    def each_pass(self) -> TokenizeJob:
        """The very job that `tokenize` would run, so that either command can carry on from the other."""
        return TokenizeJob(**{field.name: getattr(self, field.name) for field in fields(TokenizeJob)})


def watch(job: WatchJob, stop: threading.Event, progress: Progress | None = None) -> Iterator["Outcome"]:
    """Give the outcome of each pass, until `stop` is set. A pass that has begun is finished first."""
    progress = progress or Progress()
    startup.preload()
    from tokenmill.jobs.tokenize_run import TokenizeRun

    for folder in map(absolute, job.inputs):
        if is_local(folder) and not os.path.exists(folder) and not set("*?[") & set(folder):
            raise InputError(f"{folder}: no such folder")
    run, arrivals, overwrite = TokenizeRun(job.each_pass, files=[]), Arrivals(job.settle), job.overwrite
    taken = set() if overwrite else _taken_before(job)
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
            run.files = whole
            try:
                with open_runner(job, progress) as runner:
                    outcome = run.run(runner, progress)
            except InputError:
                if set(whole) <= set(_list(job)):
                    raise
                done = []  # a writer came back to a file, which must settle again
            else:
                done, taken = whole, {file.name for file in whole}
                if overwrite:  # only what was there at the start
                    run, overwrite = TokenizeRun(replace(job.each_pass, overwrite=False), files=[]), False
                yield outcome
        stop.wait(pause)


def _list(job: WatchJob) -> list[StoredFile]:
    from tokenmill.formats.reading.listing import list_inputs

    return list_inputs(job.inputs, Storage(job.storage_option), output=job.output, may_be_empty=True)


def _taken_before(job: WatchJob) -> set[str]:
    from tokenmill.output import metadata
    from tokenmill.output.output_folder import PLAN, OutputFolder
    from tokenmill.output.resume import Plan

    folder = OutputFolder(absolute(job.output), Storage(job.storage_option))
    folder.refuse_others_files(folder.listing(), overwrite=False)
    plan = metadata.load(folder.storage, folder.path(PLAN), Plan)
    return {file.name for arrived in (plan.arrivals if plan else ()) for file in arrived}
