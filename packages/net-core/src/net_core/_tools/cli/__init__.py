"""The `net-core` command. Each public module here is a subcommand.

It has `add_options(parser)`, and `run(args)`, which may return an exit status. Its docstring is its help.
"""

import argparse
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from typing import NoReturn

from net_core._api.engine import Engine
from net_core._config.checks import suggestion
from net_wire import ProtocolError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {' '.join(message.splitlines())}\n")


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    names = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    parser = _Parser(prog="net-core", description="A slot-level 5G network.", allow_abbrev=False)
    parser.add_argument("--version", action="store_true", help="show the version and the protocol's")
    commands = parser.add_subparsers(dest="command")
    modules = {name: import_module(f"{__name__}.{name}") for name in names}
    for name, module in modules.items():
        text = module.__doc__ or ""
        module.add_options(
            commands.add_parser(name, help=text.partition("\n")[0], description=text, allow_abbrev=False)
        )

    if argv and not argv[0].startswith("-") and argv[0] not in names:
        parser.error(
            f"the command is {argv[0]!r}, expected one of {', '.join(names)}{suggestion(argv[0], names)}"
        )
    args, unknown = parser.parse_known_args(argv)
    command = commands.choices.get(args.command, parser)
    if unknown:
        word = unknown[0].partition("=")[0]
        options = [option for action in command._actions for option in action.option_strings]
        command.error(f"unknown argument {word!r}{suggestion(word, options)}")
    if args.version:
        print(f"net-core {version('net-core')}, protocol {Engine.protocol}")
        return 0
    if args.command is None:
        parser.error(f"expected a command: {', '.join(names)}")
    try:
        return modules[args.command].run(args) or 0
    except BrokenPipeError:  # as in `net-core replay FILE | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, MemoryError, ModuleNotFoundError, ProtocolError) as error:
        command.error(str(error))
    except KeyboardInterrupt:
        command.exit(130, f"{command.prog}: interrupted\n")
