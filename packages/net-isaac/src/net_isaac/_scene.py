"""Finds an environment's network, builds it from a `NetworkCfg`, and reads the robots' positions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch

from net_core import NetModule
from net_isaac._config import build_config, with_sizes
from net_isaac._network import SceneNetwork, local_poses
from net_isaac._roles import StepsNetwork, UsesDownlink, UsesUplink

if TYPE_CHECKING:
    from net_isaac._cfg import NetworkCfg


def get_network(env: Any) -> SceneNetwork:
    """The network of a direct or manager-based environment, through any wrappers."""
    env = env.unwrapped
    if not hasattr(env, "_scene_network"):
        if not hasattr(env.cfg, "terminations"):
            raise RuntimeError(f"{type(env).__name__} has no network: call net_setup in its _setup_scene")
        _attach_to_managers(env)
    return env._scene_network


def attach(env: Any, cfg: NetworkCfg, downlink: bool = False, messages: bool = False) -> None:
    """Build the network and keep it on `env`. The flags switch on what wrapped terms need."""
    if hasattr(env, "_scene_network"):
        raise RuntimeError(f"{type(env).__name__} already has a network: call net_setup once")
    if not isinstance(cfg.config, Mapping):
        raise TypeError(f"NetworkCfg.config is {cfg.config!r}, expected an NRConfig or a dict of its fields")
    places = _robot_places(env, cfg)
    num_robots = max((place.stop for place in places.values()), default=cfg.num_robots)
    if num_robots is None:
        raise ValueError("NetworkCfg needs assets, the names of the scene assets that carry radios")
    if cfg.num_robots not in (None, num_robots):
        raise ValueError(
            f"NetworkCfg.num_robots is {cfg.num_robots}, but its assets hold {num_robots} robots"
        )
    config, unsized = with_sizes(
        build_config(cfg.config, env.step_dt, downlink or bool(cfg.downlink_bytes), cfg.edge)
    )
    seed = next(seed for seed in (cfg.seed, env.cfg.seed, torch.initial_seed()) if seed is not None)
    options: dict[str, Any] = {"seed": seed, "messages": messages or cfg.messages, "check": cfg.check}
    module = NetModule(cfg.level, env.num_envs, num_robots, env.device, config, cfg.backend, **options)
    env._scene_network = SceneNetwork(
        module,
        uplink_bytes=cfg.uplink_bytes,
        downlink_bytes=cfg.downlink_bytes,
        uplink_period_steps=cfg.uplink_period_steps,
        downlink_period_steps=cfg.downlink_period_steps,
        action_chunk=cfg.action_chunk,
        measured_streams=unsized,
    )
    env._network_places = places


def _robot_places(env: Any, cfg: NetworkCfg) -> dict[str, slice]:
    """Each asset's part of the robot axis."""
    places: dict[str, slice] = {}
    start, known = 0, env.scene.keys()
    for name in [cfg.assets] if isinstance(cfg.assets, str) else cfg.assets:
        if name in env.scene.rigid_object_collections:
            count = len(env.scene[name].cfg.rigid_objects)
        elif name in env.scene.articulations or name in env.scene.rigid_objects:
            count = 1
        else:
            raise ValueError(
                f"NetworkCfg.assets has {name!r}, expected an articulation, a rigid object or a rigid object "
                f"collection. The scene has {', '.join(known)}"
            )
        if name in places:
            raise ValueError(f"NetworkCfg.assets has {name!r} twice")
        places[name] = slice(start, start + count)
        start += count
    return places


def scene_poses(env: Any) -> torch.Tensor:
    """The robots' positions [E, R, 3] in metres, each in its environment's own frame."""
    if not env._network_places:
        raise ValueError("there are no poses: pass them to net_step, or name assets in NetworkCfg")
    scene = env.scene
    world_m = [
        scene[name].data.body_link_pos_w.torch
        if name in scene.rigid_object_collections
        else scene[name].data.root_link_pos_w.torch
        for name in env._network_places
    ]
    return local_poses(world_m, scene.env_origins)


def term_robots(env: Any, robot: int | None, assets: Iterable[str]) -> int | slice:
    """The robots of a wrapped term: `robot`, else those of the one networked asset it names, else all."""
    if robot is not None:
        return robot
    named = env._network_places.keys() & set(assets)
    return env._network_places[named.pop()] if len(named) == 1 else slice(None)


def log(env: Any, metrics: Mapping[str, torch.Tensor]) -> None:
    """Add to the environment's log. The dict is new, because trainers keep the old one."""
    env.extras["log"] = {**env.extras.get("log", {}), **metrics}


def publish(env: Any) -> None:
    """Put the network's report in the environment's info."""
    env.extras["network"] = env._scene_network.report()


def _attach_to_managers(env: Any) -> None:
    from net_isaac._cfg import NetworkCfg  # needs Isaac Lab

    name, cfg = type(env.cfg).__name__, getattr(env.cfg, "network", None)
    if not isinstance(cfg, NetworkCfg):
        raise ValueError(f"{name}.network is {cfg!r}, expected a NetworkCfg")
    if not cfg.assets:
        raise ValueError(f"{name}.network needs assets, the names of the scene assets that carry radios")
    if (steppers := _count(env.cfg.terminations, StepsNetwork)) != 1:
        raise ValueError(f"{name}.terminations has {steppers} NetworkStepCfg, expected 1 to step the network")
    downlink = _count(env.cfg.actions, UsesDownlink) > 0
    uplink = any(_count(group, UsesUplink) for group in _terms(env.cfg.observations))
    attach(env, cfg, downlink, messages=uplink or downlink)


def _terms(group: Any) -> Iterable[Any]:
    return (group if isinstance(group, Mapping) else getattr(group, "__dict__", {})).values()


def _count(group: Any, kind: type) -> int:
    return sum(isinstance(term, kind) for term in _terms(group))
