"""How an option is declared. Flags, YAML keys and Python arguments all come from these declarations."""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import Any, Literal, Self, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from tokenmill.errors import ConfigError

T = TypeVar("T")

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_COUNT = re.compile(r"\s*(\d+(?:\.\d+)?(?:e\+?\d\d?)?)\s*([kmbt])?\s*", re.IGNORECASE)


def option(default: T, help: str, *, metavar: str | None = None, flag: str | None = "") -> T:
    """A dataclass field with the text that `--help` shows for it. A `flag` of None keeps it to configs and Python."""
    return field(default=default, metadata={"help": help, "metavar": metavar, "flag": flag})


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options. A job's config inherits from the groups it takes, so its keys stay flat."""

    def __post_init__(self) -> None:
        """Each group calls `super().__post_init__()` and then raises `ConfigError` for what it cannot accept."""

    @classmethod
    def from_mapping(cls, values: Mapping[Any, Any]) -> Self:
        """Make the group from keys named as its fields or flags are. An unknown key or a wrong type is an error."""
        known, hints = [field.name for field in fields(cls)], get_type_hints(cls)
        arguments = {str(key).replace("-", "_"): value for key, value in values.items()}
        for key in arguments:
            if key not in known:
                raise ConfigError(f"unknown option {key!r}{suggestion(key, known)}")
        return cls(**{name: convert(name, value, hints[name]) for name, value in arguments.items()})


def suggestion(word: str, known: list[str]) -> str:
    """The end of a message about an unknown word."""
    folded = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), folded, n=1)
    return f"; did you mean {folded[nearest[0]]!r}?" if nearest else ""


def convert(name: str, value: Any, hint: Any) -> Any:
    """The value in its field's type. Paths and numbers pass for strings, "12" for 12, and one item for a list."""
    if name == "tokenizer_option" and isinstance(value, Mapping):
        return value  # its group keeps the values' types
    if get_origin(hint) is tuple and isinstance(value, Mapping):
        value = [
            f"{key}={item if isinstance(item, str) else msgspec.json.encode(item).decode()}"
            for key, item in value.items()
        ]
    if get_origin(hint) is tuple and isinstance(value, str | os.PathLike):
        value = [value]
    if isinstance(value, list | tuple):
        value = [_as_text(item) if isinstance(item, str | os.PathLike) else item for item in value]
    if isinstance(value, str | os.PathLike):
        value = _as_text(value)
    elif type(value) in (int, float) and hint in (str, str | None):
        value = str(value)
    try:
        return msgspec.convert(value, hint, strict=not isinstance(value, str))
    except msgspec.ValidationError as error:
        if get_origin(hint) is Literal:
            raise ConfigError(f"{name} must be one of {', '.join(get_args(hint))}, not {value!r}") from None
        raise ConfigError(f"{name} has the wrong type: {error}") from None


def _as_text(value: str | os.PathLike[str]) -> str:
    """A plain string, since msgspec takes no subclass."""
    return str.__str__(os.fspath(value))


def parse_count(count: str, flag: str) -> int:
    """The number in a text such as `10B`, `1.5T`, `2e9` or `1_000_000`."""
    match = _COUNT.fullmatch(re.sub(r"_|,(?=\d{3}\b)", "", count))
    if match and (number := int(Decimal(match[1]) * 1000 ** " kmbt".index((match[2] or " ").lower()))):
        return number
    raise ConfigError(f"{flag} must be a number above zero, such as 500M or 10B, not {count!r}")


def parse_size(size: str | int, flag: str) -> int:
    """The bytes in a size such as `256MB` (powers of 1000), `1.5GiB` (powers of 1024) or `4096`."""
    match = _SIZE.fullmatch(str(size))
    if match:
        number, prefix, binary = match.groups()
        power = " kmgt".index((prefix or " ").lower())
        if count := int(Decimal(number) * (1024 if binary else 1000) ** power):
            return count
    raise ConfigError(f"{flag} must be a size above zero, such as 256MB or 1GiB, not {size!r}")


def check_number(flag: str, value: object, least: int, most: int = 2**63 - 1) -> None:
    if type(value) is not int or value < least:
        raise ConfigError(f"{flag} must be a whole number of at least {least}, not {value!r}")
    if value > most:
        raise ConfigError(f"{flag} can be at most {most:,}, not {value:,}")
