"""The options that decide which records a tokenize job uses: steps, a sample, splits, and a mix of sources."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from tokenmill.errors import ConfigError
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.options import Options, check_number, option, parse_count
from tokenmill.storage.credentials import guarded

TRAIN = "train"


@dataclass(frozen=True, kw_only=True)
class Source(ReadOptions):
    """One corpus in a mix: its name, its inputs, its weight, and any input option that differs from the job's."""

    name: str = ""
    inputs: tuple[str, ...] = ()
    weight: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "inputs", tuple(map(guarded, self.inputs)))
        if self.weight is not None and not 0 < self.weight < math.inf:
            raise ConfigError(f"a weight must be above zero, not {self.weight}")

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(**_read_options(self))


@dataclass(frozen=True, kw_only=True)
class SourceOptions(ReadOptions):
    """Choosing records

    For a job, which has `inputs` unless it has `sources`.
    """

    sources: tuple[Any, ...] = option((), "corpora, each with a name, inputs, a weight and any input option", flag=None)
    steps: tuple[Any, ...] = option(
        (), "a function of yours to run on each Arrow batch before tokenizing", metavar="MODULE:FUNCTION", flag="--step"
    )
    sample: float | None = option(None, "use this share of the records, chosen by a hash of the text", metavar="SHARE")
    seed: int = option(0, "the seed of the hashes that choose records", metavar="N")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sources and vars(self)["inputs"]:
            raise ConfigError("name the inputs in `sources`, or on their own, but not both")
        object.__setattr__(self, "sources", _checked(self.sources, self))
        check_number("--seed", self.seed, 0)
        if self.sample is not None and not 0 < self.sample <= 1:
            raise ConfigError(f"--sample is a share above 0 and up to 1, such as 0.1, not {self.sample}")
        for step in self.steps:
            if not (callable(step) or (isinstance(step, str) and re.fullmatch(r".+:[\w.]+", step))):
                raise ConfigError(f"a step is a function, or MODULE:FUNCTION such as clean:drop_spam, not {step!r}")

    @property
    def all_sources(self) -> tuple[Source, ...]:
        """The sources, or one without a name that has the job's own inputs."""
        return self.sources or (Source(inputs=vars(self)["inputs"], **_read_options(self)),)


@dataclass(frozen=True, kw_only=True)
class MixOptions(Options):
    """Splits and a token budget"""

    split: tuple[str, ...] = option(
        (), "hold out a share of the records in DIR/NAME, and write the rest to DIR/train", metavar="NAME=SHARE"
    )
    split_key: str | None = option(None, "split by a hash of this column, not of the text", metavar="COLUMN")
    token_budget: str | None = option(
        None, "write this many tokens, such as 10B, shared among the sources by weight", metavar="N"
    )
    allow_repeats: bool = option(False, "repeat a source that is too small for its share of the budget")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split_key and not self.split:
            raise ConfigError("--split-key has no effect without --split")
        if self.allow_repeats and not self.budget:
            raise ConfigError("--allow-repeats has no effect without --token-budget")
        _ = self.budget, self.splits

    @property
    def budget(self) -> int | None:
        return None if self.token_budget is None else parse_count(self.token_budget, "--token-budget")

    @property
    def splits(self) -> dict[str, tuple[float, float]]:
        """Each split's range of hashes, as shares from 0 to 1. `train` has what the others leave."""
        ranges: dict[str, tuple[float, float]] = {}
        start = 0.0
        for name, _, share in sorted(entry.partition("=") for entry in self.split):
            if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or name.lower() in (TRAIN, *map(str.lower, ranges)):
                raise ConfigError(f"--split needs a name of its own, such as validation=0.01, not {name!r}")
            try:
                end = start + float(share.removesuffix("%")) / (100 if share.endswith("%") else 1)
            except ValueError:
                end = math.nan
            if not start < end < 1:
                raise ConfigError(f"--split {name} takes a share such as 0.01, and all must add up to less than 1")
            ranges[name], start = (start, end), end
        return {TRAIN: (start, 1.0)} | ranges if ranges else {}


def _read_options(options: ReadOptions) -> dict[str, Any]:
    return {field.name: getattr(options, field.name) for field in fields(ReadOptions)}


def _checked(given: tuple[Any, ...], job: ReadOptions) -> tuple[Source, ...]:
    """The sources of a config, each with the job's input options as its defaults."""
    shared = _read_options(job)
    sources: list[Source] = []
    for number, source in enumerate(given, 1):
        try:
            if not isinstance(source, Source | Mapping):
                raise ConfigError("expected the keys name, inputs and weight")
            sources.append(source if isinstance(source, Source) else Source.from_mapping({**shared, **source}))
            if not (sources[-1].name and sources[-1].inputs):
                raise ConfigError("it needs a name and inputs")
            if sources[-1].name in [earlier.name for earlier in sources[:-1]]:
                raise ConfigError(f"an earlier source is named {sources[-1].name!r} too")
            if (sources[-1].weight is None) != (sources[0].weight is None):
                raise ConfigError("give a weight to every source, or to none")
        except ConfigError as error:
            raise ConfigError(f"source {number}: {error}") from None
    return tuple(sources)
