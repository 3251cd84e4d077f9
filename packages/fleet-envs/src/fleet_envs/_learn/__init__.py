"""Policies, checkpoints, and PPO with Brax or rsl-rl, on one device or several."""
