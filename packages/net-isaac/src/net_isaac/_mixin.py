"""The four hooks that put a network into a direct environment."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from net_isaac._network import EnvIds, SceneNetwork
from net_isaac._scene import attach, get_network, log, publish, scene_poses

if TYPE_CHECKING:
    from net_isaac._cfg import NetworkCfg


class NetEnvMixin:
    """A network for a `DirectRLEnv` or a `DirectMARLEnv`. List it first among the bases."""

    common_step_counter: int
    _net_stepped_at: int | None = None

    @property
    def net(self) -> SceneNetwork:
        """The network, with its `module` and its latest `outputs`."""
        return get_network(self)

    def net_setup(self, cfg: NetworkCfg) -> None:
        """Build the network. Call it in `_setup_scene`, once the scene has the robots."""
        attach(self, cfg)

    def net_step(
        self,
        poses: torch.Tensor | None = None,
        send: torch.Tensor | None = None,
        tag: torch.Tensor | None = None,
        cur_tag: torch.Tensor | None = None,
        **inputs: Any,
    ) -> dict[str, torch.Tensor]:
        """Simulate the control step that the physics has just made. Call it in `_get_dones`.

        The arguments and the result are those of `NetModule.step`, without `reset`. Messages count as
        captured at the start of the step, so decide them in `_pre_physics_step`. `poses` defaults to the
        positions of the configured assets, relative to each environment's origin.
        """
        net = self.net
        if self._net_stepped_at == self.common_step_counter:
            raise RuntimeError("net_step was called twice in one step: call it once, in _get_dones")
        if poses is None and inputs.get("snr_db") is None:
            poses = scene_poses(self)
        outputs = net.step(poses, send=send, tag=tag, cur_tag=cur_tag, **inputs)
        self._net_stepped_at = self.common_step_counter
        publish(self)
        return outputs

    def net_reset(self, env_ids: EnvIds = None) -> None:
        """Start new episodes, and add the old ones' metrics to `extras["log"]`. Call it in `_reset_idx`."""
        log(self, self.net.reset(env_ids))
        publish(self)

    def net_obs(self, downlink: bool = False) -> torch.Tensor:
        """The features [E, R, 4] of the last step, or zeros after a reset. Reading changes nothing."""
        return self.net.output("dl_feats" if downlink else "feats")

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Isaac Lab's reset, where `seed` also seeds the network."""
        if seed is not None:
            seed = self.seed(seed)  # type: ignore[attr-defined]
            self.net.reset(seed=seed)
        return super().reset(seed=seed, options=options)  # type: ignore[misc]
