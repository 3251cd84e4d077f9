"""The fading of each group, what the scheduler knows of it, and a grant's effective SINR."""

import math
from collections.abc import Sequence

from net_core._lanes import Value, from_bits, maximum, minimum, to_bits, to_float, where
from net_core._lanes.draws import near_normal
from net_core._lanes.maths import DB_PER_OCTAVE, exp2, log2, sqrt
from net_core._model.channel.fading import Fading
from net_core._model.clock import Slot, microseconds
from net_core._model.direction import Direction
from net_core._model.levels.nr.plan import Plan
from net_core._model.levels.nr.timers import Periodic, reached
from net_core._standards.scenarios import LIGHT_MPS

BLOCK_US = 2500  # the fading holds for at least this long
COHERENCE_CYCLES = 0.242  # Clarke's correlation J0(2π f t) falls to one half at f t = 0.242

# A report is a gain as an 8-bit float: 8 steps an octave, upward from 2⁻²³.
_CODE_SHIFT, _CODE_BASE, _UNIT_CODE = 20, 104 << 3, 23 << 3
_CODE_BIAS_OCTAVES = 0.12  # the mean by which a code, read as a logarithm, falls short


def effective_sinr(sinrs: Sequence[Value], weights: Sequence[Value], beta: Value) -> Value:
    """EESM: -β ln(Σ w exp(-SINR / β)), all linear, for weights that sum to 1. Unheld groups weigh 0."""
    held = [where(weight > 0.0, sinr, 1e30) for sinr, weight in zip(sinrs, weights, strict=True)]
    weakest = held[0]
    for sinr in held[1:]:
        weakest = from_bits(minimum(to_bits(weakest), to_bits(sinr)))
    scale = math.log2(math.e) / beta
    terms = [exp2((weakest - sinr) * scale) * weight for sinr, weight in zip(held, weights, strict=True)]
    excess = log2(maximum(sum(terms[1:], terms[0]), 1e-9)) * -math.log(2)
    # Where the SINRs are close beside β, that logarithm is mostly rounding, and the result is their mean.
    shares = [sinr * weight for sinr, weight in zip(sinrs, weights, strict=True)]
    return where(excess < 0.001, sum(shares[1:], shares[0]), weakest + excess * beta)


class FlatChannel:
    """Every group has gain 1, and the scheduler knows it."""

    fades = False

    def __init__(self, direction: Direction, plan: Plan) -> None:
        self.k, self.plan = direction.k, plan

    def advance(self, slot: Slot, now_us: Value) -> None:
        pass

    def known_gains(self) -> list[Value]:
        return [self.k.lift(1.0, float)] * self.plan.groups

    def known_gain_db(self, held: Sequence[Value], groups: Value) -> Value:
        """The mean of the reported gains in dB, over the groups held."""
        return self.k.lift(0.0, float)

    def gains(self) -> list[Value]:
        """Each group's true gain."""
        return self.known_gains()

    def effective_sinr(
        self, snr: Value, held: Sequence[Value], prbs: Value, mcs: Value, interference: list[Value] | None
    ) -> Value:
        """`interference` is each group's, over the noise."""
        if interference is None and not self.fades:
            return snr
        each = 1.0 / prbs
        shares = {size: each * float(size) for size in dict.fromkeys(self.plan.groups_prb)}
        weights = [
            where(holds, shares[size], 0.0) for holds, size in zip(held, self.plan.groups_prb, strict=True)
        ]
        beta, gains = self.k.table("beta", self.plan.beta, float)[mcs], self.gains()
        if interference is not None:
            gains = [gain / (ratio + 1.0) for gain, ratio in zip(gains, interference, strict=True)]
        return effective_sinr(gains, weights, beta / snr) * snr


class FadingChannel(FlatChannel):
    """The fading's correlation halves in the coherence time of Clarke's model at the robot's speed."""

    fades = True

    def __init__(self, direction: Direction, plan: Plan) -> None:
        super().__init__(direction, plan)
        k, config = direction.k, direction.config
        self._fading = Fading(k, direction.key, plan.groups)
        self._direct = direction.budget.attachment.direct if direction.budget.attachment else None
        self._faded_us = k.field("faded_us", buffer="env")
        moved_mps = sqrt(maximum(direction.budget.moved_m2, 1e-18)) * (1000 / config.control_step_ms)
        hz_per_mps = config.carrier.frequency_ghz * 1e9 / LIGHT_MPS
        speed_mps = maximum(moved_mps, config.carrier.min_speed_mps)
        self._halvings_per_us = speed_mps * (hz_per_mps / COHERENCE_CYCLES / 1e6)

        self._period = Periodic(k, "channel_report", microseconds(config.phy.report_period_ms), plan.cycle)
        self._delay_us = microseconds(config.phy.report_delay_ms)
        self._report_us = k.field("channel_report_us", buffer="env")
        self._known, self._pending = (
            [k.field(f"{name}_gains_{word}", _UNIT_CODE * 0x01010101) for word in range(-(-plan.groups // 4))]
            for name in ("known", "pending")
        )

    def advance(self, slot: Slot, now_us: Value) -> None:
        k, elapsed_us = self.k, now_us - self._faded_us
        for _ in k.when(elapsed_us >= BLOCK_US):
            correlation = exp2(self._halvings_per_us * -to_float(elapsed_us))
            innovation = sqrt(maximum((1.0 - correlation * correlation) * 0.5, 1e-12))
            self._fading.advance(slot.index, correlation, near_normal, innovation)
            self._faded_us.set(now_us)
        self._take_report(now_us)
        for _ in k.when(self._period.tick(now_us)):
            codes = [(to_bits(gain) >> _CODE_SHIFT) - _CODE_BASE for gain in self.gains()]
            for index, word in enumerate(self._pending):
                parts = [code << 8 * byte for byte, code in enumerate(codes[4 * index : 4 * index + 4])]
                word.set(sum(parts[1:], parts[0]))
            self._report_us.set(now_us + self._delay_us)
        if not self._delay_us:
            self._take_report(now_us)

    def _take_report(self, now_us: Value) -> None:
        for known, pending in zip(self._known, self._pending, strict=True):
            known.set(pending, reached(now_us, self._report_us))

    def _codes(self) -> list[Value]:
        return [(self._known[group // 4] >> 8 * (group % 4)) & 0xFF for group in range(self.plan.groups)]

    def known_gains(self) -> list[Value]:
        return [from_bits((code + _CODE_BASE) << _CODE_SHIFT) for code in self._codes()]

    def known_gain_db(self, held: Sequence[Value], groups: Value) -> Value:
        codes = [where(holds, code, 0) for holds, code in zip(held, self._codes(), strict=True)]
        mean = to_float(sum(codes[1:], codes[0])) / to_float(maximum(groups, 1))
        return (mean - (_UNIT_CODE - 8 * _CODE_BIAS_OCTAVES)) * (DB_PER_OCTAVE / 8)

    def gains(self) -> list[Value]:
        return self._fading.gains(self._direct)
