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
    """Count a corpus and write its counts and vocabulary, as `tokenmill vocab` does.

    Returns the summary, or None from an array task.

    Args:
        job: The inputs, the tokenizer, the output and any other option.
        progress: Is told how far the job has come. By default nothing is shown.

    >>> import tempfile, tokenmill
    >>> job = VocabJob(inputs="samples/corpus", tokenizer="whitespace", max_size=50, output=tempfile.mkdtemp())
    >>> run_vocab(job).result.size, tokenmill.load_vocab(job.output).unk_id
    (51, 50)
    """
    summary: Summary = _run(job, progress)
    return summary


def run_train(job: TrainJob, progress: Progress | None = None) -> "Summary":
    """Train a tokenizer on a corpus, or add tokens to one, as `tokenmill train` does.

    Returns the summary, or None from an array task.

    Args:
        job: The inputs, the output, and the algorithm or the base model.
        progress: Is told how far the job has come. By default nothing is shown.

    >>> import tempfile, tokenmill
    >>> job = TrainJob(inputs="samples/corpus", vocab_size=300, output=tempfile.mkdtemp())
    >>> run_train(job).result.size, len(tokenmill.load(job.output).vocab)
    (300, 300)
    """
    summary: Summary = _run(job, progress)
    return summary


def _run(job: VocabJob | TrainJob, progress: Progress | None) -> Any:
    def make_runs() -> Sequence["StagedJob"]:
        from tokenmill.jobs.vocab_run import CountingRun

        return [CountingRun(job)]

    return run_job(job, make_runs, progress)[0].record
