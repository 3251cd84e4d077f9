"""Rayleigh fading, independent for each robot and subband: h ← ρ h + √(1 - ρ²) w, with h and w ~ CN(0, 1)."""

import math
from collections.abc import Callable

from net_core._lanes import Machine, Value, maximum
from net_core._lanes.draws import Key

MIN_GAIN = 1e-6
Shape = Callable[[list[Value], Value | float], list[Value]]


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

    def advance(
        self, slot: Value, correlation: Value | float, shape: Shape, deviation: Value | float
    ) -> None:
        """Each part of a tap gains a draw of that `shape`, whose `deviation` is √((1 - ρ²) / 2)."""
        parts = [part for tap in self._taps for part in tap]
        for part, draw in zip(
            parts, shape(self._key.signed_uniforms(slot, len(parts)), deviation), strict=True
        ):
            part.set(part * correlation + draw)

    def gains(self, direct: tuple[Value, Value] | None = None) -> list[Value]:
        """|h|² for each subband, or the Rician |a + b h|² for `direct` = (a, b)."""
        taps: list = self._taps
        if direct is not None:
            taps = [(i * direct[1] + direct[0], q * direct[1]) for i, q in taps]
        return [maximum(i * i + q * q, MIN_GAIN) for i, q in taps]
