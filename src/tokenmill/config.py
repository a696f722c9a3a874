"""The config of each job. Flags, YAML keys and Python arguments are all these fields."""

from dataclasses import dataclass

from tokenmill.counting.options import BuildOptions, CountOptions, TrainOptions
from tokenmill.errors import ConfigError
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.job import Job
from tokenmill.options import option
from tokenmill.rows.options import ExampleOptions
from tokenmill.tokenizers.options import TokenizerOptions


@dataclass(frozen=True, kw_only=True)
class TokenizeJob(Job, TokenizerOptions, ReadOptions, ExampleOptions, WriteOptions):
    """Tracing"""

    trace: bool | None = option(
        None, "add the columns source_file and source_position (default: yes, but not to packed rows or Megatron)"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trace and self.ids_only:
            raise ConfigError(f"--trace cannot be used with --format {self.format}, which holds ids alone")

    @property
    def is_traced(self) -> bool:
        return not (self.ids_only or self.pack) if self.trace is None else self.trace


@dataclass(frozen=True, kw_only=True)
class CountingJob(Job, ReadOptions, CountOptions):
    """Earlier counts"""

    from_counts: bool = option(False, "the inputs are the counts.parquet of earlier runs, or their folders")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep:
            raise ConfigError("--keep copies a column to shards, and this job writes none")


@dataclass(frozen=True, kw_only=True)
class VocabJob(CountingJob, TokenizerOptions, BuildOptions):
    """Further files"""

    vocab_txt: bool = option(False, "also write vocab.txt, with a token on each line")


@dataclass(frozen=True, kw_only=True)
class TrainJob(CountingJob, TrainOptions):
    """Further files"""

    save_counts: bool = option(False, "also write the word counts, from which --from-counts can train again")
