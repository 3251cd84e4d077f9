"""`fleet-envs` with these arguments, which also saves its rollout and final weights as FOLDER/RANK.npz.

Usage: process_worker.py FOLDER train ... Each process gets its own --out, FOLDER/runRANK.
"""

import os
import sys
from pathlib import Path

import numpy as np

from fleet_envs._cli import main
from fleet_envs._cli.simulators import open_simulator


def torch_rollout(setup, plan):
    """The trainer's own fleets under the scripted policy, through staggered ends of episodes."""
    import torch

    with open_simulator(setup, plan) as simulator, torch.inference_mode():
        fleets, steps = simulator.trainer._fleets, []
        for _ in range(setup.task.episode_steps):
            reward, _, truncated = fleets.step(setup.task.scripted_policy(fleets.observe()))
            steps.append([x.numpy().copy() for x in (fleets.observe(), reward, truncated)])
    arrays = (np.stack(column, 1) for column in zip(*steps, strict=True))
    return dict(zip(("obs", "reward", "done"), arrays, strict=True)) | {
        f"network_{name}": words.numpy() for name, words in fleets.network.state.items()
    }


def jax_rollout(setup, plan):
    """The same with the trainer's environment in JAX, over this process's devices."""
    import jax

    from fleet_envs._learn.brax_ppo import fleet_keys

    with open_simulator(setup, plan) as simulator:
        task, env = setup.task, simulator.trainer._env

    def step(state, _):
        state = env.step(state, task.scripted_policy(state.obs))
        return state, {"obs": state.obs, "reward": state.reward, "done": state.done}

    def rollout(keys):
        state, steps = jax.lax.scan(step, env.reset(keys), length=task.episode_steps + 20)
        by_fleet = {name: x.swapaxes(0, 1).reshape(len(keys), -1) for name, x in steps.items()}
        return by_fleet | {f"network_{name}": words for name, words in state.data.network.items()}

    arrays = jax.pmap(rollout)(fleet_keys(plan.envs, setup.robots, setup.seed))
    jax.config.update("jax_disable_most_optimizations", jax.process_count() > 1)  # for the one update
    return {name: np.concatenate(np.asarray(array)) for name, array in arrays.items()}


if __name__ == "__main__":
    folder, arguments = Path(sys.argv[1]), sys.argv[2:]
    if "kinematic" in arguments:
        from fleet_envs._cli.simulators.kinematic import KinematicSimulator as Simulator

        rank, rollout = os.environ["RANK"], torch_rollout
    else:
        from fleet_envs._cli.simulators.mjx import MJXSimulator as Simulator

        rank, rollout = arguments[-1], jax_rollout
    train = Simulator.train

    def train_and_save(self, *args):
        arrays = rollout(self._setup, self._plan)
        policy = train(self, *args)
        weights = np.concatenate([array.ravel() for layer in policy.layers for array in layer])
        np.savez(folder / f"{rank}.npz", weights=weights, **arrays)

    Simulator.train = train_and_save
    main([*arguments, "--out", str(folder / f"run{rank}")])
