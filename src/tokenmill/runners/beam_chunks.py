"""Run a job's task on each of its chunks, on any runner."""

import functools
import os
import pickle
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import apache_beam as beam
import cloudpickle
from apache_beam.pvalue import AsList, PBegin, PCollection
from cryptography.fernet import Fernet, InvalidToken

from tokenmill.errors import OutputError, TokenmillError
from tokenmill.runners import beam_metrics as metrics
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.storage.files import MissingFileError, Storage, StorageError, join
from tokenmill.storage.options import redact

_loading = threading.Lock()


class Done(NamedTuple):
    """A chunk's result, with the process that made it and when."""

    result: Any
    process: str
    started: float
    ended: float


@dataclass(frozen=True)
class StagedWork:
    """A folder where the driver leaves a task with its chunks, and later finds their results.

    The files are sealed with a key that travels in the job graph: a task can hold credentials, and whoever can write
    to the folder must not be able to choose what a worker unpickles.
    """

    storage: Storage
    folder: str
    key: bytes = field(default_factory=Fernet.generate_key, repr=False)

    def save(self, name: str, value: Any) -> None:
        # cloudpickle can carry a class from the caller's script or notebook.
        self.storage.write(join(self.folder, name), Fernet(self.key).encrypt(cloudpickle.dumps(value)))

    def load(self, name: str) -> Any:
        try:
            return pickle.loads(Fernet(self.key).decrypt(self.storage.read(url := join(self.folder, name))))
        except InvalidToken:
            raise OutputError(f"{redact(url)} was altered while the job ran") from None

    def stage(self, task: object, chunks: object) -> None:
        self.save("task", (task, chunks))

    def run(self, index: int) -> Done:
        # A cluster may go on after its driver is killed. The next run removes the task, and so is not written over.
        if self.storage.info(url := join(self.folder, "task")) is None:
            raise RuntimeError(f"{redact(url)} is not there: the job is over, or this worker cannot reach its output")
        try:
            with _loading:
                task, chunks = _prepared(self)
            started = time.time()
            result = task(chunks[index], _report)
        except TokenmillError as error:
            self.save("error", error)
            raise
        if records := getattr(getattr(result, "totals", result), "records", None):
            metrics.DOCUMENTS.inc(records.tokenized)
            metrics.REJECTS.inc(records.rejected)
        return Done(result, f"{socket.gethostname()}:{os.getpid()}", started, time.time())

    def save_results(self, results: list[tuple[int, bytes]]) -> None:
        self.save("results", dict(results))  # a chunk that was done twice counts once

    def results(self, count: int) -> list[Done]:
        results = self.load("results")
        if len(results) != count:
            raise TokenmillError(f"the runner returned the results of {len(results):,} chunks out of {count:,}")
        return [pickle.loads(results[index]) for index in range(count)]

    def error(self) -> TokenmillError | None:
        """A task's own error. What a runner reports is a page of stack traces around it."""
        with suppress(MissingFileError):
            error: TokenmillError = self.load("error")
            return error
        return None

    def clear(self) -> None:
        with suppress(StorageError):
            for file in self.storage.files(self.folder):
                self.storage.remove(file.url)


class RunChunks(beam.PTransform[PBegin, PCollection[None]]):
    """Run the first `count` chunks of staged work, then save their results."""

    def __init__(self, work: StagedWork, count: int) -> None:
        super().__init__()
        self._work, self._count = work, count

    def expand(self, begin: PBegin) -> PCollection[None]:
        adapt_to_dask(begin.pipeline, one_element_a_task=True)
        results = begin | "Chunks" >> beam.Create(range(self._count)) | "Run" >> beam.ParDo(RunChunkFn(self._work))
        once = begin | "Once" >> beam.Create([0])
        saved: PCollection[None] = once | "SaveResults" >> beam.Map(_save_results, self._work, AsList(results))
        return saved


class RunChunkFn(beam.DoFn):
    def __init__(self, work: StagedWork) -> None:
        self._work = work

    def process(self, index: int) -> Iterator[tuple[int, bytes]]:
        yield index, pickle.dumps(self._work.run(index))


def _save_results(_: int, work: StagedWork, results: list[tuple[int, bytes]]) -> None:
    work.save_results(results)


@functools.lru_cache(maxsize=2)
def _prepared(work: StagedWork) -> Any:
    """Once for each process, since some runners make a new DoFn for every element."""
    task, chunks = work.load("task")
    if hasattr(task, "prepare"):
        task.prepare()
    return task, chunks


def _report(input_bytes: int, tokens: int) -> None:
    metrics.BYTES.inc(input_bytes)
    metrics.TOKENS.inc(tokens)
