"""`fleet-envs list`: the names that the other commands take."""

from argparse import Namespace

from fleet_envs._cli.requirements import SIMULATORS, missing
from fleet_envs._cli.table import format_sections
from fleet_envs.tasks._registry import task_class, task_ids
from net_core import level_summaries, presets

SIMULATOR_MEANINGS = {
    "mjx": "MuJoCo in JAX, trained by Brax",
    "kinematic": "Robots that move as told, in torch, trained by rsl-rl",
    "isaac": "Isaac Lab, trained by rsl-rl",
}


def main(args: Namespace) -> None:
    sections = {
        "Tasks (or one of your own, as module:Class)": [[name, _described(name)] for name in task_ids()],
        "Levels (--level)": [list(pair) for pair in level_summaries().items()],
        "Presets (--preset)": [[name, _first_sentence(getattr(presets, name))] for name in presets.__all__],
        "Simulators (--sim)": [
            [sim, SIMULATOR_MEANINGS[sim] + " (not installed)" * bool(missing(sim, training=False))]
            for sim in SIMULATORS
        ],
    }
    print(format_sections(sections))


def _described(task_id: str) -> str:
    try:
        task = task_class(task_id)
    except ValueError as error:  # one package's fault must not hide the others
        return f"Broken: {str(error).splitlines()[0]}"
    return f"{task.summary} ({task.control_step_ms:g} ms steps, {task.default_level})"


def _first_sentence(function: object) -> str:
    return (function.__doc__ or "").partition("\n")[0].partition(". ")[0].removesuffix(".")
