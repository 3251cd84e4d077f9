import warnings
from contextlib import contextmanager

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from torch.utils._python_dispatch import TorchDispatchMode

from fleet_envs import KinematicFleet, parallel_env, register_task
from fleet_envs._kinematic.render import BLUE, MARGIN_PX, SIZE_PX
from fleet_envs.tasks._draws import Draws
from fleet_envs.tasks._registry import TASKS

ID, E, R = "fleet_envs/Hazard-v0", 4, 3


def actions(steps, envs=E):
    return np.random.default_rng(0).uniform(-1, 1, (steps, envs, 3 * R)).astype(np.float32)


@pytest.mark.parametrize("task_id", TASKS)
def test_gymnasiums_checker_passes_without_a_warning(task_id):
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*Hazard-v0 is out of date")  # Gymnasium's notice of a v1
        check_env(gymnasium.make(f"fleet_envs/{task_id}", render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize("task_id", TASKS)
def test_pettingzoos_api_and_seed_tests_pass_without_a_warning(task_id):
    tests = pytest.importorskip("pettingzoo.test")
    with warnings.catch_warnings(action="error"):
        tests.parallel_api_test(parallel_env(task_id, max_episode_steps=40))
        tests.parallel_seed_test(lambda: parallel_env(task_id, max_episode_steps=40))


def test_pettingzoo_matches_one_row_of_the_batch():
    pytest.importorskip("pettingzoo")
    env, batch = parallel_env(num_robots=R), gymnasium.make_vec(ID, E, num_robots=R)
    env.reset(seed=12)
    batch.reset(seed=10)
    for action in actions(30):
        obs, rewards, *_ = env.step(dict(zip(env.agents, action[2].reshape(R, 3), strict=True)))
        rows, *_, info = batch.step(action)
        np.testing.assert_array_equal(np.concatenate(list(obs.values())), rows[2])
        np.testing.assert_array_equal(list(rewards.values()), info["robot_reward"][2])


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_matches_sync_vector_env(mode):
    options = {"num_robots": R, "max_episode_steps": 5}
    native = gymnasium.make_vec(ID, E, autoreset_mode=mode, **options)
    sync = gymnasium.make_vec(ID, E, "sync", {"autoreset_mode": mode}, **options)
    assert native.metadata["autoreset_mode"] is mode
    assert data_equivalence(native.reset(seed=3), sync.reset(seed=3), exact=True)
    for t, action in enumerate(actions(19)):
        got, expected = native.step(action), sync.step(action)
        assert data_equivalence(got, expected, exact=True), t
        mask = (got[3] & (mode is AutoresetMode.DISABLED)) | ((np.arange(E) == 1) & (t == 1))
        if mask.any():
            assert data_equivalence(
                *(env.reset(options={"reset_mask": mask}) for env in (native, sync)), True
            )


def test_the_final_observation_is_that_of_a_twin_that_went_on():
    env = gymnasium.make_vec(ID, E, num_robots=R, max_episode_steps=6, autoreset_mode="SameStep")
    twin = gymnasium.make_vec(ID, E, num_robots=R)
    first, _ = env.reset(seed=0)
    twin.reset(seed=0)
    for action in actions(6):
        obs, _, terminated, truncated, info = env.step(action)
        expected = twin.step(action)[0]
    np.testing.assert_array_equal(np.stack(info["final_obs"]), expected)
    assert truncated.all() and not terminated.any() and expected.reshape(E, R, 12)[..., 10:].all()
    assert (obs != first)[:, :4].all()


def test_a_next_step_reset_sends_no_message():
    env, loud = gymnasium.make_vec(ID, E, num_robots=R, max_episode_steps=2), np.ones((E, 3 * R))
    env.reset(seed=0)
    offered = []
    for _ in range(4):
        env.step(loud)
        offered.append(env.fleet.net.counters()["offered"].unique().item())
    assert offered == [1, 2, 0, 1]


def test_the_scripted_fleet_scores_clearly_better_with_an_ideal_link_than_with_none():
    returns = []
    for level in ("ORACLE", "NOCOMM"):
        env = gymnasium.make_vec(ID, 48, level=level, as_tensors=True)
        obs, total = env.reset(seed=0)[0], 0
        for _ in range(300):
            obs, reward, _, truncated, _ = env.step(
                env.fleet.task.scripted_policy(obs.view(48, 16, 12)).flatten(1)
            )
            total += reward
        returns.append(total)
    gain = returns[0] - returns[1]
    assert truncated.all() and gain.mean() > 5 * gain.std() / len(gain) ** 0.5


def test_draws_are_splitmix64():
    draws = Draws(1, 3, torch.device("cpu"))
    first_outputs = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]  # from a state of 0
    got = draws.draw(2)[0].tolist() + draws.draw(1)[0].tolist()
    assert got == [(word >> 40) / 2**24 for word in first_outputs]


def test_global_generators_stay_untouched():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    env = gymnasium.make(ID, num_robots=R)
    env.reset()
    env.step(actions(1)[0, 0])
    assert torch.equal(torch.get_rng_state(), before[0]) and (np.random.get_state()[1] == before[1]).all()


def test_a_frame_shows_the_robot_where_it_is():
    env = gymnasium.make(ID, num_robots=1, render_mode="rgb_array")
    env.reset(seed=1)
    column, height = (
        MARGIN_PX + env.unwrapped.fleet.position_m[0, 0] / 150 * (SIZE_PX - 2 * MARGIN_PX)
    ).int()
    assert tuple(env.render()[SIZE_PX - 1 - height, column]) == BLUE


def test_a_robot_that_is_told_nan_stands_still():
    fleet, action = KinematicFleet(num_envs=E, num_robots=R), torch.ones(E, R, 3)
    action[1, 2], start_m = torch.nan, fleet.position_m.clone()
    assert fleet.step(action)[0].isfinite().all()
    assert torch.equal((fleet.position_m == start_m).all(-1), action.isnan().all(-1))


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


@pytest.fixture(params=[*TASKS, "own_task:Patrol"])
def any_task(request, own_folder, monkeypatch):
    """The arguments that make it. The example, with its streams, takes a level that is quick to compile."""
    if request.param in TASKS:
        return {"id": f"fleet_envs/{request.param}"}
    monkeypatch.setitem(gymnasium.registry, "fleet_envs/Patrol", None)  # so that it is removed again
    return {"id": register_task(request.param), "level": "L0"}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_transition_neither_reads_values_nor_copies_from_the_host(mode, any_task):
    env = gymnasium.make_vec(**any_task, num_envs=E, autoreset_mode=mode, as_tensors=True)
    env.reset(seed=0)
    with Operators() as operators:
        env._transition(torch.zeros(E, 16, 3))
    assert "where" in operators.names
    assert not operators.names & {"_local_scalar_dense", "nonzero", "index", "index_put_", "lift_fresh"}


@contextmanager
def no_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_cuda_graph_equals_eager_steps_and_neither_syncs(mode, any_task):
    options = {"num_robots": R, "max_episode_steps": 5, "autoreset_mode": mode, "as_tensors": True}
    results = []
    for cuda_graph in (True, False):
        env = gymnasium.make_vec(**any_task, num_envs=E, device="cuda", cuda_graph=cuda_graph, **options)
        seen, planned = [env.reset(seed=3)[0]], torch.from_numpy(actions(19)).cuda()
        with no_sync():
            for action in planned:
                seen.append(env.step(action))
                if mode is AutoresetMode.DISABLED:
                    seen.append(env.reset(options={"reset_mask": seen[-1][3]})[0])
        results.append(seen)
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert results[0][-2][0].is_cuda


@pytest.mark.gpu
def test_numpy_from_a_gpu_matches_the_cpu_and_takes_cuda_actions():
    gpu, cpu = (gymnasium.make_vec(ID, E, num_robots=R, device=device) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(gpu.reset(seed=3)[0], cpu.reset(seed=3)[0], atol=1e-6)
    for action in actions(5):
        got, expected = gpu.step(torch.tensor(action, device="cuda", requires_grad=True)), cpu.step(action)
        np.testing.assert_allclose(got[0], expected[0], atol=1e-4)
