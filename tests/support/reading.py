"""Plan and read inputs in one call."""

import json
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from tokenmill.errors import InputError
from tokenmill.formats.reading.chunks import ReadCounts
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import Plan, plan_chunks
from tokenmill.formats.reading.read import read_chunk
from tokenmill.rows.kind import InputColumn


class Read(NamedTuple):
    table: pa.Table
    rejects: list
    counts: ReadCounts
    plan: Plan

    @property
    def texts(self):
        return self.table.column(0).to_pylist()

    def values(self, name):
        return self.table[name].to_pylist()


def read(inputs, *, compiled=None, texts=(), wanted=None, binary=False, **options):
    """Also checks what must hold for any input: one schema, valid strings, and counts that add up."""
    wanted = list(map(InputColumn, (options.get("text_column", "text"), *texts))) if texts else wanted
    plan = plan_chunks(inputs, ReadOptions(**options), wanted=wanted, binary=binary)
    reading = plan.reading if compiled is None else replace(plan.reading, compiled=compiled)
    batches = [batch for chunk in plan.chunks for batch in read_chunk(chunk, reading)]
    table = pa.Table.from_batches([batch.records for batch in batches], reading.schema)
    table.validate(full=True)
    rejects = [reject for batch in batches for reject in batch.rejects]
    counts = sum((batch.counts for batch in batches), ReadCounts())
    assert (counts.records, counts.rejected, counts.bytes) == (len(table) + len(rejects), len(rejects), plan.size)
    return Read(table, rejects, counts, plan)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def json_lines(*records):
    """A string stands for a record with that text."""
    objects = ({"text": record} if isinstance(record, str) else record for record in records)
    return "".join(json.dumps(record) + "\n" for record in objects).encode()


def outcome(path, **options):
    """All that reading gives, or its error, to compare two ways of reading."""
    try:
        result = read(path, on_error="skip", max_rejected=1, **options)
    except InputError as error:
        return str(error)
    return result.table.to_pylist(), result.rejects, result.counts


def damaged(chooser, content, splices):
    data = bytearray(content)
    for _ in range(chooser.randrange(3)):
        at = chooser.randrange(len(data) + 1)
        data[at : at + chooser.choice([0, 0, 1])] = chooser.choice([*splices, b""])
    return bytes(data)
