"""One run of the vocab or train job: count each chunk, merge by partition, and write the result."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import tokenmill
from tokenmill.config import TrainJob, VocabJob
from tokenmill.counting.count_file import common_origin, list_count_files
from tokenmill.counting.count_work import AllCounts, CountChunk, Counted, LoadCounts, MergePartitions
from tokenmill.counting.counters import Counter, TokenCounter
from tokenmill.counting.folder import WORK, ResultFolder
from tokenmill.counting.results import WriteModel, WriteVocab
from tokenmill.counting.summary import Summary
from tokenmill.counting.workspace import Workspace, partition_groups
from tokenmill.errors import ConfigError, InputError
from tokenmill.formats.reading.chunks import Chunk
from tokenmill.formats.reading.listing import list_inputs
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import plan_files
from tokenmill.jobs.checks import check_rejected, refuse_inputs_inside
from tokenmill.output import metadata
from tokenmill.output.lock import locked
from tokenmill.output.manifest import RecordCounts
from tokenmill.output.resume import input_file
from tokenmill.output.settings import Settings, recorded_options
from tokenmill.runners.runner import Runner
from tokenmill.storage.files import Storage, StoredFile, absolute
from tokenmill.tokenizers.options import make_tokenizer

# Counts with up to this footprint are merged in the last task, since a step of their own would take longer.
_WORTH_A_STEP = 64 << 20


class CountingRun:
    """Making one checks the options, the inputs and the tokenizer, and writes nothing."""

    def __init__(self, job: VocabJob | TrainJob) -> None:
        self._job = job
        storage = Storage(job.storage_option)
        self._folder = folder = ResultFolder(absolute(job.output), storage)
        self._space = Workspace(storage, folder.path(WORK), job.count_bytes, job.document_frequency)
        counter: Counter | None = None
        if isinstance(job, TrainJob):
            from tokenmill.counting.training.cutting import WordCounter

            counter = WordCounter(job)
        elif job.tokenizer or not job.from_counts:
            counter = TokenCounter(make_tokenizer(job))

        self._count: CountChunk | None = None
        self._chunks: list[Chunk] = []
        if job.from_counts:
            self._files = list_count_files(job.inputs, storage)
            expected = counter.origin if counter else None
            self._origin = common_origin(storage, self._files, job.document_frequency, expected)
        else:
            assert counter is not None
            self._files, self._origin = list_inputs(job.inputs, storage, output=folder.url), counter.origin
            refuse_inputs_inside(folder, self._files)
            reading, self._chunks = plan_files(self._files, job, binary=counter.binary)
            how_read = ReadOptions(**{field.name: getattr(job, field.name) for field in fields(ReadOptions)})
            identity = metadata.digest(Settings.of(how_read, self._origin.fingerprint).identity, job.document_frequency)
            self._count = CountChunk(replace(reading, options=how_read), counter, self._space, folder.url, identity)

        self._write: WriteModel | WriteVocab
        if isinstance(job, TrainJob):
            self._write = WriteModel(job, job.save_counts, self._origin, folder)
        else:
            self._write = WriteVocab(job, job.vocab_txt, self._origin, folder)

    def preview(self) -> tuple[Sequence[StoredFile], str, CountChunk | None, list[Chunk], list[Chunk]]:
        """The files, what is counted, the task unless from counts, all the chunks and those that `run` would do."""
        finished = self._folder.check(self._identity(), self._write.names, self._job.overwrite)
        done = self._receipts()
        left = [] if finished else [chunk for chunk in self._chunks if chunk.number not in done]
        return self._files, self._origin.name, self._count, self._chunks, left

    def _identity(self) -> str:
        inputs, settings = tuple(map(input_file, self._files)), Settings.of(self._job, self._origin.fingerprint)
        return metadata.digest(type(self._job).__name__, settings.identity, settings.limits, inputs)

    def run(self, runner: Runner) -> Summary:
        job, folder, identity = self._job, self._folder, self._identity()
        if finished := folder.check(identity, self._write.names, job.overwrite):  # before the lock makes the folder
            return finished
        with locked(folder.url, folder.storage) as check_lock:
            folder.check(identity, self._write.names, job.overwrite)
            receipts = self._count_all(runner)
            records = sum((receipt.records for receipt in receipts), RecordCounts())
            check_rejected(folder, records, job)
            counts = self._merge(runner, receipts)
            check_lock()
            try:
                label = "Training" if isinstance(job, TrainJob) else "Writing"
                result: Any = runner.map(self._write, [counts], sizes=[0], label=label, scratch=folder)[0]
            except (ConfigError, InputError):
                folder.clear_work_if_small()
                raise
            summary = Summary(
                metadata.FORMAT_VERSION,
                tokenmill_version=tokenmill.__version__,
                identity=identity,
                counted=self._origin.name,
                options=recorded_options(job),
                records=records,
                tokens=counts.tokens,
                result=result,
                files=tuple(map(folder.describe, self._write.names)),
                rejects=tuple(file for receipt in receipts for file in receipt.rejects),
                inputs=tuple(map(input_file, self._files)),
            )
            folder.complete(summary)
            return summary

    def _receipts(self) -> dict[int, Counted]:
        """Those that an unfinished run left, by chunk."""
        if (task := self._count) is None:
            return {}
        storage = self._folder.storage
        present = {file.url for file in storage.files(self._space.folder)}
        done = {}
        for chunk in self._chunks:
            receipt = metadata.load(storage, url, Counted) if (url := task.receipt_url(chunk)) in present else None
            if receipt and all(spill.url in present for spill in receipt.spills):
                done[chunk.number] = receipt
        return done

    def _count_all(self, runner: Runner) -> list[Counted]:
        scratch = self._folder
        if (task := self._count) is None:
            sizes = [file.size for file in self._files]
            return runner.map(LoadCounts(self._space), self._files, sizes=sizes, label="Reading", scratch=scratch)
        done = self._receipts()
        left = [chunk for chunk in self._chunks if chunk.number not in done]
        sizes = [chunk.size for chunk in left]
        return [*done.values(), *runner.map(task, left, sizes=sizes, label="Counting", scratch=scratch)]

    def _merge(self, runner: Runner, receipts: list[Counted]) -> AllCounts:
        spills = [spill for receipt in receipts for spill in receipt.spills]
        tokens = sum(receipt.tokens for receipt in receipts)
        if tokens >= 2**63:
            raise InputError(f"the counts add up to {tokens:,}, which is more than 64 bits hold")
        memory = min(self._space.memory, _WORTH_A_STEP)
        if len(spills) <= 1 or sum(spill.footprint for spill in spills) <= memory:
            return AllCounts(self._space, spills, False, tokens)
        groups, task = partition_groups(spills, memory), MergePartitions(self._space, spills)
        merged = runner.map(task, groups, sizes=[0] * len(groups), label="Merging", scratch=self._folder)
        return AllCounts(self._space, merged, True, tokens)
