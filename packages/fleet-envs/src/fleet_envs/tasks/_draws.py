"""Uniform random numbers in torch, with a stream of its own for each environment and episode."""

from collections.abc import Iterable

import numpy as np
import torch

from fleet_envs.tasks._checks import check_whole

# SplitMix64's constants, and any other odd one, as int64. Sums and products wrap.
_GAMMA, _MIX_1, _MIX_2, _EPISODE_STRIDE = (
    word - 2**64 for word in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD1342543DE82EF95)
)


def check_env_offset(env_offset: int, num_envs: int) -> int:
    return check_whole("env_offset", env_offset, 0, 2**31 - num_envs)  # the network's ids are int32


def seed_words(seeds: Iterable[int], env_offset: int, device: torch.device | str) -> torch.Tensor:
    """64-bit seeds plus the offset, as int64 [n]."""
    words = np.array(list(seeds), np.uint64) + np.uint64(env_offset)
    return torch.from_numpy(words.view(np.int64)).to(device)


class Draws:
    """The same numbers on every device and at every batch size. The state changes in place."""

    def __init__(self, num_envs: int, most: int, device: torch.device) -> None:
        self._origin = torch.zeros(num_envs, dtype=torch.int64, device=device)
        self._counter = torch.zeros_like(self._origin)
        self._offsets = torch.arange(1, most + 1, device=device) * _GAMMA

    def seed(self, envs: torch.Tensor, seeds: torch.Tensor) -> None:
        self._origin[envs] = _mix(seeds)

    def next_episode(self, mask: torch.Tensor, count: int) -> torch.Tensor:
        """Move the masked environments [E] to a new stream. Returns its first draws [E, count]."""
        self._origin += mask * _EPISODE_STRIDE
        counters = self._origin[:, None] + self._offsets[:count]
        self._counter.copy_(torch.where(mask, counters[:, -1], self._counter))
        return _uniform(counters)

    def draw(self, count: int) -> torch.Tensor:
        """[E, count] on [0, 1)."""
        counters = self._counter[:, None] + self._offsets[:count]
        self._counter.copy_(counters[:, -1])
        return _uniform(counters)


def _shift(words: torch.Tensor, bits: int) -> torch.Tensor:
    """A right shift that brings in zeros."""
    return (words >> bits) & (2 ** (64 - bits) - 1)


def _mix(words: torch.Tensor) -> torch.Tensor:
    """SplitMix64's finaliser, less its last shift, which leaves the top 24 bits alone."""
    words = (words ^ _shift(words, 30)) * _MIX_1
    return (words ^ _shift(words, 27)) * _MIX_2


def _uniform(counters: torch.Tensor) -> torch.Tensor:
    return _shift(_mix(counters), 40).float() * 2.0**-24
