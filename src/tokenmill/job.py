"""What every job's config has in common, and how one is made from plain values."""

import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, get_args, get_origin, get_type_hints

import msgspec

from tokenmill.errors import ConfigError
from tokenmill.options import option
from tokenmill.pipelines.run_options import RunOptions


@dataclass(frozen=True, kw_only=True)
class Job(RunOptions):
    """Input and output

    A job's config inherits from this class first, and then from the option groups it takes.
    """

    inputs: tuple[str, ...] = option((), "files, folders, globs or URLs", metavar="INPUT")
    output: str = option("", "the folder or URL to write to", metavar="DIR")
    overwrite: bool = option(False, "replace what tokenmill wrote there before")

    def __post_init__(self) -> None:
        for name, hint in get_type_hints(type(self)).items():
            object.__setattr__(self, name, _convert(name, getattr(self, name), hint))
        if not self.inputs:
            raise ConfigError("no input: name at least one file, folder, glob or URL")
        if not self.output:
            raise ConfigError("no output: name a folder with --output")
        super().__post_init__()

    @classmethod
    def from_mapping(cls, values: Mapping[Any, Any]) -> Self:
        """Make the config from keys named as the fields or the flags are. An unknown key is an error."""
        known = [field.name for field in fields(cls)]
        arguments = {str(key).replace("-", "_"): value for key, value in values.items()}
        for key in arguments:
            if key not in known:
                raise ConfigError(f"unknown key {key!r}{suggestion(key, known)}")
        return cls(**arguments)


def suggestion(word: str, known: list[str]) -> str:
    """The end of a message about an unknown word."""
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def _convert(name: str, value: Any, hint: Any) -> Any:
    """The value in its field's type. Paths and numbers pass for strings, and one item for a list of them."""
    if get_origin(hint) is tuple and isinstance(value, str | os.PathLike):
        value = [value]
    if isinstance(value, list | tuple):
        value = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
    if isinstance(value, os.PathLike) or (type(value) is int and hint in (str, str | None)):
        value = str(value)
    try:
        return msgspec.convert(value, hint)
    except msgspec.ValidationError as error:
        if get_origin(hint) is Literal:
            raise ConfigError(f"{name} must be one of {', '.join(get_args(hint))}, not {value!r}") from None
        raise ConfigError(f"{name} has the wrong type: {error}") from None
