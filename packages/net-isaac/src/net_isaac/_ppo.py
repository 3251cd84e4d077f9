"""rsl-rl's PPO, with the network in its checkpoints."""

from typing import Any

from rsl_rl.algorithms import PPO

from net_isaac._network import SceneNetwork
from net_isaac._scene import get_network


class NetworkPPO(PPO):
    """Select it with `class_name="net_isaac:NetworkPPO"` in the algorithm's configuration.

    The network is restored whenever the iteration is, unless `load_cfg["network"]` says otherwise. In a
    distributed run, rsl-rl saves from rank 0 alone, so only that rank's network is restored.
    """

    _network: SceneNetwork

    @staticmethod
    def construct_algorithm(obs: Any, env: Any, cfg: dict, device: str) -> PPO:
        algorithm = PPO.construct_algorithm(obs, env, cfg, device)
        algorithm._network = get_network(env)
        return algorithm

    def save(self) -> dict:
        return super().save() | {"network_state_dict": self._network.state_dict()}

    def load(self, loaded_dict: dict, load_cfg: dict | None, strict: bool) -> bool:
        wanted = load_cfg is None or load_cfg.get("network", load_cfg.get("iteration"))
        if wanted and self.gpu_global_rank == 0:
            if "network_state_dict" in loaded_dict:
                self._load_network(loaded_dict["network_state_dict"])
            elif load_cfg is not None and load_cfg.get("network"):
                raise ValueError("the checkpoint has no network: it was not saved by NetworkPPO")
        return super().load(loaded_dict, load_cfg, strict)

    def _load_network(self, saved: dict) -> None:
        try:
            self._network.load_state_dict(saved)
        except ValueError as error:
            raise ValueError(
                f"the checkpoint's network does not fit: {error}. "
                "To load the policy alone, pass load_cfg={'actor': True}"
            ) from error
