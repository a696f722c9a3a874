"""The tokenize job, from Python."""

from typing import TYPE_CHECKING

from tokenmill.config import TokenizeJob
from tokenmill.pipelines import startup
from tokenmill.pipelines.progress import Progress
from tokenmill.pipelines.runner import open_runner

if TYPE_CHECKING:
    from tokenmill.pipelines.tokenize_run import Outcome


def run_tokenize(job: TokenizeJob, progress: Progress | None = None) -> "Outcome":
    """Do what is missing from `job.output` and write its manifest, as `tokenmill tokenize` does."""
    progress = progress or Progress()
    with open_runner(job, progress) as runner, startup.announce_compiling(progress.note):
        startup.preload()  # only now, so that the workers start up meanwhile
        from tokenmill.pipelines.tokenize_run import TokenizeRun

        return TokenizeRun(job).run(runner, progress)
