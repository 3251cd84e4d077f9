"""How long frames take, how they fail, and which MCS a link picks."""

import math
from typing import NamedTuple

import numpy as np

from net_core._config.wifi import WifiConfig
from net_core._lanes import Machine, Value, clip, maximum, to_float, to_int, where
from net_core._lanes.maths import exp2
from net_core._standards import wifi as standard
from net_core._standards.wifi import MCS, SERVICE_AND_TAIL_BITS, STANDARDS

_STEPS_PER_DB, _TOP_DB = 16, 33  # of the table from an SNR to its MCS
ERROR_TARGET, MARGIN_STEP_DB = 0.1, 2.0


class Rate(NamedTuple):
    """An MCS, and the control frames that go with it."""

    bits_per_symbol: Value
    control_mcs: Value
    ack_us: Value
    block_ack_us: Value
    request_us: Value
    rts_us: Value

    def answer_us(self, is_block_ack: Value | bool) -> Value:
        """From a frame's end to that of its answer. A CTS is as long as an Ack."""
        return where(is_block_ack, self.block_ack_us, self.ack_us) + standard.SIFS_US


def _padded(size_bytes: Value) -> Value:
    return (size_bytes + (standard.PACKET_OVERHEAD_BYTES + 3)) & ~3


def full_packet_bytes(wifi: WifiConfig) -> int:
    """In an A-MPDU, with all headers and padding."""
    return -(-(wifi.packet_bytes + standard.PACKET_OVERHEAD_BYTES) // 4) * 4


def picked_mcs(wifi: WifiConfig, snr_db: np.ndarray) -> np.ndarray:
    """The fastest that loses under 1% of full packets at each SNR, or the fixed one."""
    lowest, highest = (
        (0, standard.top_mcs(wifi.standard, wifi.bandwidth_mhz)) if wifi.mcs is None else (wifi.mcs,) * 2
    )
    return (np.searchsorted([mcs.snr_1_db for mcs in MCS], snr_db, "right") - 1).clip(lowest, highest)


def rate_mbps(wifi: WifiConfig, mcs: int) -> float:
    bits = standard.bits_per_symbol(wifi.standard, wifi.bandwidth_mhz, wifi.spatial_streams, mcs)
    return bits / (STANDARDS[wifi.standard].symbol_us + wifi.guard_interval_us)


class Phy:
    def __init__(self, k: Machine, wifi: WifiConfig) -> None:
        version, width, streams = STANDARDS[wifi.standard], wifi.bandwidth_mhz, wifi.spatial_streams
        self._payload_bytes, self.packet_bytes = (
            k.number(wifi.packet_bytes),
            k.number(full_packet_bytes(wifi)),
        )
        self.window = k.number(version.window)
        self._symbol_ns = k.number(round((version.symbol_us + wifi.guard_interval_us) * 1000))
        self._preamble_ns = k.number(
            round(standard.preamble_us(wifi.standard, streams, wifi.guard_interval_us) * 1000)
        )

        def rate(mcs: int) -> tuple[int, ...]:
            control = standard.control_rate_mbps(mcs, wifi.control_rate_mbps)
            sizes = (
                standard.ACK_BYTES,
                version.block_ack_bytes,
                standard.BLOCK_ACK_REQUEST_BYTES,
                standard.RTS_BYTES,
            )
            bits = standard.bits_per_symbol(wifi.standard, width, streams, mcs)
            return bits, standard.CONTROL_MCS[control], *(standard.legacy_us(size, control) for size in sizes)

        self._rates = k.table("wifi_rates", [rate(mcs) for mcs in range(len(MCS))], int)
        octaves = math.log2(math.log(0.9) / math.log(0.99))
        curves = [(mcs.snr_10_db, octaves / (mcs.snr_1_db - mcs.snr_10_db), mcs.snr_1_db) for mcs in MCS]
        self._curves = k.table("wifi_curves", curves, float)
        picks = picked_mcs(wifi, np.arange(_TOP_DB * _STEPS_PER_DB) / _STEPS_PER_DB)
        self._picks = k.table("wifi_picks", picks, int)

    def on_air(self, size_bytes: Value) -> Value:
        """A message, cut into packets."""
        packets = size_bytes // self._payload_bytes
        rest_bytes = size_bytes - packets * self._payload_bytes
        return packets * self.packet_bytes + where(rest_bytes > 0, _padded(rest_bytes), 0)

    def rate(self, mcs: Value) -> Rate:
        return Rate(*self._rates.row(mcs, len(Rate._fields)))

    @property
    def preamble_us(self) -> Value:
        return self._preamble_ns // 1000

    def duration_us(self, rate: Rate, size_bytes: Value) -> Value:
        symbols = (size_bytes * 8 + (SERVICE_AND_TAIL_BITS - 1)) // rate.bits_per_symbol + 1
        return (symbols * self._symbol_ns + self._preamble_ns + 500) // 1000

    def size_bytes(self, rate: Rate, duration_us: Value) -> Value:
        """The most that fit."""
        symbols = maximum(duration_us * 1000 - self._preamble_ns, 0) // self._symbol_ns
        return maximum(symbols * rate.bits_per_symbol - SERVICE_AND_TAIL_BITS, 0) >> 3

    def hazards(self, mcs: Value, size_bytes: Value, *sinrs_db: Value) -> list[Value]:
        """At each SINR, a packet comes through with the probability exp(-hazard)."""
        snr_10_db, octaves_per_db, _ = self._curves.row(mcs, 3)
        usual = size_bytes * (-math.log(0.9) / standard.CURVE_BYTES)
        return [usual * exp2((snr_10_db - sinr_db) * octaves_per_db) for sinr_db in sinrs_db]

    def pick(self, snr_db: Value) -> Value:
        return self._picks[to_int(clip(snr_db, 0.0, float(_TOP_DB)) * float(_STEPS_PER_DB))]

    def next_margin_db(
        self, margin_db: Value, snr_db: Value, mcs: Value, failed: Value, packets: Value
    ) -> Value:
        """A link picks its MCS this far below its mean SNR, so that `ERROR_TARGET` of its packets fail.

        After a frame that mostly fails, the next is slower whatever the margin was.
        """
        share = to_float(failed) / to_float(maximum(packets, 1))
        margin_db = where(share > 0.5, maximum(margin_db, snr_db - self._curves[mcs * 3 + 2]), margin_db)
        return clip(margin_db + (share - ERROR_TARGET) * MARGIN_STEP_DB, 0.0, maximum(snr_db, 0.0))
