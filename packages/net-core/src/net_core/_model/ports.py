"""Reads a step's inputs and writes its outputs."""

from net_core._config.config import MAX_MESSAGE_BYTES, NRConfig
from net_core._config.parameters import MAX_COORDINATE_M
from net_core._lanes import Array, Machine, Value, minimum, to_bits, to_float, where
from net_core._model.clock import STEP_MASK
from net_core._model.link import Link
from net_core._model.queue import Arrivals, Offer
from net_wire import OUTPUTS

MAX_SNR_DB = 200.0
AOI_SCALE_S, SINR_SCALE_DB = 5.0, 40.0


def valid_ranges(config: NRConfig) -> dict[str, tuple[float, float]]:
    """The smallest and largest good value of each numeric input."""
    tags = -1, 2**31 - 1
    offer = {"send": (0, len(config.msg_sizes)), "send_bytes": (0, MAX_MESSAGE_BYTES), "tag": tags}
    ranges = {
        "poses": (-MAX_COORDINATE_M, MAX_COORDINATE_M),
        "snr_db": (-MAX_SNR_DB, MAX_SNR_DB),
        "cur_tag": tags,
    }
    return ranges | offer | {f"dl_{name}": ends for name, ends in offer.items() if config.downlink}


def read_health(k: Machine, config: NRConfig) -> Value:
    """Whether all of a robot's input values are good."""
    healthy = k.lift(True, bool)
    for name, (low, high) in valid_ranges(config).items():
        for column in range(3 if name == "poses" else 1):
            value = k.input(name, 0, column)
            if value.dtype is float:  # compared as bits, which puts NaN past every limit
                healthy &= to_bits(abs(value)) <= to_bits(k.lift(high, float))
            else:
                healthy &= (value >= low) & (value <= high)
    return healthy | (k.robot < k.layout.hidden_lanes) if k.layout.hidden_lanes else healthy


def read_offer(k: Machine, config: NRConfig, prefix: str, healthy: Value) -> Offer:
    healthy = k.visible(healthy)
    class_bytes = k.table("class_bytes", (0, *config.msg_sizes), int)[k.input(f"{prefix}send", 0)]
    given_bytes = k.input(f"{prefix}send_bytes", 0)
    size_bytes = where(healthy, where(given_bytes > 0, given_bytes, class_bytes), 0)
    return Offer(size_bytes > 0, size_bytes, k.input(f"{prefix}tag", -1))


def write_blank(k: Machine, name: str) -> Array:
    output = k.output(name)
    for column in k.loop(output.length) if output.length > 1 else (0,):
        output.set(column, output.dtype(OUTPUTS[name].blank))
    return output


def write_link(link: Link, prefix: str, arrivals: Arrivals) -> None:
    k, step, queue = link.k, link.clock.step, link.queue
    age = k.field("information_age_steps")
    age.set(minimum(age, where(arrivals.any, arrivals.newest_age, STEP_MASK - 1)) + 1)
    aoi_s = to_float(age) * (link.config.control_step_ms / 1000)
    sinr_db = link.snr_db
    if arrivals.interference_db is not None:
        sinr_db -= where(link.healthy, arrivals.interference_db, 0.0)
    values = {
        "delivered": arrivals.any,
        "newest_cap": where(arrivals.any, (step - arrivals.newest_age) & STEP_MASK, -1),
        "last_cap": (step + 1 - age) & STEP_MASK,
        "aoi_s": aoi_s,
        "queue_len": queue.length,
        "sinr_db": sinr_db,
        "tag_delivered": k.any(arrivals.tagged) if link.uplink else arrivals.tagged,
    }
    for name, value in values.items():
        k.output(prefix + name).set(0, value)
    features = (
        minimum(aoi_s / AOI_SCALE_S, 1.0),
        sinr_db / SINR_SCALE_DB,
        to_float(queue.length) / float(queue.depth),
        to_float(arrivals.any),
    )
    for column, feature in enumerate(features):
        k.output(f"{prefix}feats").set(column, feature)
