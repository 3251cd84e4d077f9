"""The fleet as an Isaac Lab configuration: spheres that collide, without gravity."""

from net_isaac import NetworkCfg  # first, because it says how to install Isaac Lab

# isort: split

import math
from copy import deepcopy

import torch
from isaaclab import sim as sim_utils
from isaaclab.assets import RigidObjectCfg, RigidObjectCollectionCfg
from isaaclab.envs import DirectRLEnvCfg
from isaaclab.scene import InteractiveSceneCfg
from isaaclab.utils import configclass
from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg

from fleet_envs.tasks._network import network_config, task_level
from fleet_envs.tasks._physics import MASS_KG, RADIUS_M, SUBSTEP_MS, substeps
from fleet_envs.tasks._protocol import Task
from fleet_envs.tasks._registry import TaskName, make_task
from net_core import NRConfig, config_from_dict

FLEET = "fleet"


class _TasksOwn(str):
    """A level that the user did not choose."""


@configclass
class IsaacFleetEnvCfg(DirectRLEnvCfg):
    """The task adds the robots, the spaces, the episode's length and its own network settings.

    Attributes:
        task_id: The task, as in `make_task`.
        num_robots: R.
        network: Its `config` is laid over the task's traffic and base station. Its level and
            `decimation` default to those of the task that the constructor is given.
        env_offset: With an integer, 0 included, these environments draw as those from that index onward of a
            larger batch with the same seed. With None, the task's draws depend on the batch.
        scene: Environments do not touch each other, so all stand at the origin, where floats are finest.
    """

    task_id: TaskName = "Hazard-v0"
    num_robots: int = 16
    env_offset: int | None = None
    network: NetworkCfg = NetworkCfg(level=_TasksOwn("L2-legacy"), assets=FLEET, check=False)
    scene: InteractiveSceneCfg = InteractiveSceneCfg(num_envs=64, env_spacing=0.0)
    decimation: int = 5
    sim: sim_utils.SimulationCfg = sim_utils.SimulationCfg(
        device="cuda:0" if torch.cuda.is_available() else "cpu",
        dt=SUBSTEP_MS / 1000,
        render_interval=decimation,
        gravity=(0.0, 0.0, 0.0),
        physics=NewtonCfg(solver_cfg=MJWarpSolverCfg(solver="cg")),  # few contacts: no need for a Hessian
    )

    def __post_init__(self) -> None:
        task = make_task(self.task_id, self.num_robots)
        if isinstance(self.network.level, _TasksOwn):
            self.network.level = task.default_level
        if (self.decimation, self.sim.dt) == (5, SUBSTEP_MS / 1000):
            self.decimation, self.sim.dt = substeps(task.control_step_ms)


def complete(cfg: IsaacFleetEnvCfg, task: Task) -> IsaacFleetEnvCfg:
    """A copy with everything that follows from the task."""
    step_ms = 1000 * cfg.sim.dt * cfg.decimation
    if not math.isclose(step_ms, task.control_step_ms):
        raise ValueError(f"sim.dt × decimation is {step_ms:g} ms; {task.id} needs {task.control_step_ms:g}")
    cfg = deepcopy(cfg)
    cfg.episode_length_s = task.episode_steps * cfg.sim.dt * cfg.decimation
    cfg.action_space = task.num_robots * task.robot_action_size
    cfg.observation_space = task.num_robots * task.robot_observation_size
    cfg.state_space = 0
    robots = {f"robot{r}": _robot(r, task.robot_height_m) for r in range(task.num_robots)}
    setattr(cfg.scene, FLEET, RigidObjectCollectionCfg(rigid_objects=robots))
    cfg.network.assets, cfg.network.level = FLEET, task_level(task, cfg.network.level)
    cfg.network.config = _network_config(cfg.network, task)
    return cfg


def _robot(index: int, height_m: float) -> RigidObjectCfg:
    return RigidObjectCfg(
        prim_path=f"{{ENV_REGEX_NS}}/Robot{index}",
        init_state=RigidObjectCfg.InitialStateCfg(pos=(4 * RADIUS_M * index, 0.0, height_m)),
        spawn=sim_utils.SphereCfg(
            radius=RADIUS_M,
            rigid_props=[sim_utils.UsdPhysicsRigidBodyCfg()],
            mass_props=[sim_utils.MassCfg(mass=MASS_KG)],
            collision_props=[sim_utils.UsdPhysicsCollisionCfg()],
        ),
    )


def _network_config(network: NetworkCfg, task: Task) -> NRConfig:
    own = network_config(task, network.level, None)
    return network_config(task, network.level, config_from_dict(network.config, own))  # type: ignore[arg-type]
