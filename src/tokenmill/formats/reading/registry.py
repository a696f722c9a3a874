"""Which format and compression a file has, by its name or by the options."""

import importlib

from tokenmill.errors import InputError
from tokenmill.formats.reading.contract import Format
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.source import split_compression

# Each format is imported only when a file needs it.
_FORMATS = {
    "jsonl": ("json_lines", "JSON_LINES", (".jsonl", ".ndjson", ".jsonlines", ".ldjson")),
    "json": ("json_array", "JSON", (".json",)),
    "text": ("text", "TEXT", (".txt", ".text")),
    "csv": ("delimited", "CSV", (".csv",)),
    "tsv": ("delimited", "TSV", (".tsv", ".tab")),
    "parquet": ("parquet", "PARQUET", (".parquet", ".parq", ".pq")),
    "arrow": ("arrow_ipc", "ARROW", (".arrow", ".arrows", ".feather", ".ipc")),
    "tfrecord": ("tfrecord", "TFRECORD", (".tfrecord", ".tfrecords")),
}
_BY_SUFFIX = {suffix: name for name, (_, _, suffixes) in _FORMATS.items() for suffix in suffixes}


def format_name(file_name: str, options: ReadOptions) -> str:
    if options.input_format != "auto":
        return options.input_format
    stem, _ = split_compression(file_name.rpartition("/")[2])
    _, dot, suffix = stem.rpartition(".")
    # Beam and TensorFlow number shards after the suffix: corpus.tfrecord-00000-of-00008.
    if name := _BY_SUFFIX.get(dot + suffix.partition("-")[0]):
        return name
    raise InputError(
        f"{file_name}: its name does not say what format it has; pass --input-format ({', '.join(_FORMATS)}), "
        "or leave the file out with a pattern such as 'FOLDER/*.jsonl'"
    )


def format_of(file_name: str, options: ReadOptions) -> Format:
    module, attribute, _ = _FORMATS[format_name(file_name, options)]
    found: Format = getattr(importlib.import_module(f"tokenmill.formats.reading.{module}"), attribute)
    return found
