"""The input formats, by their names."""

import importlib

from tokenmill.formats.reading.contract import Format
from tokenmill.formats.reading.file_names import format_name
from tokenmill.formats.reading.options import ReadOptions

# Each format is imported only when a file needs it.
_MODULES = {
    "jsonl": "json_files",
    "json": "json_files",
    "text": "text",
    "csv": "delimited",
    "tsv": "delimited",
    "parquet": "parquet",
    "arrow": "arrow_ipc",
    "tfrecord": "tfrecord",
    "conll": "conll",
    "parallel": "parallel",
}


def format_named(name: str) -> Format:
    found: Format = getattr(importlib.import_module(f"tokenmill.formats.reading.{_MODULES[name]}"), name.upper())
    return found


def format_of(file_name: str, options: ReadOptions) -> Format:
    """The format of a planned file. One whose name says none is a parallel file or an archive: its places are lines."""
    return format_named(format_name(file_name, options) or "text")
