"""The tokenize job, from Python."""

from typing import TYPE_CHECKING

from tokenmill.config import TokenizeJob
from tokenmill.runners.open_runner import open_runner
from tokenmill.runners.progress import Progress

if TYPE_CHECKING:
    from tokenmill.jobs.tokenize_run import Outcome


def run_tokenize(job: TokenizeJob, progress: Progress | None = None) -> "Outcome":
    """Do what is missing from `job.output` and write its manifest, as `tokenmill tokenize` does."""
    progress = progress or Progress()
    with open_runner(job, progress) as runner:
        from tokenmill.jobs.tokenize_run import TokenizeRun

        return TokenizeRun(job).run(runner, progress)
