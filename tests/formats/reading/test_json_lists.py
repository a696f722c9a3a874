"""The kernel for flat lists against the ordinary reader: it may give up, but it may never differ."""

import json
import random

import msgspec
import pyarrow as pa
from support.reading import damaged, outcome, save

from tokenmill.formats.reading.json_lists import parse_lists
from tokenmill.rows.kind import InputColumn

WORDS = ["", "a", "]", '",', "\\", "é磨", "🦊", "\n", "x" * 70]
NUMBERS = [0, 7, -100, 2**31 - 1]
SPLICES = [b"null,", b"[],", b"1.5,", b"1e2,", b'"s",', b"3,", b"\\ud83d", b"9" * 12, b"9" * 19, b" ", b"]", b"\xff"]
WANTED = [InputColumn("w", type=pa.list_(pa.string())), InputColumn("t", "value", type=pa.list_(pa.int32()))]


def test_the_kernel_takes_ordinary_lists():
    for items, kind in ((WORDS, pa.string()), (NUMBERS, pa.int32()), (NUMBERS, pa.int64())):
        rows = [items, [], items[:1]]
        raw = [msgspec.Raw(json.dumps(row).encode()) for row in rows]
        assert parse_lists(raw, pa.list_(kind)) == pa.array(rows, pa.list_(kind))


def test_the_kernel_never_differs(tmp_path):
    chooser = random.Random(0)
    for _ in range(150):
        records = [
            {name: chooser.choices(items, k=chooser.randrange(5)) for name, items in (("w", WORDS), ("t", NUMBERS))}
            for _ in range(4)
        ]
        content = "".join(json.dumps(record, ensure_ascii=chooser.random() < 0.5) + "\n" for record in records)
        path = save(tmp_path / "a.jsonl", damaged(chooser, content.encode(), SPLICES))
        assert outcome(path, wanted=WANTED, compiled=True) == outcome(path, wanted=WANTED, compiled=False)
