"""The arguments of the commands that look at a job's output."""

import argparse
from typing import TYPE_CHECKING

from tokenmill.storage.files import Storage, absolute
from tokenmill.storage.options import StorageOptions

if TYPE_CHECKING:
    from tokenmill.output.output_folder import OutputFolder


def add_folder_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DIR [OPTION]..."
    parser.add_argument("folder", metavar="DIR", help="the output of a job, as a folder or URL")
    parser.add_argument("--storage-option", action="append", default=[], metavar="KEY=VALUE", help="as for tokenize")


def folder_of(arguments: argparse.Namespace) -> "OutputFolder":
    from tokenmill.output.output_folder import OutputFolder

    settings = StorageOptions(storage_option=tuple(arguments.storage_option)).storage_option
    return OutputFolder(absolute(arguments.folder), Storage(settings))
