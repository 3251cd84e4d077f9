"""The fading of L2-legacy, independent for each subband: h ← ρ h + √(1 - ρ²) w, with h and w ~ CN(0, 1)."""

import math

from net_core._lanes import Machine, Value, maximum
from net_core._lanes.draws import Key, peaked

MIN_GAIN = 1e-6


class Fading:
    def __init__(self, k: Machine, key: Key, subbands: int) -> None:
        self._key = key.fold("fading")
        self._taps = [
            [k.field(f"fading_{band}_{part}", 0.0, "half") for part in "iq"] for band in range(subbands)
        ]
        for _ in k.when(k.fresh):
            first = key.fold("first fading")
            for band, tap in enumerate(self._taps):
                for part, draw in zip(tap, first.normal_pair(band), strict=True):
                    part.set(draw * math.sqrt(0.5))

    def advance(self, slot: Value, correlation: float) -> None:
        parts = [part for tap in self._taps for part in tap]
        uniforms = self._key.signed_uniforms(slot, len(parts))
        for part, draw in zip(parts, peaked(uniforms, math.sqrt((1 - correlation**2) / 2)), strict=True):
            part.set(part * correlation + draw)

    def gains(self) -> list[Value]:
        """|h|² for each subband."""
        return [maximum(i * i + q * q, MIN_GAIN) for i, q in self._taps]
