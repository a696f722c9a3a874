"""`show` for chats: the rows that a job would write for the first few, with their trained tokens marked."""

import argparse
import os
from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa

from tokenmill.cli.colour import marked_line, mask_key, wants_colour
from tokenmill.cli.terminal import print_json
from tokenmill.errors import ConfigError, InputError
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import plan_chunks
from tokenmill.formats.reading.read import read_chunk
from tokenmill.options import check_number
from tokenmill.reports.marking import Decoder, Marked, mark_trained
from tokenmill.reports.wording import counted, visible
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.chat.messages import parse_or_keep
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.python_values import as_json
from tokenmill.tokenizers.base import Tokenizer


def show_chats(
    arguments: argparse.Namespace, tokenizers: Sequence[Tokenizer], options: ExampleOptions, given: str
) -> None:
    check_number("--rows", arguments.rows, 1, 1000)
    shown = []
    for spec, tokenizer in zip(arguments.tokenizer, tokenizers, strict=True):
        builder = ExampleBuilder(tokenizer, options, keep=())
        for number, record in enumerate(islice(_records(given, builder), arguments.rows), 1):
            shown += [(spec, number, *row) for row in _rows(builder, record, number)]
    if arguments.json:
        print_json([{"tokenizer": spec, "chat": n, "row": row, "tokens": m.tokens} for spec, n, row, m in shown])
        return
    colour = wants_colour(arguments.color)
    print(mask_key(colour))
    for spec, number, row, marked in shown:
        trained = sum(bool(token.trained) for token in marked.tokens)
        print(f"\n{visible(spec)}, chat {number}, {row}: {counted(len(marked.tokens), 'token')}, {trained:,} trained")
        print(marked_line(marked, colour))


def _records(given: str, builder: ExampleBuilder) -> Iterator[pa.RecordBatch]:
    """Each record of a file, or of JSON text: one record, one list of messages, or a record on each line."""
    if not given.lstrip().startswith(("[", "{")):
        if "://" not in given and not os.path.exists(given):
            raise ConfigError(f"{given!r:.60} is neither a chat in JSON nor a file of chats")
        plan = plan_chunks([given], ReadOptions(), wanted=builder.inputs)
        for batch in (batch for chunk in plan.chunks for batch in read_chunk(chunk, plan.reading)):
            yield from (batch.records.slice(row, 1) for row in range(len(batch.records)))
        return
    whole = parse_or_keep(given)
    for record in map(parse_or_keep, filter(str.strip, given.split("\n"))) if isinstance(whole, str) else [whole]:
        if not isinstance(record, dict | list):
            raise InputError(f"this is not a chat in JSON: {record!r:.60}")
        fields = record if isinstance(record, dict) else {str(builder.options.chat_column): record}
        yield pa.record_batch({name: pa.array(as_json([fields[name]]), pa.large_string()) for name in fields})


def _rows(builder: ExampleBuilder, record: pa.RecordBatch, number: int) -> Iterator[tuple[str, Marked]]:
    def refuse(_: int, reason: str) -> None:
        raise InputError(f"chat {number}: {reason}")

    decoder = Decoder(builder.tokenizer)
    rows = [row for made in builder.start().process(record, refuse) for row in made.to_pylist()]
    if not rows:
        yield "left out, as max_length leaves it no trained token", Marked("", [])
    for at, row in enumerate(rows, 1):
        if "input_ids" in row:
            yield f"row {at} of {len(rows)}", mark_trained(decoder.mark, row["input_ids"], row["labels"])
        else:
            for side in ("chosen", "rejected"):
                yield side, mark_trained(decoder.mark, row[f"{side}_ids"], row[f"{side}_labels"])
