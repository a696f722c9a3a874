"""A receipt is written after all the files of one piece of work, and is what makes that work count as done."""

from dataclasses import replace

from tokenmill.formats.writing.shards import Shard, ShardFile
from tokenmill.output import metadata
from tokenmill.output.manifest import Source, Totals
from tokenmill.storage.files import Storage, join

RECEIPTS = f"{metadata.META}/receipts"


class Receipt(metadata.Versioned, frozen=True):
    key: str
    """A digest of the input, the tokenizer and the options. Work with another key is done again."""
    limits: str = ""
    """A digest of the options that only decide which records are rejected."""
    sources: tuple[Source, ...] = ()
    totals: Totals = Totals()
    path_used: str = ""
    shards: tuple[Shard, ...] = ()
    rejects: tuple[ShardFile, ...] = ()
    spills: tuple[ShardFile, ...] = ()

    @property
    def files(self) -> list[ShardFile]:
        return [*(file for shard in self.shards for file in shard.files), *self.rejects, *self.spills]

    def save(self, storage: Storage, folder: str) -> None:
        # A receipt that is lost or damaged only has its work done again.
        metadata.save(replace(storage, durable=False), join(folder, receipt_name(self.key)), self)


def receipt_name(key: str) -> str:
    return f"{RECEIPTS}/{key}.json"
