"""Isaac Lab's own manager-based cartpole, put on the network by configuration alone."""

import pytest
import torch
from isaaclab.envs import ManagerBasedRLEnv, mdp
from isaaclab.managers import EventTermCfg, ManagerTermBase, ObservationGroupCfg, ObservationTermCfg
from isaaclab.utils import configclass
from isaaclab.utils.modifiers import IntegratorCfg
from isaaclab.utils.noise import UniformNoiseCfg
from isaaclab_tasks.core.cartpole.cartpole_manager_env_cfg import CartpoleEnvCfg

import net_isaac
from net_core import (
    DelayConfig,
    EdgeConfig,
    ErrorCurves,
    NetModule,
    NRConfig,
    PhyConfig,
    RadioConfig,
    StreamConfig,
    config_from_dict,
)
from net_isaac import DownlinkActionCfg, NetworkCfg, NetworkStepCfg, UplinkObservationCfg, get_network
from net_isaac._config import build_config

E, STEP_MS = 5, 1000 / 60
RANGES = {"tx_power_dbm": (-20, 0), "gnb_position_m": ((20, 60), 0, 6)}


class Calls(ManagerTermBase):
    """A term with state: how often it has been computed in this episode."""

    def __init__(self, cfg, env):
        super().__init__(cfg, env)
        self.count = torch.zeros(E, 1)

    def __call__(self, env):
        return self.count.add_(1)

    def reset(self, env_ids=None):
        self.count[slice(None) if env_ids is None else env_ids] = 0


def group(**terms):
    cfg = ObservationGroupCfg()
    vars(cfg).update(terms)
    return cfg


def connect(cfg, level, **network):
    """Wrap the action and all of the policy's observations."""
    cfg.network = NetworkCfg(level=level, **{"assets": "robot"} | network)
    cfg.terminations.network = NetworkStepCfg()
    cfg.actions.joint_effort = DownlinkActionCfg(term=cfg.actions.joint_effort)
    for name, term in vars(cfg.observations.policy).items():
        if isinstance(term, ObservationTermCfg):
            setattr(cfg.observations.policy, name, UplinkObservationCfg(term=term))
    return cfg


def actions(steps):
    return torch.rand(steps, E, 1, generator=torch.Generator().manual_seed(0)) - 0.5


def stagger(env):
    obs, _ = env.reset()
    env.episode_length_buf += 5 * torch.arange(E)
    return obs


def test_ideal_links_give_the_unwrapped_rollout(running, offline, assert_same):
    def rollout(level):
        cfg = offline(CartpoleEnvCfg(compute_final_obs=True))
        policy = cfg.observations.policy
        policy.enable_corruption = True
        policy.joint_pos_rel.noise, policy.joint_pos_rel.scale = (
            UniformNoiseCfg(n_min=-1, n_max=1),
            (2.0, 3.0),
        )
        policy.joint_vel_rel.modifiers, policy.joint_vel_rel.clip = [IntegratorCfg(dt=0.5)], (-2, 2)
        policy.joint_vel_rel.history_length = 3
        policy.calls = ObservationTermCfg(func=Calls)
        policy.action = ObservationTermCfg(func=mdp.last_action, params={"action_name": "joint_effort"})
        with running(ManagerBasedRLEnv, connect(cfg, level) if level else cfg) as env:
            rows = [stagger(env)["policy"]]
            for action in actions(40):
                obs, reward, terminated, truncated, extras = env.step(action)
                final = extras.get("final_obs", obs)["policy"]
                rows += [obs["policy"], final, reward.clone(), terminated.clone(), truncated.clone()]
            return rows

    plain = rollout(None)
    assert sum(truncated.sum() for truncated in plain[5::5]) >= E
    assert_same(rollout("ORACLE"), plain)
    assert_same(rollout("off"), plain)


def test_a_fixed_delay_shifts_observations_and_actions(running, offline, assert_same):
    cfg = offline(CartpoleEnvCfg())
    cfg.observations.policy.joint_pos_rel.noise = UniformNoiseCfg()  # unused: the group has no corruption
    cfg = connect(cfg, "L0", config={"delay": DelayConfig(median_ms=35, log_sigma=0)})
    cfg.observations.truth = CartpoleEnvCfg().observations.policy
    noisy = UplinkObservationCfg(term=ObservationTermCfg(func=mdp.joint_pos_rel, noise=UniformNoiseCfg()))
    cfg.observations.noisy = group(enable_corruption=True, position=noisy)
    lag = 3  # 35 ms ends in the third step of 16.7 ms
    with running(ManagerBasedRLEnv, cfg) as env:
        first, _ = env.reset()
        truths, sent = [first["truth"]], actions(12)
        for t, action in enumerate(sent):
            obs = env.step(action)[0]
            truths.append(obs["truth"])
            assert_same(obs["policy"], truths[max(t + 1 - lag, 0)])
            applied = env.action_manager.get_term("joint_effort").processed_actions
            assert_same(applied, 100 * sent[t - lag] if t >= lag else torch.zeros(E, 1))
            assert torch.equal(obs["noisy"], first["noisy"]) == (t < lag)  # noise is drawn before the link
        assert not torch.equal(first["noisy"], first["truth"][:, :2])


def test_terms_take_streams_and_an_edge_answers_with_chunks(running, offline, assert_same):
    config = {"delay": DelayConfig(median_ms=1, log_sigma=0), "streams": [StreamConfig("joints", priority=0)]}
    edge = EdgeConfig(latency_ms=40, workers=3)
    cfg = connect(offline(CartpoleEnvCfg()), "L0", config=config, edge=edge, action_chunk=4)
    cfg.observations.policy.joint_vel_rel.stream = "joints"
    cfg.observations.truth = CartpoleEnvCfg().observations.policy
    lag = 3  # 42 ms ends in the third step of 16.7 ms
    with running(ManagerBasedRLEnv, cfg) as env:
        assert env.single_action_space.shape == (4,)
        before, sent = env.reset()[0]["truth"], actions(4 * 8).view(8, 4, E).transpose(1, 2)
        for t, chunk in enumerate(sent):
            obs, *_, extras = env.step(chunk)
            assert_same(obs["policy"], torch.cat([obs["truth"][:, :2], before[:, 2:]], 1))
            applied, before = env.action_manager.get_term("joint_effort").processed_actions, obs["truth"]
            assert_same(applied, 100 * sent[t - lag, :, lag:] if t >= lag else torch.zeros(E, 1))
        torch.testing.assert_close(extras["network"]["round_trip_s"], torch.full((E, 1), 0.042))


def test_the_seed_of_a_reset_reaches_the_network(running, offline, assert_same):
    def channel(env):
        env.step(torch.zeros(E, 1))
        return get_network(env).outputs["sinr_db"]

    with running(ManagerBasedRLEnv, connect(offline(CartpoleEnvCfg()), "L0")) as env:
        seen = []
        for seed in (1, None, 2, 1, None):
            env.reset(seed=seed)
            seen.append(channel(env))
        assert_same(seen[3:], seen[:2])
        assert (seen[0] != seen[1]).all() and (seen[0] != seen[2]).all()
        env.reset_to(env.scene.get_state(), seed=2)
        assert torch.allclose(channel(env), seen[2], atol=0.5)  # the same shadowing, from another pose


def test_outputs_equal_a_direct_replay_through_resets_and_extra_reads(running, offline, balls, assert_same):
    cfg = offline(CartpoleEnvCfg(compute_final_obs=True))
    cfg = connect(cfg, "L2-legacy", assets=("pair", "robot"), uplink_bytes=300, downlink_period_steps=2)
    cfg.scene.pair = balls("pair", (9.0, 0.0, 5.0), (0.0, 30.0, 5.0))  # they fall
    cfg.events.network = EventTermCfg(
        func=net_isaac.mdp.randomize_network, mode="reset", params={"ranges": RANGES}
    )
    cfg.observations.network = group(
        concatenate_terms=False,
        feats=ObservationTermCfg(func=net_isaac.mdp.network_features),
        dl_aoi_s=ObservationTermCfg(func=net_isaac.mdp.network_output, params={"name": "dl_aoi_s"}),
    )
    cfg.observations.world = group(positions=ObservationTermCfg(func=positions))
    twin = NetModule(
        "L2-legacy", E, 3, "cpu", NRConfig(control_step_ms=STEP_MS, downlink=True), seed=3, messages=True
    )
    twin.randomize(**RANGES)
    up = torch.tensor([300, 300, 300 + 16]).repeat(E, 1)  # the cartpole adds its two terms of two floats
    down = torch.tensor([0, 0, 4]).repeat(E, 1)
    by_hand = {21: torch.tensor([3, 0], dtype=torch.int32), 29: slice(1, 3), 40: slice(None)}
    age, aoi_sum_s, ends = torch.zeros(E, dtype=torch.int64), torch.zeros(E), 0

    with running(ManagerBasedRLEnv, cfg) as env:
        stagger(env)
        for t, action in enumerate(actions(45)):
            for _ in range(t % 3):
                env.observation_manager.compute()
            obs, _, terminated, truncated, extras = env.step(action)
            done = terminated | truncated
            final = extras["final_obs"] if done.any() else obs

            expected = twin.step(final["world"], send_bytes=up, dl_send_bytes=down * (age % 2 == 0)[:, None])
            age, aoi_sum_s = age + 1, aoi_sum_s + expected["aoi_s"].mean(1)
            assert_same(
                final["network"], {"feats": expected["feats"].flatten(1), "dl_aoi_s": expected["dl_aoi_s"]}
            )
            assert not obs["network"]["feats"][done].any()
            if done.any():
                ends += 1
                torch.testing.assert_close(
                    extras["log"]["Network/aoi_s"], aoi_sum_s[done].sum() / age[done].sum()
                )
            if t in by_hand:
                env.reset(by_hand[t])
                done[by_hand[t]] = True
            live = {name: output[~done] for name, output in get_network(env).outputs.items()}
            assert_same(live, {name: output[~done] for name, output in expected.items()})
            twin.reset_mask(done)
            age[done], aoi_sum_s[done] = 0, 0
        assert_same(get_network(env).module.state_dict(), twin.state_dict())
        assert ends >= 3 and twin.counters()["delivered"].sum() > 0
        assert len(get_network(env).module.params()["tx_power_dbm"].unique()) == E


def positions(env):
    world_m = [
        env.scene["pair"].data.body_link_pos_w.torch,
        env.scene["robot"].data.root_pos_w.torch[:, None],
    ]
    return torch.cat(world_m, 1) - env.scene.env_origins[:, None]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda cfg: delattr(cfg, "network"), "CartpoleEnvCfg.network is None, expected a NetworkCfg"),
        (lambda cfg: delattr(cfg.terminations, "network"), "terminations has 0 NetworkStepCfg"),
    ],
)
def test_a_missing_part_is_named(running, offline, spoil, message):
    cfg = connect(offline(CartpoleEnvCfg()), "L0")
    spoil(cfg)
    with pytest.raises(ValueError, match=message), running(ManagerBasedRLEnv, cfg):
        pass


def test_a_config_survives_copies_and_overrides():
    curves = ErrorCurves(
        code_block_bits=(100, 8448), midpoint_db=[[1.0, 0.0]] * 29, slope_per_db=[[2.0, 3.0]] * 29
    )
    config = NRConfig(radio=RadioConfig(noise_dbm=(-95, -85)), phy=PhyConfig(curves=curves))
    site = {"gnb_positions_m": [(0, 0, 8)], "background": [{"position_m": (9, 9, 1)}]}
    site["channel"] = {"radio_map": {"gain_db": [[[-70, -80], [-80, -90]]], "spacing_m": 5}}
    config = config_from_dict({"site": site}, config)

    @configclass
    class Cfg:
        network = NetworkCfg()

        def __post_init__(self):
            self.network.config = config

    cfg = Cfg().copy()
    cfg.from_dict(cfg.to_dict())
    assert build_config(cfg.network.config, 0.1, False) == config
    cfg.from_dict({"network": {"config": {"radio": {"tx_power_dbm": 5.0}}}})
    assert build_config(cfg.network.config, 0.1, False).radio.tx_power_dbm == 5


def test_wrappers_refuse_what_they_would_ignore():
    term = ObservationTermCfg(func=mdp.joint_pos, scale=2.0)
    with pytest.raises(ValueError, match="scale is set on both"):
        UplinkObservationCfg(term=term, scale=3.0)
    with pytest.raises(TypeError, match="expected an ObservationTermCfg"):
        UplinkObservationCfg(term=mdp.joint_pos)
    with pytest.raises(ValueError, match="clip would be ignored"):
        DownlinkActionCfg(term=CartpoleEnvCfg().actions.joint_effort, clip={".*": (0, 1)})
    assert UplinkObservationCfg(term=term).copy().scale == term.scale == 2


def test_wrapping_twice_is_wrapping_once(offline):
    once, twice = (connect(offline(CartpoleEnvCfg()), "L0") for _ in range(2))
    for cfg in (once, twice):
        cfg.observations.policy.joint_pos_rel.scale = 2.0
    assert connect(twice, "L0").to_dict() == once.to_dict()
