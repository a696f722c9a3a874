"""The vocab and train jobs, from Python."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tokenmill.config import TrainJob, VocabJob
from tokenmill.pipelines.running import run_job
from tokenmill.runners.progress import Progress

if TYPE_CHECKING:
    from tokenmill.counting.summary import Summary
    from tokenmill.jobs.stage import StagedJob


def run_vocab(job: VocabJob, progress: Progress | None = None) -> "Summary":
    """Count a corpus and write its counts and vocabulary, as `tokenmill vocab` does. An array task gives None."""
    summary: Summary = _run(job, progress)
    return summary


def run_train(job: TrainJob, progress: Progress | None = None) -> "Summary":
    """Count a corpus's words and train a tokenizer on them, as `tokenmill train` does. An array task gives None."""
    summary: Summary = _run(job, progress)
    return summary


def _run(job: VocabJob | TrainJob, progress: Progress | None) -> Any:
    def make_runs() -> Sequence["StagedJob"]:
        from tokenmill.jobs.vocab_run import CountingRun

        return [CountingRun(job)]

    return run_job(job, make_runs, progress)[0].record
