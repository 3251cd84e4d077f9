"""Trains Stable-Baselines3's PPO on CartPole with and without the network, and tests both over a loaded cell.

Draws the plot of docs/baselines.md and prints its figures. Needs stable-baselines3, scipy and matplotlib.
"""

import argparse
import json
from pathlib import Path

import gymnasium
import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from net_gym import NetworkWrapper

TEST_SEED = 10_000  # past every seed of training
Returns = dict[str, dict[str, list[float]]]  # by where trained and where tested: each seed's mean return


def plain() -> gymnasium.Env:
    return gymnasium.make("CartPole-v1")


def loaded_cell() -> gymnasium.Env:
    """16 robots at 30 m, each sending 2,000 B at 50 Hz."""
    return NetworkWrapper(plain(), "L2", other_robots=15, obs_bytes=2000)


WORLDS = {"no network": plain, "loaded L2 cell": loaded_cell}


def train(world: str, steps: int, seed: int) -> PPO:
    model = PPO(
        "MlpPolicy",
        DummyVecEnv([WORLDS[world]] * 8),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda left: 1e-3 * left,
        clip_range=lambda left: 0.2 * left,
        seed=8 * seed,  # its 8 environments count up from here
        device="cpu",
    )
    return model.learn(steps)


def mean_return(model: PPO, world: str, episodes: int) -> float:
    """Every policy meets the same starts and channels."""
    env, total = WORLDS[world](), 0.0
    for episode in range(episodes):
        (obs, _), over = env.reset(seed=TEST_SEED + episode), False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(model.predict(obs, deterministic=True)[0])
            total, over = total + float(reward), terminated or truncated
    return total / episodes


def interval(values: list[float]) -> tuple[float, float]:
    """The mean, and half of its 95% Student interval."""
    return float(np.mean(values)), float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def draw(returns: Returns, path: Path) -> None:
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    for ax, tested in zip(figure.subplots(1, 2, sharey=True), WORLDS, strict=True):
        for place, (trained, colour) in enumerate(zip(WORLDS, ("#8a8f98", "#2a6fbb"), strict=True)):
            values = returns[trained][tested]
            mean, half = interval(values)
            ax.bar(place, mean, 0.6, yerr=half, color=colour, alpha=0.6, capsize=4)
            ax.plot(place + np.linspace(-0.22, 0.22, len(values)), values, "o", color="#22252a", ms=4)
        ax.set_xticks([0, 1], [f"trained with\n{trained}" for trained in WORLDS])
        ax.set_title(f"Tested with {tested}", loc="left", fontsize=11, weight="bold")
        ax.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("CartPole return (at most 500)")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--steps", type=int, default=80_000)
    parser.add_argument("--episodes", type=int, default=20, help="of each test")
    parser.add_argument("--out", type=Path, default=Path("docs/sb3-network.png"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    returns: Returns = {trained: {tested: [] for tested in WORLDS} for trained in WORLDS}
    for seed in range(args.seeds):
        for trained in WORLDS:
            model = train(trained, args.steps, seed)
            for tested in WORLDS:
                returns[trained][tested].append(mean_return(model, tested, args.episodes))
        print(json.dumps(returns), flush=True)
    for trained in WORLDS:
        for tested in WORLDS:
            mean, half = interval(returns[trained][tested])
            print(f"trained with {trained}, tested with {tested}: {mean:.0f} ± {half:.0f}")
    draw(returns, args.out)


if __name__ == "__main__":
    main()
