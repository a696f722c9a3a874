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


def _encode(spec: str) -> None:
    from tokenmill.tokenizers.loading import load

    tokenizer = load(spec)
    if tokenizer.takes == "text":
        tokenizer.encode_arrow(_TEXTS)
        tokenizer.encode_arrow(_TEXTS, offsets=None)


def _run_engine() -> None:
    """The kernels that cut, look up and copy out are the same for every model, so this one needs no tables."""
    import numpy as np

    from tokenmill.arrays.batch import CODE_POINTS, Encoded, Texts, Wanted
    from tokenmill.engine.core import Engine, Recipe
    from tokenmill.engine.cut import Rule, build_rules
    from tokenmill.engine.spelled import Declining
    from tokenmill.engine.strings import StringTable

    def a_token_each(spans: Texts, wanted: Wanted) -> Encoded:
        zeros = np.zeros(spans.rows, np.int32)
        return Encoded(np.arange(spans.rows + 1), zeros, starts=zeros, ends=zeros + 1)

    rules = build_rules(np.zeros(CODE_POINTS, np.uint8), [Rule({0}, {0})])
    Engine(Recipe(rules, Declining(StringTable())), a_token_each).encode(Texts.from_strings(_TEXTS), Wanted("char"))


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

    column = pa.chunked_array([nest(np.array([0, 3]), to_arrow(np.arange(3, dtype=np.int32) << 16))])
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


def _cut_passages() -> None:
    from tokenmill.tokenizers.loading import load

    load("whitespace").passages("a " * 1_000_000, max_tokens=256)  # fewer tokens would not be worth compiling for


_PARTS = {
    "engine": _run_engine,
    "jsonl": lambda: _read("a.jsonl", f"{json.dumps({'text': _TEXTS[0]})}\n" * 3),
    "json": lambda: _read("a.json", json.dumps([{"text": _TEXTS[0]}] * 3)),
    "csv": lambda: _read("a.csv", "id,text\n1,a b\n2,c d\n"),
    "parquet": _encode_parquet,
    "tfrecord": _encode_tfrecord,
    "rows": _add_markers,
    "passages": _cut_passages,
}

if __name__ == "__main__":
    startup.own_process()
    startup.preload()
    for name in sys.argv[1:]:
        _PARTS[name]()
    startup.leave(0)
