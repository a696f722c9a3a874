"""The vocab and train jobs: count each chunk, merge by partition, and write the result."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import msgspec

import tokenmill
from tokenmill.config import TrainJob, VocabJob
from tokenmill.counting.count_file import common_origin, list_count_files
from tokenmill.counting.count_work import AllCounts, CountChunk, Counted, LoadCounts, MergePartitions
from tokenmill.counting.counters import Counter, TokenCounter
from tokenmill.counting.folder import check_result_folder
from tokenmill.counting.results import WriteModel, WriteVocab
from tokenmill.counting.summary import SUMMARY, ModelFigures, Summary, VocabFigures
from tokenmill.counting.workspace import Spill, Workspace, partition_groups
from tokenmill.errors import InputError
from tokenmill.formats.reading.chunks import Chunk
from tokenmill.formats.reading.listing import list_inputs
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import plan_files
from tokenmill.formats.writing.shards import ShardFile
from tokenmill.jobs import stage as staging
from tokenmill.jobs.checks import check_rejected, refuse_inputs_inside
from tokenmill.jobs.stage import Ending, Planned, Stage, StagedJob, Stages
from tokenmill.output import metadata
from tokenmill.output.manifest import Totals
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.plan import input_file
from tokenmill.output.receipts import Receipt, as_committed
from tokenmill.output.settings import Settings, recorded_options
from tokenmill.runners.progress import Report
from tokenmill.storage.files import Storage, StoredFile, absolute
from tokenmill.tokenizers.options import make_tokenizer

# Counts with up to this footprint are merged in the last stage, since a stage of their own would take longer.
_WORTH_A_STAGE = 64 << 20


class CountingRun(StagedJob):
    record_name, record_type, most_stages = SUMMARY, Summary, 3

    def __init__(self, job: VocabJob | TrainJob) -> None:
        self._job, self.overwrite = job, job.overwrite
        storage = Storage(job.storage_option)
        self.folder = folder = OutputFolder(absolute(job.output), storage)
        self._space = Workspace(storage, "", job.count_bytes, job.document_frequency)
        counter: Counter | None = None
        if isinstance(job, TrainJob):
            from tokenmill.counting.training.cutting import WordCounter

            counter = WordCounter(job)
        elif job.tokenizer or not job.from_counts:
            counter = TokenCounter(make_tokenizer(job))

        self.count: CountChunk | None = None
        self.chunks: list[Chunk] = []
        if job.from_counts:
            self.files = list_count_files(job.inputs, storage)
            self.origin = common_origin(
                storage, self.files, job.document_frequency, counter.origin if counter else None
            )
        else:
            assert counter is not None
            self.files, self.origin = list_inputs(job.inputs, storage, output=folder.url), counter.origin
            refuse_inputs_inside(folder, self.files)
            reading, self.chunks = plan_files(self.files, job, binary=counter.binary)
            self.count = CountChunk(replace(reading, options=_read_options(job)), counter)

        settings = Settings.of(job, self.origin.fingerprint)
        self.limits = settings.limits
        inputs = tuple(map(input_file, self.files))
        self.identity = metadata.digest(type(job).__name__, settings.identity, settings.limits, inputs)
        self._write: WriteModel | WriteVocab
        if isinstance(job, TrainJob):
            self._write = WriteModel(job, job.save_counts, self.origin)
        else:
            self._write = WriteVocab(job, job.vocab_txt, self.origin)

    @property
    def input_bytes(self) -> int:
        return sum(file.size for file in self.files)

    def run_stages(self, stages: Stages) -> Ending:
        job, folder = self._job, self.folder
        if finished := check_result_folder(folder, stages.listing, self.identity, self._write.names, job.overwrite):
            return Ending(finished)
        # Counts do not depend on what is made of them, so a run with corrected options reuses them.
        counting = metadata.digest(
            Settings.of(_read_options(job), self.origin.fingerprint).identity, job.document_frequency
        )
        receipts = counted = stages.run(
            _Count(self.count, self._space, counting, self.limits), self.chunks or self.files
        )
        records = sum((receipt.totals for receipt in counted), Totals()).records
        rejects = [file for receipt in counted for file in receipt.rejects]
        check_rejected(folder, records, job, rejects)
        if (tokens := sum(int(receipt.result["tokens"]) for receipt in counted)) >= 2**63:
            raise InputError(f"the counts add up to {tokens:,}, which is more than 64 bits hold")

        spills, memory = _spills(folder, counted), min(self._space.memory, _WORTH_A_STAGE)
        if merged := len(spills) > 1 and sum(spill.footprint for spill in spills) > memory:
            receipts = stages.run(
                _Merge(self._space, spills, self.identity), (partition_groups(spills, memory), counted)
            )
        last = _Train if isinstance(job, TrainJob) else _Write
        counts = AllCounts(self._space, _spills(folder, receipts), merged, tokens)
        [written] = stages.run(last(self._write, counts, self.identity), receipts)
        summary = Summary(
            metadata.FORMAT_VERSION,
            tokenmill_version=tokenmill.__version__,
            identity=self.identity,
            counted=self.origin.name,
            options=recorded_options(job),
            records=records,
            tokens=tokens,
            result=msgspec.convert(written.result, VocabFigures | ModelFigures),
            files=as_committed(written.others),
            rejects=as_committed(rejects),
            inputs=tuple(map(input_file, self.files)),
        )
        return Ending(summary, [*written.others, *rejects])


def _read_options(job: VocabJob | TrainJob) -> ReadOptions:
    return ReadOptions(**{field.name: getattr(job, field.name) for field in fields(ReadOptions)})


def _receipt(workspace: staging.Workspace, spills: Sequence[Spill], tokens: int = 0) -> Receipt:
    sizes = workspace.folder.listing()
    files = [ShardFile(name := spill.url.rpartition("/")[2], sizes[name], "") for spill in spills]
    return Receipt(
        others=tuple(files), result={"footprints": [spill.footprint for spill in spills], "tokens": str(tokens)}
    )


def _spills(folder: OutputFolder, receipts: Sequence[Receipt]) -> list[Spill]:
    pairs = (pair for receipt in receipts for pair in zip(receipt.others, receipt.result["footprints"], strict=True))
    return [Spill(folder.path(file.name), footprint) for file, footprint in pairs]


def _needs(receipts: Sequence[Receipt]) -> list[ShardFile]:
    return [file for receipt in receipts for file in receipt.others]


@dataclass(frozen=True)
class _Count(Stage[Sequence[Chunk | StoredFile], Any]):
    """Counts chunks of text or, with no `count`, loads files of earlier counts."""

    label, reads_input = "Counting", True

    count: CountChunk | None
    space: Workspace
    identity: str
    limits: str

    def plan(self, inputs: Sequence[Chunk | StoredFile]) -> list[Planned[Any]]:
        identities = [(one.number, one.identity) if isinstance(one, Chunk) else input_file(one) for one in inputs]
        keys = [f"count-{metadata.digest(self.identity, identity)}" for identity in identities]
        return [Planned(key, one.size, one) for key, one in zip(keys, inputs, strict=True)]

    def prepare(self) -> None:
        if self.count:
            self.count.prepare(self.space)

    def run(self, item: Any, workspace: staging.Workspace, report: Report) -> Receipt:
        space = replace(self.space, folder=workspace.folder.url)
        counted: Counted = self.count(item, space, report) if self.count else LoadCounts(space)(item, report)
        receipt = _receipt(workspace, counted.spills, counted.tokens)
        return msgspec.structs.replace(
            receipt, limits=self.limits, totals=Totals(0, counted.records), rejects=counted.rejects
        )


@dataclass(frozen=True)
class _Merge(Stage[tuple[Sequence[range], Sequence[Receipt]], range]):
    label = "Merging"

    space: Workspace
    spills: list[Spill]
    identity: str

    def plan(self, inputs: tuple[Sequence[range], Sequence[Receipt]]) -> list[Planned[range]]:
        needs = _needs(inputs[1])
        return [Planned(f"merge-{self.identity}-{part.start}-{part.stop}", 0, part, needs) for part in inputs[0]]

    def run(self, item: range, workspace: staging.Workspace, report: Report) -> Receipt:
        merge = MergePartitions(replace(self.space, folder=workspace.folder.url), self.spills)
        return _receipt(workspace, [merge(item, report)])


@dataclass(frozen=True)
class _Write(Stage[Sequence[Receipt], None]):
    label = "Writing"

    write: WriteModel | WriteVocab
    counts: AllCounts
    identity: str

    def plan(self, inputs: Sequence[Receipt]) -> list[Planned[None]]:
        return [Planned(f"write-{self.identity}", 0, None, _needs(inputs))]

    def run(self, item: None, workspace: staging.Workspace, report: Report) -> Receipt:
        counts = replace(self.counts, space=replace(self.counts.space, folder=workspace.folder.url))
        figures = self.write(counts, workspace.folder)
        return Receipt(others=tuple(map(workspace.folder.describe, self.write.names)), result=figures)


class _Train(_Write):
    label = "Training"
