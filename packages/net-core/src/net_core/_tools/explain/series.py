"""A run's delays, age of information and load over time, in constant memory."""

from collections.abc import Iterator, Mapping

import numpy as np

from net_core._api.playback import Playback
from net_core._model.ports import PREFIXES
from net_wire import Step

MAX_ROWS = 256
DELAYS_S = np.geomspace(1e-5, 1e3, 1851)  # a histogram's edges, 1% apart
_EDGE_COUNTERS = "delivered", "refused", "expired", "wait_s", "busy_s"


class Series:
    """Sums over runs of `span` steps. When the rows are used up, neighbours merge and the span doubles."""

    def __init__(self) -> None:
        self.steps, self.span = 0, 1
        self._sums: dict[str, np.ndarray] = {}

    def add(self, **amounts: np.ndarray | float) -> None:
        if self.steps == MAX_ROWS * self.span:
            self.span *= 2
            for rows in self._sums.values():
                rows[: MAX_ROWS // 2], rows[MAX_ROWS // 2 :] = rows[::2] + rows[1::2], 0
        for name, amount in (amounts | {"steps": 1}).items():
            if name not in self._sums:
                self._sums[name] = np.zeros((MAX_ROWS, *np.shape(amount)))
            self._sums[name][self.steps // self.span] += amount
        self.steps += 1

    def __contains__(self, name: str) -> bool:
        return name in self._sums

    def __getitem__(self, name: str) -> np.ndarray:
        """The rows in use."""
        return self._sums[name][: -(-self.steps // self.span)]


def delay_quantile_s(counts: np.ndarray, share: float) -> np.ndarray:
    """From histograms [..., bins], to within 0.5%. NaN without a message, and 0 below 10 µs."""
    totals = counts.cumsum(-1)
    centres = np.concatenate([[0], np.sqrt(DELAYS_S[:-1] * DELAYS_S[1:])])
    return np.where(totals[..., -1] > 0, centres[(totals >= share * totals[..., -1:]).argmax(-1)], np.nan)


class Rerun:
    """Iterating steps a playback with `messages=True`, and fills its series.

    Attributes:
        by_direction: Each direction's carrier, and the messages of `send` or `dl_send`.
        by_stream: The messages of each named stream.
        edge: The server's counters, if there is one.
    """

    def __init__(self, playback: Playback) -> None:
        self.playback, self.engine = playback, playback.engine
        directions = [name for name, prefix in PREFIXES.items() if f"{prefix}aoi_s" in self.engine.outputs]
        self.by_direction = {direction: Series() for direction in directions}
        self.by_stream = {stream.name: Series() for stream in self.engine.config.streams}
        self.edge = Series()

    def flows(self) -> dict[str, Series]:
        """By direction or stream. Beside named streams, a direction's own counts only if it has a use."""
        used = {name: x for name, x in self.by_direction.items() if x["delays"].any() or x["queued"].any()}
        return (used if self.by_stream else self.by_direction) | self.by_stream

    def direction(self, flow: str) -> str:
        return self.engine.config.stream(flow).direction if flow in self.by_stream else flow

    def __iter__(self) -> Iterator[tuple[Step, dict[str, np.ndarray]]]:
        playback = self.playback
        for step, inputs in playback._prepared():
            before, episode = self._totals(), playback._field("episode").numpy(force=True).copy()
            tensors = self.engine._empty_outputs()
            self.engine.launch(playback.state, inputs, tensors)
            outputs = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
            continues = (playback._field("episode").numpy(force=True) == episode)[:, None]
            used = {key: (x - before[key] * continues).sum(0) for key, x in self._totals().items()}
            for direction, series in self.by_direction.items():
                load = {name: amount for (of, name), amount in used.items() if of == direction}
                series.add(**_amounts(outputs, PREFIXES[direction]), **load)
            for stream, series in self.by_stream.items():
                series.add(**_amounts(outputs, f"{stream}/"))
            self.edge.add(**{name: amount.sum() for (of, name), amount in used.items() if of == "edge"})
            yield step, outputs

    def _totals(self) -> dict[tuple[str, str], np.ndarray]:
        """This episode's: the airtime that L2's cells granted, [E, C], and had, [E, 1], and the server's."""
        state, totals = self.playback.state, {}
        if self.engine.config.edge is not None:
            counters = self.engine.counters(state)
            totals = {("edge", x): counters[f"edge/{x}"] for x in _EDGE_COUNTERS if f"edge/{x}" in counters}
            if totals:
                started = self.playback._field("edge.started")[:, -self.engine.num_robots :]  # not the users'
                totals["edge", "started"] = counters["edge/delivered"] + started
        for direction, name in self.playback._schema.role("available airtime").items():
            totals[direction, "airtime_s"] = self.engine.cell_counters(state)[
                f"{PREFIXES[direction]}airtime_s"
            ]
            totals[direction, "available_s"] = self.playback._field(name)[:, None]
        return {key: total.numpy(force=True).astype(float) for key, total in totals.items()}


def _amounts(outputs: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    delays_s, aoi_s = outputs[f"{prefix}msg_delay_s"], outputs[f"{prefix}aoi_s"]
    bins = np.searchsorted(DELAYS_S[:-1], delays_s[~np.isnan(delays_s)])
    return {
        "delays": np.bincount(bins, minlength=len(DELAYS_S)),
        "aoi_s": aoi_s.mean(dtype=float),
        "worst_aoi_s": aoi_s.max(1).mean(dtype=float),
        "queued": outputs[f"{prefix}queue_len"].sum(1).mean(),
    }
