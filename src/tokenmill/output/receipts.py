"""Receipts, which are how a job resumes: one is written after all the files of a chunk, and marks that chunk done."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from tokenmill.errors import OutputError
from tokenmill.formats.writing.shards import Shard, ShardFile
from tokenmill.output import metadata
from tokenmill.output.manifest import InputRange, Totals
from tokenmill.output.output_folder import COMMIT, RECEIPTS, WORK, Listing, OutputFolder, some

_UNFLUSHED = ".unflushed"


class Receipt(msgspec.Struct, frozen=True):
    """What one chunk of a stage made. Files are named as they will be in the output folder."""

    format_version: int = metadata.FORMAT_VERSION
    key: str = ""
    """A digest of all that went into the chunk. Work with another key is done again."""
    limits: str = ""
    """A digest of the options that only decide which records are rejected."""
    sources: tuple[InputRange, ...] = ()
    totals: Totals = Totals()
    path_used: str = ""
    shards: tuple[Shard, ...] = ()
    rejects: tuple[ShardFile, ...] = ()
    spills: tuple[ShardFile, ...] = ()
    """Files for a later stage to read."""
    others: tuple[ShardFile, ...] = ()
    result: Any = None
    """A small value of the stage's own, in JSON's types."""

    @property
    def files(self) -> list[ShardFile]:
        return [*(file for shard in self.shards for file in shard.files), *self.rejects, *self.spills, *self.others]

    def save(self, folder: OutputFolder, flushed: bool) -> None:
        """If its files were not `flushed` to the disk, a later run checks their bytes before it uses them."""
        name = _saved_name(self.key, flushed)
        # A receipt that is lost or damaged only has its work done again.
        metadata.save(replace(folder.storage, durable=False), folder.path(name), self)


def work_folder(key: str) -> str:
    """Where the chunk with this key writes, named from the output folder."""
    return f"{WORK}/{key}"


def final_name(name: str) -> str:
    """The name that a file in a chunk's work folder gets when it is committed."""
    return name.split("/", 3)[3] if name.startswith(f"{WORK}/") else name


def as_committed(files: Iterable[ShardFile]) -> tuple[ShardFile, ...]:
    return tuple(replace(file, name=final_name(file.name)) for file in files)


class Receipts:
    """The receipts in an output folder. In those that it gives out, each file is named by where it is now.

    A receipt outlives its files, since spills and small shards are removed once a later stage has used them. Its chunk
    is done again only when such a file is needed again.
    """

    def __init__(self, folder: OutputFolder, listing: Listing, limits: str, overwrite: bool) -> None:
        self._folder, self._listing = folder, dict(listing)
        self._committed = folder.committed(listing)
        # With `overwrite`, only the work of an unfinished run counts.
        places = (f"{WORK}/",) if overwrite and COMMIT not in listing else (RECEIPTS, f"{WORK}/")
        names = [name for place in places for name in listing if _is_receipt(name, place)]
        loaded = [
            (name, receipt) for name, receipt in zip(names, folder.each(self._load, names), strict=True) if receipt
        ]
        self.input_files = {source.file for _, receipt in loaded for source in receipt.sources}
        """The inputs that have rows in the folder."""
        self._claims = Counter((file.name, file.size) for file in {f for _, one in loaded for f in one.files})
        self._names: dict[str, str] = {}
        self._receipts: dict[str, Receipt] = {}
        self._made_now: set[str] = set()
        self._makers: dict[ShardFile, str] = {}
        for name, receipt in loaded:
            if not receipt.rejects or receipt.limits == limits:
                self._receipts[receipt.key], self._names[receipt.key] = self._located(receipt), name
        self._unchecked = {key for key, name in self._names.items() if _UNFLUSHED in name}

    def __contains__(self, key: str) -> bool:
        return key in self._receipts

    def __getitem__(self, key: str) -> Receipt:
        return self._receipts[key]

    def __bool__(self) -> bool:
        return bool(self._receipts)

    def add(self, receipt: Receipt, flushed: bool) -> None:
        """Take in a receipt that this run has just saved."""
        self._listing |= {f"{work_folder(receipt.key)}/{file.name}": file.size for file in receipt.files}
        self._receipts[receipt.key] = self._located(receipt)
        self._names[receipt.key] = _saved_name(receipt.key, flushed)
        self._made_now.add(receipt.key)
        self._unchecked.discard(receipt.key)

    def forget_makers_of_lost(self, needed: Iterable[ShardFile]) -> bool:
        """Mark as not done each chunk that made a file which is needed and is not there. True if there were any."""
        lost = {file for file in set(needed) if not self.is_there(file)}
        if again := sorted(file.name for file in lost if self._makers[file] in self._made_now):
            raise OutputError(f"{some(again)} in {self._folder} was removed or altered while the job ran")
        for file in lost:
            self._receipts.pop(self._makers[file], None)
        return bool(lost)

    def forget_committed(self, keys: Iterable[str]) -> None:
        """Mark these chunks as not done, unless they were done again since the last commit."""
        for key in keys:
            if self._names.get(key, "").startswith(RECEIPTS):
                self._receipts.pop(key, None)

    def is_there(self, file: ShardFile) -> bool:
        if self._listing.get(file.name) != file.size:
            return False
        # After a power cut, a file that was not flushed can have its full size and not its bytes.
        return self._makers[file] not in self._unchecked or self._folder.describe(file.name) == file

    def to_commit(self, keys: Iterable[str]) -> dict[str, str]:
        """Where these receipts are, by the names under which a finished output keeps them."""
        return {f"{RECEIPTS}{key}.json": self._names[key] for key in keys}

    def _located(self, receipt: Receipt) -> Receipt:
        def locate(files: Iterable[ShardFile]) -> tuple[ShardFile, ...]:
            located = []
            for file in files:
                at_work = f"{work_folder(receipt.key)}/{file.name}"
                is_in_place = at_work not in self._listing and self._is_committed(file, receipt.key)
                located.append(file if is_in_place else replace(file, name=at_work))
            self._makers |= dict.fromkeys(located, receipt.key)
            return tuple(located)

        shards = tuple(replace(shard, files=locate(shard.files)) for shard in receipt.shards)
        rest = {name: locate(getattr(receipt, name)) for name in ("rejects", "spills", "others")}
        return msgspec.structs.replace(receipt, shards=shards, **rest)

    def _is_committed(self, file: ShardFile, key: str) -> bool:
        """Whether the file of this name in the output is this very one, and not a later shard that took its name."""
        is_only_claim = replace(file, checksum="") in self._committed and self._claims[file.name, file.size] == 1
        return file in self._committed or is_only_claim or file.name.startswith(f"{RECEIPTS}{key}")

    def _load(self, name: str) -> Receipt | None:
        with suppress(metadata.DamagedMetadataError):
            return metadata.load(self._folder.storage, self._folder.path(name), Receipt)
        return None


def _is_receipt(name: str, place: str) -> bool:
    folder, _, file = name.rpartition("/")
    return f"{folder}/" == place and file.endswith(".json")


def _saved_name(key: str, flushed: bool) -> str:
    return f"{WORK}/{key}{'' if flushed else _UNFLUSHED}.json"
