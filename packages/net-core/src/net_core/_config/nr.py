"""The settings of level L2. The defaults are a private 5G cell of 20 MHz."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from net_core._config.checks import check_choice, check_items, check_whole
from net_core._config.setting import Settings, Span, choice, instance, number, setting, span, whole
from net_core._config.streams import check_stream_name
from net_core._standards.buffer_report import LEVELS as REPORT_LEVELS
from net_core._standards.carrier import MAX_PRB, N_PRB
from net_core._standards.curves import ErrorCurves
from net_core._standards.mcs import MCS_TABLES

SLOT_SYMBOLS = 14
LENA_SPECIAL_SYMBOLS = 13, 0, 1  # a preset's, and so no choice of a user who changes the pattern


def _pattern(name: str, value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch("[DSUdsu]{1,80}", value):
        raise ValueError(f"{name} is {value!r}, expected 1 to 80 of the letters D, S and U, such as 'DDDSU'")
    return value.upper()


def _special(name: str, value: Any) -> tuple[int, ...]:
    expected = f"(downlink, guard, uplink) symbols that sum to {SLOT_SYMBOLS}"
    parts = tuple(
        check_whole(name, part, 0, SLOT_SYMBOLS) for part in check_items(name, value, expected, 3, 3)
    )
    if sum(parts) != SLOT_SYMBOLS:
        raise ValueError(f"{name} is {value!r}, expected {expected}")
    return parts


@dataclass(frozen=True, kw_only=True)
class CarrierConfig(Settings):
    """The carrier and its frame.

    Attributes:
        numerology: Subcarriers are 15 × 2ⁿ kHz apart, and slots last 2⁻ⁿ ms.
        bandwidth_mhz: A channel bandwidth of TS 38.101-1 for that numerology.
        n_prb: Resource blocks, in place of `bandwidth_mhz`.
        rbg_prb: Grants come in multiples of this many resource blocks. None is one.
        usable_share: The part of the resource blocks that the scheduler may grant.
        duplex: "tdd" shares the carrier by `tdd_pattern`. "fdd" gives each direction one of this width.
        tdd_pattern: A letter for each slot: Downlink, Special or Uplink.
        special_symbols: How an S slot splits into (downlink, guard, uplink). A part under 4 carries no data.
        control_symbols: The symbols of each slot or part that carry no data.
        dmrs_re_per_prb: The resource elements of a resource block that reference signals take.
        frequency_ghz: With a robot's speed, it sets the Doppler shift. TR 38.901's losses follow it too.
        fading: False gives a flat, constant channel.
        min_speed_mps: The speed at which the channel of a robot at rest, or without poses, still changes.
        delay_spread_ns: The RMS delay spread. None takes a scenario's median from TR 38.901, or else 100.
    """

    numerology: int = setting(1, choice(0, 1, 2))
    bandwidth_mhz: int = setting(20, whole(5, 100))
    n_prb: int | None = setting(None, whole(1, MAX_PRB))
    rbg_prb: int | None = setting(None, whole(1, MAX_PRB))
    usable_share: Span = setting(1.0, span(0.01, 1))
    duplex: Literal["tdd", "fdd"] = setting("tdd", choice("tdd", "fdd"))
    tdd_pattern: str = setting("DDDSU", _pattern)
    special_symbols: tuple[int, int, int] = setting((10, 2, 2), _special)
    control_symbols: int = setting(1, whole(0, 2))
    dmrs_re_per_prb: int = setting(12, whole(0, 18))
    frequency_ghz: float = setting(3.5, number(0.41, 7.125))
    fading: bool = setting(True, choice(False, True))
    min_speed_mps: float = setting(0.1, number(0, 100))
    delay_spread_ns: float | None = setting(None, number(0, 10_000))

    def __post_init__(self) -> None:
        super().__post_init__()
        name = f"CarrierConfig.bandwidth_mhz, at numerology {self.numerology},"
        check_choice(name, self.bandwidth_mhz, N_PRB[self.numerology])
        if self.n_prb is not None:
            self._unread("with n_prb", "bandwidth_mhz")
        if not self.fading:
            self._unread("with fading=False", "min_speed_mps", "delay_spread_ns")
        if self.duplex == "fdd":
            self._unread("with duplex='fdd'", "tdd_pattern", "special_symbols")
        if "S" not in self.tdd_pattern and self.special_symbols != LENA_SPECIAL_SYMBOLS:
            self._unread("without an S in tdd_pattern", "special_symbols")
        if self.rbg_prb is not None:
            check_whole("CarrierConfig.rbg_prb, within the carrier,", self.rbg_prb, 1, carrier_prbs(self))
        if not any(data_symbols(self, uplink=True)):
            raise ValueError(f"CarrierConfig.tdd_pattern is {self.tdd_pattern!r}, expected at least one U")


def carrier_prbs(carrier: CarrierConfig) -> int:
    return carrier.n_prb or N_PRB[carrier.numerology][carrier.bandwidth_mhz]


def data_symbols(carrier: CarrierConfig, uplink: bool) -> list[int]:
    """For each slot of the pattern, the symbols that carry this direction's data."""
    if carrier.duplex == "fdd":
        return [SLOT_SYMBOLS - carrier.control_symbols]
    part = carrier.special_symbols[2 if uplink else 0]
    symbols = {"U" if uplink else "D": SLOT_SYMBOLS, "S": part if part >= 4 else 0}
    return [max(symbols.get(letter, 0) - carrier.control_symbols, 0) for letter in carrier.tdd_pattern]


@dataclass(frozen=True, kw_only=True)
class PhyConfig(Settings):
    """Link adaptation and decoding.

    Attributes:
        mcs_table: TS 38.214 table 1 (up to 64-QAM) or 2 (up to 256-QAM).
        max_mcs: The highest MCS to use. None is the table's.
        rx_antennas: At the receiver of each direction: 1, 2 or 4.
        layers: The most spatial layers in a block: 1, or 2 with as many antennas.
        curves: Your own error curves, with a row for each MCS of that table. None takes the shipped ones.
        target_bler: The share of first transmissions that may fail.
        outer_loop: Whether failures and successes steer an offset to the SINR estimate.
        report_period_ms: How often CQI reports and sounding tell the scheduler the SINR.
        report_delay_ms: How old a report is when it can be used. At most its period.
        min_sinr_db: An uplink grant is no wider than the robot's power can keep at this SINR.
        link_failure_db: The SINR of a cell's reference signals below which a link fails. None for never.
        link_failure_ms: For how long it must stay below (T310).
        reestablishment_ms: How long a robot then stays off the air, once it has found a cell.
        outage_rate_hz: How often each robot loses its link at random. None for never.
        outage_ms: For how long.
    """

    mcs_table: int = setting(1, choice(1, 2))
    max_mcs: int | None = setting(None, whole(0, 28))
    rx_antennas: int = setting(1, choice(1, 2, 4))
    layers: int = setting(1, choice(1, 2))
    curves: ErrorCurves | None = setting(None, instance(ErrorCurves))
    target_bler: float = setting(0.1, number(0.001, 0.5))
    outer_loop: bool = setting(True, choice(False, True))
    report_period_ms: float = setting(5.0, number(0.25, 1000))
    report_delay_ms: float = setting(2.5, number(0, 1000))
    min_sinr_db: float = setting(0.0, number(-20, 30))
    link_failure_db: float | None = setting(None, number(-30, 30))
    link_failure_ms: float = setting(1000.0, number(0, 10_000))
    reestablishment_ms: float = setting(200.0, number(0, 60_000))
    outage_rate_hz: Span | None = setting(None, span(0, 100))
    outage_ms: Span = setting(100.0, span(0, 60_000))

    def __post_init__(self) -> None:
        super().__post_init__()
        number(0, self.report_period_ms)(
            "PhyConfig.report_delay_ms, within one period,", self.report_delay_ms
        )
        rows = len(MCS_TABLES[self.mcs_table])
        if self.max_mcs is not None:
            check_whole(f"PhyConfig.max_mcs, in table {self.mcs_table},", self.max_mcs, 0, rows - 1)
        check_whole(
            f"PhyConfig.layers, with rx_antennas={self.rx_antennas},", self.layers, 1, self.rx_antennas
        )
        if self.link_failure_db is None:
            self._unread("without link_failure_db", "link_failure_ms", "reestablishment_ms")
        if self.outage_rate_hz is None:
            self._unread("without outage_rate_hz", "outage_ms")
        if self.curves is not None and len(self.curves.midpoint_db) != rows:
            raise ValueError(
                f"PhyConfig.curves has {len(self.curves.midpoint_db)} MCSs, "
                f"expected the {rows} of table {self.mcs_table}"
            )


@dataclass(frozen=True, kw_only=True)
class MacConfig(Settings):
    """Scheduling, grants and HARQ. Delays run from the start of one slot to the start of another.

    Attributes:
        scheduler: How robots rank for a new block, after the retransmissions.
        slot_sharing: "best" gives each in turn all that it needs. "equal" shares the slot among them.
        max_grants_per_slot: What the control channel carries in each direction. Configured grants take none.
        average_slots: The memory of proportional fair, in slots of the direction.
        request_period_ms: How often a robot may send a scheduling request.
        request_delay_ms: From a request to the slot of its grant.
        request_grant_bytes: What the first grant is sized for.
        buffer_report: The levels to which buffer reports round up.
        buffer_report_delay_ms: From a report to the first slot whose grant follows from it.
        configured_grant_period_ms: How often each robot gets a reserved grant unasked. None for never.
        configured_grant_bytes: What those grants are sized for.
        configured_grant_stream: The stream that they belong to, which then makes no requests. None for all.
        harq_processes: The blocks that a robot can have unacknowledged in each direction.
        harq_round_trip_ms: From a transmission to its retransmission, or to its process's next use.
        max_transmissions: Of one block, the first included.
        block_header_bytes: What MAC headers and the report take from each block.
    """

    scheduler: Literal["proportional_fair", "round_robin", "max_ci"] = setting(
        "proportional_fair", choice("proportional_fair", "round_robin", "max_ci")
    )
    slot_sharing: Literal["best", "equal"] = setting("best", choice("best", "equal"))
    max_grants_per_slot: int = setting(16, whole(1, MAX_PRB))
    average_slots: int = setting(100, whole(1, 10_000))
    request_period_ms: Span = setting(5.0, span(0.25, 1000))
    request_delay_ms: float = setting(2.5, number(0.25, 1000))
    request_grant_bytes: int = setting(128, whole(1, 100_000))
    buffer_report: Literal["nr-8bit", "nr-5bit", "lte"] = setting("nr-8bit", choice(*REPORT_LEVELS))
    buffer_report_delay_ms: float = setting(2.5, number(0.25, 1000))
    configured_grant_period_ms: Span | None = setting(None, span(0.25, 1000))
    configured_grant_bytes: int = setting(128, whole(1, 100_000))
    configured_grant_stream: str | None = setting(None, check_stream_name)
    harq_processes: int = setting(16, whole(1, 16))
    harq_round_trip_ms: float = setting(5.0, number(0.25, 1000))
    max_transmissions: int = setting(4, whole(1, 16))
    block_header_bytes: int = setting(8, whole(0, 32))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.configured_grant_period_ms is None:
            self._unread(
                "without configured_grant_period_ms", "configured_grant_bytes", "configured_grant_stream"
            )
        if self.scheduler != "proportional_fair":
            self._unread(f"with scheduler={self.scheduler!r}", "average_slots")


@dataclass(frozen=True, kw_only=True)
class StackConfig(Settings):
    """The layers above the MAC. Messages are delivered in order.

    Attributes:
        rlc: When HARQ gives up, "acknowledged" sends the bytes again; "unacknowledged" loses their messages.
        rlc_retry_ms: How long acknowledged mode takes to notice.
        packet_bytes: Messages split into packets of up to this payload.
        packet_header_bytes: What UDP, IP, SDAP, PDCP, RLC and the MAC subheader add to each packet.
        latency_ms: Processing and core network delay, after an uplink message's last slot.
        dl_latency_ms: The same for the downlink.
    """

    rlc: Literal["acknowledged", "unacknowledged"] = setting(
        "acknowledged", choice("acknowledged", "unacknowledged")
    )
    rlc_retry_ms: float = setting(25.0, number(0, 1000))
    packet_bytes: int = setting(1400, whole(256, 65_535))
    packet_header_bytes: int = setting(38, whole(0, 128))
    latency_ms: Span = setting(0.5, span(0, 10_000))
    dl_latency_ms: Span = setting(0.5, span(0, 10_000), downlink=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rlc == "unacknowledged":
            self._unread("with rlc='unacknowledged'", "rlc_retry_ms")
