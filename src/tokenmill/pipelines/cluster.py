"""Any Beam runner other than the local one.

The pipeline uses only single-output ParDos and one list side input, which every runner gets right. Its elements are
numbers: the task and the chunks wait in storage, so the job graph stays small whatever the plan or the tokenizer.
"""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate

from tokenmill.errors import TokenmillError
from tokenmill.formats.folder.metadata import META
from tokenmill.formats.storage import Storage, StorageError, join
from tokenmill.pipelines.engines import Engine
from tokenmill.pipelines.progress import Progress, Report
from tokenmill.pipelines.run_options import RunOptions
from tokenmill.pipelines.runner import Item, Result
from tokenmill.transforms.chunks import Done, RunChunks, StagedWork


class ClusterRunner:
    def __init__(self, options: RunOptions, progress: Progress) -> None:
        self._name, self._engine = options.runner, Engine(options)
        self._progress = progress
        self._storage = Storage(getattr(options, "storage_option", ()))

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
        # Flink and Spark deal elements out in turn and never rebalance, which is even only if they come by size.
        order = sorted(range(len(chunks)), key=lambda index: -sizes[index])
        work = StagedWork(self._storage, join(scratch, META, "runner", uuid.uuid4().hex))
        self._progress.start(label, 0)
        try:
            work.stage(task, [chunks[index] for index in order])
            self._engine.run(label >> RunChunks(work, len(chunks)))
            done = work.results(len(chunks))
        except TokenmillError:
            raise
        except Exception as error:
            raise work.error() or TokenmillError(f"the {self._name} runner failed: {error}") from None
        finally:
            self._progress.finish()
            with suppress(StorageError):
                for file in self._storage.files(work.folder):
                    self._storage.remove(file.url)
        if len(done) > 1:
            self._progress.note(f"{label}: {_spread(done)}")
        results = dict(zip(order, done, strict=True))
        return [results[index].result for index in range(len(chunks))]

    def close(self) -> None:
        self._engine.close()


def _spread(done: Sequence[Done]) -> str:
    """Shows a cluster that ran on one core, which is easy to set up by mistake."""
    changes = sorted(change for one in done for change in ((one.started, 1), (one.ended, -1)))
    at_once, processes = max(accumulate(step for _, step in changes)), len({one.process for one in done})
    return f"{len(done):,} chunks, up to {at_once:,} at once, in {processes:,} process{'es' * (processes > 1)}"
