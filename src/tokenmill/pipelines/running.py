"""Take a job through its stages, in the way that its options ask for."""

import glob
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenmill.errors import ConfigError, TokenmillError
from tokenmill.job import Job
from tokenmill.kernels.first_run import small_job
from tokenmill.run_options import LOCAL
from tokenmill.runners import startup
from tokenmill.runners.pool import SMALL_JOB_BYTES, Pool
from tokenmill.runners.progress import Progress, announce_compiling
from tokenmill.storage.standard_input import is_stream

if TYPE_CHECKING:
    from tokenmill.jobs.stage import Planned, Stage, StagedJob


_USUAL_MODULES = [
    "tokenmill.jobs.tokenize_stages",
    "tokenmill.engine.core",
    "tokenmill.formats.reading.json_scan",
    "tokenmill.formats.writing.parquet_shards",
    "tokenmill.formats.writing.parquet_pages",
]


class Ran(NamedTuple):
    """What one run did in one output folder. `record` is its manifest or summary, and None from an array task."""

    record: Any
    chunks: Sequence[tuple["Stage[Any, Any]", "Planned[Any]"]]


def run_job(job: Job, make_runs: Callable[[], Sequence["StagedJob"]], progress: Progress | None) -> list[Ran]:
    """`make_runs` imports the job's code and loads its models, and is called while the workers are starting."""
    progress = progress or Progress()
    if (job.task or job.runner != LOCAL) and any(map(is_stream, job.all_inputs)):
        raise ConfigError("standard input reaches one process only, so it cannot be used with --task or --runner")
    is_large = _may_be_large(job.all_inputs)
    with Pool(job.local_workers, progress) as pool, nullcontext() if is_large else small_job():
        if job.runner == LOCAL and is_large:
            pool.start(_USUAL_MODULES)
            # The engine's core is the same for every model, and a worker starts on the model's own kernels.
            files = ["jsonl", *{getattr(job, "format", "")} & {"parquet", "tfrecord"}]
            pool.when_compiling("tokenmill.pipelines.warm", [["engine"], files])
        startup.preload()
        with announce_compiling(pool.compiling):
            if job.runner != LOCAL:
                return _on_beam(job, make_runs(), progress)
            if job.task:
                return [_one_task(job, run, pool, progress) for run in make_runs()]
            return _in_pool(make_runs(), pool, progress)


def _in_pool(runs: Sequence["StagedJob"], pool: Pool, progress: Progress) -> list[Ran]:
    """No split is committed until all are ready, so that a failure never leaves a new one beside an old one."""
    from tokenmill.jobs.stage import ChunkTask, Stages
    from tokenmill.output.lock import locked

    def execute(run: "StagedJob", stage: "Stage[Any, Any]", left: list["Planned[Any]"]) -> Any:
        task = ChunkTask(stage, run.folder, flush=False)
        return pool.map(task, left, sizes=[chunk.size for chunk in left], label=stage.label)

    with ExitStack() as held:
        ready = []
        for run in runs:
            run.folder.refuse_a_file()
            check_lock = held.enter_context(locked(run.folder.url, run.folder.storage))
            stages = Stages(run, partial(execute, run), progress.note)
            ready.append((stages, stages.reach_end(), check_lock))
        for stages, ending, check_lock in ready:
            check_lock()
            stages.commit(ending)
    return [Ran(ending.record, stages.done_now) for stages, ending, _ in ready]


def _one_task(job: Job, run: "StagedJob", pool: Pool, progress: Progress) -> Ran:
    """A task takes no lock: it only adds files below `__meta__/work`, under keys that say what they hold."""
    from tokenmill.jobs.stage import ChunkTask, Stages, Unfinished

    try:
        Stages(run, note=progress.note).reach_end()
    except Unfinished as unfinished:
        # Shares are dealt from all the chunks, done or not, so that tasks agree whenever they start.
        number, count = job.share
        dealt = {chunk.key for chunk in sorted(unfinished.chunks, key=lambda chunk: -chunk.size)[number::count]}
        stage, mine = unfinished.stage, [chunk for chunk in unfinished.left if chunk.key in dealt]
        pool.map(ChunkTask(stage, run.folder), mine, sizes=[chunk.size for chunk in mine], label=stage.label)
        return Ran(None, [(stage, chunk) for chunk in mine])
    return Ran(None, [])


def _on_beam(job: Job, runs: Sequence["StagedJob"], progress: Progress) -> list[Ran]:
    from tokenmill.jobs.stage import Stages, Unfinished
    from tokenmill.runners.engines import Engine, unknown_options
    from tokenmill.transforms.jobs import RunStages

    with closing(Engine(job)) as engine:
        for name in unknown_options(job.beam_options):
            progress.note(f"Beam's Python SDK has no option --{name}; it is ignored unless the runner knows it")
        left: list[Any] = []
        finished = []
        for run in runs:
            try:
                finished.append(Stages(run, note=progress.note, may_write=False).reach_end().files is None)
                left.append([])
            except Unfinished as unfinished:
                finished.append(False)
                left.append([(unfinished.stage, chunk) for chunk in unfinished.left])
        if not all(finished):  # a job with nothing to do needs no engine
            transform = RunStages(lambda: runs)
            progress.start(f"Running on {job.runner}", 0)
            try:
                engine.run(transform)
            except TokenmillError as error:
                raise transform.error() or error from None
            except Exception as error:
                raise transform.error() or TokenmillError(f"the {job.runner} runner failed: {error}") from None
            finally:
                progress.finish()
                transform.withdraw()
    return [Ran(run.load_record(run.folder), chunks) for run, chunks in zip(runs, left, strict=True)]


def _may_be_large(inputs: Sequence[str]) -> bool:
    """A quick guess, made before anything is imported. A pool that was not started early starts when it is needed."""
    size = 0
    for name in inputs:
        if ("://" in name and not name.startswith("memory:")) or is_stream(name):  # memory is this process's own
            return True
        for path in glob.iglob(name, recursive=True):
            below = (os.path.join(folder, file) for folder, _, files in os.walk(path) for file in files)
            for file in below if os.path.isdir(path) else [path]:
                with suppress(OSError):
                    if (size := size + os.path.getsize(file)) > SMALL_JOB_BYTES:
                        return True
    return False
