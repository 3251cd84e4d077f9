"""Brings legacy Gym environments in through shimmy."""

import inspect
from typing import Any, Literal

import gymnasium
import numpy as np

from net_gym._kinds import refuse_pettingzoo


def from_gym(env: Any, *, api: Literal["v21", "v26"] | None = None, **kwargs: Any) -> gymnasium.Env:
    """A legacy Gym environment as a Gymnasium one, in which a time limit arrives as `truncated`.

    Needs `pip install shimmy gym`.

    Args:
        env: The environment, or its id for `gym.make`.
        api: "v21" if `step` returns four values, "v26" if five. None tells from `reset`'s arguments.
        kwargs: For `gym.make`, with an id. A four-tuple environment takes `render_mode` as well.
    """
    refuse_pettingzoo(env)
    import gym
    from shimmy.openai_gym_compatibility import GymV21CompatibilityV0, GymV26CompatibilityV0

    if api not in (None, "v21", "v26"):
        raise ValueError(f"api is {api!r}, expected 'v21', 'v26' or None")
    is_recent = tuple(map(int, gym.__version__.split(".")[:2])) >= (0, 26)
    if isinstance(env, str):
        render_mode = kwargs.get("render_mode") if is_recent else kwargs.pop("render_mode", None)
        env = gym.make(env, **kwargs)
    elif not isinstance(env, gym.Env):
        raise TypeError(f"env is a {type(env).__name__}, expected a gym.Env or its id")
    elif unused := kwargs.keys() - {"render_mode"}:
        raise ValueError(f"{', '.join(sorted(unused))} can only be given with an id, but env is already made")
    else:
        render_mode = kwargs.get("render_mode")

    layer = env
    while isinstance(layer, gym.Wrapper):
        if type(layer).__name__ == "PassiveEnvChecker":  # its step check fails under NumPy 2
            vars(layer)["checked_step"] = True
        layer = layer.env

    if api == "v26" or (api is None and is_recent and _resets_like_v26(env)):
        if render_mode not in (None, env.render_mode):
            raise ValueError(f"render_mode is {render_mode!r}, but env was made with {env.render_mode!r}")
        converted = GymV26CompatibilityV0(env=env)
    else:
        if not hasattr(env, "seed"):  # such environments used to inherit one, which Gym 0.26 removed
            base = env.unwrapped
            base.seed = lambda seed=None: setattr(base, "np_random", np.random.default_rng(seed))
        converted = GymV21CompatibilityV0(env=env, render_mode=render_mode)
    converted.spec = None  # Gym's own, which Gymnasium's wrappers cannot extend
    modes = converted.metadata.get("render.modes") or converted.metadata.get("render_modes", [])
    converted.metadata = {**converted.metadata, "render_modes": modes}
    return converted


def _resets_like_v26(env: Any) -> bool:
    arguments = inspect.signature(env.unwrapped.reset).parameters
    takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
    return "return_info" not in arguments and ("seed" in arguments or takes_any)
