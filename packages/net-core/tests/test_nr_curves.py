import dataclasses
import decimal
import math

import numpy as np
import pytest

from net_core._standards.blocks import code_blocks
from net_core._standards.curves import ErrorCurves, default_curves
from net_core._standards.mcs import MCS_TABLES

FIELDS = {
    "code_block_bits": (100, 400),
    "midpoint_db": ((1.0, 0.0), (5.0, 4.5)),
    "slope_per_db": ((2.0, 4.0), (1.5, 3.0)),
}
CURVES = ErrorCurves(**FIELDS)
SINR_DB = np.arange(-6, 14, 0.5)


def error_rate(sinr_db, midpoint_db, slope_per_db):
    return 1 / (1 + 2 ** (slope_per_db * (sinr_db - midpoint_db)))


def tenth_db(midpoint_db, slope_per_db):
    return np.asarray(midpoint_db) + math.log2(9) / np.asarray(slope_per_db)


def samples():
    return error_rate(
        SINR_DB, np.array(CURVES.midpoint_db)[..., None], np.array(CURVES.slope_per_db)[..., None]
    )


@pytest.mark.parametrize("table", [1, 2])
def test_defaults_cover_every_scheme_and_code_block(table):
    curves = default_curves(table)
    assert len(curves.midpoint_db) == len(MCS_TABLES[table])
    assert (curves.code_block_bits[0], curves.code_block_bits[-1]) == (24, 8448)


@pytest.mark.parametrize("table", [1, 2])
def test_higher_schemes_and_shorter_blocks_need_more_sinr(table):
    curves = default_curves(table)
    needed_db = tenth_db(curves.midpoint_db, curves.slope_per_db)
    assert np.diff(needed_db, axis=0).min() > 0.1
    assert np.diff(curves.midpoint_db, axis=0).min() > 0.1
    assert np.diff(needed_db, axis=1).max() < 0
    assert np.diff(curves.slope_per_db, axis=1).min() > 0


@pytest.mark.parametrize("table", [1, 2])
@pytest.mark.parametrize("bits", [24, 777, 3824, 3840, 8424, 8456, 100_000])
def test_whole_blocks_keep_the_order_of_the_schemes(table, bits):
    curves = default_curves(table)
    blocks = [curves.block_curve(index, bits, mcs.code_rate) for index, mcs in enumerate(MCS_TABLES[table])]
    assert np.diff([tenth_db(*block) for block in blocks]).min() > 0


@pytest.mark.parametrize("table", [1, 2])
def test_defaults_never_beat_shannon(table):
    limit_db = [10 * math.log10(2 ** (order * rate) - 1) for order, rate in MCS_TABLES[table]]
    assert np.all(np.min(default_curves(table).midpoint_db, axis=1) > limit_db)


@pytest.mark.parametrize(
    ("table", "mcs_index", "bits", "expected"),
    [
        (1, 0, 304, (-6.503, 6.230182034597683)),
        (1, 10, 4096, (3.199, 18.62353754148589)),
        (1, 19, 21504, (10.53007122700513, 22.643808761112805)),
        (2, 27, 295176, (25.180824776712313, 17.896028866298273)),
    ],
)
def test_results_are_pinned_to_the_bit(table, mcs_index, bits, expected):
    # A change here changes every simulation's results.
    code_rate = MCS_TABLES[table][mcs_index].code_rate
    assert default_curves(table).block_curve(mcs_index, bits, code_rate) == expected


def test_an_unknown_table_is_refused():
    with pytest.raises(ValueError, match=r"mcs_table must be one of \[1, 2\]"):
        default_curves(3)


def test_sizes_include_the_crc_and_are_clamped_outside_the_grid():
    assert CURVES.block_curve(1, 0, 0.5) == CURVES.block_curve(1, 100 - 16, 0.5) == (5.0, 1.5)
    assert CURVES.block_curve(1, 8000, 0.5) == CURVES.block_curve(1, 400 - 16, 0.5) == (4.5, 3.0)


def test_points_are_interpolated_in_log_size():
    midpoint_db, slope_per_db = CURVES.block_curve(0, 200 - 16, 0.5)
    assert midpoint_db == pytest.approx(0.5)
    assert tenth_db(midpoint_db, slope_per_db) == pytest.approx((tenth_db(1, 2) + tenth_db(0, 4)) / 2)


@pytest.mark.parametrize(("bits", "code_rate"), [(3840, 0.2), (20_000, 0.5), (300_000, 0.9)])
def test_a_block_fails_when_any_code_block_does(bits, code_rate):
    count, _ = code_blocks(bits, code_rate)
    assert count > 1
    block = CURVES.block_curve(1, bits, code_rate)
    each = error_rate(np.array([block[0], tenth_db(*block)]), 4.5, 3.0)
    assert 1 - (1 - each) ** count == pytest.approx([0.5, 0.1])


@pytest.mark.parametrize("mcs_index", [-1, 2])
def test_a_missing_scheme_is_refused(mcs_index):
    with pytest.raises(ValueError, match="mcs_index must be from 0 to 1"):
        CURVES.block_curve(mcs_index, 100, 0.5)


@pytest.mark.parametrize("convert", [np.array, lambda value: np.array(value).tolist()])
def test_lists_and_arrays_become_plain_frozen_tuples(convert):
    curves = ErrorCurves(**{name: convert(value) for name, value in FIELDS.items()})
    assert repr(curves) == repr(CURVES)
    assert hash(curves) == hash(CURVES)
    with pytest.raises(dataclasses.FrozenInstanceError):
        curves.code_block_bits = (1, 2)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("code_block_bits", (), "code_block_bits must be one or more positive integers"),
        ("code_block_bits", 100, "code_block_bits must be"),
        ("code_block_bits", (100, 100), "code_block_bits .* strictly ascending"),
        ("code_block_bits", (0, 100), "code_block_bits .* positive"),
        ("code_block_bits", (100, 400.5), "code_block_bits .* integers"),
        ("midpoint_db", (), "midpoint_db must have one row for each MCS"),
        ("midpoint_db", (1.0, 0.0), r"midpoint_db\[0\] must have 2 values"),
        ("midpoint_db", ((1.0, 0.0), (5.0,)), r"midpoint_db\[1\] must have 2 values"),
        ("midpoint_db", ((1.0, math.nan), (5.0, 4.5)), r"midpoint_db\[0\]\[1\] must be a finite number"),
        ("midpoint_db", ((1.0, 0.0), ("5", 4.5)), r"midpoint_db\[1\]\[0\] must be a finite number"),
        ("slope_per_db", ((2.0, 4.0), (1.5, 0.0)), r"slope_per_db\[1\]\[1\] must be .* above 0"),
        ("slope_per_db", ((2.0, 4.0),), "slope_per_db must have 2 rows"),
    ],
)
def test_bad_curves_are_named(field, value, message):
    with pytest.raises(ValueError, match=message):
        ErrorCurves(**{**FIELDS, field: value})


def test_exact_samples_give_their_logistic_back():
    fitted = ErrorCurves.from_samples(SINR_DB, (100, 400), samples())
    np.testing.assert_allclose(fitted.midpoint_db, CURVES.midpoint_db, atol=1e-9)
    np.testing.assert_allclose(fitted.slope_per_db, CURVES.slope_per_db, atol=1e-9)


def test_counted_samples_give_nearly_the_same_points():
    counted = np.random.default_rng(0).binomial(1000, samples()) / 1000
    fitted = ErrorCurves.from_samples(SINR_DB, (100, 400), counted)
    np.testing.assert_allclose(fitted.midpoint_db, CURVES.midpoint_db, atol=0.15)
    np.testing.assert_allclose(
        tenth_db(fitted.midpoint_db, fitted.slope_per_db),
        tenth_db(CURVES.midpoint_db, CURVES.slope_per_db),
        atol=0.25,
    )


@pytest.mark.parametrize(
    ("curve", "midpoint_db"), [([1, 1, 0, 0], 1.5), ([1, 0.4, 0.6, 0], 1.0), ([1, 0.5, 0.1, 0.1], 1.0)]
)
def test_steps_bumps_and_plateaus_are_fitted(curve, midpoint_db):
    fitted = ErrorCurves.from_samples([0, 1, 2, 3], [100], [[curve]])
    assert fitted.midpoint_db[0][0] == pytest.approx(midpoint_db)
    assert midpoint_db < tenth_db(fitted.midpoint_db, fitted.slope_per_db).item() < 3


def test_the_callers_decimal_precision_does_not_matter():
    with decimal.localcontext(prec=2):
        fitted = ErrorCurves.from_samples([0, 1], [100], [[[0.9375, 0.0625]]])
    assert fitted.slope_per_db[0][0] == pytest.approx(2 * math.log2(15), abs=1e-12)


@pytest.mark.parametrize(
    ("sinr_db", "rates", "message"),
    [
        ([1, 0], [[[1, 0]]], "sinr_db must be two or more strictly ascending"),
        ([0, math.inf], [[[1, 0]]], "sinr_db must hold finite numbers"),
        ([0, 1], [[1, 0]], r"error_rate must have shape \[mcs, 1, 2\]"),
        ([0, 1], [[[1, 0]], [[1]]], "error_rate must be a rectangular array"),
        ([0, 1], [[[100, 0]]], "error_rate must be from 0 to 1"),
        ([0, 1], [[[1, math.nan]]], "error_rate must hold finite numbers"),
        ([0, 1], [[[1, 0]], [[1, 0.2]]], r"error_rate\[1\]\[0\] must .* end at or below 0.1"),
        ([0, 1], [[[0.3, 0]]], r"error_rate\[0\]\[0\] must start above 0.5"),
    ],
)
def test_bad_samples_are_named(sinr_db, rates, message):
    with pytest.raises(ValueError, match=message):
        ErrorCurves.from_samples(sinr_db, [100], rates)
