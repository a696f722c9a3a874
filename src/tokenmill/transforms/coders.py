"""An Arrow batch as bytes. Importing this module makes that Beam's way to encode one."""

import pyarrow as pa
from apache_beam.coders.coders import Coder
from apache_beam.coders.typecoders import registry


def to_bytes(batch: pa.RecordBatch) -> bytes:
    """Unlike a pickle, this holds no more than a slice's own rows."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def from_bytes(content: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(content).read_next_batch()


class BatchCoder(Coder):
    """Beam samples the size of what each step gives. With its usual coder, that means pickling whole batches."""

    def encode(self, value: pa.RecordBatch) -> bytes:
        return to_bytes(value)

    def decode(self, encoded: bytes) -> pa.RecordBatch:
        return from_bytes(encoded)

    def estimate_size(self, value: pa.RecordBatch) -> int:
        return int(value.get_total_buffer_size())


registry.register_coder(pa.RecordBatch, BatchCoder)
