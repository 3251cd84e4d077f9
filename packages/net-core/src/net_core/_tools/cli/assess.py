"""Find the largest fleet whose streams meet their deadlines on a network.

It writes report.json and report.html. With --require, the exit status is 1 if a target is missed at any size,
and else 3 if one is undecided.
"""

import argparse
import os
from pathlib import Path

from net_core import presets
from net_core._config.toml import load_config
from net_core._model.registry import REGISTERED
from net_core._tools.assess import study
from net_core._tools.assess.assessment import FILES
from net_core._tools.assess.design import named

_STATUS = {"met": 0, "missed": 1, "undecided": 3}


def add_options(parser: argparse.ArgumentParser) -> None:
    add, levels = parser.add_argument, ", ".join(name for name, level in REGISTERED.items() if level.serve)
    add("configs", nargs="*", help=f".toml files, or presets: {', '.join(presets.__all__)}")
    add("--config", type=Path, help="a TOML file of settings, such as streams, to lay over each of them")
    add("--robots", type=int, nargs="+", default=study.ROBOTS, help="the fleet sizes to try %(default)s")
    add("--level", nargs="+", help=f"one or more (L2, or the one that reads the settings): {levels}")
    add("--out", type=Path, default=Path("report"), help="the folder for the report (%(default)s)")
    add("--require", action="store_true", help="fail unless every target is met at every size")
    add("--area-m", type=float, nargs=4, metavar=("X0", "X1", "Y0", "Y1"), help="the floor (the first site)")
    add("--speed-mps", type=float, help=f"between random waypoints ({study.SPEED_MPS})")
    add("--height-m", type=float, default=study.HEIGHT_M, help="of the robots' antennas (%(default)s)")
    add("--routes", type=Path, help="a CSV file of robot, time_s, x_m and y_m, in place of waypoints")
    add("--budget-s", type=float, help=f"the time for all of it, compiling included ({study.BUDGET_S:g})")
    add("--episodes", type=int, help="run so many at each size, in place of a budget")
    add("--episode-s", type=float, default=study.EPISODE_S, help="the time that counts in each (%(default)s)")
    add("--warm-up-s", type=float, default=study.WARM_UP_S, help="the time before that (%(default)s)")
    add("--seed", type=int, default=0, help="of the routes and the network (%(default)s)")
    add("--device", help="where to run (a GPU if there is one)")


def run(args: argparse.Namespace) -> int:
    if not args.configs and not args.config:
        raise ValueError(f"expected a .toml file, or a preset: {', '.join(presets.__all__)}")
    configs = named(args.configs or [args.config])
    if args.config and args.configs:
        configs = {name: load_config(args.config, base) for name, base in configs.items()}
    _check_folder(args.out)
    options = "level", "area_m", "speed_mps", "height_m", "routes", "budget_s", "episodes", "episode_s"
    given = {name: getattr(args, name) for name in (*options, "warm_up_s", "seed", "device")}
    found = study.assess(configs, args.robots, progress=True, **given)
    try:
        found.save(args.out)
    finally:  # so that neither is lost to the other
        print(found)
    print(f"Wrote {' and '.join(str(args.out / name) for name in FILES)}.")
    return _STATUS[found.verdict] if args.require else 0


def _check_folder(folder: Path) -> None:
    """Before the run, and without making it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ValueError(f"--out is {folder}, but {nearest} is not a folder that can be written to")
