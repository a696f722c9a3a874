"""Turn sharded text corpora into token shards and vocabularies.

examples:
  tokenmill tokenize 'corpus/*.jsonl.zst' --tokenizer openai-community/gpt2 --output out
  tokenmill show --tokenizer openai-community/gpt2 "The mill's wheel turns."
  tokenmill inspect out --html report.html
  tokenmill tokenize --help

exit status:
  0 done   1 crashed   2 bad usage or options   3 bad input   4 bad tokenizer
  5 output refused, or it could not be written   130 interrupted
"""

import argparse
import errno
import io
import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress
from types import FrameType
from typing import NoReturn

import tokenmill
from tokenmill.cli.commands import COMMANDS
from tokenmill.cli.terminal import Parser, printable
from tokenmill.errors import ConfigError, InputError, ModelError, OutputError, TokenmillError
from tokenmill.runners import startup
from tokenmill.storage import standard_input
from tokenmill.storage.options import redact

EXIT_CODES = {ConfigError: 2, InputError: 3, ModelError: 4, OutputError: 5, TokenmillError: 1}


def main() -> NoReturn:
    """The `tokenmill` command, in a process of its own."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # it is closed, and the next file to be opened would take its place
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    startup.own_process()
    signal.signal(signal.SIGINT, _interrupted)
    logging.basicConfig(handlers=[_Messages()], format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):  # as on stderr, a character that its encoding lacks is no error
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except Exception as error:
        is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        message = f"tokenmill: error: cannot write: {error}\n" if is_full else traceback.format_exc()
        print(printable(redact(message)), end="", file=sys.stderr)
        status = EXIT_CODES[OutputError] if is_full else 1
    standard_input.discard()
    startup.leave(status)


def run(argv: Sequence[str]) -> int:
    """Run a command and return its exit status."""
    try:
        top = _top_parser()
        if (name := top.parse_args(argv[:1]).command) is None:
            top.print_help(sys.stderr)
            return EXIT_CODES[ConfigError]
        command = COMMANDS[name]
        parser = Parser.described(f"tokenmill {name}", command.load().__doc__ or "")
        command.add_arguments(parser)
        command.execute(parser.parse(argv[1:]))
    except SystemExit as stop:
        return int(stop.code or 0)
    except TokenmillError as error:
        print(f"tokenmill: error: {printable(redact(str(error)))}", file=sys.stderr)
        return next(code for kind, code in EXIT_CODES.items() if isinstance(error, kind))
    except MemoryError:
        print("tokenmill: error: out of memory; try fewer --workers, or a lower --max-record-size", file=sys.stderr)
        return 1
    return 0


def _top_parser() -> argparse.ArgumentParser:
    parser = Parser.described("tokenmill", __doc__)
    parser.add_argument("--version", action="version", version=f"tokenmill {tokenmill.__version__}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.summary)
    return parser


class _Messages(logging.Handler):
    """Our own warnings, and only the errors of dependencies."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= (logging.WARNING if record.name.startswith("tokenmill.") else logging.ERROR):
            print(printable(redact(self.format(record))), file=sys.stderr)


def _interrupted(number: int, frame: FrameType | None) -> NoReturn:
    # A job may be killed at any moment, so there is nothing to unwind, and a library cannot swallow the interrupt.
    with suppress(OSError):
        os.write(sys.stderr.fileno(), b"\ntokenmill: interrupted; run the same command to carry on\n")
    standard_input.discard()
    os._exit(128 + number)
