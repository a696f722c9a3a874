"""The config of each job. Flags, YAML keys and Python arguments are all these fields."""

from dataclasses import dataclass, fields
from typing import Literal

from tokenmill.counting.options import BuildOptions, CountOptions, TermOptions, TrainOptions
from tokenmill.errors import ConfigError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.job import Job
from tokenmill.options import option
from tokenmill.record_options import MixOptions, SourceOptions
from tokenmill.rows.options import ExampleOptions
from tokenmill.run_options import LOCAL
from tokenmill.storage.files import absolute
from tokenmill.tokenizers.options import TokenizerOptions


@dataclass(frozen=True, kw_only=True)
class TokenizeJob(Job, TokenizerOptions, SourceOptions, MixOptions, ExampleOptions, WriteOptions):
    """Tracing and resuming

    The options of `tokenmill tokenize`, for `run_tokenize` and `TokenizeFiles`. A wrong one raises `ConfigError` here.

    >>> TokenizeJob(inputs="corpus", tokenizer="openai-community/gpt2", output="out", pack=2048).inputs
    ('corpus',)
    """

    main_options = (
        *("inputs", "tokenizer", "output", "text_column", "chat_column", "keep", "max_length", "pack", "shuffle"),
        *("format", "on_error", "workers"),
    )

    trace: bool | None = option(
        None, "add the columns source_file and source_position (default: yes, but not to packed rows or Megatron)"
    )
    drop_missing_inputs: bool = option(False, "when running again, drop the rows of input files that are gone")

    def __post_init__(self) -> None:
        super().__post_init__()
        is_weighted = any(source.weight for source in self.sources)
        if self.budget and len(self.sources) > 1 and not is_weighted:
            raise ConfigError("--token-budget shares its tokens by weight, so give each source a weight")
        if is_weighted and self.format == "megatron" and not self.budget and not self.is_blended:
            raise ConfigError("--shuffle would mix the sources that the blend file weighs; leave it to Megatron")
        if self.trace and self.ids_only:
            raise ConfigError(f"--trace cannot be used with --format {self.format}, which holds ids alone")

    @property
    def is_blended(self) -> bool:
        """Whether each source gets shards of its own, for Megatron to draw from by weight."""
        return bool(self.sources) and self.format == "megatron" and not self.budget and self.shuffle is None

    @property
    def models(self) -> list[str]:
        """The names of the tokenizer, the vocabulary and the chat template."""
        return [name for name in (self.tokenizer, self.vocab, self.chat_template) if name and isinstance(name, str)]

    @property
    def is_traced(self) -> bool:
        return not (self.ids_only or self.pack) if self.trace is None else self.trace


@dataclass(frozen=True, kw_only=True)
class PassagesJob(TokenizeJob):
    """Plain text files

    This is a `TokenizeJob` that must have `max_tokens`, which makes its rows passages.
    """

    text_unit: Literal["line", "paragraph", "file"] = option("file", "what a document is in a plain text file")

    def __post_init__(self) -> None:
        if self.max_tokens is None:
            raise ConfigError("--max-tokens is needed: the most tokens that a passage may have, such as 256")
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class WatchJob(TokenizeJob):
    """Watching

    The options of `tokenmill watch`, for `watch`: those of a `TokenizeJob`, and when to take a file.

    >>> WatchJob(inputs="incoming", tokenizer="openai-community/gpt2", output="out", settle=60).interval
    2.0
    """

    interval: float = option(2.0, "seconds between looks at the folder", metavar="SECONDS")
    settle: float = option(10.0, "take a file once it has not changed for this long", metavar="SECONDS")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 < self.interval <= 86_400 and self.settle >= 0):
            raise ConfigError("--interval must be above 0 and at most a day, and --settle cannot be negative")
        for name in ("shuffle", "shards", "token_budget", "sources", "task"):
            if getattr(self, name) not in (None, ()):
                raise ConfigError(f"watch cannot take --{name.replace('_', '-')}, which needs all the input at once")
        if absolute(self.output) in map(absolute, self.inputs):
            raise ConfigError("the output cannot be the watched folder; choose another --output")

    @property
    def each_pass(self) -> TokenizeJob:
        """The very job that `tokenize` would run, so that either command can carry on from the other."""
        return TokenizeJob(**{field.name: getattr(self, field.name) for field in fields(TokenizeJob)})


@dataclass(frozen=True, kw_only=True)
class CountJob(Job, SourceOptions):
    """What to count

    The options of `tokenmill count`, for `run_count` and `CompareTokenizers`. It needs an `output` only to keep its
    result, to resume, or to run on more than one machine.

    >>> CountJob(inputs="corpus", tokenizer=["openai-community/gpt2", "google-t5/t5-small"], by="language").by
    'language'
    """

    main_options = ("inputs", "tokenizer", "by", "json", "html", "text_column", "vocab", "output")
    needs_output = False

    tokenizer: tuple[str, ...] = option(
        (), "a Hub name, a model file or folder, or a name such as jieba", metavar="SPEC"
    )
    by: str | None = option(None, "count apart for each value of this column, or for each `source`", metavar="COLUMN")
    vocab: str | None = option(None, "a vocabulary for the tokenizers that have none", metavar="FILE")
    tokenizer_option: tuple[str, ...] = option((), "an option of every tokenizer", metavar="KEY=VALUE")
    match_special_tokens: bool = option(False, "turn text that spells a special token into that token")
    json: bool = option(False, "print the figures as JSON")
    html: str | None = option(None, "also draw the comparison on a page", metavar="FILE")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tokenizer:
            raise ConfigError("no tokenizer is named: give --tokenizer once for each that you want to compare")
        if self.html is not None and not self.html.lower().endswith((".html", ".htm")):  # a slip would replace a file
            raise ConfigError(f"--html takes the name of a file that ends in .html, not {self.html!r}")
        if not self.output and (self.task or self.runner != LOCAL):
            raise ConfigError("--task and --runner need an --output that all the workers can reach")


@dataclass(frozen=True, kw_only=True)
class CountingJob(Job, SourceOptions, CountOptions):
    """Earlier counts"""

    from_counts: bool = option(False, "the inputs are the counts.parquet of earlier runs, or their folders")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep and not self.steps:
            raise ConfigError("--keep copies a column to shards or shows it to a --step, and this job has neither")
        if self.from_counts and (self.steps or self.sample or getattr(self, "by", None)):
            raise ConfigError("--step, --sample and --by work on records, and --from-counts reads none")

    @property
    def counts_documents(self) -> bool:
        return self.document_frequency or getattr(self, "min_documents", 1) > 1


@dataclass(frozen=True, kw_only=True)
class VocabJob(CountingJob, TokenizerOptions, TermOptions, BuildOptions):
    """Further files

    The options of `tokenmill vocab`, for `run_vocab` and `BuildVocabFromFiles`.

    >>> VocabJob(inputs="corpus", tokenizer="moses:en", output="words", min_count=5).min_count
    5
    """

    vocab_txt: bool = option(False, "also write vocab.txt, with a token on each line")


@dataclass(frozen=True, kw_only=True)
class TrainJob(CountingJob, TrainOptions):
    """Further files

    The options of `tokenmill train`, for `run_train` and `TrainTokenizerFromFiles`.

    >>> TrainJob(inputs="corpus", output="model", algorithm="byte-bpe", vocab_size=32000).vocab_size
    32000
    """

    main_options = ("inputs", "output", "algorithm", "vocab_size", "base", "add_tokens", "text_column")

    save_counts: bool = option(False, "also write the word counts, from which --from-counts can train again")
