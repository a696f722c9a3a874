"""The runner that a job asks for. Importing this module loads neither Beam nor Arrow."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from tokenmill.run_options import LOCAL, RunOptions
from tokenmill.runners import startup
from tokenmill.runners.local import LocalRunner
from tokenmill.runners.progress import Progress, announce_compiling
from tokenmill.runners.runner import Runner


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
        from tokenmill.runners.cluster import ClusterRunner

        runner = ClusterRunner(options, progress)
    with closing(runner), announce_compiling(progress.note):
        startup.preload()
        yield runner
