"""Which files in an output folder are tokenmill's, and the order in which it is safe to remove them."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tokenmill.errors import OutputError
from tokenmill.formats.writing.shards import SHARD_NAME, ShardFile
from tokenmill.output import metadata
from tokenmill.output.lock import LOCKS
from tokenmill.output.manifest import MANIFEST, Manifest
from tokenmill.output.metadata import META
from tokenmill.output.receipts import RECEIPTS
from tokenmill.storage.files import TEMPORARY_NAME, Storage, is_local, join
from tokenmill.storage.options import redact

PLAN = f"{META}/plan.json"
PENDING = f"{META}/pending"

_WORKING_FOLDERS = ("receipts", "rejects", "shuffle", "runner", "pending")
_OUR_METADATA = re.compile(rf"{META}/(manifest\.json|plan\.json|({'|'.join(_WORKING_FOLDERS)})/.+)")


@dataclass(frozen=True)
class OutputFolder:
    url: str
    storage: Storage

    def __str__(self) -> str:
        return redact(self.url)

    def path(self, name: str) -> str:
        return join(self.url, name)

    def holds(self, url: str) -> bool:
        """Whether the file is in this folder, by its name or through a link."""
        if url.startswith(f"{self.url}/"):
            return True
        return is_local(url) and os.path.isdir(self.url) and os.path.realpath(url).startswith(self._real_prefix)

    @cached_property
    def _real_prefix(self) -> str:
        return f"{os.path.realpath(self.url)}/"

    def listing(self) -> dict[str, int]:
        """The size of each file, by its name within the folder. Locks are left out."""
        found = ((file.url[len(self.url) :].lstrip("/"), file.size) for file in self.storage.files(self.url))
        return {name: size for name, size in found if not name.startswith(f"{LOCKS}/")}

    def refuse_others_files(self, listing: Mapping[str, int], overwrite: bool) -> None:
        """A folder that no job has used must be empty, or with `overwrite` at least hold nothing like a shard."""
        if not listing and self.storage.info(self.url) is not None:
            raise OutputError(f"{self} is a file, but the output must be a folder")
        if PLAN in listing or MANIFEST in listing:
            return
        if lookalikes := list(filter(SHARD_NAME.fullmatch, listing)):
            raise OutputError(
                f"{self} holds {some(lookalikes)}, with no record that tokenmill wrote there; "
                "move that away, or choose another folder"
            )
        if not overwrite and (others := [name for name in listing if not is_ours(name) and not is_hidden(name)]):
            raise OutputError(
                f"{self} already holds {some(others)}; choose an empty folder, "
                "or pass --overwrite to write beside what is there"
            )

    def clear(self, listing: Iterable[str], keep: Collection[str] = ()) -> None:
        """Remove tokenmill's files but for the plan. Each goes before those it vouches for, in case of a crash."""
        doomed = [name for name in listing if is_ours(name) and name not in keep and name != PLAN]
        for name in sorted(doomed, key=lambda name: (name != MANIFEST, not name.startswith(RECEIPTS))):
            self.storage.remove(self.path(name))
        if is_local(self.url):
            for folder, _, _ in os.walk(self.path(META), topdown=False):
                if os.path.relpath(folder, self.path(META)).partition(os.sep)[0] in _WORKING_FOLDERS:
                    with suppress(OSError):
                        os.rmdir(folder)

    def finish(self, manifest: Manifest, keep: Collection[str] = ()) -> None:
        """Write the manifest if its counts balance and its files are there, then clear away the working files."""
        listing = self.listing()
        problems = manifest.imbalances() + [f"{name} is missing or altered" for name in absent(manifest.files, listing)]
        if problems:
            raise OutputError(f"{self} is not complete: {'; '.join(problems[:3])}")
        keep = {MANIFEST, *keep, *(file.name for file in manifest.files)}
        self.clear([name for name in listing if not name.startswith(META)], keep)
        metadata.save(self.storage, self.path(MANIFEST), manifest)
        self.clear([name for name in listing if name.startswith(META)], keep)


def is_ours(name: str) -> bool:
    folder, _, file = name.rpartition("/")
    is_draft = folder in ("", META) and TEMPORARY_NAME.fullmatch(file)
    return bool(is_draft or SHARD_NAME.fullmatch(name) or _OUR_METADATA.fullmatch(name))


def is_hidden(name: str) -> bool:
    return name.startswith(".")


def absent(files: Iterable[ShardFile], listing: Mapping[str, int]) -> list[str]:
    """The names of the files that are missing or have another size."""
    return [file.name for file in files if listing.get(file.name) != file.size]


def some(names: list[str]) -> str:
    """A list of any length, in a few words."""
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"
