"""The manifest: what a finished output holds and how it was made. An output without one is not finished."""

import base64
from typing import Any

import msgspec
import pyarrow as pa

from tokenmill.errors import OutputError
from tokenmill.formats.writing.options import OutputFormat
from tokenmill.formats.writing.shards import ShardFile
from tokenmill.output import metadata
from tokenmill.rows.counts import TokenCounts
from tokenmill.storage.files import Storage, join
from tokenmill.storage.options import redact

MANIFEST = f"{metadata.META}/manifest.json"


class InputFile(msgspec.Struct, frozen=True):
    """`version` is the file's modification time or ETag."""

    name: str
    size: int
    version: str


class InputRange(msgspec.Struct, frozen=True):
    """The records of a file that start from `start` up to `end`, or up to the file's end."""

    file: str
    start: int
    end: int | None


class ShardEntry(msgspec.Struct, frozen=True):
    """`sources` are the chunks of input that the rows come from. A shuffled shard has none."""

    files: tuple[ShardFile, ...]
    rows: int
    tokens: int
    sources: tuple[InputRange, ...] = ()


class RecordCounts(msgspec.Struct, frozen=True):
    """What became of the records, each counted in its own place. Blank and title lines are not records."""

    read: int = 0
    tokenized: int = 0
    rejected: int = 0
    blank_lines: int = 0
    title_lines: int = 0
    added: int = 0  # by the user's steps
    filtered: int = 0  # by the user's steps
    not_sampled: int = 0
    other_splits: int = 0
    over_budget: int = 0

    @property
    def left_out(self) -> int:
        return self.filtered + self.not_sampled + self.other_splits + self.over_budget

    def __add__(self, other: "RecordCounts") -> "RecordCounts":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return RecordCounts(*map(sum, pairs))


class Totals(msgspec.Struct, frozen=True):
    input_bytes: int = 0
    records: RecordCounts = RecordCounts()
    tokens: TokenCounts = msgspec.field(default_factory=TokenCounts)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.input_bytes + other.input_bytes, self.records + other.records, self.tokens + other.tokens)


class TokenizerEntry(msgspec.Struct, frozen=True):
    """`paths` say whether the engine or the library did the work; a resumed job can have both."""

    name: str
    fingerprint: str
    max_id: int | None
    paths: tuple[str, ...]
    eos_id: int | None = None
    vocab: str | None = None
    """A digest of the word vocabulary that gave the ids, if one did."""


class SourceTotals(msgspec.Struct, frozen=True):
    """What one of a mix's sources gave."""

    name: str
    weight: float | None
    documents: int
    tokens: int


class Manifest(metadata.Versioned, frozen=True):
    tokenmill_version: str
    identity: str
    """A digest of everything that decided the output."""
    format: OutputFormat
    tokenizer: TokenizerEntry | None
    options: dict[str, Any]
    totals: Totals | None
    """None from `WriteShards`, which sees rows and not the records they came from."""
    arrow_schema: str
    inputs: tuple[InputFile, ...]
    shards: tuple[ShardEntry, ...]
    rejects: tuple[ShardFile, ...]
    id_type: str | None = None
    """The number type of the ids, in a format that does not say so itself."""
    chunks: int = 0
    """How many chunks the input was read in."""
    packed: bool = False
    split: str | None = None
    holds: str | None = None
    """`chats`, or `targets` whose labels are a text apart: what a job that starts from these ids needs to know."""
    label_names: list[str] | None = None
    """The name of each id in `labels`, where those are classes."""
    sources: tuple[SourceTotals, ...] = ()
    extras: tuple[ShardFile, ...] = ()
    """Other files for a trainer, such as Megatron's blend."""

    @property
    def schema(self) -> pa.Schema:
        return decode_schema(self.arrow_schema)

    @property
    def files(self) -> list[ShardFile]:
        """Every file of the output, named from its folder."""
        return [*(file for shard in self.shards for file in shard.files), *self.rejects, *self.extras]

    all_files = files

    def imbalances(self) -> list[str]:
        """The ways in which the counts disagree with each other."""
        if self.totals is None:
            return []
        records, tokens = self.totals.records, self.totals.tokens
        sides = {
            "records read, and records tokenized, rejected or left out": (
                records.read + records.added,
                records.tokenized + records.rejected + records.left_out + tokens.left_out,
            ),
            "tokens made or added, and tokens written, truncated or dropped": (
                tokens.made + tokens.markers + tokens.overlap + tokens.padding,
                tokens.written + tokens.written_extra + tokens.truncated + tokens.dropped + tokens.filtered,
            ),
            "rows made, and rows in shards": (tokens.rows, sum(shard.rows for shard in self.shards)),
            "tokens written, and tokens in shards": (tokens.written, sum(shard.tokens for shard in self.shards)),
        }
        return [f"{what} differ: {one:,} and {other:,}" for what, (one, other) in sides.items() if one != other]


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def decode_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def load_manifest(folder: str, storage: Storage | None = None) -> Manifest:
    manifest = metadata.load(storage or Storage(), join(folder, MANIFEST), Manifest)
    if manifest is None:
        raise OutputError(
            f"{redact(folder)} has no {MANIFEST}: it is not the output of a tokenize job, or the job has not finished"
        )
    for file in manifest.files:
        if ".." in file.name.split("/"):
            raise OutputError(f"{redact(folder)}: the manifest names a file outside the folder, {file.name}")
    return manifest
