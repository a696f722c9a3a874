"""A job is stages in order, and a stage is chunks that can run anywhere, in any order, more than once.

A job's code reads as if it ran from top to bottom, calling `Stages.run` for each stage. That call returns at once for
a stage whose receipts are all in the output folder. So any process that can reach the folder finds what comes next by
running the job's code again, which is how a pool, a Beam pipeline and array tasks share one implementation.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import msgspec

from tokenmill.errors import OutputError
from tokenmill.formats.writing.shards import ShardFile
from tokenmill.output import metadata
from tokenmill.output.manifest import MANIFEST, Manifest
from tokenmill.output.output_folder import COMMIT, OutputFolder
from tokenmill.output.receipts import Receipt, Receipts, as_committed, work_folder
from tokenmill.runners.progress import Report
from tokenmill.storage.files import Storage, is_local

Inputs = TypeVar("Inputs")
Item = TypeVar("Item")


class Planned(NamedTuple, Generic[Item]):
    """A chunk to run. `key` changes whenever its result would, and it reads `needs` from earlier stages."""

    key: str
    size: int
    item: Item
    needs: Sequence[ShardFile] = ()


class Workspace(NamedTuple):
    """Where one chunk writes. Files that only a later stage reads go through `scratch`, which may skip the flush."""

    folder: OutputFolder
    scratch: Storage


class Stage(ABC, Generic[Inputs, Item]):
    """One pass of a job. It is pickled once for each worker, so it holds settings and not the list of its chunks."""

    label: ClassVar[str]
    reads_input: ClassVar[bool] = False
    """Whether this is the pass whose bytes and tokens are the job's own, for a runner's metrics."""

    @abstractmethod
    def plan(self, inputs: Inputs) -> list[Planned[Item]]:
        """The chunks, which depend on `inputs` alone and never on the workers."""

    @abstractmethod
    def run(self, item: Item, workspace: Workspace, report: Report) -> Receipt:
        """Do one chunk, and name its files from `workspace.folder`. A repeat must write the same bytes."""

    def prepare(self) -> None:
        """Load what every chunk needs, so that workers forked afterwards share it."""


@dataclass(frozen=True)
class ChunkTask:
    """What a runner calls for each chunk of a stage: run it, and save its receipt."""

    stage: Stage[Any, Any]
    folder: OutputFolder
    flush: bool = True

    def prepare(self) -> None:
        self.stage.prepare()

    def __call__(self, chunk: Planned[Any], report: Report) -> tuple[Receipt, bool]:
        """The receipt, and whether its files were flushed."""
        flush = self.flush or not is_local(self.folder.url)
        workspace = Workspace(self.folder.below(work_folder(chunk.key)), replace(self.folder.storage, durable=flush))
        receipt = msgspec.structs.replace(self.stage.run(chunk.item, workspace, report), key=chunk.key)
        receipt = msgspec.structs.replace(receipt, result=msgspec.json.decode(msgspec.json.encode(receipt.result)))
        receipt.save(self.folder, flush := flush or not receipt.spills)
        return receipt, flush


class Unfinished(Exception):
    """Raised through a job's code at the first stage that has chunks `left`, when nobody is there to run them."""

    def __init__(self, stage: Stage[Any, Any], chunks: list[Planned[Any]], left: list[Planned[Any]]) -> None:
        super().__init__(stage.label)
        self.stage, self.chunks, self.left = stage, chunks, left


class _FilesLost(Exception):
    """An earlier stage has chunks to do again, so the job's code starts over."""


class Ending(NamedTuple):
    """What a job's stages lead to: its manifest or summary and, unless the folder is finished already, what to commit.

    `files` are named by where they are now. `others` are more to keep, such as receipts, as for `OutputFolder.commit`.
    """

    record: Any
    files: Sequence[ShardFile] | None = None
    others: Mapping[str, str] = {}


class StagedJob(ABC):
    """The work on one output folder. Making one checks the options, the inputs and the models, and writes nothing."""

    folder: OutputFolder
    overwrite: bool
    identity: str
    """A digest of the models and of the options that shape the output."""
    limits: str
    """A digest of the options that decide which records are rejected."""
    record_name: ClassVar[str] = MANIFEST
    record_type: ClassVar[type] = Manifest

    @property
    @abstractmethod
    def most_stages(self) -> int:
        """How many stages a Beam graph provides for. Any beyond them run on one worker."""

    @property
    @abstractmethod
    def input_bytes(self) -> int: ...

    @abstractmethod
    def run_stages(self, stages: "Stages") -> Ending:
        """Check the folder, and call `stages.run` for each stage in turn."""

    @classmethod
    def load_record(cls, folder: OutputFolder) -> Any:
        """The manifest or summary of a finished folder."""
        if (record := metadata.load(folder.storage, folder.path(cls.record_name), cls.record_type)) is None:
            raise OutputError(f"{folder} is not complete: the pipeline ended without writing {cls.record_name}")
        return record

    def committed(self) -> None:  # noqa: B027
        """Called once the folder is finished."""


Execute = Callable[[Stage[Any, Any], list[Planned[Any]]], Iterable[tuple[Receipt, bool]]]


@dataclass
class Stages:
    """Takes a job through its stages. With no `execute`, it stops at the first that is not done."""

    job: StagedJob
    execute: Execute | None = None
    note: Callable[[str], None] = lambda message: None
    may_write: bool = True
    done_now: list[tuple[Stage[Any, Any], Planned[Any]]] = field(default_factory=list)
    _noted: set[str] = field(default_factory=set)

    @cached_property
    def listing(self) -> dict[str, int]:
        """The folder as it was found."""
        return self.job.folder.listing()

    @cached_property
    def receipts(self) -> Receipts:
        return Receipts(self.job.folder, self.listing, self.job.limits, self.job.overwrite)

    def note_once(self, message: str) -> None:
        if message not in self._noted:
            self._noted.add(message)
            self.note(message)

    def run(self, stage: Stage[Inputs, Any], inputs: Inputs) -> list[Receipt]:
        """The receipts of the stage's chunks, in order, with their files named by where they are now."""
        chunks = stage.plan(inputs)
        if left := [chunk for chunk in chunks if chunk.key not in self.receipts]:
            self.require(file for needs in {id(chunk.needs): chunk.needs for chunk in left}.values() for file in needs)
            if self.execute is None:
                raise Unfinished(stage, chunks, left)
            for receipt, flushed in self.execute(stage, left):
                self.receipts.add(receipt, flushed)
            self.done_now += [(stage, chunk) for chunk in left]
        return [self.receipts[chunk.key] for chunk in chunks]

    def require(self, files: Iterable[ShardFile]) -> None:
        """Go back to do again any chunk whose file is among these and is gone."""
        if self.receipts.forget_makers_of_lost(files):
            raise _FilesLost

    def reach_end(self) -> Ending:
        while True:
            try:
                ending = self.job.run_stages(self)
                if ending.files:
                    self.require(ending.files)
            except _FilesLost:
                continue
            return ending

    def commit(self, ending: Ending) -> None:
        """The caller holds the folder's lock."""
        folder, record = self.job.folder, ending.record
        if ending.files is not None:
            sources = {
                final.name: file.name for final, file in zip(as_committed(ending.files), ending.files, strict=True)
            }
            folder.commit(record, {**ending.others, **sources}, self.job.record_name)
        elif COMMIT in self.listing:  # a run was killed just after it wrote the manifest
            folder.clear_work()
        self.job.committed()
