"""Whole episodes of a policy in a simulator in torch."""

from typing import Protocol

import torch

from fleet_envs._learn.fleets import Fleets
from fleet_envs._learn.plan import EVALUATION, derived_seed
from fleet_envs._learn.policy import Policy
from fleet_envs._results.episodes import Episodes, OnSteps, Recorder, Snapshot
from fleet_envs._results.setup import Setup


class WatchedFleets(Fleets, Protocol):
    def snapshot(self) -> Snapshot:
        """The last step, for a `Recorder`."""


@torch.inference_mode()  # as rsl-rl may step the same fleets
def play(fleets: WatchedFleets, setup: Setup, policy: Policy | None, on_steps: OnSteps) -> Episodes:
    """The policy, or the scripted one, always from the same starts and channels."""
    act, recorder = policy or fleets.task.scripted_policy, Recorder(setup.episodes, setup.prefixes)
    for first in range(0, setup.episodes, fleets.num_envs):
        # From -1, so that no restart wipes the last step's results.
        fleets.restart(derived_seed(setup.seed, EVALUATION, first), torch.full((fleets.num_envs,), -1))
        for _ in range(fleets.task.episode_steps):
            action = act(fleets.observe())
            if setup.send is not None:
                action[..., -1] = setup.send
            fleets.step(action)
            recorder.add({name: x.numpy(force=True)[None] for name, x in fleets.snapshot().items()})
            on_steps(1)
        recorder.end_batch({name: n.numpy(force=True) for name, n in fleets.network.counters().items()})
    return recorder.episodes()
