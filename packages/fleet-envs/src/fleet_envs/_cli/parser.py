"""The options of each subcommand.

An option that is not given is None here, so that a resumed run can tell. The commands fill in the defaults.
"""

import argparse
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from fleet_envs._cli.requirements import SIMULATORS
from fleet_envs.tasks._checks import check_name, spelt, suggestion
from fleet_envs.tasks._physics import IMPLS


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="fleet-envs", description="Robot fleets with a 5G network in the loop.", allow_abbrev=False
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> Callable[..., argparse.Action]:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False).add_argument

    command("list", "Show the tasks, levels, presets and simulators.")

    add = command("check", "Name the mistakes in a task of your own.")
    add("task", help="module:Class, or an id")
    add("--robots", type=_integer(1), default=16, help="robots in the fleet (16)")

    add = command("run", "Play a policy, report its return and the network's figures, and draw the fleet.")
    _add_shared(add)
    _add_policy(add)
    add("--animation", type=Path, metavar="FILE.gif", help="also write the first episode as an animation")

    add = command("train", "Train one policy for all robots with PPO, save it, and draw the results.")
    _add_shared(add)
    add("--steps", type=_integer(1), help="environment steps in all (200000)")
    add("--envs", type=_integer(1), help="fleets in parallel, over all devices (64)")
    add("--evals", type=_integer(0), help="rounds, each with a checkpoint and an evaluation; 0 for none (10)")
    add(
        "--resume",
        type=Path,
        metavar="FOLDER",
        help="alone, finish that run; with other options, go on from it for --steps more in a new folder",
    )
    add("--coordinator", metavar="HOST:PORT", help="with --sim mjx: where the first process listens, or auto")
    add("--processes", type=_integer(1), help="with --coordinator: the processes on all hosts")
    add("--process-id", type=_integer(0), help="with --coordinator: this process, from 0")

    add = command(
        "eval", "Play a policy on each level, preset and fleet size, and report confidence intervals."
    )
    _add_shared(add, nargs="+", action="extend")
    _add_policy(add)

    add = command("transfer", "Train with off, L0DR and L2, and compare the policies on L2 and on lena.")
    add("task", nargs="*", help="ids or module:Class (Hazard-v1 RemoteControl-v0 Crossing-v0)")
    add("--sim", **_one_of("simulator", SIMULATORS), help="the simulator (mjx)")
    add("--robots", type=_integer(1), help="robots in each fleet (16)")
    add("--steps", type=_integer(1), help="environment steps of each training (768000)")
    add("--envs", type=_integer(1), help="fleets in parallel in each training (256)")
    add("--seeds", type=_integer(1), help="trainings at each level, with seeds from 0 (3)")
    add("--episodes", type=_integer(1), help="episodes in each evaluation (32)")
    add("--jobs", type=_integer(1), default=1, help="processes at a time (1)")
    add("--out", type=Path, help="a new or empty folder, or an unfinished table's (runs/transfer-DATE-TIME)")

    command("doctor", "Show the versions, the devices, and the network's backend with the reason for it.")

    argv = [*(spelt(word, commands.choices) for word in argv[:1]), *argv[1:]]
    if argv and not argv[0].startswith("-") and argv[0] not in commands.choices:
        hint = suggestion(argv[0], commands.choices)
        parser.error(f"unknown command {argv[0]!r}; expected one of {', '.join(commands.choices)}.{hint}")
    args, unknown = parser.parse_known_args(argv)
    if unknown:
        options = [f"--{name.replace('_', '-')}" for name in vars(args) if name not in ("command", "task")]
        hint = suggestion(unknown[0].partition("=")[0], [*options, "--help"])
        commands.choices[args.command].error(f"unknown argument {unknown[0]!r}.{hint}")
    if args.command == "eval" and args.robots is not None:
        _read_sizes(args, commands.choices["eval"])
    return args


def _read_sizes(args: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    """The words after `--robots`, the last of which may be the task. One size stays a number."""
    words = args.robots
    if len(words) > 1 and args.task is None and not words[-1][:1].isdigit() and words[-1][:1] != "-":
        args.task = words.pop()
    try:
        sizes = list(dict.fromkeys(map(_integer(1), words)))
    except (ValueError, argparse.ArgumentTypeError):
        parser.error(f"argument --robots: got {' '.join(words)}; expected integers from 1, such as 4 8 16")
    args.robots = sizes if len(sizes) > 1 else sizes[0]


def _add_shared(add: Callable[..., argparse.Action], **networks: Any) -> None:
    """The options of every command that simulates. `networks` lets it take several of each kind."""
    add("task", nargs="?", help="the task's id, or module:Class (the policy's, or Hazard-v0)")
    add("--level", help="the network's level (the task's own)", **networks)
    add("--preset", help="a preset of level L2 or WIFI, fitted to the task", **networks)
    add("--config", type=Path, metavar="FILE.toml", help="network settings, over the task's or preset's")
    add("--backend", help="the network's backend (auto: the device's fastest)")
    add("--sim", **_one_of("simulator", SIMULATORS), help="the simulator (mjx)")
    add("--impl", **_one_of("implementation", IMPLS), help="MJX's implementation (jax)")
    sizes: dict[str, Any] = {"nargs": "+"} if networks else {"type": _integer(1)}  # see `_read_sizes`
    add("--robots", help="robots in each fleet (16)", **sizes)
    add("--episodes", type=_integer(1), help="episodes in an evaluation (16)")
    add("--seed", type=_integer(0), help="seeds everything (0)")
    add("--out", type=Path, help="a new or empty folder for the results (runs/COMMAND-DATE-TIME)")


def _add_policy(add: Callable[..., argparse.Action]) -> None:
    """The options of the commands that only play."""
    add("--server", metavar="ADDRESS", help="a server's socket or ws://HOST:PORT, to be the network")
    add("--policy", type=Path, help="a folder that `train` wrote (the task's scripted policy)")
    add("--send", type=action, help="fix every robot's send action, from -1 for silence to 1 for the most")


def action(text: str) -> float:
    if not -1 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"got {text}; expected a number from -1 to 1")
    return float(text)


def _one_of(kind: str, known: Collection[str]) -> dict[str, Any]:
    """Choices, with a suggestion where argparse would only list them."""

    def name(text: str) -> str:
        try:
            return check_name(kind, text, known)
        except ValueError as error:
            raise argparse.ArgumentTypeError(error) from error

    return {"type": name, "choices": known}


def _integer(lowest: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not lowest <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"got {text}; expected an integer from {lowest} to {2**31 - 1}")
        return int(text)

    return integer
