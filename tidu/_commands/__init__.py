"""The command line. Each command is a module with `add_arguments(parser)` and `run(arguments) -> status`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from tidu._commands import check, info

_COMMANDS = {"check": check, "info": info}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tidu")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    arguments = parser.parse_args(argv)
    return _COMMANDS[arguments.command].run(arguments)
