"""Show a text's tokens, with their ids and spans. Several tokenizers stand side by side.

With --chat-column, show the rows that chats become, with their trained tokens marked.

examples:
  tokenmill show --tokenizer openai-community/gpt2 "The mill's wheel turns."
  tokenmill show --tokenizer google-bert/bert-base-cased --tokenizer moses:en "R&D isn't free"
  head -1 notes.txt | tokenmill show --tokenizer jieba --json
  tokenmill show --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct --chat-column messages chats.jsonl
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import zip_longest
from typing import TYPE_CHECKING

from tokenmill.cli.colour import add_colour_flag, marked_line, padded, wants_colour, width
from tokenmill.cli.flags import add_group, job_values
from tokenmill.cli.terminal import print_json
from tokenmill.errors import ConfigError, InputError
from tokenmill.reports.wording import counted, visible
from tokenmill.rows.chat.options import ChatOptions
from tokenmill.rows.options import ExampleOptions
from tokenmill.runners import startup
from tokenmill.tokenizers.options import TokenizerOptions, make_tokenizer

if TYPE_CHECKING:
    from tokenmill.reports.marking import Marked

_MOST_BYTES = 100_000
_FOR_CHATS = {"target_column", "pair_column", "max_length", "truncation_side", "append_eos"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --tokenizer SPEC [--tokenizer SPEC]... [OPTION]... [TEXT]"
    parser.add_argument(
        "text",
        nargs="?",
        metavar="TEXT",
        help="the text, or chats as JSON or a file; by default, all of standard input",
    )
    parser.add_argument(
        "--tokenizer", action="append", required=True, metavar="SPEC", help="as for tokenize; may be repeated"
    )
    parser.add_argument(
        "--add-special-tokens",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="add the model's markers, as a job does",
    )
    add_colour_flag(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, for a script")
    add_group(parser, TokenizerOptions, "for every tokenizer", without=("tokenizer", "engine"))
    parser.add_argument("--rows", type=int, default=3, metavar="N", help="show this many chats (default: 3)")
    others = {field.name for field in fields(ExampleOptions)} - {field.name for field in fields(ChatOptions)}
    add_group(parser, ExampleOptions, "for chats", without=others - _FOR_CHATS)


def execute(arguments: argparse.Namespace) -> None:
    startup.preload()
    from tokenmill.reports.marking import mark

    text, shared = _text(arguments), job_values(TokenizerOptions, arguments)
    for_chats = job_values(ExampleOptions, arguments)
    del for_chats["add_special_tokens"]
    if for_chats and arguments.chat_column is None:
        raise ConfigError(f"--{next(iter(for_chats)).replace('_', '-')} is for chats, so it needs --chat-column")
    if for_chats:
        shared["engine"] = False  # a few chats are not worth compiling it for
    tokenizers = [make_tokenizer(TokenizerOptions(**shared | {"tokenizer": spec})) for spec in arguments.tokenizer]
    if for_chats:
        from tokenmill.cli.show_chats import show_chats

        return show_chats(arguments, tokenizers, ExampleOptions.from_mapping(for_chats), text)
    results = [mark(tokenizer, text, arguments.add_special_tokens) for tokenizer in tokenizers]
    named = list(zip(arguments.tokenizer, results, strict=True))
    if arguments.json:
        print_json([{"tokenizer": spec, "tokens": marked.tokens} for spec, marked in named])
        return
    for spec, marked in named:
        print(f"{visible(spec)}: {counted(len(marked.tokens), 'token')}")
        print(marked_line(marked, wants_colour(arguments.color)), end="\n\n")
    print("\n".join(_table(arguments.tokenizer, results)))


def _text(arguments: argparse.Namespace) -> str:
    texts = [*([] if arguments.text is None else [arguments.text]), *arguments.passed_on]
    if len(texts) > 1 or (not texts and sys.stdin.isatty()):
        raise ConfigError("give one text, in quotes, or pipe it in")
    content = texts[0].encode(errors="surrogateescape") if texts else sys.stdin.buffer.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise InputError(f"show takes up to {_MOST_BYTES:,} bytes of text; for a corpus, use tokenize --dry-run")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"the text is not UTF-8, at byte {error.start}") from None


def _spelled(token: str) -> str:
    return visible(token) if token == token.strip(" ") else f"'{visible(token)}'"


def _table(names: Sequence[str], results: Sequence["Marked"]) -> Iterator[str]:
    """A column for each tokenizer, in which tokens that start at the same character share a line."""
    columns: list[defaultdict[tuple[int, bool], list[str]]] = []
    heads = []
    for name, marked in zip(names, results, strict=True):
        cells = [("id", "span", "token")] + [
            ("-" if token.id is None else str(token.id), f"{token.start}:{token.end}", _spelled(token.token))
            for token in marked.tokens
        ]
        id_width, span_width = (max(len(cell[part]) for cell in cells) for part in range(2))
        head, *lines = (f"{id:>{id_width}}  {span:<{span_width}}  {token}" for id, span, token in cells)
        room = max(map(width, [head, *lines, visible(name)]))
        heads.append((padded(visible(name), room), padded(head, room)))
        columns.append(defaultdict(list))
        for token, line in zip(marked.tokens, lines, strict=True):
            # A space that a token includes would keep it apart from the same word in the next column.
            covered = marked.text[token.start : token.end]
            start = token.end - len(covered.lstrip() or covered)
            place = max((start, bool(covered)), next(reversed(columns[-1]), (0, False)))
            columns[-1][place].append(padded(line, room))
    rows: list[Sequence[str | None]] = [*zip(*heads, strict=True)]
    del rows[: len(names) == 1]  # a lone column needs no name
    for place in sorted({place for column in columns for place in column}):
        rows += zip_longest(*(column[place] for column in columns))
    for row in rows:
        yield "    ".join(cell or " " * width(head) for cell, (_, head) in zip(row, heads, strict=True)).rstrip()
