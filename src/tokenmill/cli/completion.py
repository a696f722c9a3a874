"""Print the script with which a shell completes tokenmill's commands, flags and choices.

examples:
  tokenmill completion bash > ~/.local/share/bash-completion/completions/tokenmill
  tokenmill completion zsh > ~/.zfunc/_tokenmill    # a folder in $fpath
  tokenmill completion fish > ~/.config/fish/completions/tokenmill.fish
"""

import argparse

import shtab

from tokenmill.cli.commands import COMMANDS

_PATHS = {"INPUT", "DIR", "FILE", "SPEC", "CONFIG", "FOLDER"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell that will run it")


def execute(arguments: argparse.Namespace) -> None:
    parser = argparse.ArgumentParser("tokenmill")
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(dest="command")
    for name, command in COMMANDS.items():
        subparser = commands.add_parser(name, help=command.summary)
        command.add_arguments(subparser)
        for action in subparser._actions:
            if action.metavar in _PATHS:
                vars(action)["complete"] = shtab.FILE
    print(shtab.complete(parser, arguments.shell))
