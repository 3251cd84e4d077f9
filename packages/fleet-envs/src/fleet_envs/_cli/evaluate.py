"""`fleet-envs eval`: one policy on several networks and fleet sizes, with confidence intervals."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fleet_envs._cli import options
from fleet_envs._cli.simulators import open_simulator
from fleet_envs._cli.table import format_table
from fleet_envs._learn.files import write_json
from fleet_envs._results.episodes import Episodes
from fleet_envs._results.picture import draw_sweep, headline_label
from fleet_envs._results.setup import Setup
from fleet_envs._results.statistics import (
    Estimate,
    direction_estimates,
    edge_estimates,
    edge_requests,
    mean_of,
)
from fleet_envs._results.versions import versions
from fleet_envs.tasks._protocol import Task
from net_core import config_to_dict

FORMAT_VERSION = 1
DIRECTIONS = "uplink", "downlink"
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
EDGE_ROWS = {"answered_share": ("answered (%)", 100), "wait_mean_s": ("wait, mean (ms)", 1000)}

Column = dict[str, Any]


def main(args: Namespace) -> None:
    options.spell(args)
    sweeps = isinstance(args.robots, list)
    setups: dict[tuple[str, int], Setup] = {}  # by network and fleet size
    for robots in args.robots if sweeps else [args.robots]:
        sized = Namespace(**vars(args) | {"robots": robots})
        policy = options.saved_policy(sized)
        task = options.complete(sized)
        setups |= {(name, sized.robots): setup for name, setup in _setups(sized).items()}
    options.fill(args, vars(sized))
    header = {"options": vars(args), "versions": versions(), "headline": task.headline._asdict()}
    columns: dict[str, Column] = {}
    with options.new_folder(args) as folder:
        for (network, robots), setup in setups.items():
            name = f"{network}, fleet of {robots}" if sweeps else network
            with (
                open_simulator(setup) as simulator,
                tqdm(total=simulator.evaluation_steps, desc=name, unit="step") as bar,
            ):
                episodes = simulator.evaluate(policy, bar.update)
            facts = {"network": network, "robots": robots, "level": setup.level, **simulator.facts}
            columns[name] = facts | _figures(episodes)
            write_json(
                folder / "eval.json", {"format_version": FORMAT_VERSION, **header, "networks": columns}
            )

        fleets = f"fleets of {', '.join(map(str, args.robots))}" if sweeps else f"fleet of {args.robots}"
        print(f"{args.task}, {fleets}, {options.policy_name(args)}; {simulator.title}")
        print(f"{args.episodes} episodes on each network, with 95% confidence intervals\n")
        if sweeps:
            _show_sweep(task, columns, f"{args.task}, {options.policy_name(args)}", folder / "sweep.png")
        else:
            print(_table(task, "", columns), end="\n\n")
    print(f"wrote {folder / 'eval.json'}" + " and sweep.png" * sweeps)


def _show_sweep(task: Task, columns: dict[str, Column], title: str, path: Path) -> None:
    """A table for each network, with a column for each fleet size, and a picture of them all."""
    networks: dict[str, dict[int, Column]] = defaultdict(dict)
    for column in columns.values():
        networks[column["network"]][column["robots"]] = column
    for network, sizes in networks.items():
        print(_table(task, network, {f"fleet of {n}": column for n, column in sizes.items()}), end="\n\n")
    lines = {name: {n: column["headline"] for n, column in sizes.items()} for name, sizes in networks.items()}
    draw_sweep(task.headline, lines, title, path)


def _setups(args: Namespace) -> dict[str, Setup]:
    """One for each level and each preset, or the task's own if there is none."""
    setups = {level: options.make_setup(args, level, None) for level in args.level or ()}
    setups |= {preset: options.make_setup(args, None, preset) for preset in args.preset or ()}
    if not setups:
        own = options.make_setup(args, None, None)
        setups = {own.level: own}
    # Each column takes what its level reads of --config, and no setting may be lost on all of them.
    read = {name: replace(x, config=x.network.for_level(x.network_level)) for name, x in setups.items()}
    unread = [
        tuple(_changed(config_to_dict(setups[name].network), config_to_dict(read[name].network)))
        for name in setups
    ]
    if lost := {path[:-1] for paths in unread for path in paths if all(map(path.startswith, unread))}:
        raise ValueError(f"{', '.join(setups)} would ignore {', '.join(sorted(lost))} of --config")
    return {name: options.check_read(setup) for name, setup in read.items()}


def _changed(ours: Any, theirs: Any, path: str = "") -> Iterator[str]:
    """The settings in which a plain config differs from the part of it that a level reads, as "mac.name."."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for name in ours:
            yield from _changed(ours[name], theirs[name], f"{path}{name}.")
    elif repr(ours) != repr(theirs):
        yield path


def _figures(episodes: Episodes) -> Column:
    figures: Column = {
        name: mean_of(samples)._asdict() | {"episodes": samples.tolist()}
        for name, samples in (("return", episodes.returns), ("headline", episodes.headlines))
    }
    for name, log in episodes.logs.items():
        messages = {fate: int(count.sum()) for fate, count in log.counts.items()}
        home = figures if name in DIRECTIONS else figures.setdefault("streams", {})
        home[name] = _plain(direction_estimates(log)) | {"messages": messages}
    if episodes.edge:
        figures["edge"] = _plain(edge_estimates(episodes.edge)) | {"requests": edge_requests(episodes.edge)}
    return figures


def _plain(estimates: dict[str, Estimate]) -> dict[str, Any]:
    return {name: estimate._asdict() for name, estimate in estimates.items()}


def _table(task: Task, corner: str, columns: dict[str, Column]) -> str:
    rows = [[corner, *columns]]
    for name, label in (("return", "return"), ("headline", headline_label(task.headline))):
        rows.append([label, *(_cell(column[name]) for column in columns.values())])
    traffic = [_traffic(column) for column in columns.values()]
    for part in dict.fromkeys(part for parts in traffic for part in parts):
        for name, (label, factor) in (EDGE_ROWS if part == "edge" else LINK_ROWS).items():
            rows.append([f"{part} {label}", *(_cell(x.get(part, {}).get(name), factor) for x in traffic)])
    return format_table(rows)


def _traffic(column: Column) -> dict[str, Any]:
    """The figures of each direction, of each stream and of the edge."""
    parts = {name: column.get(name) for name in DIRECTIONS} | column.get("streams", {})
    return {name: figures for name, figures in (parts | {"edge": column.get("edge")}).items() if figures}


def _cell(figure: dict[str, Any] | None, factor: float = 1) -> str:
    if figure is None:
        return "-"
    value, *ends = (factor * figure[name] for name in Estimate._fields if figure[name] is not None)
    decimals = next(
        (places for places, size in enumerate((100, 10, 1)) if abs(value) >= size), 3 * bool(value)
    )
    return f"{value:.{decimals}f}" + (" [{1:.{0}f}, {2:.{0}f}]".format(decimals, *ends) if ends else "")
