"""The mixin in real direct and multi-agent environments.

Times, positions and speeds are sums of powers of two, so the motion is exact wherever an environment stands.
"""

import pytest
import torch
from isaaclab.envs import DirectMARLEnv, DirectMARLEnvCfg, DirectRLEnv, DirectRLEnvCfg
from isaaclab.scene import InteractiveSceneCfg
from isaaclab.sim import SimulationCfg
from isaaclab.utils import configclass

from net_core import RadioConfig
from net_isaac import NetEnvMixin, NetModule, NetworkCfg, NRConfig

E, R, STEP_S, SEED = 5, 3, 1 / 16, 11
STARTS_M = torch.tensor([[20.0, 4, 1], [60, 8, 1], [8, 90, 2]])
LENGTHS = torch.tensor([4, 7, 9, 12, 1000])
CONFIG = NRConfig(
    control_step_ms=1000 * STEP_S,
    msg_sizes=(2000, 20000),
    downlink=True,
    radio=RadioConfig(shadowing_db=(2, 8)),
)


class Fleet(NetEnvMixin):
    """An action is each robot's velocity [3] and message class. Robots 0 and 1 are a collection."""

    def _setup_scene(self):
        self.net_setup(self.cfg.network)

    def _pre_physics_step(self, actions):
        actions = (
            torch.stack(list(actions.values()), 1) if isinstance(actions, dict) else actions.view(E, R, 4)
        )
        self.velocity = torch.nn.functional.pad(actions[..., :3], (0, 3))
        self.send = actions[..., 3].int()

    def _apply_action(self):
        self.scene["pair"].write_body_com_velocity_to_sim_index(body_velocities=self.velocity[:, :2].clone())
        self.scene["lone"].write_root_velocity_to_sim_index(root_velocity=self.velocity[:, 2].clone())

    def _get_dones(self):
        self.stepped = self.net_step(send=self.send, dl_send=self.send.flip(1))
        return torch.zeros(E, dtype=torch.bool), self.episode_length_buf >= LENGTHS

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        pose = torch.zeros(len(env_ids), R, 7)
        pose[..., :3], pose[..., 6] = STARTS_M + self.scene.env_origins[env_ids, None], 1
        self.scene["pair"].write_body_link_pose_to_sim_index(body_poses=pose[:, :2].clone(), env_ids=env_ids)
        self.scene["lone"].write_root_pose_to_sim_index(root_pose=pose[:, 2].clone(), env_ids=env_ids)
        self.net_reset(env_ids)


class Single(Fleet, DirectRLEnv):
    def _get_rewards(self):
        return torch.zeros(E)

    def _get_observations(self):
        return {"policy": self.net_obs().flatten(1)}


class Multi(Fleet, DirectMARLEnv):
    def _get_dones(self):
        return tuple(dict.fromkeys(self.possible_agents, flags) for flags in super()._get_dones())

    def _get_rewards(self):
        return dict.fromkeys(self.possible_agents, torch.zeros(E))

    def _get_observations(self):
        return dict(zip(self.possible_agents, self.net_obs().unbind(1), strict=True))


@pytest.fixture(scope="module")
def make_cfg(balls):
    def make_cfg(env_class, spacing_m=0.0, **network):
        spaces = {"action_space": 4 * R, "observation_space": 4 * R}
        if env_class is Multi:
            sizes = dict.fromkeys("abc", 4)
            spaces = {"possible_agents": list(sizes), "action_spaces": sizes, "observation_spaces": sizes}

        @configclass
        class Cfg(DirectMARLEnvCfg if env_class is Multi else DirectRLEnvCfg):
            network = NetworkCfg()

        scene = InteractiveSceneCfg(num_envs=E, env_spacing=spacing_m)
        scene.pair = balls("pair", *map(tuple, STARTS_M[:2].tolist()))
        scene.lone = balls("lone", tuple(STARTS_M[2].tolist()))
        return Cfg(
            seed=SEED,
            decimation=2,
            episode_length_s=100.0,
            compute_final_obs=True,
            sim=SimulationCfg(dt=STEP_S / 2, render_interval=2, gravity=(0, 0, 0)),
            scene=scene,
            state_space=0,
            network=NetworkCfg(**{"assets": ("pair", "lone"), "config": CONFIG, "messages": True} | network),
            **spaces,
        )

    return make_cfg


def actions(steps):
    generator = torch.Generator().manual_seed(0)
    velocity = torch.randint(-8, 9, (steps, E, R, 3), generator=generator) / 2
    return torch.cat([velocity, torch.randint(0, 3, (steps, E, R, 1), generator=generator)], -1)


def step(env, action):
    """The features [E, R, 4] after the step, and those before its resets."""
    if isinstance(env, Multi):
        obs, *_, extras = env.step(dict(zip("abc", action.unbind(1), strict=True)))
        final = [extras[agent].get("final_obs", obs[agent]) for agent in "abc"]
        return torch.stack(list(obs.values()), 1), torch.stack(final, 1)
    obs, *_, extras = env.step(action.flatten(1))
    return obs["policy"].view(E, R, 4), extras.get("final_obs", obs)["policy"].view(E, R, 4)


@pytest.mark.parametrize(("env_class", "spacing_m"), [(Single, 0.0), (Single, 256.0), (Multi, 256.0)])
def test_outputs_equal_a_direct_replay_wherever_environments_stand(
    running, make_cfg, assert_same, env_class, spacing_m
):
    twin = NetModule("L2-legacy", E, R, "cpu", CONFIG, seed=SEED, messages=True)
    poses, age, deliveries = STARTS_M.repeat(E, 1, 1), torch.zeros(E), 0
    with running(env_class, make_cfg(env_class, spacing_m)) as env:
        assert len(env.scene.env_origins.unique(dim=0)) == (E if spacing_m else 1)
        env.reset()
        for t, action in enumerate(actions(30)):
            for _ in range(t % 3):
                env._get_observations()
            feats, final_feats = step(env, action)

            poses, send = poses + action[..., :3] * STEP_S, action[..., 3].int()
            expected = twin.step(poses, send, dl_send=send.flip(1))
            done = (age := age + 1) >= LENGTHS
            assert_same(env.stepped, expected)
            assert_same(feats, expected["feats"].masked_fill(done[:, None, None], 0))
            if done.any():
                assert_same(final_feats, expected["feats"])
            twin.reset_mask(done)
            poses[done], age[done] = STARTS_M, 0
            deliveries += expected["delivered"].sum()
        assert_same(env.net.module.state_dict(), twin.state_dict())
        assert deliveries > 30
        assert env.extras["log"]["Network/aoi_s"] >= STEP_S


def test_a_seed_repeats_the_rollout_and_misuse_changes_nothing(running, make_cfg, assert_same):
    with running(Single, make_cfg(Single)) as env:

        def rollout(seed):
            env.reset(seed=seed)
            return torch.stack([step(env, action)[0] for action in actions(8)])

        first = rollout(1)
        assert not torch.equal(rollout(2), first)
        assert_same(rollout(1), first)

        before = env.net.state_dict()
        with pytest.raises(RuntimeError, match="called twice in one step"):
            env.net_step()
        with pytest.raises(RuntimeError, match="call net_setup once"):
            env.net_setup(env.cfg.network)
        assert_same(env.net.state_dict(), before)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"config": NRConfig()}, "control_step_ms is 100, but the environment steps every 62.5 ms"),
        ({"assets": "pear"}, "assets has 'pear'.*The scene has .*pair"),
        ({"assets": ("pair", "pair")}, "'pair' twice"),
        ({"assets": ()}, "needs assets"),
        ({"num_robots": 2}, "num_robots is 2, but its assets hold 3"),
        ({"config": {"radio": {"power": 1}}}, "no setting 'radio.power'"),
    ],
)
def test_a_bad_configuration_is_named(running, make_cfg, network, message):
    with pytest.raises(ValueError, match=message), running(Single, make_cfg(Single, **network)):
        pass
