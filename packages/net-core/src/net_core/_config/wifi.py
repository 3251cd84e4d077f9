"""The settings of level WIFI. The defaults are the standard's, and ns-3's where it leaves a choice."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Literal

from net_core._config.checks import check_choice, check_items, check_whole
from net_core._config.radio_map import MAX_CELLS
from net_core._config.setting import Check, Settings, Span, choice, number, setting, span, whole
from net_core._config.site import SiteConfig
from net_core._standards.wifi import CONTROL_MCS, MAX_PACKET_BYTES, MCS, STANDARDS, top_mcs

MAX_AIFSN = 15


def _by_priority(check: Check, name: str, value: Any) -> tuple:
    expected = "one number, or four: for voice, video, best effort and background"
    values = (value,) * 4 if isinstance(value, Real) else check_items(name, value, expected, 4, 4)
    return tuple(check(name, x) for x in values)


def _channels(name: str, value: Any) -> tuple[int, ...]:
    expected = "a channel number for each access point, such as (36, 40, 36)"
    return tuple(check_whole(name, x, 0, 255) for x in check_items(name, value, expected, 1, MAX_CELLS))


@dataclass(frozen=True, kw_only=True)
class WifiConfig(Settings):
    """A Wi-Fi network at 5 or 6 GHz. Its access points are at `radio.gnb_position_m`, or a site's positions.

    The settings from `cw_min` to `max_ampdu_bytes` take one number, or one for each priority: voice, video,
    best effort and background.

    Attributes:
        standard: "ac" (Wi-Fi 5) or "ax" (Wi-Fi 6).
        bandwidth_mhz: 20, 40, 80 or 160.
        spatial_streams: 1, or 2 with as many antennas at both ends.
        guard_interval_us: 0.4 or 0.8 in "ac", and 0.8, 1.6 or 3.2 in "ax".
        mcs: Of all data frames. None adapts each link's.
        control_rate_mbps: The fastest rate of control frames: 6, 12 or 24.
        cw_min, cw_max: The contention window at first, and the most to which failures double it.
        aifsn: The slots of idle medium, after SIFS, that come before the backoff.
        txop_ms: For how long a sender may keep the medium. 0 is one exchange.
        max_ampdu_bytes: The most that a frame aggregates. 0 is one packet.
        max_transmissions: Of a packet, after which its message is lost. None goes on until that expires.
        rts_threshold_bytes: A larger frame begins with RTS and CTS. None is never.
        beacon_interval_ms: None sends no beacons.
        packet_bytes: The UDP payload into which messages are cut.
        latency_ms: Of the wired network and the hosts, in each direction.
        tx_power_dbm, ap_power_dbm: A robot's transmit power, and an access point's.
        noise_figure_db: How far the noise lies above the thermal noise.
        sensitivity_dbm: In each 20 MHz: a weaker frame is neither received nor deferred to.
        path_loss_1m_db, path_loss_exponent, shadowing_db: As in `RadioConfig`.
        frequency_ghz: It sets the Doppler shift, and TR 38.901's losses.
        fading: None is True with a site, and False without.
        min_speed_mps, delay_spread_ns: As in `CarrierConfig`.
        channels: A number for each access point. Those with the same share a medium. None gives each its own.
        roam_threshold_dbm: A robot stays with its access point while it receives this much of it.
        roam_hysteresis_db: Below that, it moves to one that is so much stronger.
        roam_gap_ms: How long it is then off the air, to scan, authenticate and associate.
    """

    standard: Literal["ac", "ax"] = setting("ax", choice(*STANDARDS))
    bandwidth_mhz: int = setting(20, whole(20, 160))
    spatial_streams: int = setting(1, whole(1, 2))
    guard_interval_us: float = setting(0.8, number(0.4, 3.2))
    mcs: int | None = setting(None, whole(0, len(MCS) - 1))
    control_rate_mbps: int = setting(24, whole(6, 24))

    cw_min: int | tuple[int, ...] = setting((3, 7, 15, 15), partial(_by_priority, whole(0, 32767)))
    cw_max: int | tuple[int, ...] = setting((7, 15, 1023, 1023), partial(_by_priority, whole(0, 32767)))
    aifsn: int | tuple[int, ...] = setting((2, 2, 3, 7), partial(_by_priority, whole(2, MAX_AIFSN)))
    txop_ms: float | tuple[float, ...] = setting(
        (2.08, 4.096, 0.0, 0.0), partial(_by_priority, number(0, 100))
    )
    max_ampdu_bytes: int | tuple[int, ...] = setting(
        (0, 65535, 65535, 0), partial(_by_priority, whole(0, 6_500_631))
    )
    max_transmissions: int | None = setting(None, whole(1, 255))
    rts_threshold_bytes: int | None = setting(None, whole(0, 6_500_631))
    beacon_interval_ms: float | None = setting(
        102.4, lambda name, x: x if x is None else number(1, 60_000)(name, x)
    )
    packet_bytes: int = setting(1400, whole(100, MAX_PACKET_BYTES))
    latency_ms: Span = setting(0.0, span(0, 10_000))

    tx_power_dbm: Span = setting(16.0, span(-60, 60))
    ap_power_dbm: Span = setting(16.0, span(-60, 60))
    noise_figure_db: Span = setting(7.0, span(0, 50))
    sensitivity_dbm: float = setting(-82.0, number(-110, -40))
    path_loss_1m_db: Span = setting(46.7, span(0, 200))
    path_loss_exponent: Span = setting(3.0, span(0, 10))
    shadowing_db: Span = setting(0.0, span(0, 30))
    frequency_ghz: float = setting(5.18, number(4.9, 7.125))
    fading: bool | None = setting(None, choice(False, True))
    min_speed_mps: float = setting(0.1, number(0, 100))
    delay_spread_ns: float | None = setting(None, number(0, 10_000))

    channels: tuple[int, ...] | None = setting(None, _channels)
    roam_threshold_dbm: Span = setting(-70.0, span(-110, 0))
    roam_hysteresis_db: Span = setting(5.0, span(0, 50))
    roam_gap_ms: Span = setting(150.0, span(0, 60_000))

    def __post_init__(self) -> None:
        super().__post_init__()
        standard, within = STANDARDS[self.standard], f"in 802.11{self.standard}"
        check_choice("WifiConfig.bandwidth_mhz", self.bandwidth_mhz, standard.subcarriers)
        check_choice("WifiConfig.control_rate_mbps", self.control_rate_mbps, CONTROL_MCS)
        name = f"WifiConfig.guard_interval_us, {within},"
        check_choice(name, self.guard_interval_us, standard.guard_intervals_us)
        if self.mcs is not None:
            name = f"WifiConfig.mcs, {within} at {self.bandwidth_mhz} MHz,"
            check_whole(name, self.mcs, 0, top_mcs(self.standard, self.bandwidth_mhz))
        if any(low > high for low, high in zip(four(self.cw_min), four(self.cw_max), strict=True)):
            raise ValueError(f"WifiConfig.cw_max is {self.cw_max}, expected at least cw_min {self.cw_min}")

    def _check_site(self, site: SiteConfig | None) -> None:
        cells = len(site.gnb_positions_m) if site else 1
        if cells == 1:
            roaming = "roam_threshold_dbm", "roam_hysteresis_db", "roam_gap_ms"
            self._unread("with one access point", "channels", *roaming)
        elif self.channels is not None:
            check_items(
                "WifiConfig.channels", self.channels, f"one for each of {cells} access points", cells, cells
            )
        scenario = site is not None and site.channel.model != "log-distance"
        if scenario:
            self._unread("with this site's channel", "path_loss_1m_db", "path_loss_exponent")
        if site is not None and (scenario or site.channel.radio_map is not None):
            self._unread("with this site's channel", "shadowing_db")
        if not fades(self, site):
            self._unread(
                "without fading", "min_speed_mps", "delay_spread_ns", *["frequency_ghz"] * (not scenario)
            )
            if site is not None:
                site.channel._unread("with fading=False", "rician_k_db")


def fades(wifi: WifiConfig, site: SiteConfig | None) -> bool:
    return site is not None if wifi.fading is None else wifi.fading


def four(values: Any) -> tuple:
    """A setting by priority, which its check has made a tuple."""
    return tuple(values)
