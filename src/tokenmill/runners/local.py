"""The local runner: Beam's in-memory runner, with one lane for each worker process."""

import sys
from typing import Any

from tokenmill.runners import startup
from tokenmill.runners.lanes import Lanes
from tokenmill.runners.progress import Progress
from tokenmill.runners.runner import Runner, Step
from tokenmill.runners.workers import WorkerPool

SMALL_JOB_BYTES = 2_000_000


class LocalRunner(Runner):
    def __init__(self, workers: int, progress: Progress) -> None:
        super().__init__(progress)
        self._workers = workers
        # Importing Beam takes as long as loading a tokenizer, so with both still to do even a small job gains.
        self._pool = WorkerPool(workers) if workers > 1 and "apache_beam" not in sys.modules else None

    def _run(self, step: Step) -> list[Any]:
        if self._pool is None and self._workers > 1 and len(step.chunks) > 1 and step.size > SMALL_JOB_BYTES:
            self._pool = WorkerPool(self._workers)
        self._progress.start(step.label, step.size)
        if self._pool is None:
            lanes = Lanes([lambda chunk: step.task(chunk, self._progress.advance)], step.chunks, stop=lambda: None)
        else:
            workers = self._pool.load(step.task, self._progress)
            lanes = Lanes(workers[: len(step.chunks)], step.chunks, stop=self._pool.kill)
            lanes.start_early()
        try:
            startup.import_beam()
            from tokenmill.runners.lane_pipeline import run_lanes

            run_lanes(lanes)
        except BaseException as error:
            lanes.fail(error)
        return lanes.results()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
