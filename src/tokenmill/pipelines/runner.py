"""Run a function over chunks of work, as a Beam pipeline, on the runner that a job asks for.

    with open_runner(job, progress) as runner:   # first thing: it starts the worker processes
        ...
        receipts = runner.map(task, chunks, sizes=[...], label="Tokenizing", scratch=folder)

Importing this module loads neither Beam nor Arrow.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Protocol, TypeVar

from tokenmill.pipelines.progress import Progress, Report
from tokenmill.pipelines.run_options import LOCAL, RunOptions

Item = TypeVar("Item")
Result = TypeVar("Result")


class Runner(Protocol):
    def map(
        self,
        task: Callable[[Item, Report], Result],
        chunks: Sequence[Item],
        *,
        sizes: Sequence[int],
        label: str,
        scratch: str,
    ) -> list[Result]:
        """Return `task(chunk, report)` for each chunk, in order, or raise the first error of a task.

        The task, the chunks and the results must pickle, and the results should be small. The task is sent once to
        each process, and a `prepare()` method, if it has one, is called before its first chunk. A runner may repeat
        a chunk, so a task must write the same files each time. `sizes` are the chunks' bytes, and `scratch` is a
        folder or URL that every worker can reach, for the runner's own temporary files.
        """


@contextmanager
def open_runner(options: RunOptions, progress: Progress | None = None) -> Iterator[Runner]:
    """A runner for all the steps of one job. No process of its own outlives the block."""
    if options.runner == LOCAL:
        from tokenmill.pipelines.local import LocalRunner

        with closing(LocalRunner(options.local_workers, progress or Progress())) as runner:
            yield runner
    else:
        from tokenmill.pipelines.cluster import ClusterRunner

        with closing(ClusterRunner(options, progress or Progress())) as cluster:
            yield cluster
