"""The engine's configuration."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal, Self

from net_core._config.checks import check_choice, check_items, check_name, check_whole
from net_core._config.nr import CarrierConfig, MacConfig, PhyConfig, StackConfig, data_symbols
from net_core._config.parameters import DelayConfig, RadioConfig, ends
from net_core._config.setting import Settings, choice, instance, number, setting, several, whole
from net_core._config.site import SiteConfig
from net_core._config.streams import MAX_MESSAGE_BYTES as MAX_MESSAGE_BYTES
from net_core._config.streams import MAX_QUEUE_DEPTH as MAX_QUEUE_DEPTH
from net_core._config.streams import MAX_STREAMS, EdgeConfig, StreamConfig, named
from net_core._config.trace import Trace
from net_core._config.wifi import WifiConfig

MAX_TIMEOUT_STEPS = 30_000  # capture steps are stored in 15 bits

# The optional settings that each level reads. The registry of levels, which lies above, enters them.
SETTINGS_READ: dict[str, tuple[str, ...]] = {}


def _sizes(name: str, value: Any) -> tuple[int, ...]:
    sizes = check_items(name, value, "1 to 256 sizes in bytes, such as (4000, 30000)", 1, 256)
    return tuple(check_whole(name, size, 1, MAX_MESSAGE_BYTES) for size in sizes)


@dataclass(frozen=True, kw_only=True)
class NRConfig(Settings):
    """The application's traffic, and the network in small sections.

    Attributes:
        msg_sizes: The bytes of message classes 1, 2, ...
        control_step_ms: The time that one step simulates. 1000 / 60 is kept as that exact fraction.
        queue_depth: The messages that a robot can have queued or in flight in each direction.
        queue_policy: "fifo" refuses a message when the queue is full. With "keep_newest", a message also
            replaces the one that still waits for its first transmission, which counts as expired.
        timeout_ms: A message expires at this age. Below L2, that is rounded up to whole steps.
        downlink: Whether the `dl_` inputs and outputs exist. A downlink stream sets it.
        streams: Up to 8 further flows, beside `send` and `dl_send`.
        edge: A server that answers one of them with another.
        compatibility: "5g-lena" gives L2 that simulator's own rules and defects. Use it through
            `presets.lena()`.
        trace: The measured network that the level TRACE replays.
        site: Several cells, other channels and background users at L2 and WIFI. It adds the outputs
            `serving_cell` and `handovers`.
    """

    msg_sizes: tuple[int, ...] = setting((4000, 30000), _sizes)
    control_step_ms: float = setting(100.0, number(1, 1000))
    queue_depth: int = setting(16, whole(1, MAX_QUEUE_DEPTH))
    queue_policy: Literal["fifo", "keep_newest"] = setting("fifo", choice("fifo", "keep_newest"))
    timeout_ms: float = setting(2000.0, number(1, 600_000))
    downlink: bool = setting(False, choice(False, True))
    streams: tuple[StreamConfig, ...] = setting((), several(StreamConfig, MAX_STREAMS))
    edge: EdgeConfig | None = setting(None, instance(EdgeConfig))
    radio: RadioConfig = setting(RadioConfig(), instance(RadioConfig), optional=True)
    delay: DelayConfig = setting(DelayConfig(), instance(DelayConfig), optional=True)
    carrier: CarrierConfig = setting(CarrierConfig(), instance(CarrierConfig), optional=True)
    phy: PhyConfig = setting(PhyConfig(), instance(PhyConfig), optional=True)
    mac: MacConfig = setting(MacConfig(), instance(MacConfig), optional=True)
    stack: StackConfig = setting(StackConfig(), instance(StackConfig), optional=True)
    compatibility: Literal["5g-lena"] | None = setting(None, choice(None, "5g-lena"), optional=True)
    wifi: WifiConfig = setting(WifiConfig(), instance(WifiConfig), optional=True)
    site: SiteConfig | None = setting(None, instance(SiteConfig), optional=True)
    trace: Trace | None = setting(None, instance(Trace), optional=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_timeout("NRConfig.timeout_ms", self.timeout_ms)
        self._check_streams()
        if self.downlink and not any(data_symbols(self.carrier, uplink=False)):
            pattern = self.carrier.tdd_pattern
            raise ValueError(f"CarrierConfig.tdd_pattern is {pattern!r}, expected a D for the downlink")
        if not self.carrier.fading:
            if self.site is None or len(self.site.gnb_positions_m) == 1:  # else they tell of interference
                self.phy._unread("with fading=False", "report_period_ms", "report_delay_ms")
            if self.site is None or self.site.channel.model == "log-distance":
                self.carrier._unread("with fading=False", "frequency_ghz")
        if self.site is not None:
            self._check_site(self.site)
        self.wifi._check_site(self.site)
        if self.compatibility:
            if self.streams:
                raise ValueError("compatibility='5g-lena' has one bearer each way, and takes no streams")
            self.phy._unread("with compatibility='5g-lena'", "min_sinr_db", "layers")
            self.mac._unread("with compatibility='5g-lena'", "slot_sharing", "max_grants_per_slot")
            for name, value, valid in (
                ("carrier.fading", self.carrier.fading, (False,)),
                ("phy.outer_loop", self.phy.outer_loop, (False,)),
                ("mac.scheduler", self.mac.scheduler, ("proportional_fair", "round_robin")),
                ("stack.rlc", self.stack.rlc, ("unacknowledged",)),
            ):
                check_choice(f"{name}, with compatibility='5g-lena',", value, valid)

    def _check_timeout(self, name: str, timeout_ms: float) -> None:
        if timeout_ms / self.control_step_ms > MAX_TIMEOUT_STEPS + 1e-9:
            raise ValueError(
                f"{name} is {timeout_ms:g}, expected at most {MAX_TIMEOUT_STEPS:,} control "
                f"steps ({MAX_TIMEOUT_STEPS * self.control_step_ms:g} ms)"
            )

    def _check_streams(self) -> None:
        streams: dict[str, StreamConfig] = {}
        for stream in self.streams:
            if streams.setdefault(stream.name, stream) is not stream or self.streams.count(stream) > 1:
                raise ValueError(f"NRConfig.streams has two streams named {stream.name!r}")
            self.stream(stream.name)._check_fits(self.control_step_ms)
            self._check_timeout(f"timeout_ms of stream {stream.name!r}", stream.timeout_ms or 1)
            if stream.direction == "downlink":
                object.__setattr__(self, "downlink", True)
        if self.edge is not None:
            self.edge._check_streams(streams)
        owner, what = self.mac.configured_grant_stream, "MacConfig.configured_grant_stream"
        if owner is not None and named(what, owner, streams).direction != "uplink":
            raise ValueError(f"{what} is {owner!r}, expected an uplink stream")

    def stream(self, name: str) -> StreamConfig:
        """That stream, with this config's queue, timeout and RLC mode where it has none of its own."""
        stream = named("the stream", name, {stream.name: stream for stream in self.streams})
        return replace(
            stream,
            queue_depth=stream.queue_depth or self.queue_depth,
            queue_policy=stream.queue_policy or self.queue_policy,
            timeout_ms=stream.timeout_ms or self.timeout_ms,
            rlc=stream.rlc or self.stack.rlc,
        )

    def _check_site(self, site: SiteConfig) -> None:
        self._unread("with a site", "compatibility")
        self.radio._unread("with a site, which has gnb_positions_m", "gnb_position_m")
        if site.channel.model != "log-distance" or site.channel.radio_map is not None:
            reason = "with this site's channel"
            self.radio._unread(reason, "path_loss_1m_db", "path_loss_exponent", "shadowing_db")
        if not self.carrier.fading:
            site.channel._unread("with fading=False", "rician_k_db")
        if not self.downlink and any(group.direction == "downlink" for group in site.background):
            raise ValueError("BackgroundConfig.direction is 'downlink', which needs NRConfig(downlink=True)")

    def gnb_centres_m(self) -> list[tuple[float, ...]]:
        """Each base station's (x, y, z), at the middle of any range."""
        positions_m = self.site.gnb_positions_m if self.site else (self.radio.gnb_position_m,)
        return [tuple(sum(ends(axis)) / 2 for axis in position) for position in positions_m]

    def for_level(self, level: str) -> Self:
        """A copy without the settings that `level` would ignore, and therefore refuses."""
        return self._read_by(level)[0]

    def _read_by(self, level: str) -> tuple[Self, list[str]]:
        kept, ignored = self._split(SETTINGS_READ[check_name("level", level, SETTINGS_READ)], self.downlink)
        if kept.phy.link_failure_db is None:
            return kept, ignored
        # Robots judge their link by the base station's reference signals, also without a downlink.
        return replace(kept, radio=self.radio), [name for name in ignored if not name.startswith("radio.")]


def check_level(level: str, config: NRConfig) -> None:
    """Raise unless `level` reads every setting that `config` changes."""
    instance(NRConfig)("config", config)
    ignored = config._read_by(level)[1]
    if ignored:
        readers = [repr(other) for other in SETTINGS_READ if not config._read_by(other)[1]]
        choose = f"Take level {' or '.join(readers)}, leave" if 0 < len(readers) <= 2 else "Leave"
        raise ValueError(
            f"level {level!r} would ignore {', '.join(ignored)}. "
            f"{choose} the default, or pass config.for_level({level!r})"
        )


def step_us(config: NRConfig) -> Fraction:
    return Fraction(config.control_step_ms * 1000).limit_denominator(10**6)


def timeout_steps(config: NRConfig) -> int:
    return math.ceil(config.timeout_ms / config.control_step_ms - 1e-9)


def expiry_us(config: NRConfig) -> int:
    """How far into its last step a message reaches `timeout_ms`."""
    return round(Fraction(config.timeout_ms * 1000) - (timeout_steps(config) - 1) * step_us(config))
