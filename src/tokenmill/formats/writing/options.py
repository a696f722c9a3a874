"""The options that say how a job's rows are written."""

from dataclasses import dataclass
from typing import Literal, get_args

from tokenmill.errors import ConfigError
from tokenmill.options import Options, check_number, option, parse_size

OutputFormat = Literal["parquet", "tfrecord", "megatron", "bin", "llmc", "nanotron"]
Compression = Literal["auto", "none", "gzip", "zstd"]
IdType = Literal["auto", "uint16", "uint32", "int32"]

# The first is the format's default.
_COMPRESSIONS: dict[OutputFormat, tuple[Compression, ...]] = {
    "parquet": ("zstd", "gzip", "none"),
    "tfrecord": ("none", "gzip"),
}
# The formats that hold nothing but ids, each with its narrow and its wide type.
ID_TYPES: dict[OutputFormat, tuple[IdType, IdType]] = {
    "megatron": ("uint16", "int32"),
    "bin": ("uint16", "uint32"),
    "llmc": ("uint16", "uint32"),
    "nanotron": ("uint16", "uint32"),
}


@dataclass(frozen=True, kw_only=True)
class WriteOptions(Options):
    format: OutputFormat = option("parquet", "the format of the shards")
    compression: Compression = option("auto", "the shards' codec; auto is zstd for Parquet, else none")
    shard_size: str | None = option(
        None, "write shards of about this size; by default at most 256MB, and small ones are joined", metavar="SIZE"
    )
    shards: int | None = option(None, "write exactly this many shards, of about equal size", metavar="N")
    id_type: IdType = option("auto", "the number type of ids in Megatron and flat files; auto goes by the highest id")
    shuffle: int | None = option(None, "shuffle all rows, repeatably, with this random seed", metavar="SEED")

    def __post_init__(self) -> None:
        super().__post_init__()
        for flag, value, choices in (
            ("--format", self.format, get_args(OutputFormat)),
            ("--id-type", self.id_type, get_args(IdType)),
        ):
            if value not in choices:
                raise ConfigError(f"{flag} must be one of {', '.join(choices)}, not {value!r}")
        if self.codec not in self._codecs:
            codecs = " or ".join(self._codecs)
            raise ConfigError(f"--format {self.format} takes --compression {codecs}, not {self.compression!r}")
        if self.id_type != "auto" and not self.ids_only:
            raise ConfigError(f"--id-type is for --format {', '.join(ID_TYPES)}; {self.format} holds every id as it is")
        if self.id_type != "auto" and self.id_type not in ID_TYPES[self.format]:
            id_types = " or ".join(ID_TYPES[self.format])
            raise ConfigError(f"--format {self.format} takes --id-type {id_types}, not {self.id_type!r}")
        if self.shards is not None:
            check_number("--shards", self.shards, 1)
            if self.shard_size is not None:
                raise ConfigError("give --shards or --shard-size, not both")
        if self.shuffle is not None and not (type(self.shuffle) is int and 0 <= self.shuffle < 2**64):
            raise ConfigError(f"--shuffle takes a seed, a whole number from 0 to 2**64 - 1, not {self.shuffle!r}")
        if self.shard_bytes > 4 * 10**9 and self.format == "llmc":
            raise ConfigError("--format llmc counts a file's tokens in 31 bits, so --shard-size can be at most 4GB")

    @property
    def _codecs(self) -> tuple[Compression, ...]:
        return _COMPRESSIONS.get(self.format, ("none",))

    @property
    def codec(self) -> Compression:
        """The compression, with `auto` worked out."""
        return self._codecs[0] if self.compression == "auto" else self.compression

    @property
    def shard_bytes(self) -> int:
        return parse_size("256MB" if self.shard_size is None else self.shard_size, "--shard-size")

    @property
    def ids_only(self) -> bool:
        """Whether the format holds nothing but ids, so that offsets and trace columns are off by default."""
        return self.format in ID_TYPES
