"""Whether a block decodes: its SINR across the grant, EESM, combining, and the error curve."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

from net_core._lanes import Value, from_bits, maximum, minimum, shift_right, to_bits, to_float, where
from net_core._lanes.maths import DB_PER_OCTAVE, exp2, log2, reciprocal
from net_core._model.channel.multipath import GRANT_POINTS
from net_core._model.direction import Direction
from net_core._model.levels.nr.blocks import Blocks, Format
from net_core._model.levels.nr.connection import Connection
from net_core._model.levels.nr.frame import Frame, Slot
from net_core._model.levels.nr.harq import Block

# From a block, and a transmission's SINR and PRB symbols: the SINR so far, and whose curve applies.
Combine: TypeAlias = Callable[[Block, Value, Value], tuple[Value, Format]]


def _total(values: Sequence[Value]) -> Value:
    return sum(values[1:], values[0])


def effective_sinr(sinrs: Sequence[Value], beta: Value) -> Value:
    """EESM: -β ln(mean(exp(-SINR / β))), all linear and positive."""
    weakest = from_bits(reduce(minimum, map(to_bits, sinrs)))
    scale, each = reciprocal(beta) * math.log2(math.e), 1 / len(sinrs)
    excess = log2(_total([exp2((weakest - sinr) * scale) for sinr in sinrs]) * each) * -math.log(2)
    # Where the SINRs are close beside β, that logarithm is mostly rounding, and the result is their mean.
    return where(excess < 0.001, _total(sinrs) * each, weakest + excess * beta)


def chase_combining(direction: Direction, frame: Frame) -> Combine:
    """The SINRs add up. A grant that is smaller than the block's first adds less."""
    k, symbols = direction.k, frame.pattern.symbols
    whole, part = k.number(symbols[0]), k.number(symbols[-1])

    def combine(block: Block, sinr: Value, prb_symbols: Value) -> tuple[Value, Format]:
        first = block.format.prbs * where(block.format.kind == 0, whole, part)
        added = sinr * to_float(prb_symbols) * reciprocal(to_float(maximum(first, 1)))
        return block.sinr + added, block.format

    return combine


class Decoder:
    """Antennas combine by maximum ratio. Each of two layers has half the power, and one antenna less."""

    def __init__(
        self, direction: Direction, frame: Frame, blocks: Blocks, connection: Connection, combine: Combine
    ) -> None:
        self._k, self._phy, self._n_prb = direction.k, direction.config.phy, frame.n_prb
        self._blocks, self._connection, self._combine = blocks, connection, combine

    def _layer_gains(self, antennas: list[Value], format: Format) -> list[Value]:
        total = _total(antennas)
        if self._phy.layers == 1:
            return [total]
        # With two antennas, the layers share the channel's determinant, and so fade together.
        rests = [antennas[1:], antennas[:-1]] if len(antennas) > 2 else [antennas[1:]]
        return [where(format.two_layers, _total(rest) * 0.5, total) for rest in rests]

    def receive(
        self, slot: Slot, block: Block, prbs: Value, interference: list[Value] | None, draw: Value
    ) -> tuple[Block, Value]:
        """The block after one more try in so many PRBs, and whether it decoded.

        Args:
            interference: Over the noise, at each of the grant's points.
            draw: Random bits. The lowest eight place the grant in the fading, since grants hop.
        """
        connection, curve = self._connection, self._blocks[block.format]
        if connection.fading is None:
            flat = [self._k.lift(1.0, float)] * self._phy.rx_antennas
            points = [self._layer_gains(flat, block.format)[:1]] * (len(GRANT_POINTS) if interference else 1)
        else:
            first_prb = ((draw & 255) * (self._n_prb + 1 - prbs)) >> 8
            faded = connection.fading.gains(slot.start_us, connection.in_sight, first_prb, prbs)
            points = [self._layer_gains(antennas, block.format) for antennas in faded]
        snr = connection.snr * connection.share(prbs)
        snrs = (
            [snr * reciprocal(ratio + 1.0) for ratio in interference] if interference else [snr] * len(points)
        )
        sinrs = [snr * gain for snr, layers in zip(snrs, points, strict=True) for gain in layers]
        sinr = effective_sinr(sinrs, curve.beta) if len(sinrs) > 1 else sinrs[0]

        sinr, format = self._combine(block, sinr, prbs * slot.symbols)
        curve = curve if format is block.format else self._blocks[format]
        sinr_db = log2(maximum(sinr, 1e-12), coarse=True) * DB_PER_OCTAVE
        odds_against = exp2((curve.midpoint_db - sinr_db) * curve.slope_per_db)
        decoded = to_float(shift_right(draw, 8)) * 2.0**-24 * (odds_against + 1.0) < 1.0
        return block._replace(tries=block.tries + 1, sinr=sinr), decoded
