"""The kernel against the line-by-line reader: it may give up on a block, but it may never differ."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest
from support.awkward import awkward_texts
from support.reading import read, save

from tokenmill.formats.reading.blocks import PADDING, Block
from tokenmill.formats.reading.chunks import Piece, Reading
from tokenmill.formats.reading.json_records import RawRecords, json_rows
from tokenmill.formats.reading.json_scan import scan_block
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.source import Source
from tokenmill.storage.files import StoredFile

SPLICES = [
    *(bytes([byte]) for byte in b'"\\{}[],: \t\r\nu0\x00\x7f\x80\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf5\xff'),
    *rb'\ud83d \udc00 \u0000 \uD83E\uDD8A \u12 \/ \x "text":"x", "te\u0078t":"", "meta":{"text":""}, NaN 1e999'.split(),
    *(
        b'"meta.text":"",',
        b"\xed\xa0\x80",
        b"\xe0\x9f\xbf",
        b"\xf0\x8f\xbf\xbf",
        b"\xf4\x90\x80\x80",
        b"\xf4\x8f\xbf\xbf",
    ),
]


def reading_of(column):
    options = ReadOptions(text_column=column, max_json_depth=4)
    return Reading(options, (pa.field(column, pa.large_string()),), (pa.field("id", pa.string()),))


def scanned(reading, data):
    return scan_block(reading, Block(memoryview(bytearray(data + b'\xe0"' * (PADDING // 2)))[: len(data)], 0))


def line_by_line(reading, data):
    lines = data.removesuffix(b"\n").split(b"\n")
    positions = np.cumsum([0, *(len(line) + 1 for line in lines[:-1])])
    return json_rows(Source(Piece.whole(StoredFile("a", 0, "")), reading), RawRecords(lines, positions, False))


def plain(rows):
    return [column.to_pylist() for column in rows.columns], list(rows.positions), list(rows.bad), rows.blank_lines


def line(chooser, text):
    fields = [("id", text[:5]), ("text", text), ("meta", {"text": text[::-1], "list": ["text", {"text": 1}]})]
    chooser.shuffle(fields)
    separators = chooser.choice([(",", ":"), (", ", ": "), (" , ", "\t: ")])
    return json.dumps(dict(fields), ensure_ascii=chooser.random() < 0.5, separators=separators).encode()


@pytest.mark.parametrize("column", ["text", "meta.text"])
def test_the_kernel_reads_sound_lines_itself(column):
    chooser, reading = random.Random(0), reading_of(column)
    texts = [*awkward_texts(0, 500), *("x" * length + '🦊"\\' for length in range(140))]
    data = b"".join(line(chooser, text) + chooser.choice([b"\n", b"\r\n", b"\n \n"]) for text in texts).rstrip()
    rows = scanned(reading, data)
    assert rows.columns[0].to_pylist() == [text if column == "text" else text[::-1] for text in texts]
    assert plain(rows) == plain(line_by_line(reading, data))


@pytest.mark.parametrize("column", ["text", "meta.text"])
def test_the_kernel_never_differs_on_damaged_lines(column, rounds=6000):
    chooser, reading, texts = random.Random(1), reading_of(column), awkward_texts(1, 300)
    accepted = 0
    for _ in range(rounds):
        data = bytearray(b"\n".join(line(chooser, text[:80]) for text in chooser.sample(texts, 2)))
        for _ in range(chooser.choice([1, 1, 2])):
            at = chooser.choice([chooser.randrange(len(data) + 1), data.find(b"{", chooser.randrange(9)) + 1])
            data[at : at + chooser.choice([0, 0, 1])] = chooser.choice([*SPLICES, b""])
        if (rows := scanned(reading, bytes(data))) is not None:
            accepted += 1
            assert plain(rows) == plain(line_by_line(reading, bytes(data))), data
    assert rounds // 20 < accepted < rounds // 2


def test_every_character_survives_both_spellings(tmp_path):
    text = "".join(map(chr, (*range(0xD800), *range(0xE000, 0x110000))))
    for escaped in (True, False):
        data = json.dumps({"text": text}, ensure_ascii=escaped).encode()
        assert scanned(reading_of("text"), data).columns[0].to_pylist() == [text]
        assert read(save(tmp_path / "a.jsonl", data), compiled=True).texts == [text]
