"""The `fleet-envs` command, with errors as one message.

Each subcommand has a module with `main(args)`, which checks its input before it writes anything.
"""

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from fleet_envs._cli.parser import parse

MODULES = {"list": "listing", "eval": "evaluate"}  # where not named as the command
SIZES = ("envs", "episodes", "robots")
# torch, XLA and Warp raise a RuntimeError, which only its text tells apart.
NO_MEMORY = re.compile(
    "can't allocate memory|out of memory|RESOURCE_EXHAUSTED|failed to allocate", re.IGNORECASE
)


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(sys.argv[1:] if argv is None else argv)
    try:
        # Slow, so not before the options are known to be good.
        import_module(f"fleet_envs._cli.{MODULES.get(args.command, args.command)}").main(args)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        _fail(str(error))
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not NO_MEMORY.search(str(error)):
            raise
        sizes = ", ".join(f"--{name} {size}" for name in SIZES if (size := getattr(args, name, None)))
        _fail(f"this does not fit in memory; lower one of {sizes or 'the sizes'}")
    except KeyboardInterrupt as interrupt:
        print("fleet-envs: interrupted", *interrupt.args, sep="; ", file=sys.stderr)
        sys.exit(130)


def _fail(message: str) -> NoReturn:
    print(f"fleet-envs: error: {message}", file=sys.stderr)
    sys.exit(2)
