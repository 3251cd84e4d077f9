import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from net_core import Playback
from net_gym import NetworkWrapper, VectorNetworkWrapper

E = 3
OPTIONS = {"other_robots": 2, "obs_bytes": 3000, "observe_ages": True, "control_step_ms": 20}


def makers(name, wrap=None):
    def make():
        env = gymnasium.make(name, max_episode_steps=14)
        return env if wrap is None else NetworkWrapper(env, **wrap)

    return [make] * E


def assert_same_rollout(env, twin, mode=AutoresetMode.NEXT_STEP):
    assert data_equivalence(env.reset(seed=4), twin.reset(seed=4), exact=True)
    env.action_space.seed(0)
    episodes = 0
    for t in range(50):
        action = env.action_space.sample()
        got, expected = env.step(action), twin.step(action)
        assert data_equivalence(got, expected, exact=True), (t, got, expected)
        episodes += got[2] | got[3]
        mask = ((got[2] | got[3]) & (mode is AutoresetMode.DISABLED)) | ((np.arange(E) == 1) & (t == 3))
        if mask.any():
            assert data_equivalence(*(x.reset(options={"reset_mask": mask}) for x in (env, twin)), exact=True)
    assert episodes.min() >= 3


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CartPole-v1", {"level": "L2-legacy", "default_action": 1}),
        ("CartPole-v1", {"level": "ORACLE"}),
        ("FrozenLake-v1", {"level": "L2-legacy", "keep_info": True}),
        ("FrozenLake-v1", {"level": "L2-legacy"}),
        ("Blackjack-v1", {"level": "L2-legacy", "observe_ages": False}),
    ],
)
def test_one_engine_matches_a_sync_vector_env_of_wrappers(name, options, mode):
    options = OPTIONS | options
    env = VectorNetworkWrapper(SyncVectorEnv(makers(name), autoreset_mode=mode), **options)
    twin = SyncVectorEnv(makers(name, options), autoreset_mode=mode)
    assert env.metadata["autoreset_mode"] is mode and env.observation_space == twin.observation_space
    assert_same_rollout(env, twin, mode)
    assert env.net.num_envs == E


@pytest.mark.filterwarnings("ignore:os.fork")  # JAX warns if another test has loaded it; workers never use it
def test_both_wrappers_work_with_async_vector_env():
    options = OPTIONS | {"level": "L2-legacy", "control_step_ms": None}
    inside = AsyncVectorEnv(makers("CartPole-v1", options))
    outside = VectorNetworkWrapper(AsyncVectorEnv(makers("CartPole-v1")), **options)
    try:
        assert_same_rollout(inside, outside)
    finally:
        inside.close()
        outside.close()


def test_a_native_vector_env_works_and_its_reset_step_sends_nothing():
    native = gymnasium.make_vec("CartPole-v1", E, max_episode_steps=2)
    env = VectorNetworkWrapper(native, "L0", position_fn=lambda env: env.state[:2].T)
    env.reset(seed=0)
    offered = []
    for _ in range(4):
        env.step(np.ones(E, int))
        offered.append(env.net.counters()["offered"].unique().item())
    assert offered == [1, 2, 0, 1] and env.net.config.control_step_ms == 20


@pytest.mark.parametrize("mode", AutoresetMode)
def test_only_the_last_info_of_an_episode_passes(mode):
    def make(steps):
        return lambda: gymnasium.make("FrozenLake-v1", max_episode_steps=steps, is_slippery=False)

    inner = RecordEpisodeStatistics(SyncVectorEnv([make(2), make(9)], autoreset_mode=mode))
    env = VectorNetworkWrapper(inner, "L0", control_step_ms=20)
    assert env.reset(seed=0)[1].keys() == env.step([0, 0])[4].keys() == {"network", "_network"}
    info = env.step([0, 0])[4]
    assert info["episode"]["l"].tolist() == [2, 0] and info["_episode"].tolist() == [True, False]
    last = info.pop("final_info") if mode is AutoresetMode.SAME_STEP else info
    assert last.pop("prob").tolist() == [1, 0] and last["_prob"].tolist() == [True, False]
    assert "prob" not in info


def test_the_autoreset_mode_is_the_instances_own():
    inner = SyncVectorEnv(makers("CartPole-v1"), autoreset_mode=AutoresetMode.SAME_STEP)
    SyncVectorEnv(makers("CartPole-v1"))  # before Gymnasium 1.4, this does what the next line does
    inner.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP
    options = OPTIONS | {"level": "L2-legacy"}
    env = VectorNetworkWrapper(inner, **options)
    twin = SyncVectorEnv(makers("CartPole-v1", options), autoreset_mode=AutoresetMode.SAME_STEP)
    assert_same_rollout(env, twin, AutoresetMode.SAME_STEP)
    assert env.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP


@pytest.mark.parametrize("kind", ["sync", "vector_entry_point"])
def test_np_random_seed_repeats_an_unseeded_episode(kind):
    env = VectorNetworkWrapper(gymnasium.make_vec("CartPole-v1", E, kind), "L2-legacy", **OPTIONS)
    first = [env.reset(), *(env.step(np.full(E, t % 2)) for t in range(8))]
    seed = list(env.np_random_seed) if kind == "sync" else env.np_random_seed
    again = [env.reset(seed=seed), *(env.step(np.full(E, t % 2)) for t in range(8))]
    assert data_equivalence(first, again, exact=True)


def test_an_overloaded_batch_gives_one_warning():
    env = VectorNetworkWrapper(gymnasium.make_vec("CartPole-v1", E), "L2-legacy", obs_bytes=300_000)
    env.reset(seed=0)
    with pytest.warns(UserWarning, match="offers 120 Mbit/s") as caught:
        for _ in range(600):
            env.step(np.ones(E, int))
    assert len(caught) == 1


def test_a_missing_period_says_what_to_do():
    with pytest.raises(ValueError, match="pass control_step_ms="):
        VectorNetworkWrapper(SyncVectorEnv(makers("FrozenLake-v1")), "L0")


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_recording_replays_through_autoresets_and_each_environments_seed(mode, tmp_path):
    env = VectorNetworkWrapper(
        SyncVectorEnv(makers("CartPole-v1"), autoreset_mode=mode), "L2-legacy", **OPTIONS
    )
    env.action_space.seed(0)
    with env.net.record(tmp_path / "run"):
        for seed in (None, [5, None, 2**40]):
            env.reset(seed=seed)
            for _ in range(20):
                env.step(env.action_space.sample())
    playback = Playback(tmp_path / "run")
    same = [
        outputs[name].numpy().tobytes() == x.tobytes()
        for step, outputs in playback
        for name, x in step.outputs.items()
    ]
    assert len(same) == 40 * len(env.net.engine.outputs) and all(same)
    assert playback.state["env"][[0, 2], :2].tolist() == [[5, 0], [0, 256]]
