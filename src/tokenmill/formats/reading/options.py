"""The options that say how a job's input is read."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from tokenmill.errors import ConfigError
from tokenmill.options import option, parse_size
from tokenmill.storage.options import StorageOptions

InputFormat = Literal[
    "auto", "jsonl", "json", "text", "csv", "tsv", "parquet", "arrow", "tfrecord", "conll", "parallel"
]
InputCompression = Literal["auto", "none", "gzip", "zstd", "bzip2", "xz"]
TextUnit = Literal["line", "paragraph", "file"]
OnError = Literal["fail", "skip"]

KEEP_TYPES = ("string", "int64", "float64", "bool", "json")
_DEEPEST_JSON = 400  # The parsers recurse, and Python's stack ends at 1,000 frames.
_LARGEST_RECORD = 2_000_000_000  # Offsets are 32-bit.


@dataclass(frozen=True, kw_only=True)
class ReadOptions(StorageOptions):
    """Input."""

    text_column: str = option("text", "the column to tokenize; meta.body is a nested field", metavar="COLUMN")
    keep: tuple[str, ...] = option((), "an input column to copy to the output", metavar="COLUMN")
    keep_type: tuple[str, ...] = option(
        (), f"a kept column's type in JSON or CSV: {', '.join(KEEP_TYPES)}", metavar="COLUMN=TYPE"
    )

    input_format: InputFormat = option("auto", "the format of the input; auto goes by each file's name")
    input_compression: InputCompression = option("auto", "the input's compression; auto goes by each file's name")
    encoding: str = option("utf-8", "the encoding of text, JSON and CSV files", metavar="NAME")
    text_unit: TextUnit = option("line", "what a document is in a plain text file")
    keep_blank_lines: bool = option(False, "read a blank line, or a CSV row with no text, as an empty document")
    csv_delimiter: str | None = option(None, "the field separator, if the header does not show it", metavar="CHAR")
    csv_quotes: bool = option(True, "let double quotes enclose a CSV or TSV field")
    csv_multiline: bool = option(False, "let a quoted TSV field span lines that each look like a row")
    csv_header: str | None = option(None, "column names for CSV, TSV or CoNLL files with no header", metavar="A,B,...")

    on_error: OnError = option("fail", "stop at a bad record, or skip it and save it with the rejects")
    max_rejected: float = option(0.5, "stop when skipping rejects more than this share of records", metavar="SHARE")
    max_record_size: str = option("256MB", "the largest record to read", metavar="SIZE")
    max_json_depth: int = option(128, "the deepest nesting of JSON to read", metavar="N")
    max_expansion: int = option(500, "refuse a file that unpacks to over 256 MB and N times its size", metavar="N")
    chunk_size: str | None = option(
        None, "the input for one unit of work; by default it follows the total", metavar="SIZE"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for flag, value, choices in (
            ("--input-format", self.input_format, get_args(InputFormat)),
            ("--input-compression", self.input_compression, get_args(InputCompression)),
            ("--text-unit", self.text_unit, get_args(TextUnit)),
            ("--on-error", self.on_error, get_args(OnError)),
        ):
            if value not in choices:
                raise ConfigError(f"{flag} must be one of {', '.join(choices)}, not {value!r}")
        self._check_columns()
        self._check_text()
        self._check_limits()

    @cached_property
    def record_limit(self) -> int:
        return parse_size(self.max_record_size, "--max-record-size")

    @property
    def chunk_bytes(self) -> int | None:
        return None if self.chunk_size is None else parse_size(self.chunk_size, "--chunk-size")

    @property
    def declared_types(self) -> dict[str, str]:
        return {column: name for column, _, name in (entry.rpartition("=") for entry in self.keep_type)}

    @property
    def delimiter(self) -> str | None:
        return "\t" if self.csv_delimiter in ("tab", "\\t") else self.csv_delimiter

    def _check_columns(self) -> None:
        if isinstance(self.keep, str):
            raise ConfigError(f"keep takes a list of columns, such as [{self.keep!r}]")
        if not all((self.text_column, *self.keep)):
            raise ConfigError("--text-column and --keep need a column's name, not an empty text")
        for column, name in self.declared_types.items():
            if not column or name not in KEEP_TYPES:
                raise ConfigError(f"--keep-type takes COLUMN=TYPE, with one of {', '.join(KEEP_TYPES)}, not {name!r}")
            if column not in self.keep:
                raise ConfigError(f"--keep-type {column}={name} needs --keep {column}")

    def _check_text(self) -> None:
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise ConfigError(f"--encoding {self.encoding!r} is unknown; try utf-8, utf-16 or cp1252") from None
        if self.keep_blank_lines and self.text_unit != "line":
            raise ConfigError(f"--keep-blank-lines cannot be used with --text-unit {self.text_unit}")
        if self.delimiter is not None and not re.fullmatch(r'(?!["\r\n])[\x00-\x7f]', self.delimiter):
            raise ConfigError(f"--csv-delimiter must be one ASCII character or 'tab', not {self.csv_delimiter!r}")

    def _check_limits(self) -> None:
        if not 0 <= self.max_rejected <= 1:
            raise ConfigError(f"--max-rejected is a share from 0 to 1, not {self.max_rejected!r}")
        if not 1 <= self.max_json_depth <= _DEEPEST_JSON:
            raise ConfigError(f"--max-json-depth must be from 1 to {_DEEPEST_JSON}, not {self.max_json_depth!r}")
        if self.max_expansion < 1:
            raise ConfigError(f"--max-expansion must be at least 1, not {self.max_expansion!r}")
        if self.record_limit > _LARGEST_RECORD:
            raise ConfigError(f"--max-record-size can be at most 2GB, not {self.max_record_size!r}")
        if self.chunk_size is not None:
            parse_size(self.chunk_size, "--chunk-size")
