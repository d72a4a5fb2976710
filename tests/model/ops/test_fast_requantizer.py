"""`FastRequantizer` against the `OutputStage` that it replaces."""

import numpy as np
import pytest

from systolix_model import ops
from systolix_model.formats import Format, Rounding
from systolix_model.ops.common.fast_requantizer import make_fast_requantizer
from systolix_model.ops.common.ranges import SumRange
from systolix_model.ops.precision import MAX_MULTIPLIER_SHIFT, NARROW, WIDE

CHANNELS = 2
PRODUCTS = SumRange(np.array([-(1 << 19)], object), np.array([1 << 19], object))


def draw_signed(rng, bits, size=None):
    """Return integers of every magnitude that fits `bits`."""
    return rng.integers(-(1 << bits - 1), 1 << bits - 1, size) >> rng.integers(bits, size=size)


def make_random_stage(rng, limits):
    table = multipliers = None
    if rng.random() < 0.3:
        bits, has_linear_term = int(rng.choice([0, 3])), rng.random() < 0.5
        table = ops.ActivationTable(
            entries=draw_signed(rng, 16, 2048),
            interpolation_bits=bits,
            has_linear_term=has_linear_term,
        )
    if rng.random() < 0.7:
        shifts = rng.choice([0, 1, 9, 12, 13, 14, 15, 16, 17, MAX_MULTIPLIER_SHIFT], CHANNELS)
        multipliers = ops.ChannelMultipliers(
            mantissas=draw_signed(rng, limits.mantissa_bits, CHANNELS), shifts=shifts
        )
    return ops.OutputStage(
        format=Format(signed=rng.random() < 0.5, bits=8 if limits is NARROW else 16, frac=0),
        rounding=list(Rounding)[rng.integers(len(Rounding))],
        low=[None, 0, -90][rng.integers(3)],
        high=[None, None, 96][rng.integers(3)],
        intermediate_format=ops.IntermediateFormat(bits=limits.intermediate_bits, frac=0)
        if table or multipliers
        else None,
        table=table,
        multipliers=multipliers,
    )


def requantize_products(requantizer, products):
    quantized_values = np.empty(products.shape, np.int32)
    requantizer.requantize_chunk(
        (products * requantizer.scales).astype(requantizer.dtype), quantized_values
    )
    return quantized_values


@pytest.mark.parametrize("limits", [NARROW, WIDE], ids=["narrow", "wide"])
def test_fast_requantizer_matches_output_stage(limits):
    rng, dtypes = np.random.default_rng(0), set()
    for _ in range(1500):
        stage, fracs = make_random_stage(rng, limits), rng.integers(-4, 20, CHANNELS)
        bias, zero_points = draw_signed(rng, 32, CHANNELS), draw_signed(rng, 10, CHANNELS)
        requantizer = make_fast_requantizer(
            stage, (CHANNELS, 4), zero_points, fracs, PRODUCTS, bias
        )
        # Half of the products offset the bias, since most sums would otherwise saturate.
        products = draw_signed(rng, 20, (64, 4, CHANNELS))
        products[::2] = (products[::2] - bias).clip(-(1 << 19), 1 << 19)
        expected = stage.to_output_format(
            stage.requantize_sums(products + bias, fracs), zero_points
        )
        assert np.array_equal(requantize_products(requantizer, products), expected)
        dtypes.add(requantizer.dtype)
    assert dtypes == {np.float32, np.float64}


def test_fast_requantizer_keeps_float32_with_large_bias():
    stage = ops.OutputStage(format=Format(signed=False, bits=16, frac=0))
    fracs, bias = np.array([16, 0]), np.array([(1 << 29) + (1 << 15), 0])
    requantizer = make_fast_requantizer(
        stage, (CHANNELS,), np.zeros(CHANNELS, int), fracs, PRODUCTS, bias
    )
    assert requantizer.dtype is np.float32
    assert requantize_products(requantizer, np.array([[0, 0], [1, 1]])).tolist() == [
        [8192, 0],
        [8193, 1],
    ]


def test_fast_requantizer_declines_sums_beyond_float64():
    stage = ops.OutputStage(format=Format(signed=True, bits=16, frac=0))
    wide_range, zero = (
        SumRange(np.array([0], object), np.array([1 << 53], object)),
        np.zeros(1, int),
    )
    assert make_fast_requantizer(stage, (1,), zero, np.array([40]), wide_range, zero) is None
