"""Each environment's parameters: the state holds their ranges, and the episode's key picks the values."""

from net_core._lanes import Machine, Value
from net_core._model.draws import Key
from net_core._model.functions import exp2, log2


class Parameters:
    def __init__(self, k: Machine, episode_key: Key) -> None:
        self._k, self._key = k, episode_key
        self._drawn: dict[str, Value] = {}

    def __getitem__(self, name: str) -> Value:
        if name not in self._drawn:
            ends = self._k.array(f"/range.{name}", 2, float, "env")
            low, high, share = ends[0], ends[1], self._key.fold(name).uniform(0)
            log_uniform = name == "median_ms"
            self._drawn[name] = (
                low * exp2(share * log2(high / low)) if log_uniform else low + share * (high - low)
            )
        return self._drawn[name]

    def one_of(self, name: str, count: int, index: Value | int) -> Value:
        """An element of a parameter that has `count` of them."""
        ends = self._k.array(f"/range.{name}", 2 * count, float, "env")
        low, high = ends[index * 2], ends[index * 2 + 1]
        return low + self._key.fold(name).uniform(index) * (high - low)
