"""`fleet-envs list`: the names that the other commands take."""

from argparse import Namespace

from fleet_envs._requirements import SIMULATORS, missing
from fleet_envs._table import format_sections
from fleet_envs._tasks import TASKS, make_task
from net_core import LEVELS, presets

LEVEL_MEANINGS = {
    "off": "No network",
    "ORACLE": "Every message arrives at once",
    "NOCOMM": "No message arrives",
    "L0": "A random delay and loss, whatever the load",
    "L0DR": "L0, with its parameters redrawn in every episode",
    "L1": "A shared link whose rate follows the SNR",
    "L2-legacy": "Slots, fading, a scheduler and retransmissions",
    "L2": "5G NR with its carrier, link adaptation, HARQ and RLC",
}
SIMULATOR_MEANINGS = {
    "mjx": "MuJoCo in JAX, trained by Brax",
    "kinematic": "Robots that move as told, in torch, trained by rsl-rl",
    "isaac": "Isaac Lab, trained by rsl-rl",
}


def main(args: Namespace) -> None:
    tasks = [make_task(task_id) for task_id in TASKS]
    sections = {
        "Tasks": [[t.id, f"{t.summary} ({t.control_step_ms:g} ms steps, {t.default_level})"] for t in tasks],
        "Levels (--level)": [[level, LEVEL_MEANINGS.get(level, "")] for level in LEVELS],
        "Presets (--preset)": [[name, _first_sentence(getattr(presets, name))] for name in presets.__all__],
        "Simulators (--sim)": [
            [sim, SIMULATOR_MEANINGS[sim] + " (not installed)" * bool(missing(sim, training=False))]
            for sim in SIMULATORS
        ],
    }
    print(format_sections(sections))


def _first_sentence(function: object) -> str:
    return (function.__doc__ or "").partition("\n")[0].partition(". ")[0].removesuffix(".")
