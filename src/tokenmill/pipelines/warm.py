"""Compiles kernels before they are needed, by running each part of a job on a little made-up data.

A first run starts this module as a program, with the names of some parts, to compile beside its workers.
"""

import json
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tokenmill.runners import startup

# Some kernels are used only for long words, for some scripts, or once the cache of words has to grow.
_TEXTS = [
    "The miller's wheel turns 3.5 times.\r\n\n    naïve e\u0301 ﬁ 水车 물레방아 мельница 🦊 <s>",
    "wheel" * 400 + " " + "水车" * 400,
    " ".join(map(str, range(30_000))),
]


def warm(tokenizers: Iterable[str] = ()) -> None:
    """Compile what most jobs need, and build the tables of these tokenizers."""
    for part in _PARTS.values():
        part()
    for spec in tokenizers:
        _encode(spec)


def _encode(spec: str = "whitespace") -> None:
    from tokenmill.tokenizers.loading import load

    tokenizer = load(spec)
    if tokenizer.takes == "text":
        tokenizer.encode_arrow(_TEXTS)
        tokenizer.encode_arrow(_TEXTS, offsets=None)


def _read(name: str, content: str) -> None:
    from tokenmill.formats.reading.options import ReadOptions
    from tokenmill.formats.reading.plan import plan_chunks
    from tokenmill.formats.reading.read import read_chunk

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(content)
        plan = plan_chunks(folder, ReadOptions())
        list(read_chunk(plan.chunks[0], replace(plan.reading, compiled=True)))


def _encode_parquet() -> None:
    import io

    import numpy as np
    import pyarrow as pa

    from tokenmill.arrays.lists import nest, to_arrow
    from tokenmill.formats.writing.parquet_pages import PageWriter
    from tokenmill.formats.writing.shards import HashingSink

    column = pa.chunked_array([nest(np.array([0, 3]), to_arrow(np.arange(3, dtype=np.int32)))])
    pages = PageWriter(HashingSink("", io.BytesIO()), "none")
    pages.write_coded(column, "")
    pages.write_deltas(column, "")


def _encode_tfrecord() -> None:
    import pyarrow as pa

    from tokenmill.formats.tfrecord.encode import encode_records

    ids = pa.array([[1, 2]], pa.list_(pa.int32()))
    encode_records(pa.table({"input_ids": ids, "source_file": ["a"], "source_position": [0]}))


def _add_markers() -> None:
    import pyarrow as pa

    from tokenmill.rows.builder import ExampleBuilder
    from tokenmill.rows.options import ExampleOptions
    from tokenmill.tokenizers.loading import load

    builder = ExampleBuilder(load("whitespace"), ExampleOptions(max_length=2))
    list(builder.start().process(pa.record_batch({"text": ["a b c", "d e f"]})))


_PARTS = {
    "engine": _encode,
    "jsonl": lambda: _read("a.jsonl", f"{json.dumps({'text': _TEXTS[0]})}\n" * 3),
    "json": lambda: _read("a.json", json.dumps([{"text": _TEXTS[0]}] * 3)),
    "csv": lambda: _read("a.csv", "id,text\n1,a b\n2,c d\n"),
    "parquet": _encode_parquet,
    "tfrecord": _encode_tfrecord,
    "rows": _add_markers,
}

if __name__ == "__main__":
    startup.own_process()
    startup.preload()
    for name in sys.argv[1:]:
        _PARTS[name]()
    startup.leave(0)
