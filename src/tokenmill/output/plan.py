"""The plan of a tokenize job: its settings, and the order and numbers that earlier runs gave to its input."""

import glob
import os
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

import msgspec

from tokenmill.errors import OutputError
from tokenmill.output import metadata
from tokenmill.output.manifest import MANIFEST, InputFile, Manifest
from tokenmill.output.output_folder import PLAN, WORK, Listing, OutputFolder, absent, some
from tokenmill.output.settings import Settings
from tokenmill.storage.files import StoredFile, is_local

NEXT_PLAN = f"{WORK}/next/plan.json"
"""Where a plan waits for its job's commit, so that the output which it replaces stays whole until then."""

_START_AGAIN = "pass --overwrite to start again, or choose another --output"


class Allotment(msgspec.Struct, frozen=True):
    """The records that fill a token budget: `passes` over all of each source, and then a quota of each chunk."""

    identity: str
    passes: list[int]
    quotas: dict[str, tuple[int, int]]


class Plan(metadata.Versioned, frozen=True):
    """`arrivals` has the files of the first run, then those that each later run added."""

    settings: Settings
    arrivals: tuple[tuple[InputFile, ...], ...] = ()
    numbers: dict[str, int] = {}  # noqa: RUF012 - msgspec copies it
    """Each chunk's number, by its identity."""
    kept: str = ""
    """The schema of the kept columns, which can take a pass over the input to find."""
    places: dict[str, str] = {}  # noqa: RUF012
    """The path from the output folder to each local input and model, by which they are found again after a move."""
    date: str | None = None
    """The date that a chat template is given."""
    reads_outputs: bool = False
    """Whether the input files are the shards of earlier outputs."""
    budget: Allotment | None = None
    reads_documents: bool = False
    """False in a plan of release 0.2, which took indented JSON for lines."""

    @property
    def files(self) -> list[InputFile]:
        return [file for arrived in self.arrivals for file in arrived]

    def adds_to(self, earlier: "Plan") -> bool:
        """Whether it starts with all the inputs of `earlier`, in their order."""
        return [file.name for file in self.files[: len(earlier.files)]] == [file.name for file in earlier.files]

    def find(self, name: str, folder: OutputFolder) -> str:
        """Where an input or a model is now: beside the output as it was, if it is there, or else under its name."""
        path = os.path.normpath(folder.path(self.places[name])) if name in self.places and is_local(folder.url) else ""
        return path if os.path.exists(path) or glob.glob(path, recursive=True) else name


def load_plan(folder: OutputFolder, name: str = PLAN) -> Plan | None:
    try:
        return metadata.load(folder.storage, folder.path(name), Plan)
    except metadata.DamagedMetadataError as error:
        raise OutputError(f"{error}; {_START_AGAIN}") from None


def place_of(url: str, folder: OutputFolder) -> str | None:
    """The path from the output folder to a local file, where a JSON file can hold it."""
    if not (is_local(url) and is_local(folder.url) and (os.path.exists(url) or glob.glob(url, recursive=True))):
        return None
    return path if (path := os.path.relpath(url, folder.url)).isprintable() else None


@dataclass(frozen=True)
class EarlierRuns:
    """What earlier runs of the same job left in a folder."""

    folder: OutputFolder
    plan: Plan
    manifest: Manifest | None = None
    committed: Plan | None = None

    @classmethod
    def read(cls, folder: OutputFolder, listing: Listing, settings: Settings, has_work: bool) -> "EarlierRuns":
        """Raises `OutputError` if the folder belongs to another job. `has_work` says whether it holds receipts."""
        try:
            manifest = metadata.load(folder.storage, folder.path(MANIFEST), Manifest)
        except metadata.DamagedMetadataError:
            manifest = None  # the receipts hold all that it did
        committed = load_plan(folder) if MANIFEST in listing or has_work else None
        unfinished = load_plan(folder, NEXT_PLAN) if NEXT_PLAN in listing else None
        if (MANIFEST in listing or committed) and not (committed and committed.arrivals):
            raise OutputError(f"{folder} holds shards that this command cannot add to; {_START_AGAIN}")
        owner = committed or (unfinished if has_work else None)
        if owner and owner.settings.identity != settings.identity:
            changes = settings.changes_from(owner.settings)
            raise OutputError(f"{folder} holds the shards of a different job: {changes}; {_START_AGAIN}")
        if committed and unfinished and not unfinished.adds_to(committed):  # an overwrite that was given up
            unfinished = None
        same = [plan for plan in (unfinished, committed) if plan and plan.settings.identity == settings.identity]
        plan = same[0] if same and owner else Plan(metadata.FORMAT_VERSION, settings)
        return cls(folder, plan, manifest, committed)

    def recognise(self, files: Sequence[StoredFile]) -> list[StoredFile]:
        """The files, with their earlier names if they were moved together with the output."""
        if not (gone := {file.name for file in self.plan.files} - {file.name for file in files}):
            return list(files)
        names = {self.plan.find(name, self.folder): name for name in gone}
        return [file.known_as(names[file.url], file.version) if file.url in names else file for file in files]

    def refuse_lost_inputs(self, files: Sequence[StoredFile], with_rows: Set[str]) -> None:
        finished = self.manifest.inputs if self.manifest else ()
        # Unlike a file that was mended, an earlier stream is nowhere else.
        if {file for file in finished if is_stream_name(file.name)} - set(map(input_file, files)):
            raise OutputError(f"{self.folder} holds rows from other standard input; {_START_AGAIN}")
        with_rows = {file.name for file in finished} | with_rows
        if lost := sorted({file.name for file in self.plan.files} & with_rows - {file.name for file in files}):
            raise OutputError(
                f"{self.folder} holds rows from {some(lost)}, which is no longer among the inputs; "
                "put it back, or pass --drop-missing-inputs to drop its rows"
            )

    def arrange(self, files: Sequence[StoredFile], shuffled: bool) -> list[list[StoredFile]]:
        """The files in groups, by the run that first saw them, so that new ones come last."""
        arrival = {file.name: run for run, arrived in enumerate(self.plan.arrivals) for file in arrived}
        groups: list[list[StoredFile]] = [[] for _ in range(len(self.plan.arrivals) + 1)]
        for file in files:
            groups[arrival.get(file.name, -1)].append(file)
        if shuffled and arrival and groups[-1]:
            new = some([file.name for file in groups[-1]])
            raise OutputError(f"{self.folder} is shuffled, so the new input {new} cannot be added; {_START_AGAIN}")
        return [group for group in groups if group]

    def changed(self, files: Sequence[StoredFile]) -> list[str]:
        """The names of the files that are not as the last run found them."""
        before = set(self.plan.files)
        names = {file.name for file in before}
        return [file.name for file in files if file.name in names and input_file(file) not in before]

    def numbers(self, identities: Iterable[str]) -> list[int]:
        """Rising numbers for chunks. Each keeps the number it had where it can, so a removed file leaves a gap."""
        numbers: list[int] = []
        for identity in identities:
            numbers.append(max(numbers[-1] + 1 if numbers else 0, self.plan.numbers.get(identity, 0)))
        return numbers

    def finished(self, identity: str, limits: str, listing: Listing) -> Manifest | None:
        """The manifest, if it is this very job's and its files are all there."""
        manifest = self.manifest
        if manifest is None or manifest.identity != identity or absent(manifest.files, listing):
            return None
        return (
            manifest if not manifest.rejects or (self.committed and self.committed.settings.limits == limits) else None
        )


def is_stream_name(name: str) -> bool:
    """Whether this is the recorded name of standard input or of a pipe."""
    return name.startswith("<")


def input_file(file: StoredFile) -> InputFile:
    return InputFile(file.name, file.size, file.version)
