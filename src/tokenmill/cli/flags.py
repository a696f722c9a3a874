"""Flags, generated from the fields of a job's config."""

import argparse
import inspect
from collections.abc import Collection, Mapping
from dataclasses import Field, fields
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tokenmill.errors import ConfigError
from tokenmill.job import Job
from tokenmill.options import Options


def add_job_arguments(parser: argparse.ArgumentParser, config: type[Job], hidden: Collection[str] = ()) -> None:
    """A flag for each field, under the first line of its group's docstring. A flag not given sets nothing."""
    parser.usage = f"%(prog)s INPUT...{' --output DIR' * config.needs_output} [OPTION]... [-- BEAM OPTION...]"
    hints = get_type_hints(config)
    declared = {field.name: field for field in fields(config) if field.name not in hidden}
    del declared["beam_options"]
    main = parser.add_argument_group("main options")
    for name in filter(declared.__contains__, config.main_options):
        _add_flag(main, declared.pop(name), hints[name])
    if config.needs_output:
        main.add_argument(
            "--dry-run", action="store_true", help="show the plan, some records and estimates; write nothing"
        )
    groups = [group for group in config.__mro__ if inspect.get_annotations(group)]
    for group in sorted(groups, key=lambda group: (group is not Job, group is Job.__base__, group is config)):
        section = parser.add_argument_group(_title(group))
        for name in inspect.get_annotations(group):
            if name in declared:
                _add_flag(section, declared.pop(name), hints[name])
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress and no summary")


def add_group(parser: argparse.ArgumentParser, group: type[Options], title: str, without: Collection[str]) -> None:
    section, hints = parser.add_argument_group(title), get_type_hints(group)
    for field in fields(group):
        if field.name not in without:
            _add_flag(section, field, hints[field.name])


def job_values(config: type[Options], arguments: argparse.Namespace) -> dict[str, Any]:
    """The fields that the command line sets."""
    given = vars(arguments) | {"beam_options": arguments.passed_on}
    values = {field.name: given.get(field.name) for field in fields(config)}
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
    if field.metadata.get("flag", "") is None:
        return
    flag, kind = field.metadata.get("flag") or f"--{field.name.replace('_', '-')}", _without_none(hint)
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
    if flag.startswith("-"):
        settings["dest"] = field.name
    section.add_argument(flag, help=text, default=None, **settings)


def _without_none(hint: Any) -> Any:
    if get_origin(hint) in (Union, UnionType):
        return next(kind for kind in get_args(hint) if kind is not NoneType)
    return hint


def _is_mapping(hint: Any) -> bool:
    return get_origin(_without_none(hint)) in (Mapping, dict)


def _mapping(name: str, pairs: list[str]) -> dict[str, Any]:
    """A value in braces is a mapping, written as in a config file."""
    import yaml

    flag = f"--{name.replace('_', '-')}"
    if not all("=" in pair for pair in pairs):
        raise ConfigError(f"{flag} takes KEY=VALUE")
    values = dict(pair.split("=", 1) for pair in pairs)
    if len(values) < len(pairs):
        raise ConfigError(f"{flag} is given twice for one key")
    try:
        return {key: yaml.safe_load(value) if value.startswith("{") else value for key, value in values.items()}
    except yaml.YAMLError:
        raise ConfigError(f"{flag} takes a mapping such as 'zh={{tokenizer: jieba, vocab: zh.json}}'") from None
