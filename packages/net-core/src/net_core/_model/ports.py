"""A step's inputs and outputs: which exist, and which values are good."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from net_core._config.config import MAX_MESSAGE_BYTES, NRConfig
from net_core._config.parameters import MAX_COORDINATE_M
from net_core._lanes import Array, Machine, Value, to_bits
from net_wire import INPUTS, OUTPUTS, Field, Version, select

MAX_SNR_DB = 200.0
PREFIXES = {"uplink": "", "downlink": "dl_"}  # of each direction's ports and counters
_STREAM_OUTPUTS = (
    "feats",
    "delivered",
    "newest_cap",
    "last_cap",
    "aoi_s",
    "queue_len",
    "sinr_db",
    "msg_cap",
    "msg_delay_s",
)
_OFFSET = Field(
    "msg_offset_s", "float32", ("R", "F"), "s", "the instant of capture, within its step", 0, ("messages",)
)


class Ports(NamedTuple):
    """By name. `limits` has the smallest and the largest good value of each input that can be bad."""

    inputs: Mapping[str, Field] = {}
    outputs: Mapping[str, Field] = {}
    limits: Mapping[str, tuple[float, float]] = {}

    def joined(self, more: "Ports") -> "Ports":
        if twice := {*self.inputs, *self.outputs} & {*more.inputs, *more.outputs}:
            raise ValueError(f"the model declares a second port named {min(twice)!r}")
        return Ports(*({**ours, **theirs} for ours, theirs in zip(self, more, strict=True)))  # type: ignore[arg-type]


def common_ports(config: NRConfig, messages: bool) -> Ports:
    """Those of every level."""
    options = {"downlink": config.downlink, "messages": messages, "site": config.site is not None}
    tags = -1, 2**31 - 1
    offer = {"send": (0, len(config.msg_sizes)), "send_bytes": (0, MAX_MESSAGE_BYTES), "tag": tags}
    limits = {
        "poses": (-MAX_COORDINATE_M, MAX_COORDINATE_M),
        "snr_db": (-MAX_SNR_DB, MAX_SNR_DB),
        "cur_tag": tags,
    }
    limits |= offer | {f"dl_{name}": ends for name, ends in offer.items() if config.downlink}
    return Ports(select(INPUTS, **options), select(OUTPUTS, **options), limits)


def stream_ports(config: NRConfig, messages: bool) -> Ports:
    """Those of the named streams and of the edge server."""
    ports = Ports()
    for stream in (config.stream(x.name) for x in config.streams):
        prefix, is_reply = f"{stream.name}/", config.edge is not None and config.edge.reply == stream.name
        by_itself = is_reply or stream.rate_hz is not None
        if by_itself and stream.size_bytes is None:
            raise ValueError(f"stream {stream.name!r} sends by itself, so it needs size_bytes")
        inputs = [replace(INPUTS["send_bytes"], meaning="if given, the size of this step's messages, or 0")]
        if stream.size_bytes is not None:
            inputs += [
                Field("send", "bool", ("R",), "", "else, whether they go at the stream's size", by_itself)
            ]
        outputs = [OUTPUTS[name] for name in _STREAM_OUTPUTS if messages or not name.startswith("msg_")]
        outputs += [_OFFSET] * messages
        sides = [_within(prefix, side, stream.queue_depth) for side in (inputs, outputs)]
        ports = ports.joined(Ports(sides[0], sides[1], {prefix + "send_bytes": (0, MAX_MESSAGE_BYTES)}))
    if config.edge is None:
        return ports
    held = [replace(OUTPUTS["queue_len"], meaning="this robot's requests that the server holds")]
    held += [replace(OUTPUTS["msg_cap"], meaning="their capture steps, then -1")] * messages
    return ports.joined(Ports(outputs=_within("edge/", held, config.edge.queue_depth or config.queue_depth)))


def _within(prefix: str, fields: list[Field], depth: int | None) -> dict[str, Field]:
    def shape(field: Field) -> tuple:
        return tuple(depth if axis == "F" else axis for axis in field.shape)

    return {
        prefix + x.name: replace(x, name=prefix + x.name, shape=shape(x), since=Version(1, 2)) for x in fields
    }


def read_health(k: Machine, ports: Ports) -> Value:
    """Whether all of a robot's input values are good."""
    healthy = k.lift(True, bool)
    for name, (low, high) in ports.limits.items():
        for column in range(k.ports[name].width):
            value = k.input(name, low if low > 0 else 0, column)
            if value.dtype is float and low == -high:  # compared as bits, which puts NaN past every limit
                healthy &= to_bits(abs(value)) <= to_bits(k.lift(high, float))
            else:
                healthy &= (value >= low) & (value <= k.number(value.dtype(high)))
    return healthy | (k.robot < k.layout.hidden_lanes) if k.layout.hidden_lanes else healthy


def write_blank(k: Machine, field: Field) -> Array:
    output = k.output(field.name)
    k.fill(output, field.blank)
    return output
