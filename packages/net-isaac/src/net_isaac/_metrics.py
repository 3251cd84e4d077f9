"""Means over an episode, for the training log."""

from collections.abc import Mapping

import torch

from net_core import NetModule

_AVERAGED = ("aoi_s", "sinr_db", "queue_len")


class Metrics:
    """Running sums of each environment's present episode.

    Attributes:
        state: `steps` [E], and the sum [E, R] of each averaged output.
    """

    def __init__(self, module: NetModule) -> None:
        self._module = module
        prefixes = ["", *["dl_"] * module.config.downlink, *(f"{x.name}/" for x in module.config.streams)]
        self._prefixes = [] if module.level == "off" else prefixes
        self._names = [prefix + name for prefix in self._prefixes for name in _AVERAGED]
        shape, device = (module.num_envs, module.num_robots), module.device
        self.state = {name: torch.zeros(shape, dtype=torch.float64, device=device) for name in self._names}
        self.state["steps"] = torch.zeros(module.num_envs, dtype=torch.int64, device=device)

    def add(self, outputs: Mapping[str, torch.Tensor]) -> None:
        self.state["steps"].add_(1)
        for name in self._names:
            self.state[name].add_(outputs[name])

    def means(self, mask: torch.Tensor) -> dict[str, torch.Tensor]:
        """Scalars over all steps and robots of the episodes where `mask` [E] is true."""
        rows, counters = mask[:, None], self._module.counters()
        samples = ((self.state["steps"] * mask).sum() * self._module.num_robots).clamp(min=1)
        means = {name: (self.state[name] * rows).sum() / samples for name in self._names}
        for prefix in self._prefixes:
            delivered, offered = ((counters[prefix + name] * rows).sum() for name in ("delivered", "offered"))
            means[f"{prefix}delivered_fraction"] = delivered / offered.clamp(min=1)
        return {f"Network/{name}": mean.float() for name, mean in means.items()}

    def reset(self, mask: torch.Tensor) -> None:
        for name, total in self.state.items():
            total.masked_fill_(mask if name == "steps" else mask[:, None], 0)
