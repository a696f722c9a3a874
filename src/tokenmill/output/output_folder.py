"""An output folder: which of its files are tokenmill's, and the one commit that replaces them.

Every job and sink writes below `__meta__/work`, and deletes nothing while it works. Its commit then moves the finished
files into place and writes the manifest last.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, TypeVar

import msgspec

from tokenmill.errors import OutputError
from tokenmill.formats.writing.shards import SHARD_NAME, ShardFile, checksum
from tokenmill.output import metadata
from tokenmill.output.lock import LOCKS
from tokenmill.output.manifest import MANIFEST
from tokenmill.output.metadata import META
from tokenmill.storage.files import TEMPORARY_NAME, Storage, is_local, join
from tokenmill.storage.options import redact

T = TypeVar("T")
Listing = Mapping[str, int]
"""The size of each file in a folder, by its name there."""

PLAN = f"{META}/plan.json"
RECEIPTS = f"{META}/receipts/"
WORK = f"{META}/work"
COMMIT = f"{META}/commit.json"

_REQUESTS_AT_ONCE = 32
_NUMBERED = re.compile(rf"part-\d{{5}}-\d{{3}}\.[\w.]+|{META}/rejects/\d{{5}}\.jsonl")
# Receipts, and the working folders of release 0.2.
_DISPOSABLE = tuple(f"{META}/{name}/" for name in ("receipts", "shuffle", "runner", "pending", "counting"))


class Record(Protocol):
    """A manifest or a summary: the file whose presence says that an output is finished."""

    @property
    def all_files(self) -> list[ShardFile]: ...


class _ShardFiles(msgspec.Struct):
    files: tuple[ShardFile, ...]


class _Listed(metadata.Versioned, frozen=True):
    """The files that a manifest, a summary or an unfinished commit names."""

    files: tuple[ShardFile, ...] = ()
    shards: tuple[_ShardFiles, ...] = ()
    rejects: tuple[ShardFile, ...] = ()
    extras: tuple[ShardFile, ...] = ()

    @property
    def all(self) -> set[ShardFile]:
        return {*self.files, *(file for shard in self.shards for file in shard.files), *self.rejects, *self.extras}


@dataclass(frozen=True)
class OutputFolder:
    url: str
    storage: Storage

    def __str__(self) -> str:
        return redact(self.url)

    def path(self, name: str) -> str:
        return join(self.url, name)

    def below(self, name: str) -> "OutputFolder":
        return OutputFolder(self.path(name), self.storage)

    def holds(self, url: str) -> bool:
        """Whether the file is in this folder, by its name or through a link."""
        if url.startswith(f"{self.url}/"):
            return True
        return is_local(url) and os.path.isdir(self.url) and os.path.realpath(url).startswith(self._real_prefix)

    @cached_property
    def _real_prefix(self) -> str:
        return f"{os.path.realpath(self.url)}/"

    def listing(self) -> dict[str, int]:
        """Every file but the locks."""
        found = ((file.url[len(self.url) :].lstrip("/"), file.size) for file in self.storage.files(self.url))
        return {name: size for name, size in found if not name.startswith(f"{LOCKS}/")}

    def describe(self, name: str) -> ShardFile:
        """Read a file for its size and checksum."""
        with self.storage.open(self.path(name)) as file:
            digest = checksum(file)
            return ShardFile(name, file.tell(), digest)

    def each(self, request: Callable[[str], T], names: Sequence[str]) -> list[T]:
        """Make a request for each file; on remote storage, many at once."""
        if is_local(self.url):
            return list(map(request, names))
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            return list(threads.map(request, names))

    def refuse_a_file(self) -> None:
        if self.storage.info(self.url) is not None:
            raise OutputError(f"{self} is a file, but the output must be a folder")

    def refuse_others_files(self, listing: Listing, overwrite: bool) -> None:
        """A folder that no job has used must be empty, or with `overwrite` at least hold nothing like a shard."""
        if not listing:
            self.refuse_a_file()
        if listing.keys() & {PLAN, MANIFEST, COMMIT}:
            return
        if lookalikes := list(filter(SHARD_NAME.fullmatch, listing)):
            raise OutputError(
                f"{self} holds {some(lookalikes)}, with no record that tokenmill wrote there; "
                "move that away, or choose another folder"
            )
        has_begun = any(name.startswith(f"{WORK}/") for name in listing)
        others = [name for name in listing if not (is_hidden(name) or _is_disposable(name))]
        if others and not (overwrite or has_begun):
            raise OutputError(
                f"{self} already holds {some(others)}; choose an empty folder, "
                "or pass --overwrite to write beside what is there"
            )

    def committed(self, listing: Listing, record_name: str = MANIFEST) -> set[ShardFile]:
        """The files that earlier commits put in place. No other file is ever replaced or removed.

        Where a job's manifest is lost, or release 0.2 did not finish, they are known by name and have no checksum.
        """
        records = []
        for name in filter(listing.__contains__, (record_name, COMMIT)):
            with suppress(metadata.DamagedMetadataError):
                records.append(metadata.load(self.storage, self.path(name), _Listed))
        if not any(records) and listing.keys() & {PLAN, MANIFEST}:
            return {ShardFile(name, size, "") for name, size in listing.items() if _NUMBERED.fullmatch(name)}
        return {file for record in records if record for file in record.all}

    def commit(self, record: Record, sources: Mapping[str, str], record_name: str = MANIFEST) -> None:
        """Replace the folder's result with the one that `record`, a manifest or a summary, describes.

        `sources` says where each file is now, by the name that it is to have; a file that it leaves out is in place.
        It may also name files for `__meta__`, such as receipts. After a crash, the same call finishes the commit.
        """
        listing, files = self.listing(), set(record.all_files)
        earlier = self.committed(listing, record_name)
        moves = {name: source for name, source in sources.items() if source != name and source in listing}
        # A source that is gone counts only if an interrupted commit of this very file has moved it.
        lost = [
            file.name
            for file in files
            if listing.get(moves.get(file.name, file.name)) != file.size
            or (file.name not in moves and sources.get(file.name, file.name) != file.name and file not in earlier)
        ]
        if lost:
            raise OutputError(f"{self} is not complete: {some(sorted(lost))} is missing or altered")
        ours = {file.name for file in earlier}
        if taken := sorted(name for name in moves.keys() & listing.keys() - ours if not name.startswith(META)):
            raise OutputError(f"{self} holds {some(taken)}, which tokenmill did not write; move that away first")

        listed = tuple(sorted(earlier | files, key=lambda file: (file.name, file.checksum)))
        metadata.save(self.storage, self.path(COMMIT), _Listed(metadata.FORMAT_VERSION, listed))
        # The manifest goes first, then receipts, then shards, so that a crash leaves no record of a missing file.
        self.storage.remove(self.path(record_name))
        wanted = {*sources, *(file.name for file in files)}
        self._remove([name for name in listing if (_is_disposable(name) or name == PLAN) and name not in wanted])
        self._remove(sorted(ours.intersection(listing) - wanted))
        # The last move into each folder waits for the disk, on behalf of all before it.
        last, quick = (
            {*{name.rpartition("/")[0]: name for name in moves}.values()},
            replace(self.storage, durable=False),
        )
        self.each(
            lambda name: (self.storage if name in last else quick).move(self.path(moves[name]), self.path(name)),
            [*moves],
        )
        metadata.save(self.storage, self.path(record_name), record)
        self.clear_work()

    def clear_work(self) -> None:
        """Remove the working files, and the mark of a commit in progress."""
        if is_local(self.url):
            shutil.rmtree(self.path(WORK), ignore_errors=True)
            for name in (*_DISPOSABLE, f"{META}/rejects"):
                with suppress(OSError):
                    os.rmdir(self.path(name))
        else:
            self._remove([f"{WORK}/{name}" for name in self.below(WORK).listing()])
        self.storage.remove(self.path(COMMIT))

    def _remove(self, names: Sequence[str]) -> None:
        self.each(lambda name: self.storage.remove(self.path(name)), names)


def _is_disposable(name: str) -> bool:
    folder, _, file = name.rpartition("/")
    return name.startswith(_DISPOSABLE) or (folder in ("", META) and bool(TEMPORARY_NAME.fullmatch(file)))


def is_hidden(name: str) -> bool:
    return name.startswith(".")


def absent(files: Iterable[ShardFile], listing: Listing) -> list[str]:
    """The names of the files that are missing or have another size."""
    return [file.name for file in files if listing.get(file.name) != file.size]


def some(names: Sequence[str]) -> str:
    """A list of any length, in a few words."""
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"
