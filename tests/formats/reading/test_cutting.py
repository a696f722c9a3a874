"""Wherever a file is cut, into chunks or into blocks, no record is lost or repeated."""

import csv
import io
import json
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.reading import read, save

from tokenmill.formats.reading import blocks, parts

PARTS = ["a", "word ", "水", " ", "\t", "\n", "\n", "\n\n", "\r\n", "\r\n\r\n", '"', ",", "\\", "]", "x" * 40]
seeds = pytest.mark.parametrize("seed", range(12))


def some_text(chooser, most):
    return "".join(chooser.choices(PARTS, k=chooser.randrange(most)))


@pytest.fixture
def reads(monkeypatch):
    """Read a file whole, and then with several sizes of chunk and block; all must agree."""

    def reads(path, chooser, **options):
        whole = read(path, on_error="skip", **options)
        for chunk_size in (chooser.randrange(1, 9), chooser.randrange(9, 200), 10**6):
            monkeypatch.setattr(blocks, "BATCH_BYTES", chooser.randrange(12, 100))
            monkeypatch.setattr(parts, "_SCAN_BYTES", chooser.randrange(1, 50))
            cut = read(path, on_error="skip", chunk_size=str(chunk_size), **options)
            assert (cut.table, cut.rejects, cut.counts) == (whole.table, whole.rejects, whole.counts)
        monkeypatch.undo()
        return whole

    return reads


@seeds
def test_lines_and_paragraphs(tmp_path, reads, seed):
    chooser = random.Random(seed)
    text = some_text(chooser, 60)
    path = save(tmp_path / "a.txt", chooser.choice(["", "\ufeff"]) + text)
    lines = [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] if text else []
    assert reads(path, chooser, keep_blank_lines=True).texts == lines
    assert reads(path, chooser).texts == [line for line in lines if line.strip()]
    paragraphs = re.findall(r"(?:^.*\S.*\n?)+", text, re.MULTILINE)
    assert reads(path, chooser, text_unit="paragraph").texts == [part.rstrip("\r\n") for part in paragraphs]


@seeds
@pytest.mark.parametrize("compiled", [False, True])
def test_json_lines(tmp_path, reads, seed, compiled):
    chooser = random.Random(seed)
    texts = [some_text(chooser, 6) for _ in range(10)]
    lines = (json.dumps({"text": text}) + chooser.choice(["\n", "\r\n", "\n\n", "\nbad\n"]) for text in texts)
    path = save(tmp_path / "a.jsonl", chooser.choice(["", "\ufeff"]) + "".join(lines).rstrip())
    result = reads(path, chooser, compiled=compiled)
    assert result.texts == texts
    at_positions = (path.read_bytes()[position:].splitlines()[0] for position in result.values("source_position"))
    assert [json.loads(line)["text"] for line in at_positions] == texts


@seeds
def test_json_arrays_and_csv(tmp_path, reads, seed):
    chooser = random.Random(seed)
    records = [{"n": "1", "text": some_text(chooser, 8)} for _ in range(15)]
    table = io.StringIO()
    csv.writer(table).writerows([("n", "text"), *(record.values() for record in records)])
    for name, content in (("a.json", json.dumps(records, indent=seed % 2 or None)), ("a.csv", table.getvalue())):
        assert reads(save(tmp_path / name, content), chooser, keep_blank_lines=True).texts == [
            r["text"] for r in records
        ]


@seeds
def test_parquet_and_arrow(tmp_path, reads, seed):
    chooser = random.Random(seed)
    table = pa.table({"text": [some_text(chooser, 8) or None for _ in range(30)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=chooser.randrange(1, 40))
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table, chooser.randrange(1, 40))
    for path in tmp_path.iterdir():
        assert reads(path, chooser).texts == table["text"].drop_null().to_pylist()
        assert len(read(path, on_error="skip", chunk_size="20").plan.chunks) > 1
