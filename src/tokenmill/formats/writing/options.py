"""The options that say how a job's rows are written."""

from dataclasses import dataclass
from typing import Literal, get_args

from tokenmill.errors import ConfigError
from tokenmill.options import Options, option, parse_size

OutputFormat = Literal["parquet", "tfrecord", "megatron"]
Compression = Literal["auto", "none", "gzip", "zstd"]
IdType = Literal["auto", "uint16", "int32"]

# The first is the format's default.
_COMPRESSIONS: dict[OutputFormat, tuple[Compression, ...]] = {
    "parquet": ("zstd", "gzip", "none"),
    "tfrecord": ("none", "gzip"),
    "megatron": ("none",),
}


@dataclass(frozen=True, kw_only=True)
class WriteOptions(Options):
    format: OutputFormat = option("parquet", "the format of the shards")
    compression: Compression = option("auto", "the shards' codec; auto is zstd for Parquet, else none")
    shard_size: str = option("256MB", "start a new shard at about this size on disk", metavar="SIZE")
    id_type: IdType = option("auto", "the number type of Megatron ids; auto goes by the highest id")
    shuffle: int | None = option(None, "shuffle all rows, repeatably, with this random seed", metavar="SEED")

    def __post_init__(self) -> None:
        super().__post_init__()
        for flag, value, choices in (
            ("--format", self.format, get_args(OutputFormat)),
            ("--id-type", self.id_type, get_args(IdType)),
        ):
            if value not in choices:
                raise ConfigError(f"{flag} must be one of {', '.join(choices)}, not {value!r}")
        if self.codec not in _COMPRESSIONS[self.format]:
            choices_text = " or ".join(_COMPRESSIONS[self.format])
            raise ConfigError(f"--format {self.format} takes --compression {choices_text}, not {self.compression!r}")
        if self.id_type != "auto" and self.format != "megatron":
            raise ConfigError(f"--id-type applies to --format megatron only; {self.format} holds every id as it is")
        if self.shuffle is not None and not (type(self.shuffle) is int and 0 <= self.shuffle < 2**64):
            raise ConfigError(f"--shuffle takes a seed, a whole number from 0 to 2**64 - 1, not {self.shuffle!r}")
        parse_size(self.shard_size, "--shard-size")

    @property
    def codec(self) -> Compression:
        """The compression, with `auto` worked out."""
        return _COMPRESSIONS[self.format][0] if self.compression == "auto" else self.compression

    @property
    def shard_bytes(self) -> int:
        return parse_size(self.shard_size, "--shard-size")

    @property
    def ids_only(self) -> bool:
        """Whether the format holds nothing but ids, so that offsets and trace columns are off by default."""
        return self.format == "megatron"
