"""`fleet-envs run`: play one policy on one network, and draw it."""

from argparse import Namespace
from pathlib import Path

from tqdm import tqdm

from fleet_envs._cli import options, report
from fleet_envs._cli.simulators import open_simulator
from fleet_envs._results.animation import write_animation
from fleet_envs._results.picture import draw_fleet


def main(args: Namespace) -> None:
    options.spell(args)
    policy = options.saved_policy(args)
    setup = options.single_setup(args)
    with options.new_folder(args) as folder:
        if args.animation is not None:
            _check_animation(args.animation)
        with open_simulator(setup) as simulator:
            facts = report.announce(args, simulator)
            with tqdm(total=simulator.evaluation_steps, desc="run", unit="step") as bar:
                episodes = simulator.evaluate(policy, bar.update)
        name = options.policy_name(args)
        result = report.figures(setup, name, episodes, facts, folder)
        draw_fleet(setup, episodes, f"{report.describe(args)}\n{result}", folder / "fleet.png")
        report.list_files(folder)
        if args.animation is not None:
            write_animation(setup, episodes, f"{report.describe(args)}, {name}", args.animation)
            print(f"wrote {args.animation}")


def _check_animation(path: Path) -> None:
    if path.suffix.lower() != ".gif" or path.is_dir():
        raise ValueError(f"--animation is {path}; expected the name of a .gif file")
    if not path.parent.is_dir():
        raise ValueError(f"--animation is {path}, but there is no folder {path.parent}")
