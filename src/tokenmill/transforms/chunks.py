"""Run a job's task on each of its chunks, on any runner."""

import functools
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, PBegin, PCollection

from tokenmill.errors import TokenmillError
from tokenmill.formats.storage import Storage, join
from tokenmill.transforms import metrics


@dataclass(frozen=True)
class StagedWork:
    """A folder where the driver leaves a task with its chunks, and later finds their results."""

    storage: Storage
    folder: str

    @property
    def url(self) -> str:
        return join(self.folder, "work.pickle")

    def run(self, index: int) -> Any:
        task, chunks = _load(self)
        try:
            return task(chunks[index], _report)
        except TokenmillError as error:
            self.storage.write(join(self.folder, "error.pickle"), pickle.dumps(error))
            raise

    def save_results(self, results: list[tuple[int, Any]]) -> None:
        self.storage.write(join(self.folder, "results.pickle"), pickle.dumps(dict(results)))

    def results(self, count: int) -> list[Any]:
        results = pickle.loads(self.storage.read(join(self.folder, "results.pickle")))
        if len(results) != count:
            raise TokenmillError(f"the runner returned the results of {len(results):,} chunks out of {count:,}")
        return [results[index] for index in range(count)]

    def error(self) -> TokenmillError | None:
        """A task's own error. What a runner reports is a page of stack traces around it."""
        file = self.storage.info(join(self.folder, "error.pickle"))
        return None if file is None else pickle.loads(self.storage.read(file.url))


class RunChunks(beam.PTransform[PBegin, PCollection[None]]):
    """Run the first `count` chunks of staged work, then save their results. The last step is the only leaf."""

    def __init__(self, work: StagedWork, count: int) -> None:
        super().__init__()
        self._work, self._count = work, count

    def expand(self, begin: PBegin) -> PCollection[None]:
        results = begin | "Chunks" >> beam.Create(range(self._count)) | "Run" >> beam.ParDo(RunChunkFn(self._work))
        once = begin | "Once" >> beam.Create([self._work])
        saved: PCollection[None] = once | "SaveResults" >> beam.Map(StagedWork.save_results, AsList(results))
        return saved


class RunChunkFn(beam.DoFn):
    def __init__(self, work: StagedWork) -> None:
        self._work = work

    def process(self, index: int) -> Iterator[tuple[int, Any]]:
        yield index, self._work.run(index)


@functools.lru_cache(maxsize=2)
def _load(work: StagedWork) -> Any:
    """Once for each process, since some runners make a new DoFn for every element."""
    return pickle.loads(work.storage.read(work.url))


def _report(input_bytes: int, tokens: int) -> None:
    metrics.BYTES.inc(input_bytes)
    metrics.TOKENS.inc(tokens)
