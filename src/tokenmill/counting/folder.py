"""The output folder of a vocab or train job. An earlier result stays in it until the new one is ready."""

import os
from collections.abc import Collection
from contextlib import suppress

from tokenmill.counting.summary import SUMMARY, Summary
from tokenmill.errors import OutputError
from tokenmill.formats.writing.shards import ShardFile, checksum
from tokenmill.output import metadata
from tokenmill.output.manifest import MANIFEST
from tokenmill.output.output_folder import PLAN, OutputFolder, is_hidden, some
from tokenmill.output.rejects import REJECTS
from tokenmill.storage.files import TEMPORARY_NAME, is_local

WORK = f"{metadata.META}/counting"
_WORTH_KEEPING_BYTES = 64 << 20


class ResultFolder(OutputFolder):
    def check(self, identity: str, names: Collection[str], overwrite: bool) -> Summary | None:
        """Refuse a folder in which the files `names` may not be written. Returns its summary if the work is done."""
        listing = self.listing()
        if PLAN in listing or MANIFEST in listing:
            raise OutputError(f"{self} holds the shards of a tokenize job; choose another folder")
        if not listing:
            self.refuse_others_files(listing, overwrite)
        earlier = self._summary()
        if earlier and not overwrite:
            if earlier.identity != identity:
                raise OutputError(
                    f"{self} holds the result of a run with other input or options; "
                    "choose another folder, or pass --overwrite to replace it"
                )
            if edited := [name for name in names if name in listing and self.describe(name) not in earlier.files]:
                raise OutputError(f"{some(edited)} in {self} was edited; pass --overwrite to replace it")
            if all(name in listing for name in names):
                return earlier
        ours = {file.name for file in earlier.files} if earlier else set()
        if any(name.startswith(f"{WORK}/") for name in listing) and not earlier:
            ours = set(names)  # a run was cut short, perhaps between two of its files
        others = [name for name in listing if not (name in ours or is_hidden(name) or name.startswith(metadata.META))]
        if taken := [name for name in others if name in names]:
            raise OutputError(f"{self} holds {some(taken)}, which tokenmill did not write; move that away first")
        if others and not overwrite and not earlier:
            self.refuse_others_files(dict.fromkeys(others, 0), overwrite)
        return None

    def describe(self, name: str) -> ShardFile:
        with self.storage.open(self.path(name)) as file:
            digest = checksum(file)
            return ShardFile(name, file.tell(), digest)

    def complete(self, summary: Summary) -> None:
        """Remove what is left of an earlier result, write the summary, and clear away the working files."""
        earlier, listing = self._summary(), self.listing()
        stale = {file.name for file in earlier.files} if earlier else set()
        stale |= {name for name in listing if name.startswith(f"{REJECTS}/") or TEMPORARY_NAME.fullmatch(name)}
        for name in stale.intersection(listing) - {file.name for file in (*summary.files, *summary.rejects)}:
            self.storage.remove(self.path(name))
        metadata.save(self.storage, self.path(SUMMARY), summary)
        self._clear_work()

    def clear_work_if_small(self) -> None:
        """After a refusal. The counts of a long run stay, so that it need not be repeated with corrected options."""
        if sum(file.size for file in self.storage.files(self.path(WORK))) < _WORTH_KEEPING_BYTES:
            self._clear_work()

    def _clear_work(self) -> None:
        for file in self.storage.files(self.path(WORK)):
            self.storage.remove(file.url)
        if is_local(self.url):
            with suppress(OSError):
                os.rmdir(self.path(WORK))

    def _summary(self) -> Summary | None:
        return metadata.load(self.storage, self.path(SUMMARY), Summary)
