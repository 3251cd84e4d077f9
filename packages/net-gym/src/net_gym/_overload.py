"""Warns when a link keeps failing to carry what the robot, or its policy, sends."""

import math
import warnings
from collections.abc import Mapping

import numpy as np

from net_core import NetModule

_WINDOW_S, _WINDOW_STEPS = 1.0, 10  # at least both
_BAD_WINDOWS = 5  # in a row; fewer are a passing overload
_SETTLING_MS = 50.0  # in which an episode's first messages are under way on a good link too
_LEAST_SHARE = {"fifo": 0.5, "keep_newest": 0.05}  # the latter drops messages by design
_SIDES = (("", "uplink", "observations", "obs_bytes"), ("dl_", "downlink", "actions", "action_bytes"))


class OverloadWatch:
    """Counts robot 0's arrivals over the whole batch, and warns once.

    Args:
        sizes_bytes: Of an observation and of an action.
    """

    def __init__(self, net: NetModule, sizes_bytes: list[int]) -> None:
        self._sizes_bytes, self._step_s = sizes_bytes, net.config.control_step_ms / 1000
        self._least = _LEAST_SHARE[net.config.queue_policy]
        self._window_steps = max(_WINDOW_STEPS, math.ceil(_WINDOW_S / self._step_s))
        self._settling_steps = int(_SETTLING_MS // net.config.control_step_ms)
        # Where delays are drawn, size bears on what arrives only past a rate limit.
        params = net.params()
        limit_mbps = params["rate_mbps"].min().item() if "rate_mbps" in params else math.inf
        size_matters = "median_ms" not in params or 8e-6 * max(sizes_bytes) / self._step_s > limit_mbps
        self._watching = net.engine.level != "NOCOMM" and size_matters
        self._episode_steps, self._steps = np.zeros(net.num_envs, int), 0
        self._window, self._total = np.zeros((2, 3), int)  # messages: offered each way, arrived up and down
        self._bad_windows = np.zeros(2, int)

    def reset(self, chosen: np.ndarray) -> None:
        self._episode_steps[chosen] = 0

    def add(self, outputs: Mapping[str, np.ndarray]) -> None:
        """Take one step's outputs."""
        if not self._watching:
            return
        settled = self._episode_steps >= self._settling_steps
        arrived = (np.count_nonzero(outputs[f"{side[0]}msg_delay_s"][settled, 0] >= 0) for side in _SIDES)
        self._window += (np.count_nonzero(settled), *arrived)
        self._episode_steps += 1
        self._steps += 1
        if self._steps % self._window_steps == 0:
            self._close_window()

    def _close_window(self) -> None:
        window, total = self._window, self._total
        total += window
        self._bad_windows = np.where(window[1:] < self._least * window[0], self._bad_windows + 1, 0)
        window[:] = 0
        overloaded = (self._bad_windows >= _BAD_WINDOWS) & (total[1:] < self._least * total[0])
        if overloaded.any():
            self._watching = False
            findings = ". ".join(map(self._describe, np.flatnonzero(overloaded).tolist()))
            warnings.warn(
                f"{findings}. To get more through, set "
                "obs_bytes and action_bytes to the sizes after compression, lengthen the control period, "
                "lower other_robots or distance_m, or widen the config's carrier. "
                "NRConfig(queue_policy='keep_newest') spends the link on fresh messages only",
                stacklevel=5,  # the caller of the wrapper's `step`
            )

    def _describe(self, side: int) -> str:
        (_, direction, what, name), size_bytes = _SIDES[side], self._sizes_bytes[side]
        offered, arrived = self._total[0], self._total[1 + side]
        offered_mbps = 8e-6 * size_bytes / self._step_s
        return (
            f"The {direction} is overloaded: {name}={size_bytes:,} in every step offers {offered_mbps:.3g} "
            f"Mbit/s, and it carried {offered_mbps * arrived / offered:.3g} Mbit/s in whole messages "
            f"({arrived:,} of {offered:,} {what})"
        )
