"""The count job, from Python."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tokenmill.config import CountJob
from tokenmill.pipelines.running import run_job
from tokenmill.runners.progress import Progress

if TYPE_CHECKING:
    from tokenmill.counting.comparing.figures import Comparison
    from tokenmill.jobs.stage import StagedJob


def run_count(job: CountJob, progress: Progress | None = None) -> "Comparison":
    """Measure tokenizers on a corpus, as `tokenmill count` does. An array task gives None.

    Args:
        job: The inputs, the tokenizers, and perhaps a column to count by.
        progress: A `Progress` of your own, to show how far the job is.

    >>> import tokenmill
    >>> found = tokenmill.run_count(tokenmill.CountJob(inputs="samples/corpus", tokenizer="whitespace"))
    >>> found.tokenizers[0].total.tokens_per_word
    1.0
    """
    with tempfile.TemporaryDirectory(prefix="tokenmill-count-") as scratch:
        job = replace(job, output=job.output or scratch)

        def make_runs() -> Sequence["StagedJob"]:
            from tokenmill.jobs.count_run import CountRun

            return [CountRun(job)]

        comparison: Comparison = run_job(job, make_runs, progress)[0].record
    return comparison
