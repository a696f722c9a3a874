"""What one transform tells a later one about a batch. It travels in the batch's schema metadata."""

import msgspec
import pyarrow as pa

from tokenmill.output.manifest import TokenizerEntry

_KEY = b"tokenmill"


class BatchNotes(msgspec.Struct, frozen=True):
    """`chunk` and `number` give the batch's place in the input, so that shards can keep its order."""

    chunk: int | None = None
    number: int = 0
    tokenizer: TokenizerEntry | None = None

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> "BatchNotes":
        return msgspec.json.decode((batch.schema.metadata or {}).get(_KEY, b"{}"), type=cls)

    def put_on(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.replace_schema_metadata({_KEY: msgspec.json.encode(self)})
