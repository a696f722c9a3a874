"""How an option is declared. Flags, YAML keys and Python arguments all come from these declarations."""

from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


def option(default: T, help: str, *, metavar: str | None = None) -> T:
    """A dataclass field with the text that `--help` shows for it."""
    return field(default=default, metadata={"help": help, "metavar": metavar})


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options. A job's config inherits from the groups it takes, so its keys stay flat."""

    def __post_init__(self) -> None:
        """Each group calls `super().__post_init__()` and then raises `ConfigError` for what it cannot accept."""
