"""The runner that a job asks for. Importing this module loads neither Beam nor Arrow."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from tokenmill.pipelines import startup
from tokenmill.pipelines.local import LocalRunner
from tokenmill.pipelines.progress import Progress, announce_compiling
from tokenmill.pipelines.runner import Runner
from tokenmill.run_options import LOCAL, RunOptions


@contextmanager
def open_runner(options: RunOptions, progress: Progress | None = None) -> Iterator[Runner]:
    """A runner for all the steps of one job. No process of its own outlives the block.

    Open it before importing the job's code, so that the worker processes start up meanwhile.
    """
    progress = progress or Progress()
    runner: Runner
    if options.runner == LOCAL:
        runner = LocalRunner(options.local_workers, progress)
    else:
        from tokenmill.pipelines.cluster import ClusterRunner

        runner = ClusterRunner(options, progress)
    with closing(runner), announce_compiling(progress.note):
        startup.preload()
        yield runner
