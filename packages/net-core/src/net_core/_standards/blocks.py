"""Transport block sizes and their segmentation into code blocks.

The standard's code rates are multiples of 1/2048, so every product below is exact in a float.
"""

import math
from bisect import bisect_left

from net_core._standards.carrier import MAX_PRB
from net_core._standards.mcs import Mcs

# TS 38.214 Table 5.1.3.2-1.
# fmt: off
_SMALL_BLOCK_BITS = (
    24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128, 136, 144, 152, 160, 168, 176, 184, 192,
    208, 224, 240, 256, 272, 288, 304, 320, 336, 352, 368, 384, 408, 432, 456, 480, 504, 528, 552, 576,
    608, 640, 672, 704, 736, 768, 808, 848, 888, 928, 984, 1032, 1064, 1128, 1160, 1192, 1224, 1256, 1288,
    1320, 1352, 1416, 1480, 1544, 1608, 1672, 1736, 1800, 1864, 1928, 2024, 2088, 2152, 2216, 2280, 2408,
    2472, 2536, 2600, 2664, 2728, 2792, 2856, 2976, 3104, 3240, 3368, 3496, 3624, 3752, 3824,
)
# fmt: on
_MAX_SMALL_BLOCK_BITS = _SMALL_BLOCK_BITS[-1]
_CRC_BITS = 24
_SMALL_BLOCK_CRC_BITS = 16
_GRAPH_1_BITS = 8448  # Largest code block of each LDPC base graph.
_GRAPH_2_BITS = 3840
_MAX_RE_PER_PRB = 156


def block_bits(mcs: Mcs, n_prb: int, n_symbols: int, dmrs_re_per_prb: int, layers: int = 1) -> int:
    """Return the transport block size in bits, without its CRC (TS 38.214 clause 5.1.3.2).

    Left out: the scaling of paging and random-access blocks, and repetition. Add any
    configured overhead (xOverhead) to `dmrs_re_per_prb`.

    Args:
        mcs: Modulation and code rate.
        n_prb: Resource blocks granted. An empty grant carries 0 bits.
        n_symbols: OFDM symbols granted, including those with reference signals.
        dmrs_re_per_prb: Resource elements of one PRB, over all those symbols, that carry no data.
        layers: Spatial layers, up to four in one codeword.
    """
    _check_grant(n_prb, n_symbols)
    if not 0 <= dmrs_re_per_prb < 12 * n_symbols:
        raise ValueError(
            f"dmrs_re_per_prb must be from 0 to {12 * n_symbols - 1} with {n_symbols} symbols, "
            f"got {dmrs_re_per_prb}"
        )
    if n_prb == 0:
        return 0
    n_re = min(_MAX_RE_PER_PRB, 12 * n_symbols - dmrs_re_per_prb) * n_prb
    info_bits = n_re * layers * mcs.bits_per_symbol * mcs.code_rate

    if info_bits <= _MAX_SMALL_BLOCK_BITS:
        step = 1 << max(3, _floor_log2(info_bits) - 6)
        return _SMALL_BLOCK_BITS[bisect_left(_SMALL_BLOCK_BITS, step * math.floor(info_bits / step))]

    step = 1 << (_floor_log2(info_bits - _CRC_BITS) - 5)
    # The standard rounds ties up; round() would take them to even.
    with_crc = max(3840, step * math.floor((info_bits - _CRC_BITS) / step + 0.5)) + _CRC_BITS
    count = _count_code_blocks(with_crc, _GRAPH_2_BITS if mcs.code_rate <= 0.25 else _GRAPH_1_BITS)
    return 8 * count * _ceil_div(with_crc, 8 * count) - _CRC_BITS


def code_blocks(block_bits: int, code_rate: float) -> tuple[int, int]:
    """Return the number of code blocks and the bits in each (TS 38.212 clauses 5.2.2, 7.2.1 and 7.2.2).

    The bits include the CRCs but not the filler bits. The standard's block sizes divide evenly; for any
    other size the bits are rounded up.
    """
    if block_bits < 0:
        raise ValueError(f"block_bits must be 0 or more, got {block_bits}")
    if not 0 < code_rate < 1:
        raise ValueError(f"code_rate must be between 0 and 1, got {code_rate}")
    with_crc = block_bits + (_CRC_BITS if block_bits > _MAX_SMALL_BLOCK_BITS else _SMALL_BLOCK_CRC_BITS)
    count = _count_code_blocks(with_crc, _max_code_block_bits(block_bits, code_rate))
    return count, _ceil_div(with_crc, count) + (_CRC_BITS if count > 1 else 0)


def lena_block_bytes(mcs: Mcs, n_prb: int, n_symbols: int) -> int:
    """Return the transport block size in bytes as ns-3 5G-LENA computes it, which is not the 3GPP rule.

    Eleven of a PRB's twelve subcarriers carry data in every symbol, each code block gives up three bytes to
    a CRC, and the size is not quantised. A grant too small for its CRC carries 0 bytes.
    """
    _check_grant(n_prb, n_symbols)
    crc_bytes = _CRC_BITS // 8
    payload_bytes = math.floor(11 * n_prb * n_symbols * mcs.bits_per_symbol * mcs.code_rate / 8)
    if payload_bytes <= crc_bytes:
        return 0
    limit_bytes = _max_code_block_bits(8 * payload_bytes, mcs.code_rate) // 8
    return payload_bytes - crc_bytes * _ceil_div(payload_bytes - crc_bytes, limit_bytes)


def _check_grant(n_prb: int, n_symbols: int) -> None:
    if not 0 <= n_prb <= MAX_PRB:
        raise ValueError(f"n_prb must be from 0 to {MAX_PRB}, got {n_prb}")
    if not 1 <= n_symbols <= 14:
        raise ValueError(f"n_symbols must be from 1 to 14, got {n_symbols}")


def _max_code_block_bits(block_bits: int, code_rate: float) -> int:
    """Return the limit of the base graph that TS 38.212 clause 7.2.2 selects."""
    short = block_bits <= 292 or (block_bits <= _MAX_SMALL_BLOCK_BITS and code_rate <= 0.67)
    return _GRAPH_2_BITS if short or code_rate <= 0.25 else _GRAPH_1_BITS


def _count_code_blocks(bits_with_crc: int, limit_bits: int) -> int:
    # Once a block is split, each part needs room for a CRC of its own.
    return 1 if bits_with_crc <= limit_bits else _ceil_div(bits_with_crc, limit_bits - _CRC_BITS)


def _floor_log2(value: float) -> int:
    return math.frexp(value)[1] - 1


def _ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
