"""What each simulator needs installed."""

from importlib.util import find_spec

# By the name of the simulator and of its extra: the modules that it needs to run, and besides to train.
SIMULATORS = {
    "mjx": (("jax", "brax", "mujoco_playground", "net_mjx"), ("tensorboardX",)),
    "kinematic": ((), ("rsl_rl", "tensorboardX")),
    "isaac": (("net_isaac", "isaaclab"), ("rsl_rl", "tensorboardX")),
}


def missing(sim: str, training: bool) -> list[str]:
    to_run, to_train = SIMULATORS[sim]
    return [name for name in to_run + to_train * training if find_spec(name) is None]


def check_installed(sim: str, impl: str, training: bool) -> None:
    names, extra = missing(sim, training), sim
    if not names and sim == "mjx" and impl == "warp" and find_spec("warp") is None:
        names, extra = ["warp"], "warp"
    if names:
        raise ValueError(
            f"{', '.join(names)} not installed; this needs the `{extra}` extra of fleet-envs: "
            "see docs/install.md"
        )
