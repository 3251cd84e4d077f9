"""The link of one robot in each environment, in the values of Gymnasium's spaces."""

import math
from typing import Any

import numpy as np
from gymnasium import Env, Space
from gymnasium.vector import VectorEnv

from net_gym._arguments import Seeds, to_numpy, with_first_seeds
from net_gym._driver import Driver, checked_position_fn, mapped
from net_gym._spaces import Codec, space_with_ages, with_ages


class SpacedLink:
    """`NetworkWrapper` describes the options.

    Args:
        batch: The leading axes of the environment's values: () or (E,).

    Attributes:
        instant: Whether everything passes at once.
    """

    def __init__(
        self,
        batch: tuple[int, ...],
        observation_space: Space,
        action_space: Space,
        level: str,
        config: Any,
        *,
        position_fn: Any,
        default_action: Any,
        observe_ages: bool | str,
        action_chunk: int | None,
        **options: Any,
    ) -> None:
        self._batch, self._position_fn = batch, checked_position_fn(position_fn)
        self._ages_at = observe_ages if isinstance(observe_ages, str) else bool(observe_ages)
        self._obs_codec, self._action_codec = Codec("obs", observation_space), Codec("action", action_space)
        options["default_action"] = (
            None if default_action is None else self._action_codec.pack(default_action)
        )
        options |= {"observe_ages": bool(observe_ages), "action_chunk": action_chunk}
        blanks = self._obs_codec.blank, self._action_codec.blank
        self._driver = Driver(level, config, math.prod(batch), *blanks, **options)
        self._link, self.net = self._driver.link, self._driver.net
        self._action_axes = batch if action_chunk is None else (*batch, int(action_chunk))
        self.observation_space = self._plain_space = observation_space
        if observe_ages:
            self.observation_space = space_with_ages(observation_space, self._link.num_ages, self._ages_at)
        self.instant, self.started = self._link.instant, np.zeros(math.prod(batch), bool)

    def reset(self, chosen: np.ndarray, seeds: Seeds, env: Env | VectorEnv) -> None:
        """Start an episode in the `chosen` environments [E]."""
        self._driver.reset(chosen, with_first_seeds(seeds, chosen, self.started, env))
        self.started |= chosen

    def capture(self, obs: Any) -> None:
        """Take the robot's observation, to send in the next step."""
        self._obs = self._batched(self._obs_codec.pack(obs, self._batch))

    def open_step(self, env: Any, action: Any) -> Any:
        """Take the policy's action, and return the one that the robot applies. Advances nothing."""
        action, position_m = self._batched(self._action_codec.pack(action, self._action_axes)), None
        if self._position_fn is not None:
            position_m = to_numpy(self._position_fn(env))
            if position_m.shape not in (shapes := [(*self._batch, 2), (*self._batch, 3)]):
                raise ValueError(f"position_fn returned shape {position_m.shape}, expected one of {shapes}")
        applied = self._driver.open_step(self._obs, action, self._batched(position_m))
        return self._action_codec.unpack(self._unbatched(applied))

    def close_step(self) -> None:
        self._driver.close_step()

    def observation(self, true_obs: Any) -> Any:
        """What the policy has, once `true_obs` is captured."""
        if self.instant:
            return self.on_time(true_obs, self._batch)
        held = self._driver.held
        obs = self._obs_codec.unpack(self._unbatched(self._link.observe(held, self._obs)))
        if not self._ages_at:
            return obs
        return with_ages(self._plain_space, obs, self._unbatched(self._link.ages(held)), self._ages_at)

    def on_time(self, obs: Any, batch: tuple[int, ...] = ()) -> Any:
        """An observation that had no delay, as a value of `observation_space`."""
        if not self._ages_at:
            return obs
        return with_ages(
            self._plain_space, obs, np.zeros((*batch, self._link.num_ages), np.float32), self._ages_at
        )

    def report(self) -> dict[str, np.ndarray]:
        """Each entry of `info["network"]`, [E]."""
        return self._link.report(self._driver.held)

    def _batched(self, value: Any) -> Any:
        return value if self._batch else mapped(lambda array: array[None], value)

    def _unbatched(self, value: Any) -> Any:
        """In arrays of their own, which the caller may overwrite."""
        return mapped(lambda array: np.array(array if self._batch else array[0]), value)
