"""Small payloads of both directions in one mailbox, since XLA launches some kernels for each mailbox."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

from net_core._api.link.layout import Arrays, Parts
from net_core._api.mail.courier import Courier, Posts
from net_core._api.mail.payloads import Array, Mail
from net_core._config.config import NRConfig

_ROUTES = "uplink", "downlink"
_MOST_BYTES = 1024  # the smaller payload is padded to the larger


class PairedCourier:
    """The part of `Courier` that a link uses, for A agents without a batch.

    Its courier has 2 A robots: the agents' uplinks, then their downlinks. Each dtype's leaves lie end to end.
    """

    @staticmethod
    def suits(arrays: Arrays, examples: Mapping[str, Parts]) -> bool:
        small = all(sum(x.nbytes for x in parts.values()) <= _MOST_BYTES for parts in examples.values())
        return small and len(arrays.shape) == 1 and examples.keys() == set(_ROUTES)

    def __init__(self, arrays: Arrays, config: NRConfig, examples: Mapping[str, Parts]) -> None:
        self._arrays, self._examples, (self._agents,) = arrays, examples, arrays.shape
        self._columns: dict[str, dict[Hashable, slice]] = {route: {} for route in _ROUTES}
        self._widths: dict[str, int] = {}
        for route, parts in examples.items():
            ends: dict[str, int] = {}
            for name, x in parts.items():
                start = ends.get(dtype := str(x.dtype), 0)
                ends[dtype] = start + math.prod(x.shape)
                self._columns[route][name] = slice(start, ends[dtype])
                self._widths[dtype] = max(ends[dtype], self._widths.get(dtype, 0))
        example = {dtype: arrays.zeros((width,), dtype) for dtype, width in self._widths.items()}
        self._courier = Courier(arrays.xp, config, (2 * self._agents,), {"uplink": example})
        self.init, self.reset = self._courier.init, self._courier.reset

    def post(self, state: Any, payloads: Mapping[str, Parts], _: Any) -> tuple[Posts, dict[str, Array]]:
        xp = self._arrays.xp

        def rows(route: str, dtype: str) -> Array:
            leaves = [x.reshape(self._agents, -1) for x in payloads[route].values() if str(x.dtype) == dtype]
            joined = xp.concatenate([self._arrays.zeros((self._agents, 0), dtype), *leaves], 1)
            return self._arrays.padded(joined, self._widths[dtype])

        both = {dtype: xp.concatenate([rows(route, dtype) for route in _ROUTES]) for dtype in self._widths}
        return self._courier.post(state, {"uplink": both}, {"uplink": 1})

    def deliver(self, state: Any, posts: Posts, outputs: Mapping[str, Array]) -> Any:
        both = {
            name: self._arrays.xp.concatenate([outputs[side + name][: self._agents] for side in ("", "dl_")])
            for name in ("msg_cap", "msg_delay_s")
        }
        return self._courier.deliver(state, posts, both)

    def read(self, state: Any, route: str) -> Mail:
        rows, (packed, *more) = self._rows(route), self._courier.read(state, "uplink")
        mail, payload = Mail(None, *(x[rows] for x in more)), {}
        for name, blank in self._examples[route].items():
            held = packed[str(blank.dtype)][rows, self._columns[route][name]]
            held = self._arrays.xp.where(mail.empty[:, None], blank.reshape(-1), held)
            payload[name] = held.reshape(self._agents, *blank.shape)
        return mail._replace(payload=payload)

    def age_steps(self, state: Any, route: str) -> Array:
        return self._courier.age_steps(state, "uplink")[self._rows(route)]

    def _rows(self, route: str) -> slice:
        first = _ROUTES.index(route) * self._agents
        return slice(first, first + self._agents)
