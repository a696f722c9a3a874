"""Any kind of element as Arrow batches, and a batch as bytes."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from apache_beam.coders.coders import Coder
from apache_beam.coders.typecoders import registry

from tokenmill.rows import elements

_RECORDS_IN_A_BATCH = 4096


class RowBatches:
    """Batches pass through. Single records are gathered into batches of `schema`."""

    def __init__(self, schema: pa.Schema | None) -> None:
        self._schema = schema
        self._records: list[Mapping[str, Any]] = []

    def add(self, element: Any) -> list[pa.RecordBatch]:
        if isinstance(element, pa.RecordBatch | pa.Table):
            return element.to_batches() if isinstance(element, pa.Table) else [element]
        self._records.append(elements.fields_of(element, "text"))
        return self.flush() if len(self._records) >= _RECORDS_IN_A_BATCH else []

    def flush(self) -> list[pa.RecordBatch]:
        records, self._records = self._records, []
        return [elements.from_records(records, self._schema)] if records else []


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
        return int(value.nbytes)


registry.register_coder(pa.RecordBatch, BatchCoder)
