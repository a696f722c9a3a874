"""Flags, generated from the fields of a job's config."""

import argparse
from collections.abc import Mapping
from dataclasses import Field, fields
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tokenmill.errors import ConfigError
from tokenmill.job import Job


def add_job_arguments(parser: argparse.ArgumentParser, config: type[Job]) -> None:
    """A flag for each field, under the first line of its group's docstring. A flag not given sets nothing."""
    parser.usage = "%(prog)s INPUT... --output DIR [OPTION]... [-- BEAM OPTION...]"
    hints = get_type_hints(config)
    declared = {field.name: field for field in fields(config)}
    del declared["beam_options"]
    groups = [group for group in config.__mro__ if vars(group).get("__annotations__")]
    for group in sorted(groups, key=lambda group: (group is not Job, group is Job.__base__, group is config)):
        section = parser.add_argument_group(_title(group))
        for name in group.__annotations__:
            if name in declared:
                _add_flag(section, declared.pop(name), hints[name])
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress and no summary")


def job_values(config: type[Job], arguments: argparse.Namespace) -> dict[str, Any]:
    """The fields that the command line sets."""
    values = {field.name: getattr(arguments, field.name, None) for field in fields(config)}
    values["beam_options"] = arguments.passed_on
    hints = get_type_hints(config)
    return {
        name: _mapping(name, value) if _is_mapping(hints[name]) else value
        for name, value in values.items()
        if value not in (None, [])
    }


def _title(group: type) -> str:
    first_line = (group.__doc__ or "").partition("\n")[0].rstrip(".")
    generated = first_line.startswith(f"{group.__name__}(")  # what dataclass gives a class with no docstring
    title = group.__name__.removesuffix("Options") + " options" if generated else first_line
    return title[0].lower() + title[1:]


def _add_flag(section: "argparse._ArgumentGroup", field: Field[Any], hint: Any) -> None:
    flag, kind = f"--{field.name.replace('_', '-')}", _without_none(hint)
    text = field.metadata["help"].replace("%", "%%")
    if field.default not in (None, "", ()) and kind is not bool:
        text += f" (default: {field.default})"
    settings: dict[str, Any] = {"metavar": field.metadata["metavar"]}
    if field.name == "inputs":
        flag = field.name
        settings["nargs"] = "*"
    elif kind is bool:
        settings = {"action": "store_true" if field.default is False else argparse.BooleanOptionalAction}
    elif get_origin(kind) is Literal:
        settings["choices"] = get_args(kind)
    elif get_origin(kind) is tuple or _is_mapping(kind):
        settings["action"] = "append"
        text += "; may be repeated"
    elif kind in (int, float):
        settings["type"] = kind
    section.add_argument(flag, help=text, default=None, **settings)


def _without_none(hint: Any) -> Any:
    if get_origin(hint) in (Union, UnionType):
        return next(kind for kind in get_args(hint) if kind is not NoneType)
    return hint


def _is_mapping(hint: Any) -> bool:
    return get_origin(_without_none(hint)) in (Mapping, dict)


def _mapping(name: str, pairs: list[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise ConfigError(f"--{name.replace('_', '-')} takes KEY=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)
