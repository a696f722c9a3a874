"""The local runner: Beam's in-memory runner, with one lane for each worker process."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tokenmill.pipelines import startup
from tokenmill.pipelines.lanes import Lanes
from tokenmill.pipelines.progress import Progress, Report
from tokenmill.pipelines.runner import Item, Result
from tokenmill.pipelines.workers import WorkerPool

SMALL_JOB_BYTES = 2_000_000


class LocalRunner:
    def __init__(self, workers: int, progress: Progress) -> None:
        self._workers = workers
        self._progress = progress
        # Importing Beam takes as long as loading a tokenizer, so with both still to do even a small job gains.
        self._pool = WorkerPool(workers) if workers > 1 and "apache_beam" not in sys.modules else None

    def map(
        self,
        task: Callable[[Item, Report], Result],
        chunks: Sequence[Item],
        *,
        sizes: Sequence[int],
        label: str,
        scratch: str,
    ) -> list[Result]:
        if not chunks:
            return []
        if self._pool is None and self._workers > 1 and len(chunks) > 1 and sum(sizes) > SMALL_JOB_BYTES:
            self._pool = WorkerPool(self._workers)
        self._progress.start(label, sum(sizes))
        try:
            return self._run(task, chunks, sizes)
        finally:
            self._progress.finish()

    def _run(self, task: Callable[[Any, Report], Any], chunks: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
        if self._pool is None:
            lanes = Lanes([partial(_run_here, task, self._progress)], chunks, sizes, stop=lambda: None)
        else:
            lanes = Lanes(self._pool.load(task, self._progress)[: len(chunks)], chunks, sizes, stop=self._pool.kill)
            lanes.start_early()
        try:
            startup.import_beam()
            from tokenmill.pipelines.lane_pipeline import run_lanes

            run_lanes(lanes)
        except BaseException as error:
            lanes.fail(error)
        return lanes.results()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()


def _run_here(task: Callable[[Any, Report], Any], progress: Progress, chunk: Any) -> Any:
    with startup.announce_compiling(progress.note):
        return task(chunk, progress.advance)
