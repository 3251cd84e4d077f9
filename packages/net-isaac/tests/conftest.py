from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

collect_ignore_glob = [] if find_spec("isaaclab") else ["test_isaac_*.py"]


@pytest.fixture(scope="session")
def running():
    """Builds an environment on Newton, on the CPU, and closes it: a process can have one at a time."""
    from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg

    @contextmanager
    def running(env_class, cfg):
        cfg.sim.device = "cpu"
        cfg.sim.physics = NewtonCfg(solver_cfg=MJWarpSolverCfg(solver="cg"), use_cuda_graph=False)
        env = env_class(cfg)
        try:
            yield env
        finally:
            env.close()

    return running


@pytest.fixture(scope="session")
def offline():
    """Shrinks one of Isaac Lab's cartpole configurations, and takes out what it would download."""

    def offline(cfg, robot="robot"):
        cfg.seed, cfg.episode_length_s, cfg.scene.num_envs, cfg.scene.ground = 3, 0.5, 5, None
        getattr(cfg.scene, robot).spawn.usd_path = str(Path(__file__).with_name("cartpole.usda"))
        return cfg

    return offline


@pytest.fixture(scope="session")
def balls():
    """Spheres without gravity: one as a rigid object's configuration, or several as a collection's."""
    from isaaclab import sim
    from isaaclab.assets import RigidObjectCfg, RigidObjectCollectionCfg

    def ball(name, position_m):
        shape = sim.SphereCfg(
            radius=0.1,
            rigid_props=[sim.UsdPhysicsRigidBodyCfg()],
            mass_props=[sim.MassCfg(mass=1.0)],
            collision_props=[sim.UsdPhysicsCollisionCfg()],
        )
        start = RigidObjectCfg.InitialStateCfg(pos=position_m)
        return RigidObjectCfg(prim_path="{ENV_REGEX_NS}/" + name, spawn=shape, init_state=start)

    def balls(name, *positions_m):
        if len(positions_m) == 1:
            return ball(name, positions_m[0])
        objects = {f"{name}{i}": ball(f"{name}{i}", position_m) for i, position_m in enumerate(positions_m)}
        return RigidObjectCollectionCfg(rigid_objects=objects)

    return balls


@pytest.fixture(scope="session")
def assert_same():
    """Asserts that two nests of tensors are equal without tolerance, NaNs included."""
    return lambda got, expected: torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)
