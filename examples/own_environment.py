"""Test a policy that you have: the same controller balances CartPole from a server, over several networks."""

import gymnasium
import numpy as np

from net_gym import NetworkWrapper

EPISODES = 5
CROWDED = {"level": "L2", "other_robots": 15, "obs_bytes": 2000}
NETWORKS = {
    "No network": {"level": "off"},
    "5G, alone in the cell": {"level": "L2"},
    "5G, with 15 other robots": {"level": "L2", "other_robots": 15},
    "5G, and all send 2,000 B": CROWDED,
    "The same on 100 MHz": CROWDED | {"config": {"carrier": {"bandwidth_mhz": 100}}},
}


def policy(obs: np.ndarray) -> int:
    """Push the cart under the pole."""
    return int(obs @ (0.3, 0.8, 6.0, 1.2) > 0)


for name, options in NETWORKS.items():
    env = NetworkWrapper(gymnasium.make("CartPole-v1"), distance_m=30, **options)
    total, ages_s = 0.0, []
    for seed in range(EPISODES):
        obs, info = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            obs, reward, terminated, truncated, info = env.step(policy(obs))
            total += reward
            ages_s.append(info["network"]["obs_age_s"])
    print(f"{name:26} return {total / EPISODES:3.0f}, observations {1000 * np.mean(ages_s):3.0f} ms old")
