"""The commands. Only the one that is run gets imported.

A command's module has a docstring, which is its help, `add_arguments(parser)` and `execute(arguments)`.
A job's module also has `CONFIG`, its config class, and `run_job(config, quiet)`, so that `tokenmill run` can start it.
"""

from typing import NamedTuple


class Command(NamedTuple):
    module: str
    summary: str
    is_job: bool = False


COMMANDS = {
    "tokenize": Command("tokenmill.cli.tokenize", "turn a corpus into shards of token ids and offsets", is_job=True),
    "vocab": Command("tokenmill.cli.vocab", "count a corpus's tokens and build a vocabulary", is_job=True),
    "train": Command("tokenmill.cli.train", "train a subword tokenizer on a whole corpus", is_job=True),
    "run": Command("tokenmill.cli.run", "run a job from a YAML config"),
    "verify": Command("tokenmill.cli.verify", "check an output folder against its manifest"),
}
