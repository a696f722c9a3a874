"""The commands. Only the one that is run gets imported.

A command's module has a docstring, which is its help, `add_arguments(parser)` and `execute(arguments)`.
A job's module has `CONFIG`, its config class, and `run_job(config, quiet)` in place of those two.
Its `HIDDEN`, if it has one, names the fields that get no flag.
"""

import argparse
import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

from tokenmill.cli.flags import add_job_arguments, job_values


class Command(NamedTuple):
    module: str
    summary: str
    is_job: bool = False

    def load(self) -> ModuleType:
        return importlib.import_module(self.module)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        if self.is_job:
            add_job_arguments(parser, self.load().CONFIG, getattr(self.load(), "HIDDEN", ()))
        else:
            self.load().add_arguments(parser)

    def execute(self, arguments: argparse.Namespace) -> None:
        if self.is_job:
            self.start(self.configure({}, arguments), arguments)
        else:
            self.load().execute(arguments)

    def configure(self, values: Mapping[str, Any], arguments: argparse.Namespace) -> Any:
        """A job's config, in which the flags override `values`."""
        config = self.load().CONFIG
        return config.from_mapping({**values, **job_values(config, arguments)})

    def start(self, job: Any, arguments: argparse.Namespace) -> None:
        if getattr(arguments, "dry_run", False):
            from tokenmill.cli.dry_run import print_dry_run

            print_dry_run(job, arguments.quiet)
        else:
            self.load().run_job(job, arguments.quiet)


COMMANDS = {
    "tokenize": Command("tokenmill.cli.tokenize", "turn a corpus into shards of token ids and offsets", is_job=True),
    "passages": Command("tokenmill.cli.passages", "cut a corpus into passages for retrieval (chunking)", is_job=True),
    "count": Command("tokenmill.cli.count", "compare tokenizers on a corpus, writing no shards", is_job=True),
    "vocab": Command("tokenmill.cli.vocab", "count a corpus's tokens and build a vocabulary", is_job=True),
    "train": Command("tokenmill.cli.train", "train a subword tokenizer on a whole corpus", is_job=True),
    "watch": Command("tokenmill.cli.watch", "tokenize files as they arrive in a folder", is_job=True),
    "run": Command("tokenmill.cli.run", "run a job from a YAML config"),
    "show": Command("tokenmill.cli.show", "show a text's tokens, with their ids and spans"),
    "inspect": Command("tokenmill.cli.inspect", "describe a job's output, as text, JSON or a page of charts"),
    "verify": Command("tokenmill.cli.verify", "check an output folder against its manifest"),
    "warm": Command("tokenmill.cli.warm", "compile kernels now, so that the first job need not"),
    "completion": Command("tokenmill.cli.completion", "print a completion script for bash, zsh or fish"),
}
