"""Whole jobs as Beam transforms, with the same files, resume and totals as the command line."""

import functools
import hashlib
import pickle
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import cloudpickle
import msgspec
from apache_beam.pvalue import PBegin, PCollection

from tokenmill import errors
from tokenmill.config import CountJob, TokenizeJob, TrainJob, VocabJob
from tokenmill.errors import ConfigError, OutputError, TokenmillError
from tokenmill.job import Job
from tokenmill.jobs.count_run import CountRun
from tokenmill.jobs.stage import ChunkTask, Planned, Stage, StagedJob, Stages, Unfinished
from tokenmill.jobs.tokenize_run import tokenize_runs
from tokenmill.jobs.vocab_run import CountingRun
from tokenmill.output.lock import locked
from tokenmill.output.output_folder import WORK, OutputFolder
from tokenmill.runners import beam_metrics as metrics
from tokenmill.runners.beam_internals import FEW_ELEMENTS
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.storage.files import MissingFileError, StorageError

_ERROR = "error.json"
_BYTES_FOR_EACH_SLOT, _FEWEST_SLOTS, _MOST_SLOTS = 32 << 20, 8, 1024
_loading = threading.Lock()


@dataclass(frozen=True)
class _Staged:
    """A folder of pickles for the workers, which keeps the job graph small whatever the tokenizer or the input.

    Each is named by its SHA-256, and that name travels through the pipeline. So whoever can write to the folder cannot
    choose what a worker unpickles. They hold no credentials.
    """

    output: OutputFolder
    name: str

    @property
    def folder(self) -> OutputFolder:
        return self.output.below(f"{WORK}/{self.name}")

    def save(self, value: object) -> str:
        content = cloudpickle.dumps(value)
        self.folder.storage.write(self.folder.path(digest := hashlib.sha256(content).hexdigest()), content)
        return digest

    def load(self, digest: str) -> Any:
        content = self.folder.storage.read(self.folder.path(digest))
        if hashlib.sha256(content).hexdigest() != digest:
            raise OutputError(f"{self.folder}/{digest} was altered while the job ran")
        return pickle.loads(content)

    def holds(self, digest: str) -> bool:
        return self.folder.storage.info(self.folder.path(digest)) is not None

    @contextmanager
    def saving_errors(self) -> Iterator[None]:
        """What a runner reports is pages of stack around our own error, so the driver reads that from a file."""
        try:
            yield
        except TokenmillError as error:
            kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
            name = "InputError" if kind is errors.RowError else kind.__name__
            self.folder.storage.write(self.folder.path(_ERROR), msgspec.json.encode([name, str(error)]))
            raise


class RunStages(beam.PTransform[PBegin, PCollection[Any]]):
    """The stages of any job as a pipeline, which gives the manifest or summary of each output folder.

    Each stage is a step that plans it, and one that runs its chunks, with a `GroupByKey` before each. A worker plans by
    reading the receipts in the output folder, so a stage that is done, or is not needed, passes no chunks on.
    """

    def __init__(self, make_runs: Callable[[], Sequence[StagedJob]]) -> None:
        super().__init__()
        self._make_runs = make_runs
        self._staged: list[_Staged] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return RunStages, (tuple,)  # Beam pickles composites into the graph, where the job does not belong

    def expand(self, begin: PBegin) -> PCollection[Any]:
        adapt_to_dask(begin.pipeline, one_element_a_task=True)
        runs = self._make_runs()
        for run in runs:  # so that a wrong option, input or folder is told now, and not by a worker
            with suppress(Unfinished):
                Stages(run, may_write=False).reach_end()
        # Dask never has more partitions than a pipeline has at its start.
        slots = min(max(runs[0].input_bytes // _BYTES_FOR_EACH_SLOT, _FEWEST_SLOTS), _MOST_SLOTS)
        done: Any = begin | "Start" >> beam.Create([(0, b"")] * slots, reshuffle=False)
        for number, run in enumerate(runs):
            self._staged.append(staged := _Staged(run.folder, f"beam-{uuid.uuid4().hex}"))
            job, prefix = staged.save(run), f"Split{number}/" * (len(runs) > 1)
            for stage in range(1, run.most_stages + 1):
                ready = done | f"{prefix}Wait{stage}/{FEW_ELEMENTS}" >> beam.GroupByKey()
                chunks = ready | f"{prefix}Plan{stage}" >> beam.FlatMap(_plan, staged, job)
                dealt = chunks | f"{prefix}Deal{stage}/{FEW_ELEMENTS}" >> beam.GroupByKey()
                done = dealt | f"{prefix}Run{stage}" >> beam.ParDo(RunChunkFn(staged))
            ready = done | f"{prefix}Wait/{FEW_ELEMENTS}" >> beam.GroupByKey()
            done = ready | f"{prefix}Commit" >> beam.FlatMap(_commit, staged, job, type(run))
        records: PCollection[Any] = done | "Records" >> beam.MapTuple(_unpickled).with_output_types(Any)
        return records

    def error(self) -> TokenmillError | None:
        """After the pipeline has failed, the job's own error, if that was the cause."""
        for staged in self._staged:
            with suppress(MissingFileError):
                name, message = msgspec.json.decode(staged.folder.storage.read(staged.folder.path(_ERROR)))
                kinds = (errors.ConfigError, errors.ModelError, errors.InputError, errors.OutputError)
                return next((kind for kind in kinds if kind.__name__ == name), TokenmillError)(message)
        return None

    def withdraw(self) -> None:
        """Remove the job from its folder, so that workers which outlive the pipeline take no more chunks."""
        for staged in self._staged:
            with suppress(StorageError):
                for name in staged.folder.listing():
                    staged.folder.storage.remove(staged.folder.path(name))


class TokenizeFiles(RunStages):
    """The whole tokenize job as one transform, on any Beam runner. It gives the manifest of each output folder.

    It writes the same bytes as `tokenmill tokenize`, and either can resume what the other began. The workers need
    tokenmill, and must reach the input and the output with credentials from their own environment.

    Args:
        job: The inputs, the tokenizer, the output and any other option. The pipeline decides where it runs.

    >>> import tempfile, apache_beam as beam, tokenmill
    >>> job = tokenmill.TokenizeJob(
    ...     inputs="samples/corpus", tokenizer="samples/tokenizer.json", output=tempfile.mkdtemp()
    ... )
    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | TokenizeFiles(job) | beam.Map(lambda manifest: print(manifest.format))
    parquet
    """

    def __init__(self, job: TokenizeJob) -> None:
        super().__init__(functools.partial(tokenize_runs, _checked(job, TokenizeJob)))


class BuildVocabFromFiles(RunStages):
    """The whole `tokenmill vocab` job as one transform. It gives the summary.

    Args:
        job: The inputs, the tokenizer, the output and any other option.

    >>> import tempfile, apache_beam as beam, tokenmill
    >>> job = tokenmill.VocabJob(inputs="samples/corpus", tokenizer="whitespace", output=tempfile.mkdtemp())
    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | BuildVocabFromFiles(job) | beam.Map(lambda summary: print([file.name for file in summary.files]))
    ['counts.parquet', 'vocab.json']
    """

    def __init__(self, job: VocabJob) -> None:
        _checked(job, VocabJob)
        super().__init__(lambda: [CountingRun(job)])


class TrainTokenizerFromFiles(RunStages):
    """The whole `tokenmill train` job as one transform. It gives the summary.

    Args:
        job: The inputs, the algorithm, the output and any other option.

    >>> import tempfile, apache_beam as beam, tokenmill
    >>> job = tokenmill.TrainJob(inputs="samples/corpus", vocab_size=300, output=tempfile.mkdtemp())
    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | TrainTokenizerFromFiles(job) | beam.Map(lambda summary: print(summary.result.size))
    300
    """

    def __init__(self, job: TrainJob) -> None:
        _checked(job, TrainJob)
        super().__init__(lambda: [CountingRun(job)])


class CompareTokenizers(RunStages):
    """The whole `tokenmill count` job as one transform. It gives the `Comparison`.

    Args:
        job: The inputs, the tokenizers, and an output folder that the workers can reach.

    >>> import tempfile, apache_beam as beam, tokenmill
    >>> job = tokenmill.CountJob(inputs="samples/corpus", tokenizer="whitespace", output=tempfile.mkdtemp())
    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | CompareTokenizers(job) | beam.Map(lambda found: print(found.tokenizers[0].total.documents))
    30
    """

    def __init__(self, job: CountJob) -> None:
        if not _checked(job, CountJob).output:
            raise ConfigError("in a pipeline, a CountJob needs an output that all the workers can reach")
        super().__init__(lambda: [CountRun(job)])


def _checked(job: Any, kind: type[Job]) -> Any:
    if not isinstance(job, kind):
        raise ConfigError(f"expected a tokenmill.{kind.__name__}, not a {type(job).__name__}")
    if job.task is not None:
        raise ConfigError("`task` is for array jobs; in a pipeline, Beam shares out the work")
    return job


# Between steps go (0, b"") for "a chunk is done", and (0, a pickled record) for each folder that is committed.
def _plan(done: tuple[int, Iterable[bytes]], staged: _Staged, job: str) -> Iterator[tuple[int, bytes]]:
    yield from ((-1, record) for record in {b"", *done[1]})  # the next step runs even if no chunk does
    with staged.saving_errors():
        try:
            Stages(staged.load(job)).reach_end()
        except Unfinished as unfinished:
            left = sorted(unfinished.left, key=lambda chunk: -chunk.size)
            digest = staged.save((ChunkTask(unfinished.stage, staged.output), left))
            yield from ((index, digest.encode()) for index in range(len(left)))


class RunChunkFn(beam.DoFn):
    def __init__(self, staged: _Staged) -> None:
        self._staged = staged

    def process(self, dealt: tuple[int, Iterable[bytes]]) -> Iterator[tuple[int, bytes]]:
        index, values = dealt
        if index < 0:
            yield from ((0, value) for value in values)
            return
        if not self._staged.holds(digest := next(iter(values)).decode()):
            raise RuntimeError(f"{self._staged.folder} is not there: the job is over, or this worker cannot reach it")
        with self._staged.saving_errors():
            with _loading:
                task, chunks = _prepared(self._staged, digest)
            receipt, _ = task(chunks[index], _report if task.stage.reads_input else lambda *_: None)
        metrics.DOCUMENTS.inc(receipt.totals.records.tokenized)
        metrics.REJECTS.inc(receipt.totals.records.rejected)
        yield 0, b""


def _commit(done: tuple[int, Iterable[bytes]], staged: _Staged, job: str, kind: Any) -> Iterator[tuple[int, bytes]]:
    yield from ((0, record) for record in set(done[1]) if record)
    if not staged.holds(job):  # this step has run before
        yield 0, pickle.dumps(kind.load_record(staged.output))
        return

    with staged.saving_errors(), locked(staged.output.url, staged.output.storage):
        stages = Stages(staged.load(job), functools.partial(_run_here, folder=staged.output))
        stages.commit(ending := stages.reach_end())
        staged.output.clear_work()
    yield 0, pickle.dumps(ending.record)


def _run_here(stage: Stage[Any, Any], left: list[Planned[Any]], folder: OutputFolder) -> Any:
    """For a job that needs more stages than its graph has."""
    return [ChunkTask(stage, folder)(chunk, lambda *_: None) for chunk in left]


def _unpickled(_: int, record: bytes) -> Any:
    return pickle.loads(record)


@functools.lru_cache(maxsize=2)
def _prepared(staged: _Staged, digest: str) -> Any:
    """Once for each process, since some runners make a new DoFn for every element."""
    task, chunks = staged.load(digest)
    task.prepare()
    return task, chunks


def _report(input_bytes: int, tokens: int) -> None:
    metrics.BYTES.inc(input_bytes)
    metrics.TOKENS.inc(tokens)
