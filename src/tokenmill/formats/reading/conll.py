"""CoNLL files: a word and its tags on each line, and a blank line after each sentence. Every column is a list."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.arrays.lists import list_items, nest, numbers, splits_of, to_arrow
from tokenmill.errors import InputError
from tokenmill.formats.reading.contract import BadRecord, Format, FoundColumns, Rows, byte_cuts, no_column
from tokenmill.formats.reading.source import Source
from tokenmill.formats.reading.text import read_texts

_HEAD_BYTES = 1 << 16
_STRINGS = pa.list_(pa.string())
# A word may be `#` or a hashtag, so only the usual forms of comment count as one.
_NOT_A_WORD = r"^(-DOCSTART-(\s|$)|# [^\t]*\S ?= |# (id|sent_id|newdoc|newpar)\b|#(begin|end) document)"
_NO_TAB_COMMENT = r"|^#[^\t]*$"
# In CoNLL-U, `1-2` spans words that follow, and `1.1` is a word that is only implied.
_NOT_A_NUMBERED_WORD = r"|^#|^\d+[-.]\d+\s"
_UNIVERSAL = ("id", "words", "lemmas", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_TAG = re.compile(r"O|[BIESLU]-\S+")
_BETWEEN = ("pos_tags", "chunk_tags")
_OTHER_NAMES = {"words": ("tokens",), "tags": ("ner_tags", "labels")}


class _Layout(NamedTuple):
    columns: dict[str, int]
    width: int
    has_tabs: bool
    skipped: str
    """A pattern for the lines that are not words."""


def _layout(source: Source) -> _Layout:
    """The first words of the file show its separator and its columns."""
    head = source.head(_HEAD_BYTES).decode(errors="replace")
    lines = [line.rstrip(" \t\r") for line in head.split("\n")[: -1 if len(head) > _HEAD_BYTES // 4 else None]]
    lines = [line for line in lines if line and not re.match(rf"{_NOT_A_WORD}|#|\d+[-.]\d+\t", line)][:50]
    has_tabs = 2 * sum("\t" in line for line in lines) > len(lines)
    rows = [line.split("\t") if has_tabs else re.split("[ \t]+", line.lstrip(" \t")) for line in lines]
    widths = [len(row) for row in rows]
    width = max(widths, key=widths.count, default=0)
    is_numbered = width > 2 and rows[0][0] in ("0", "1") and all(row[0].isdigit() for row in rows)
    if source.options.csv_header:
        columns = {name: index for index, name in enumerate(source.options.csv_header.split(","))}
        width = source.options.csv_header.count(",") + 1
    else:
        columns = _usual_columns(source.name, [row for row in rows if len(row) == width], is_numbered)
        columns |= {other: columns[name] for name in _OTHER_NAMES if name in columns for other in _OTHER_NAMES[name]}
    skipped = _NOT_A_WORD + _NO_TAB_COMMENT * has_tabs + _NOT_A_NUMBERED_WORD * is_numbered
    return _Layout(columns, width, has_tabs, skipped)


def _usual_columns(name: str, rows: list[list[str]], is_numbered: bool) -> dict[str, int]:
    width = len(rows[0]) if rows else 0
    if is_numbered and width == len(_UNIVERSAL):
        return {name: index for index, name in enumerate(_UNIVERSAL)} | {"tags": _UNIVERSAL.index("upos")}
    if width > 4 + is_numbered:
        raise InputError(f"{name}: it has {width} columns; name them in order, as in --csv-header id,words,pos,tags")
    if is_numbered:
        return {"id": 0, "words": 1, "tags": 2}
    if width == 2 and all(_TAG.fullmatch(row[0]) for row in rows) and not all(_TAG.fullmatch(row[1]) for row in rows):
        return {"tags": 0, "words": 1}
    between = dict(zip(_BETWEEN, range(1, width - 1), strict=False))
    return {"words": 0, **between, "tags": width - 1} if width > 1 else {"words": 0} if width else {}


def _read(source: Source) -> Iterator[Rows]:
    layout = source.once(_layout)
    for field in source.reading.fields:
        if field.name in layout.columns and field.type != _STRINGS:
            raise InputError(f"{source.name}: column {field.name!r} holds lists of strings, not {field.type}")
        if field.name not in layout.columns and field in source.reading.texts and layout.width:
            raise InputError(no_column(source.name, field.name, list(layout.columns)))
    for paragraphs in read_texts(source, "paragraph", pa.large_string()):
        yield _sentences(source, layout, paragraphs)


def _sentences(source: Source, layout: _Layout, paragraphs: Rows) -> Rows:
    texts, positions = paragraphs.columns[0], paragraphs.positions
    bounds, lines = list_items(pc.split_pattern(texts, "\n"))
    lines = pc.ascii_rtrim(lines, " \t\r") if layout.has_tabs else pc.ascii_trim(lines, " \t\r")
    sentence = np.repeat(np.arange(len(texts)), np.diff(bounds))
    is_word = numbers(pc.match_substring_regex(lines, layout.skipped).cast(pa.uint8())) == 0
    cell_bounds, cells = list_items(
        pc.split_pattern(lines, "\t") if layout.has_tabs else pc.ascii_split_whitespace(lines)
    )
    widths = np.diff(cell_bounds)
    bad: dict[int, BadRecord] = {}
    for line in np.flatnonzero(is_word & (widths != layout.width)).tolist():
        row = int(sentence[line])
        reason = f"line {line - bounds[row] + 1} of the sentence has {widths[line]} columns, not {layout.width}"
        bad.setdefault(row, BadRecord(int(positions[row]), reason, texts[row].as_buffer().to_pybytes()))
    skipped_lines = len(lines) - int(is_word.sum())
    is_word &= ~np.isin(sentence, list(bad))
    lengths = np.bincount(sentence[is_word], minlength=len(texts))
    firsts, splits = cell_bounds[:-1][is_word], splits_of(lengths[lengths > 0])
    columns = [
        nest(splits, cells.take(to_arrow(firsts + layout.columns[field.name])).cast(pa.string()))
        if field.name in layout.columns
        else pa.nulls(len(splits) - 1, field.type)
        for field in source.reading.fields
    ]
    return Rows(columns, positions[lengths > 0], [*paragraphs.bad, *bad.values()], title_lines=skipped_lines)


def _find_columns(source: Source, names: Sequence[str], whole: bool) -> FoundColumns:
    columns = _layout(source).columns
    return FoundColumns({name: _STRINGS for name in names if name in columns}, list(columns))


CONLL = Format(_read, _find_columns, byte_cuts, has_lines=True)
