"""Run a job from a YAML config.

The key `job` names the command, and the other keys are its flags. Flags after the file's name override its keys.
Relative paths start from the current folder.

examples:
  tokenmill run configs/tokenize.yaml
  tokenmill run configs/tokenize.yaml --output elsewhere --workers 4 --dry-run
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from tokenmill.cli.commands import COMMANDS
from tokenmill.cli.terminal import Parser
from tokenmill.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s CONFIG [OPTION]... [-- BEAM OPTION...]"
    parser.add_argument("config", metavar="CONFIG", help="a YAML file")
    parser.set_defaults(unknown=[])


def execute(arguments: argparse.Namespace) -> None:
    values = _load(arguments.config)
    name = values.pop("job", "tokenize")
    jobs = [job for job, command in COMMANDS.items() if command.is_job]
    if name not in jobs:
        raise ConfigError(f"{arguments.config}: job must be one of {', '.join(jobs)}, not {name!r}")
    command = COMMANDS[name]
    parser = Parser.described("tokenmill run", __doc__)
    command.add_arguments(parser)
    overrides = parser.parse([*arguments.unknown, "--", *arguments.passed_on])
    try:
        config = command.configure(values, overrides)
    except ConfigError as error:
        raise ConfigError(f"{arguments.config}: {error}") from None
    command.start(config, overrides)


def _load(path: str) -> dict[str, Any]:
    try:
        content = Path(path).read_bytes()
        document, values = yaml.compose(content, yaml.SafeLoader), yaml.safe_load(content)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # The full message quotes the line, which may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path}: not valid YAML: {error}") from None
    if document is None or not isinstance(values, dict):
        raise ConfigError(f"{path}: expected keys and values, such as 'output: out'")
    for key, count in Counter(str(key.value).replace("-", "_") for key, _ in document.value).items():
        if count > 1:
            raise ConfigError(f"{path}: the key {key!r} is given {count} times")
    return {str(key).replace("-", "_"): value for key, value in values.items()}
