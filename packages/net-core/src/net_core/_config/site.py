"""The settings of a site: its cells, and the other users in them."""

from dataclasses import MISSING, dataclass
from typing import Any, Literal

from net_core._config.channel import ChannelConfig
from net_core._config.checks import check_items
from net_core._config.parameters import Position, check_position
from net_core._config.radio_map import MAX_CELLS
from net_core._config.setting import Settings, Span, choice, instance, number, setting, several, span, whole

MAX_BACKGROUND_USERS = 256
MAX_BURST_BYTES = 2**24


def check_positions(name: str, value: Any) -> tuple[Position, ...]:
    expected = f"1 to {MAX_CELLS} positions, such as ((0, 0, 8), (60, 0, 8))"
    positions = check_items(name, value, expected, 1, MAX_CELLS)
    return tuple(check_position(f"{name}[{cell}]", position) for cell, position in enumerate(positions))


@dataclass(frozen=True, kw_only=True)
class BackgroundConfig(Settings):
    """Users at rest, who are scheduled like robots and have no inputs or outputs.

    Attributes:
        users: How many.
        position_m: Each draws its (x, y, z) from these numbers or (low, high) ranges at every reset.
        traffic: "periodic" sends equal bursts at even times, "bursty" at Poisson times. "video" sends a frame
            in each period, of varying size, with a key frame now and then.
        rate_mbps: Each user's mean rate.
        period_ms: The mean time from one burst or frame to the next.
        direction: "uplink" or "downlink".
    """

    users: int = setting(1, whole(1, MAX_BACKGROUND_USERS))
    position_m: Position = setting(MISSING, check_position)
    traffic: Literal["periodic", "bursty", "video"] = setting(
        "periodic", choice("periodic", "bursty", "video")
    )
    rate_mbps: float = setting(1.0, number(0.0001, 1000))
    period_ms: float = setting(40.0, number(1, 60_000))
    direction: Literal["uplink", "downlink"] = setting("uplink", choice("uplink", "downlink"))

    def __post_init__(self) -> None:
        super().__post_init__()
        name = "a burst of BackgroundConfig, rate_mbps × period_ms in bytes,"
        number(1, MAX_BURST_BYTES)(name, self.rate_mbps * self.period_ms * 125)


@dataclass(frozen=True, kw_only=True)
class SiteConfig(Settings):
    """Cells on one carrier with aligned frames, each with its own scheduler.

    Attributes:
        gnb_positions_m: The (x, y, z) of 1 to 7 base stations, each a number or a (low, high) range.
        channel: The propagation.
        background: Groups of other users, up to 256 users in all.
        background_load: Scales their rates.
        p0_dbm: Fractional power control (TS 38.213, 7.1.1) sends this, plus `path_loss_compensation` times
            the path loss, in each 180 kHz, as far as the power lasts. None sends at full power.
        path_loss_compensation: α.
        hysteresis_db: By how much a neighbour must beat the serving cell (event A3, its offset included).
        time_to_trigger_ms: For how long it must do so.
        interruption_ms: How long a robot is off the air in a handover.
    """

    gnb_positions_m: tuple[Position, ...] = setting(MISSING, check_positions)
    channel: ChannelConfig = setting(ChannelConfig(), instance(ChannelConfig))
    background: tuple[BackgroundConfig, ...] = setting((), several(BackgroundConfig, MAX_BACKGROUND_USERS))
    background_load: Span = setting(1.0, span(0, 100))
    p0_dbm: float | None = setting(None, number(-202, 24))
    path_loss_compensation: float = setting(0.8, number(0, 1))
    hysteresis_db: float = setting(3.0, number(0, 30))
    time_to_trigger_ms: float = setting(160.0, number(0, 5120))
    interruption_ms: float = setting(40.0, number(0, 10_000))

    def __post_init__(self) -> None:
        super().__post_init__()
        cells, radio_map = len(self.gnb_positions_m), self.channel.radio_map
        if radio_map is not None and len(radio_map.gain_db) != cells:
            raise ValueError(
                f"RadioMap.gain_db has shape {list(radio_map.gain_db.shape)}, expected [{cells}, y, x]: "
                "a grid for each of SiteConfig.gnb_positions_m"
            )
        if radio_map is not None and any(isinstance(x, tuple) for gnb in self.gnb_positions_m for x in gnb):
            raise ValueError("SiteConfig.gnb_positions_m has a range, but a map's base stations cannot move")
        whole(0, MAX_BACKGROUND_USERS)(
            "the sum of SiteConfig.background's users", len(background_users(self))
        )
        if not self.background:
            self._unread("without background", "background_load")
        if self.p0_dbm is None:
            self._unread("without p0_dbm", "path_loss_compensation")
        if cells == 1:
            self._unread("with one cell", "hysteresis_db", "time_to_trigger_ms", "interruption_ms")


def background_users(site: SiteConfig | None) -> list[BackgroundConfig]:
    """Each user's group."""
    return [group for group in (site.background if site else ()) for _ in range(group.users)]
