"""`fleet-envs eval`: one policy on several networks, with confidence intervals."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from fleet_envs._cli import options
from fleet_envs._cli.simulators import open_simulator
from fleet_envs._cli.table import format_table
from fleet_envs._learn.files import write_json
from fleet_envs._results.episodes import PREFIXES, Episodes
from fleet_envs._results.setup import Setup
from fleet_envs._results.statistics import Estimate, direction_estimates, mean_of
from fleet_envs._results.versions import versions
from fleet_envs.tasks._protocol import Task
from net_core import level_summaries

FORMAT_VERSION = 1
# By a direction's figure: its row in the table, and the factor to that row's unit.
LINK_ROWS = {
    "delay_p50_s": ("delay, median (ms)", 1000),
    "delay_p95_s": ("delay, 95% (ms)", 1000),
    "delay_p99_s": ("delay, 99% (ms)", 1000),
    "aoi_mean_s": ("age of information (ms)", 1000),
    "delivered_share": ("delivered (%)", 100),
    "dropped_share": ("dropped (%)", 100),
    "queued_share": ("still queued (%)", 100),
}


def main(args: Namespace) -> None:
    options.spell(args)
    policy = options.saved_policy(args)
    task = options.complete(args)
    setups, networks = _setups(args), {}
    header = {"options": vars(args), "versions": versions(), "headline": task.headline._asdict()}
    with options.new_folder(args) as folder:
        for name, setup in setups.items():
            with (
                open_simulator(setup) as simulator,
                tqdm(total=simulator.evaluation_steps, desc=name, unit="step") as bar,
            ):
                episodes = simulator.evaluate(policy, bar.update)
            networks[name] = {"level": setup.level, **simulator.facts, **_figures(episodes)}
            write_json(
                folder / "eval.json", {"format_version": FORMAT_VERSION, **header, "networks": networks}
            )

    print(f"{args.task}, fleet of {args.robots}, {options.policy_name(args)}; {simulator.title}")
    print(f"{args.episodes} episodes on each network, with 95% confidence intervals\n")
    print(_table(task, networks))
    print(f"\nwrote {folder / 'eval.json'}")


def _setups(args: Namespace) -> dict[str, Setup]:
    """One for each level and each preset, or the task's own if there is none."""
    setups = {level: options.make_setup(args, level, None) for level in args.level or ()}
    setups |= {preset: options.make_setup(args, None, preset) for preset in args.preset or ()}
    if not setups:
        own = options.make_setup(args, None, None)
        setups = {own.level: own}
    # Each column takes what its level reads of --config, and one of them must read it all.
    read = {
        name: replace(setup, config=setup.network.for_level(setup.level)) for name, setup in setups.items()
    }
    if all(read[name].config != setup.network for name, setup in setups.items()):
        options.check_read(max(setups.values(), key=lambda setup: [*level_summaries()].index(setup.level)))
    return read


def _figures(episodes: Episodes) -> dict[str, Any]:
    figures: dict[str, Any] = {
        name: mean_of(samples)._asdict() | {"episodes": samples.tolist()}
        for name, samples in (("return", episodes.returns), ("headline", episodes.headlines))
    }
    for direction, log in episodes.logs.items():
        figures[direction] = {name: estimate._asdict() for name, estimate in direction_estimates(log).items()}
        figures[direction]["messages"] = {fate: int(count.sum()) for fate, count in log.counts.items()}
    return figures


def _table(task: Task, networks: dict[str, dict[str, Any]]) -> str:
    columns, headline = networks.values(), task.headline
    better = "higher" if headline.higher_is_better else "lower"
    rows = [
        ["", *networks],
        ["return", *(_cell(column["return"]) for column in columns)],
        [f"{headline.name} ({headline.unit}; {better} is better)", *(_cell(c["headline"]) for c in columns)],
    ]
    for direction in PREFIXES:
        if any(direction in column for column in columns):
            for name, (label, factor) in LINK_ROWS.items():
                cells = (_cell(column.get(direction, {}).get(name), factor) for column in columns)
                rows.append([f"{direction} {label}", *cells])
    return format_table(rows)


def _cell(figure: dict[str, Any] | None, factor: float = 1) -> str:
    if figure is None:
        return "-"
    value, *ends = (factor * figure[name] for name in Estimate._fields if figure[name] is not None)
    decimals = next(
        (places for places, size in enumerate((100, 10, 1)) if abs(value) >= size), 3 * bool(value)
    )
    return f"{value:.{decimals}f}" + (" [{1:.{0}f}, {2:.{0}f}]".format(decimals, *ends) if ends else "")
