"""What `run` and `train` say at their start, and write at their end."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fleet_envs._cli.options import network_name
from fleet_envs._cli.simulators.base import Simulator
from fleet_envs._learn.files import write_json
from fleet_envs._results.episodes import Episodes
from fleet_envs._results.setup import Setup
from fleet_envs._results.statistics import summary


def describe(args: Namespace) -> str:
    return (
        f"{args.task}, fleet of {args.robots}, network {network_name(args.level, args.preset, args.config)}"
    )


def announce(args: Namespace, simulator: Simulator) -> dict[str, Any]:
    """Say what will run where, and return the same for the summary."""
    backend = simulator.facts["backend"]
    print(f"{describe(args)}{f' on {backend}' if backend else ''}; {simulator.title}", flush=True)
    return {"options": vars(args), **simulator.facts}


def score(setup: Setup, policy_name: str, episodes: Episodes) -> str:
    headline = setup.task.headline
    figure = f"{headline.name} {episodes.headlines.mean():.3g} {headline.unit}".rstrip()
    return f"{policy_name}: return {episodes.returns.mean():.1f}, {figure}"


def figures(setup: Setup, policy_name: str, episodes: Episodes, facts: dict[str, Any], folder: Path) -> str:
    """Write and print the figures, before any picture can fail. Returns the score, in words."""
    numbers, result = summary(episodes), score(setup, policy_name, episodes)
    write_json(folder / "summary.json", facts | numbers)
    print(result)
    for name, log in episodes.logs.items():
        prefix, label = log.prefix, f"{name} " * (name != "uplink")
        print(f"{label}messages: {_by_fate(numbers[f'{prefix}messages'])}")
        print(f"{label}age of information: mean {numbers[f'{prefix}aoi_mean_s']:.3f} s")
        if f"{prefix}delay_median_s" in numbers:
            median_s, p95_s = numbers[f"{prefix}delay_median_s"], numbers[f"{prefix}delay_p95_s"]
            print(f"{label}delay: median {median_s:.3f} s, 95% within {p95_s:.3f} s")
    if episodes.edge:
        print(f"requests at the edge: {_by_fate(numbers['edge/requests'])}")
    return result


def _by_fate(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {fate}" for fate, count in counts.items())


def list_files(folder: Path) -> None:
    print(f"wrote {folder}: {', '.join(sorted(path.name for path in folder.glob('[!.]*')))}")
