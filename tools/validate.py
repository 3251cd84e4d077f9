"""Compares L2 with 5G-LENA, real stacks, theory and Sionna, and WIFI with ns-3. Plots 5G-LENA's runs."""

import argparse
from collections.abc import Callable
from pathlib import Path

import validate_fading
import validate_system
import validate_wifi
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from replay import (
    REAL_STACKS,
    REGIMES,
    DownlinkRun,
    LenaRun,
    replay_lena,
    replay_lena_downlink,
    replay_real_stack,
    summarise,
    summarise_downlink,
)

from net_core import presets

COLOURS = {"light": "#2a6fbb", "moderate": "#e69f00", "saturated": "#b2332c"}
COLOURS |= {"proportional_fair": "#00806b", "round_robin": "#8a4fb0"}
TITLES = {
    "p50_ms": "median delay (ms)",
    "p95_ms": "95th percentile delay (ms)",
    "p99_ms": "99th percentile delay (ms)",
    "drop_rate": "drop rate",
}


def by_load(runs: list[LenaRun]) -> dict[str, list]:
    return {regime: [run for run in runs if run.regime == regime] for regime in REGIMES}


def by_scheduler(runs: list[DownlinkRun]) -> dict[str, list]:
    return {
        name: [run for run in runs if run.scheduler == name] for name in sorted({x.scheduler for x in runs})
    }


def scatter(axes: Axes, groups: dict[str, list], measure: str, ends: tuple[float, float]) -> None:
    axes.plot(ends, ends, color="0.6", linewidth=1, zorder=0)
    for name, runs in groups.items():
        ours, theirs = zip(*(getattr(run, measure) for run in runs), strict=True)
        axes.scatter(
            theirs, ours, s=14, color=COLOURS[name], alpha=0.75, linewidths=0, label=name.replace("_", " ")
        )
    scale = "log" if ends[0] else "linear"
    axes.set(xlabel="ns-3 5G-LENA", ylabel="presets.lena()", xscale=scale, yscale=scale)
    axes.spines[["top", "right"]].set_visible(False)


def plot(uplink: list[LenaRun], downlink: list[DownlinkRun], path: Path) -> None:
    figure = Figure(figsize=(11, 7.4), layout="constrained")
    rows = (
        ("Uplink", by_load(uplink), {"p50_ms": (20, 2500), "p95_ms": (20, 2500), "drop_rate": (0, 0.8)}),
        ("Downlink", by_scheduler(downlink), dict.fromkeys(("p50_ms", "p95_ms", "p99_ms"), (0.8, 600))),
    )
    for row, (direction, groups, panels) in zip(figure.subplots(2, 3), rows, strict=True):
        for axes, (measure, ends) in zip(row, panels.items(), strict=True):
            scatter(axes, groups, measure, ends)
            axes.set_title(f"{direction}: {TITLES[measure]}")
        row[0].legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def print_errors(title: str, groups: dict[str, list], summary: Callable[[list], dict[str, float]]) -> None:
    print(f"{title}\n{'':<18}{'runs':>5}" + "".join(f"{name:>13}" for name in summary(groups["all"])))
    for name, runs in groups.items():
        print(f"{name:<18}{len(runs):>5}" + "".join(f"{error:>13.2f}" for error in summary(runs).values()))
    print(flush=True)


def print_real_stacks() -> None:
    print("Against real stacks: one robot's delay in ms")
    print("preset    link   bytes    Hz    our p50       measured   error   our p95  measured")
    for run in (run for preset in REAL_STACKS for run in replay_real_stack(preset)):
        measured = " to ".join(f"{end:.1f}" for end in dict.fromkeys(run.measured_ms))
        print(
            f"{run.preset:<10}{run.direction:>4}{run.size_bytes:>8}{run.rate_hz:>6.0f}"
            f"{run.ours_ms:>11.1f}{measured:>15}{run.error:>+8.1%}{run.p95_ms[0]:>10.1f}{run.p95_ms[1]:>10.1f}"
        )
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("runs/validation.png"))
    args = parser.parse_args()

    uplink = replay_lena(presets.lena())
    title = "Against 5G-LENA's uplink: medians over runs, in percent; drops in points"
    print_errors(title, by_load(uplink) | {"all": uplink}, summarise)
    downlink = replay_lena_downlink()
    title = "Against its downlink, in percent: medians over runs, then each run's worst quantile"
    print_errors(title, by_scheduler(downlink) | {"all": downlink}, summarise_downlink)
    plot(uplink, downlink, args.plot)
    print(f"wrote {args.plot}\n")
    print_real_stacks()
    validate_fading.report()
    validate_system.report()
    validate_wifi.report()


if __name__ == "__main__":
    main()
