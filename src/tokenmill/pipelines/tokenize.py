"""The tokenize job, from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tokenmill.config import TokenizeJob
from tokenmill.errors import OutputError
from tokenmill.pipelines.running import Ran, run_job
from tokenmill.runners.progress import Progress

if TYPE_CHECKING:
    from tokenmill.jobs.stage import StagedJob
    from tokenmill.output.manifest import Manifest


@dataclass(frozen=True)
class Outcome:
    """What `run_tokenize` did. The manifest covers the whole output, and the numbers only this run.

    Args:
        record: The manifest, or None after one task of an array job.
        chunks_done: The chunks of input that were tokenized. For an array task, its chunks of whichever stage it ran.
        chunks_reused: The chunks that an earlier run had tokenized.
        bytes_read: The stored size of the chunks that were done.
        stage: The name of the stage that an array task worked on.
        splits: With `split`, the outcome of each. The other fields are then those of `train`.
    """

    record: "Manifest | None"
    chunks_done: int
    chunks_reused: int
    bytes_read: int
    stage: str | None = None
    splits: Mapping[str, "Outcome"] = field(default_factory=dict)

    @property
    def manifest(self) -> "Manifest":
        if self.record is None:
            raise OutputError("an array task writes no manifest; run the job once more without `task` to finish it")
        return self.record


def run_tokenize(job: TokenizeJob, progress: Progress | None = None) -> Outcome:
    """Tokenize a corpus into a folder of shards, as `tokenmill tokenize` does. Finished work is not done again.

    Args:
        job: The inputs, the tokenizer, the output and any other option.
        progress: A `Progress` of your own, to show how far the job is.

    >>> import tempfile, tokenmill
    >>> job = tokenmill.TokenizeJob(
    ...     inputs="samples/corpus", tokenizer="samples/tokenizer.json", output=tempfile.mkdtemp()
    ... )
    >>> records = tokenmill.run_tokenize(job).manifest.totals.records
    >>> records.read == records.tokenized > 0
    True
    """

    def make_runs() -> Sequence["StagedJob"]:
        from tokenmill.jobs.tokenize_run import tokenize_runs

        return tokenize_runs(job)

    return outcome_of(job, run_job(job, make_runs, progress))


def outcome_of(job: TokenizeJob, runs: Sequence[Ran]) -> Outcome:
    outcomes = []
    for manifest, chunks in runs:
        done = {chunk.key: chunk.size for stage, chunk in chunks if manifest is None or stage.reads_input}
        reused = max((manifest.chunks or len(manifest.shards)) - len(done), 0) if manifest else 0
        label = chunks[0][0].label if chunks and manifest is None else None
        outcomes.append(Outcome(manifest, len(done), reused, sum(done.values()), label))
    return replace(outcomes[0], splits=dict(zip(job.splits, outcomes, strict=False)))
