"""Run a job from a YAML config.

The key `job` names the command, and the other keys are its flags. Flags after the file's name override its keys.
Relative paths start from the current folder.

examples:
  tokenmill run configs/tokenize.yaml
  tokenmill run configs/tokenize.yaml --output elsewhere --workers 4 --dry-run
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

import yaml

from tokenmill.cli.commands import COMMANDS, Command
from tokenmill.cli.terminal import Parser
from tokenmill.errors import ConfigError
from tokenmill.record_options import Source

_TEXT = (str, str | None, tuple[str, ...], tuple[str, ...] | None)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s CONFIG [OPTION]... [-- BEAM OPTION...]"
    parser.add_argument("config", metavar="CONFIG", help="a YAML file")
    parser.set_defaults(unknown=[])


def execute(arguments: argparse.Namespace) -> None:
    try:
        command, values = _load(arguments.config)
        parser = Parser.described("tokenmill run", __doc__)
        command.add_arguments(parser)
        overrides = parser.parse([*arguments.unknown, "--", *arguments.passed_on])
        config = command.configure(values, overrides)
    except OSError as error:
        raise ConfigError(f"cannot read {arguments.config}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # The full message quotes the line, which may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{arguments.config}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{arguments.config}: {error}") from None
    command.start(config, overrides)


def _load(path: str) -> tuple[Command, dict[str, Any]]:
    document = yaml.compose(Path(path).read_bytes(), yaml.SafeLoader)
    if not isinstance(document, yaml.MappingNode):
        raise ConfigError("expected keys and values, such as 'output: out'")
    nodes = _by_key(document)
    build = partial(yaml.SafeLoader("").construct_object, deep=True)
    job = build(nodes.pop("job")) if "job" in nodes else "tokenize"
    jobs = [name for name, command in COMMANDS.items() if command.is_job]
    if job not in jobs:
        raise ConfigError(f"job must be one of {', '.join(jobs)}, not {job!r}")
    _keep_texts(nodes, COMMANDS[job].load().CONFIG)
    for source in nodes["sources"].value if isinstance(nodes.get("sources"), yaml.SequenceNode) else ():
        if isinstance(source, yaml.MappingNode):
            _keep_texts(_by_key(source), Source)
    return COMMANDS[job], {name: build(node) for name, node in nodes.items()}


def _by_key(mapping: yaml.MappingNode) -> dict[str, yaml.Node]:
    nodes: dict[str, yaml.Node] = {}
    for key, node in mapping.value:
        if (name := str(key.value).replace("-", "_")) in nodes:
            raise ConfigError(f"the key {name!r} is given 2 times")
        nodes[name] = node
    return nodes


def _keep_texts(nodes: dict[str, yaml.Node], options: type) -> None:
    for name, hint in get_type_hints(options).items():
        if name in nodes and hint in _TEXT:
            _keep_as_text(nodes[name])


def _keep_as_text(node: yaml.Node) -> None:
    """YAML would read the folder 010 as 8, and the label NO as false."""
    for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        if isinstance(item, yaml.ScalarNode) and not item.tag.endswith(":null"):
            item.tag = yaml.SafeLoader.DEFAULT_SCALAR_TAG
