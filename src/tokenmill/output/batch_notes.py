"""Which tokenizer made a batch, for the manifest that `WriteShards` writes. It travels in the schema's metadata."""

import msgspec
import pyarrow as pa

from tokenmill.output.manifest import TokenizerEntry

_KEY = b"tokenmill"


def with_tokenizer(batch: pa.RecordBatch, tokenizer: TokenizerEntry) -> pa.RecordBatch:
    return batch.replace_schema_metadata({_KEY: msgspec.json.encode(tokenizer)})


def tokenizer_of(batch: pa.RecordBatch) -> TokenizerEntry | None:
    """None if no `Tokenize` made the batch, or a later step built it anew."""
    noted = (batch.schema.metadata or {}).get(_KEY)
    return msgspec.json.decode(noted, type=TokenizerEntry) if noted else None
