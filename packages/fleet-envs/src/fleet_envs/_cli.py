"""The `fleet-envs` command: its options, and errors as one message."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from fleet_envs._names import suggestion

SIMULATOR_MODULES = {"mjx": ("jax", "brax", "mujoco_playground", "net_mjx"), "isaac": ("net_isaac", "rsl_rl")}


def main(argv: Sequence[str] | None = None) -> None:
    args = _parse(argv)
    try:
        _check_simulator(args)
        from fleet_envs import _commands  # slow, so not before the options are known to be good

        getattr(_commands, args.command)(args)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"fleet-envs: error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("fleet-envs: interrupted", file=sys.stderr)
        sys.exit(130)


def _check_simulator(args: argparse.Namespace) -> None:
    if args.sim == "mjx":
        args.impl = args.impl or "jax"
        if getattr(args, "resume", None) is not None:
            raise ValueError("--resume needs --sim isaac")
    elif args.impl is not None:
        raise ValueError("--impl needs --sim mjx")
    missing = [name for name in SIMULATOR_MODULES[args.sim] if find_spec(name) is None]
    if missing:
        raise ValueError(f"{', '.join(missing)} not installed; install 'fleet-envs[{args.sim}]'")
    if args.impl == "warp" and find_spec("warp") is None:
        raise ValueError("warp is not installed; install 'fleet-envs[warp]'")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="fleet-envs", description="Robot fleets with a 5G network in the loop.", allow_abbrev=False
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> Callable[..., argparse.Action]:
        add = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False).add_argument
        add("task", nargs="?", default="Hazard-v0", help="the task's id (%(default)s)")
        add("--level", default="L2-legacy", help="the network's level (%(default)s)")
        add("--backend", default="auto", help="the network's backend (%(default)s: the device's fastest)")
        add("--sim", default="mjx", choices=SIMULATOR_MODULES, help="the simulator (%(default)s)")
        add("--impl", choices=("jax", "warp"), help="MJX's implementation (jax)")
        add("--robots", type=_integer(1), default=16, help="robots in each fleet (%(default)s)")
        add("--episodes", type=_integer(1), default=16, help="episodes in an evaluation (%(default)s)")
        add("--seed", type=_integer(0), default=0, help="seeds everything (%(default)s)")
        add("--out", type=Path, help="a new or empty folder for the results (runs/COMMAND-DATE-TIME)")
        return add

    add = command("run", "Play a policy, report its return and the network's figures, and draw the fleet.")
    add("--policy", type=Path, help="a folder that `train` wrote (the task's scripted policy)")

    add = command("train", "Train one policy for all robots with PPO, save it, and draw the results.")
    add("--steps", type=_integer(1), default=200_000, help="environment steps in all (%(default)s)")
    add("--envs", type=_integer(1), default=64, help="fleets in parallel (%(default)s)")
    add("--evals", type=_integer(1), default=10, help="evaluations after the initial one (%(default)s)")
    add(
        "--resume", type=Path, help="with --sim isaac, a folder that `train` wrote, to go on for --steps more"
    )

    args, unknown = parser.parse_known_args(argv)
    if unknown:
        options = [f"--{name}" for name in vars(args) if name not in ("command", "task")]
        hint = suggestion(unknown[0].partition("=")[0], options)
        commands.choices[args.command].error(f"unknown argument {unknown[0]!r}.{hint}")
    return args


def _integer(lowest: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not lowest <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"got {text}; expected an integer from {lowest} to {2**31 - 1}")
        return int(text)

    return integer
