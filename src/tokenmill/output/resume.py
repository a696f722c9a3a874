"""Work out what is left to do in an output folder, from the plan and the receipts that earlier runs left there."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa

from tokenmill.errors import OutputError
from tokenmill.formats.reading.chunks import Chunk
from tokenmill.formats.reading.schema import Surveyed
from tokenmill.formats.writing.shards import ShardFile, checksum
from tokenmill.output import metadata
from tokenmill.output.manifest import MANIFEST, InputFile, Manifest, decode_schema, encode_schema
from tokenmill.output.metadata import META
from tokenmill.output.output_folder import PLAN, OutputFolder, absent, some
from tokenmill.output.receipts import RECEIPTS, Receipt, receipt_name
from tokenmill.output.settings import Settings
from tokenmill.storage.files import StoredFile, is_local

_START_AGAIN = "pass --overwrite to start again, or choose another --output"
_REQUESTS_AT_ONCE = 32


class Plan(metadata.Versioned, frozen=True):
    """Written before any shard. `arrivals` has the files of the first run, then those that each later run added."""

    settings: Settings
    arrivals: tuple[tuple[InputFile, ...], ...] = ()
    numbers: dict[str, int] = {}  # noqa: RUF012 - msgspec copies it
    """Each chunk's number, by its identity."""
    kept: str = ""
    """The schema of the kept columns, which can take a pass over the input to find."""


class Earlier:
    """What the folder held when its lock was taken. Making one refuses a folder that this job cannot carry on in."""

    def __init__(self, folder: OutputFolder, settings: Settings, overwrite: bool) -> None:
        self._folder, self._settings = folder, settings
        self._listing = folder.listing()
        folder.refuse_others_files(self._listing, overwrite)
        self._plan = Plan(metadata.FORMAT_VERSION, settings)
        self._receipts: dict[str, Receipt] = {}
        self._manifest: Manifest | None = None
        if not overwrite and any(name == MANIFEST or _is_receipt(name) for name in self._listing):
            self._load()

    def arrange(self, files: Sequence[StoredFile], shuffled: bool) -> list[list[StoredFile]]:
        """The files in groups, by the run that first saw them, so that new ones come last."""
        arrival = {file.name: run for run, arrived in enumerate(self._plan.arrivals) for file in arrived}
        self._refuse_lost_inputs(arrival.keys() - {file.name for file in files})
        groups: list[list[StoredFile]] = [[] for _ in range(len(self._plan.arrivals) + 1)]
        for file in files:
            groups[arrival.get(file.name, -1)].append(file)
        if shuffled and arrival and groups[-1]:
            new = some([file.name for file in groups[-1]])
            raise OutputError(f"{self._folder} is shuffled, so the new input {new} cannot be added; {_START_AGAIN}")
        return [group for group in groups if group]

    def changed(self, files: Sequence[StoredFile]) -> list[str]:
        """The names of the files that are not as the last run found them."""
        before = {file for arrived in self._plan.arrivals for file in arrived}
        names = {file.name for file in before}
        return [file.name for file in files if file.name in names and input_file(file) not in before]

    def surveyed(self, files: Sequence[StoredFile]) -> Surveyed:
        """What the last run found out about the kept columns, if all that it read is as it was."""
        before = {file for arrived in self._plan.arrivals for file in arrived}
        holds = self._plan.settings.limits == self._settings.limits and before <= set(map(input_file, files))
        if not (holds and self._plan.kept):
            return Surveyed()
        return Surveyed(list(decode_schema(self._plan.kept)), frozenset(file.name for file in before))

    def number(self, chunks: Iterable[Chunk]) -> list[Chunk]:
        """Number chunks in order. Each keeps the number it had where it can, so a removed file leaves a gap."""
        numbered: list[Chunk] = []
        for chunk in chunks:
            following = numbered[-1].number + 1 if numbered else 0
            numbered.append(chunk._replace(number=max(following, self._plan.numbers.get(chunk.identity, 0))))
        return numbered

    def finished(self, identity: str) -> Manifest | None:
        """The manifest, if it is this very job's and its files are all there."""
        manifest = self._manifest
        if manifest is None or manifest.identity != identity or absent(manifest.files, self._listing):
            return None
        same_limits = self._plan.settings.limits == self._settings.limits
        return manifest if same_limits or not manifest.rejects else None

    def reusable(self, keys: Iterable[str]) -> dict[str, Receipt]:
        """The receipts for those pieces of work that need not be done again."""
        receipts = (self._receipts[key] for key in keys if key in self._receipts)
        return {
            receipt.key: receipt
            for receipt in receipts
            if not absent(receipt.files, self._listing)
            and (not receipt.rejects or receipt.limits == self._settings.limits)
            and all(map(self._is_intact, receipt.spills))
        }

    def keys_under(self, identity: str) -> list[str]:
        return [key for key in self._receipts if key.startswith(identity)]

    def start(
        self,
        arrivals: Sequence[Sequence[StoredFile]],
        chunks: Sequence[Chunk],
        keep: Iterable[Receipt],
        columns: Sequence[pa.Field] = (),
    ) -> None:
        """Remove the manifest and all stale work, then record the new plan, with its kept `columns`."""
        kept = {name for receipt in keep for name in (receipt_name(receipt.key), *(f.name for f in receipt.files))}
        if PLAN not in self._listing:  # without a plan or a manifest, a crash would leave shards that no job owns
            metadata.save(self._folder.storage, self._folder.path(PLAN), self._plan)
        self._folder.clear(self._listing, kept)
        files = tuple(tuple(map(input_file, arrived)) for arrived in arrivals)
        numbers = {chunk.identity: chunk.number for chunk in reversed(chunks)}
        plan = Plan(
            metadata.FORMAT_VERSION,
            self._settings,
            files,
            numbers,
            encode_schema(pa.schema(columns)) if columns else "",
        )
        metadata.save(self._folder.storage, self._folder.path(PLAN), plan)

    def tidy(self, manifest: Manifest) -> None:
        """Remove what a run that was killed just after writing its manifest would have removed."""
        keep = {MANIFEST, *filter(_is_receipt, self._listing), *(file.name for file in manifest.files)}
        self._folder.clear([name for name in self._listing if name.startswith(META)], keep)

    def _load(self) -> None:
        folder = self._folder
        try:
            self._manifest = metadata.load(folder.storage, folder.path(MANIFEST), Manifest)
        except metadata.DamagedMetadataError:
            self._manifest = None  # the receipts hold all that it did
        try:
            plan = metadata.load(folder.storage, folder.path(PLAN), Plan)
        except metadata.DamagedMetadataError as error:
            raise OutputError(f"{error}; {_START_AGAIN}") from None
        if plan is None or not plan.arrivals:
            raise OutputError(f"{folder} holds shards that this command cannot add to; {_START_AGAIN}")
        if plan.settings.identity != self._settings.identity:
            changes = self._settings.changes_from(plan.settings)
            raise OutputError(f"{folder} holds the shards of a different job: {changes}; {_START_AGAIN}")
        self._plan = plan
        receipts = self._each(self._load_receipt, list(filter(_is_receipt, self._listing)))
        self._receipts = {receipt.key: receipt for receipt in receipts if receipt}

    def _is_intact(self, spill: ShardFile) -> bool:
        """After a power cut, a local file that was not flushed can have its full size and not its bytes."""
        if not is_local(self._folder.url):
            return True
        with self._folder.storage.open(self._folder.path(spill.name)) as file:
            return checksum(file) == spill.checksum

    def _load_receipt(self, name: str) -> Receipt | None:
        with suppress(metadata.DamagedMetadataError):
            return metadata.load(self._folder.storage, self._folder.path(name), Receipt)
        return None

    def _each(self, load: Callable[[str], Receipt | None], names: list[str]) -> list[Receipt | None]:
        if is_local(self._folder.url):
            return list(map(load, names))
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(load, names))

    def _refuse_lost_inputs(self, lost: set[str]) -> None:
        if self._manifest is None:
            lost &= {source.file for receipt in self._receipts.values() for source in receipt.sources}
        if lost:
            raise OutputError(
                f"{self._folder} holds rows from {some(sorted(lost))}, which is no longer among the inputs; "
                f"put it back (as an empty file, to drop its rows), or {_START_AGAIN}"
            )


def input_file(file: StoredFile) -> InputFile:
    return InputFile(file.name, file.size, file.version)


def _is_receipt(name: str) -> bool:
    return name.startswith(RECEIPTS) and name.endswith(".json")
