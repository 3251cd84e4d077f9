"""Replays the 5G-LENA runs and the real-stack measurements, prints the errors and plots them."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from replay import REGIMES, LenaRun, replay_lena, replay_real_stacks, summarise

from net_core import presets

COLOURS = "#2a6fbb", "#e69f00", "#b2332c"


def plot(runs: list[LenaRun], path: Path) -> None:
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    panels = {"p50_ms": "Median delay (ms)", "p95_ms": "95th percentile delay (ms)", "drop_rate": "Drop rate"}
    for axes, (measure, title) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        ends, scale = ((0, 0.8), "linear") if measure == "drop_rate" else ((20, 2500), "log")
        axes.plot(ends, ends, color="0.6", linewidth=1, zorder=0)
        for regime, colour in zip(REGIMES, COLOURS, strict=True):
            ours, theirs = zip(*(getattr(run, measure) for run in runs if run.regime == regime), strict=True)
            axes.scatter(theirs, ours, s=14, color=colour, alpha=0.75, linewidths=0, label=f"{regime} load")
        axes.set(title=title, xlabel="ns-3 5G-LENA", ylabel="presets.lena()", xscale=scale, yscale=scale)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("runs/validation.png"))
    args = parser.parse_args()

    runs = replay_lena(presets.lena())
    groups = {regime: [run for run in runs if run.regime == regime] for regime in REGIMES} | {"all": runs}
    print("Against 5G-LENA: medians over runs, in percent; drops in points")
    print(f"{'load':<10}{'runs':>5}" + "".join(f"{name:>13}" for name in summarise(runs)))
    for name, group in groups.items():
        print(
            f"{name:<10}{len(group):>5}" + "".join(f"{error:>13.1f}" for error in summarise(group).values())
        )

    print("\nAgainst real stacks: one robot's median delay")
    print(f"{'preset':<10}{'link':>5}{'bytes':>8}{'Hz':>6}{'ours, ms':>11}{'measured, ms':>15}{'error':>8}")
    for run in replay_real_stacks():
        measured = " to ".join(f"{end:.1f}" for end in dict.fromkeys(run.measured_ms))
        print(
            f"{run.preset:<10}{run.direction:>5}{run.size_bytes:>8}{run.rate_hz:>6.0f}"
            f"{run.ours_ms:>11.1f}{measured:>15}{run.error:>+8.0%}"
        )
    plot(runs, args.plot)
    print(f"\nwrote {args.plot}")


if __name__ == "__main__":
    main()
