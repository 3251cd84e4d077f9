"""One environment's episode on the live ns-3: from a step's inputs to its outputs."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import fields
from itertools import count

import numpy as np
from cell import Cell, Fate, Queue
from traffic import NEVER_NS, Edge, Message, Source, drawn

from net_core import NRConfig, StreamConfig, WifiConfig
from net_core._model.channel.budget import THERMAL_DBM_PER_HZ
from net_core._model.traffic.stream import AOI_SCALE_S, SINR_SCALE_DB

Arrays = Mapping[str, np.ndarray]

CELL_SETTINGS = "standard", "bandwidth_mhz", "spatial_streams"
ATTRIBUTES = {
    "rts_threshold_bytes": ["WifiRemoteStationManager::RtsCtsThreshold"],
    "tx_power_dbm": ["WifiPhy::TxPowerStart", "WifiPhy::TxPowerEnd"],
    "noise_figure_db": ["WifiPhy::RxNoiseFigure"],
    "path_loss_1m_db": ["LogDistancePropagationLossModel::ReferenceLoss"],
    "path_loss_exponent": ["LogDistancePropagationLossModel::Exponent"],
}
FOLLOWED = *CELL_SETTINGS, "mcs", "ap_power_dbm", *ATTRIBUTES
ASSOCIATION_DBM = -75.0
FATES = "offered", "delivered", "refused", "expired", "lost"


def check_config(config: NRConfig) -> None:
    """Raise for a setting that ns-3 would not follow."""
    if config.site is not None:
        raise ValueError("the config has a site, but this ns-3 has one access point and no site")
    wifi, default = config.wifi, WifiConfig()
    for name in (field.name for field in fields(wifi) if field.name not in FOLLOWED):
        if getattr(wifi, name) != getattr(default, name):
            raise ValueError(f"wifi.{name} is set, but this ns-3 follows only {', '.join(FOLLOWED)}")
    if wifi.ap_power_dbm != wifi.tx_power_dbm:
        raise ValueError("wifi.ap_power_dbm differs from wifi.tx_power_dbm, but this ns-3 has one power")


class Stream:
    """What the receivers of one stream know. `prefix` is that of its ports and counters."""

    def __init__(self, prefix: str, settings: StreamConfig, robots: int, random: np.random.Generator) -> None:
        self.prefix, self.settings, self.source = prefix, settings, Source(settings, robots, random)
        self.held: list[dict[int, Message]] = [{} for _ in range(robots)]  # in this step, by key
        self.ended: dict[int, float] = {}  # in this step: the delay in s, or NaN
        self.newest = [Message(robot, 0, 0) for robot in range(robots)]
        self.counts: Counter[tuple[str, int]] = Counter()

    @property
    def queue(self) -> Queue:
        x = self.settings
        keeps_newest, timeout_ns = x.queue_policy == "keep_newest", round(x.timeout_ms * 1e6)
        return Queue(x.direction == "downlink", x.priority, x.queue_depth, keeps_newest, timeout_ns)

    def end(self, key: int, message: Message, fate: Fate, at_ns: int) -> None:
        delay_s, deadline_ms = (at_ns - message.capture_ns) / 1e9, self.settings.deadline_ms
        self.counts["expired" if fate == Fate.REPLACED else fate.name.lower(), message.robot] += 1
        if fate in (Fate.REFUSED, Fate.REPLACED):
            del self.held[message.robot][key]
        else:
            self.ended[key] = delay_s if fate == Fate.DELIVERED else math.nan
        if fate == Fate.DELIVERED and deadline_ms is not None and delay_s <= deadline_ms / 1000:
            self.counts["on_time", message.robot] += 1

    def report(self, out: Arrays, step: int, step_ns: int, snr_db: np.ndarray, cur_tag: int) -> None:
        """Fill in the blank outputs, and forget the messages that have ended."""
        ours = {name.removeprefix(self.prefix): x for name, x in out.items() if name.startswith(self.prefix)}
        for robot, held in enumerate(self.held):
            arrived = [x for key, x in held.items() if not math.isnan(self.ended.get(key, math.nan))]
            for place, (key, message) in enumerate(held.items() if "msg_cap" in ours else ()):
                ours["msg_cap"][robot, place] = message.step
                ours["msg_delay_s"][robot, place] = self.ended.get(key, math.nan)
                if "msg_offset_s" in ours:
                    ours["msg_offset_s"][robot, place] = (message.capture_ns - message.step * step_ns) / 1e9
            held = self.held[robot] = {key: x for key, x in held.items() if key not in self.ended}
            newest = self.newest[robot] = max([self.newest[robot], *arrived], key=lambda x: x.capture_ns)
            aoi_s = ((step + 1) * step_ns - newest.capture_ns) / 1e9
            fill, delivered = len(held) / self.settings.queue_depth, bool(arrived)
            for name, value in {
                "feats": (min(aoi_s / AOI_SCALE_S, 1), snr_db[robot] / SINR_SCALE_DB, fill, delivered),
                "delivered": delivered,
                "newest_cap": max((x.step for x in arrived), default=-1),
                "last_cap": newest.step,
                "aoi_s": aoi_s,
                "queue_len": len(held),
                "sinr_db": snr_db[robot],
            }.items():
                ours[name][robot] = value
            if cur_tag >= 0 and any(x.tag == cur_tag for x in arrived):
                ours["tag_delivered"][robot if self.prefix else ()] = True
        self.ended.clear()


class Episode:
    """Its ns-3 starts with its first step, which says where the robots are."""

    def __init__(self, config: NRConfig, robots: int, random: np.random.Generator) -> None:
        self._config, self._robots, self._random = config, robots, random
        self._step, self._step_ns, self._keys = 0, round(config.control_step_ms * 1e6), count()
        self._cell: Cell | None = None
        self._sent: dict[int, tuple[Stream, Message]] = {}
        self._access_point = np.array([drawn(x, random) for x in config.radio.gnb_position_m])
        spans = {name: getattr(config.wifi, name) for name in ATTRIBUTES}
        self._radio = {name: drawn(span, random) for name, span in spans.items() if span is not None}

        limits = {name: getattr(config, name) for name in ("queue_depth", "queue_policy", "timeout_ms")}
        settings = {"": StreamConfig("unnamed", **limits)}
        if config.downlink:
            settings["dl_"] = StreamConfig("unnamed", direction="downlink", **limits)
        settings |= {f"{stream.name}/": config.stream(stream.name) for stream in config.streams}
        self._streams = [Stream(prefix, x, robots, random) for prefix, x in settings.items()]
        self._edge, self._request, self._reply = None, -1, -1
        if edge := config.edge:
            self._edge = Edge(edge, edge.queue_depth or config.queue_depth, random)
            self._request, self._reply = (list(settings).index(f"{x}/") for x in (edge.request, edge.reply))

    def _received_dbm(self, poses: np.ndarray) -> np.ndarray:
        radio, distances_m = self._radio, np.linalg.norm(poses - self._access_point, axis=1)
        loss_db = radio["path_loss_1m_db"] + 10 * radio["path_loss_exponent"] * np.log10(distances_m.clip(1))
        return radio["tx_power_dbm"] - loss_db

    def _start(self, poses: np.ndarray) -> Cell:
        """A robot that begins out of range associates nearer by, on the same bearing."""
        wifi = self._config.wifi
        lacking_db = (ASSOCIATION_DBM - self._received_dbm(poses)).clip(0)
        share = 10 ** (-lacking_db / (10 * self._radio["path_loss_exponent"]))
        poses = self._access_point + (poses - self._access_point) * share[:, None]
        settings = {f"ns3::{key}": f"{x:.9g}" for name, x in self._radio.items() for key in ATTRIBUTES[name]}
        settings |= {name: getattr(wifi, name) for name in CELL_SETTINGS}
        settings |= {"mcs": -1 if wifi.mcs is None else wifi.mcs, "seed": self._random.integers(1, 2**32)}
        queues = [stream.queue for stream in self._streams]
        return Cell(queues, poses.tolist(), self._access_point.tolist(), step_ns=self._step_ns, **settings)

    def _offer(self, index: int, message: Message, at_ns: int, inputs: Arrays) -> None:
        """Send the message, unless the inputs keep its robot silent."""
        stream, robot = self._streams[index], message.robot

        def given(name: str) -> int | None:
            return int(inputs[stream.prefix + name][robot]) if stream.prefix + name in inputs else None

        size_bytes, sends = given("send_bytes"), given("send")
        if not stream.prefix.endswith("/"):
            size_bytes = size_bytes or (0, *self._config.msg_sizes)[sends or 0]
            message.tag = -1 if given("tag") is None else given("tag")
        elif size_bytes is None:
            by_itself = stream.settings.rate_hz is not None or index == self._reply
            size_bytes = stream.source.size_bytes(robot) if (by_itself if sends is None else sends) else 0
        if size_bytes:
            key = next(self._keys)
            stream.counts["offered", robot] += 1
            stream.held[robot][key], self._sent[key] = message, (stream, message)
            self._cell.send(at_ns, key, index, robot, size_bytes, at_ns - message.capture_ns)

    def step(self, inputs: Arrays, out: Arrays) -> Iterator[None]:
        """Fill in the blank outputs. It yields while ns-3 works, so that others can too."""
        poses = np.zeros((self._robots, 3))
        poses[:, : inputs["poses"].shape[1]] = inputs["poses"]
        cell = self._cell = self._cell or self._start(poses)
        cell.move(poses.tolist())
        start_ns, end_ns, edge = cell.now_ns, cell.now_ns + self._step_ns, self._edge
        for index, stream in enumerate(self._streams):
            for robot in range(self._robots if index != self._reply else 0):
                for at_ns in stream.source.due(robot, start_ns, end_ns):
                    self._offer(index, Message(robot, self._step, at_ns), at_ns, inputs)
        while cell.now_ns < end_ns:
            for request in edge.advance(cell.now_ns) if edge else ():
                self._offer(self._reply, request, cell.now_ns, inputs)
            cell.start_run(min(end_ns, edge.next_ns if edge else NEVER_NS), self._request)
            yield
            for key, fate, at_ns in cell.finish_run():
                stream, message = self._sent.pop(key)
                stream.end(key, message, fate, at_ns)
                if edge and fate == Fate.DELIVERED and stream is self._streams[self._request]:
                    edge.take(message, at_ns)
        self._report(out, poses, int(inputs.get("cur_tag", -1)))
        self._step += 1

    def _report(self, out: Arrays, poses: np.ndarray, cur_tag: int) -> None:
        band_db = 10 * math.log10(self._config.wifi.bandwidth_mhz * 1e6)
        snr_db = self._received_dbm(poses) - (THERMAL_DBM_PER_HZ + band_db + self._radio["noise_figure_db"])
        for stream in self._streams:
            stream.report(out, self._step, self._step_ns, snr_db, cur_tag)
        for robot in range(self._robots if self._edge else 0):
            held = [request.step for request in self._edge.held(robot)]
            out["edge/queue_len"][robot] = len(held)
            if "edge/msg_cap" in out:
                out["edge/msg_cap"][robot, : len(held)] = held

    def counters(self) -> dict[str, list[int]]:
        robots, counters = range(self._robots), {}
        for stream in self._streams:
            for name in (*FATES, *["on_time"] * (stream.settings.deadline_ms is not None)):
                counters[stream.prefix + name] = [stream.counts[name, robot] for robot in robots]
            counters[f"{stream.prefix}queued"] = [len(held) for held in stream.held]
        if edge := self._edge:
            counters |= {f"edge/{name}": [edge.counts[name, robot] for robot in robots] for name in FATES[:4]}
            counters["edge/queued"] = [len(edge.held(robot)) for robot in robots]
        return counters

    def close(self) -> None:
        if self._cell:
            self._cell.close()
            self._cell = None
