"""Conventions that all commands share: how they parse, and how they show text and numbers."""

import argparse
import json
from collections.abc import Iterable, Sequence
from typing import NoReturn, Self

import msgspec

from tokenmill.options import suggestion
from tokenmill.reports.wording import visible
from tokenmill.rows.hints import HINTS
from tokenmill.storage.options import redact, redact_argument


class Parser(argparse.ArgumentParser):
    @classmethod
    def described(cls, prog: str, doc: str) -> Self:
        """`doc` goes above the options, as it is laid out, so that its examples come first."""
        formatter = argparse.RawDescriptionHelpFormatter
        return cls(prog=prog, description=doc, formatter_class=formatter, allow_abbrev=False)

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        """Parse flags and positional arguments in any order. What follows `--` is left in `passed_on`."""
        end = argv.index("--") if "--" in argv else len(argv)
        arguments, unknown = self.parse_known_intermixed_args(argv[:end])
        arguments.passed_on = list(argv[end + 1 :])
        if self.get_default("unknown") is not None:
            arguments.unknown = unknown
        elif unknown:
            flag = redact_argument(unknown[0].partition("=")[0])
            hint = HINTS.get(flag.lstrip("-").replace("-", "_"))
            advice = f"; {hint}" if hint else suggestion(flag, list(self._option_string_actions))
            self.error(f"unknown argument {flag!r}{advice}")
        return arguments

    def error(self, message: str) -> NoReturn:
        message = " ".join(map(redact_argument, redact(message).split(" ")))
        self.exit(2, f"{self.prog}: error: {printable(message)}\nSee '{self.prog} --help'.\n")


def printable(text: str) -> str:
    """A message of several lines, any of which may quote a file or its name."""
    return "\n".join(map(visible, text.split("\n")))


def print_json(value: object) -> None:
    """In ASCII, so that no corpus text can drive a terminal."""
    print(json.dumps(msgspec.to_builtins(value), indent=1))


def print_summary(rows: Iterable[tuple[str, str]]) -> None:
    """Print labelled lines on stdout."""
    for label, text in rows:
        print(f"{label:<12}{visible(text)}")
