"""Compile tokenmill's kernels now, so that the first job need not. Run it when you build an image.

Kernels are kept in ~/.cache/tokenmill, or below NUMBA_CACHE_DIR, and are made for this machine's processor.

examples:
  tokenmill warm
  tokenmill warm --tokenizer openai-community/gpt2
"""

import argparse

from tokenmill.errors import OutputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help = "also fetch this tokenizer, and build its tables and kernels; repeatable"
    parser.add_argument("--tokenizer", metavar="SPEC", action="append", default=[], help=help)


def execute(arguments: argparse.Namespace) -> None:
    from tokenmill.kernels import store
    from tokenmill.pipelines.warm import warm

    if (folder := store.folder()) is None:
        raise OutputError("there is no folder to keep kernels in; set NUMBA_CACHE_DIR to one that you can write to")
    warm(arguments.tokenizer)
    print(f"Compiled kernels are in {folder}")
