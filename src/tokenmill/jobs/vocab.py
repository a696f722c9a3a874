"""The vocab and train jobs, from Python."""

from typing import TYPE_CHECKING

from tokenmill.config import TrainJob, VocabJob
from tokenmill.runners.open_runner import open_runner
from tokenmill.runners.progress import Progress

if TYPE_CHECKING:
    from tokenmill.counting.summary import Summary


def run_vocab(job: VocabJob, progress: Progress | None = None) -> "Summary":
    """Count a corpus and write its counts and vocabulary, as `tokenmill vocab` does."""
    return _run(job, progress)


def run_train(job: TrainJob, progress: Progress | None = None) -> "Summary":
    """Count a corpus's words and write a tokenizer trained on them, as `tokenmill train` does."""
    return _run(job, progress)


def _run(job: VocabJob | TrainJob, progress: Progress | None) -> "Summary":
    with open_runner(job, progress) as runner:
        from tokenmill.jobs.vocab_run import CountingRun

        return CountingRun(job).run(runner)
