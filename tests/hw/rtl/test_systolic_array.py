import numpy as np
import pytest

from support.components import draw_with_extremes, pack_words, simulate_pipeline
from systolix_hw.rtl.systolic_array import SystolicArray
from systolix_hw.spec.config import CoreConfig
from systolix_hw.spec.timing import get_array_latency

ROWS, COLUMNS = 6, 5
CORES = [
    CoreConfig(
        rows=ROWS,
        columns=COLUMNS,
        cell=cell,
        filtering=filtering,
        activation_bits=activation_bits,
        weight_bits=weight_bits,
        accumulator_bits=48,
    )
    for cell, filtering, activation_bits, weight_bits in [
        ("paired", True, 8, 8),
        ("paired", False, 3, 7),
        ("paired", False, 16, 16),
        ("plain", True, 13, 13),
        ("plain", False, 8, 8),
    ]
]


def simulate_passes(core, pixels, weights, depthwise):
    """Return dot products `[pass, pixel, column]` of back-to-back passes of `ROWS` pixels."""
    size, array = core.array, SystolicArray(core.array, core.activation_bits + 1)
    rows, pixel_rows = weights.reshape(-1, COLUMNS), pixels.reshape(-1, ROWS)
    is_depthwise, idle_cycles = np.repeat(depthwise, ROWS).astype(int), [0] * (ROWS + 1)
    inputs = [
        (array.weights.row, [1 << n % ROWS for n in range(len(rows))] + idle_cycles),
        (array.weights.words, [pack_words(row, size.weight_bits) for row in rows] + idle_cycles),
        (
            array.activations.swap,
            [n > 0 and n % ROWS == 0 for n in range(len(rows) + 1)] + idle_cycles[1:],
        ),
        (
            array.activations.words,
            idle_cycles + [pack_words(pixel, size.activation_bits) for pixel in pixel_rows],
        ),
        (array.activations.dense, idle_cycles + (1 - is_depthwise).tolist()),
        (array.activations.depthwise, idle_cycles + is_depthwise.tolist()),
    ]
    outputs = simulate_pipeline(array, inputs, array.dot_products.column, get_array_latency(size))
    return np.reshape(outputs[len(idle_cycles) :], (-1, ROWS, COLUMNS))


def compute_dense_dot_products(size, pixels, weights):
    """With paired cells, the result includes the products of each cell's two weights."""
    return pixels @ weights + size.paired * (weights[::2] * weights[1::2]).sum(axis=0)


def make_operands(size, passes):
    """Draw operands over the array's full range. The first pass has only the most negative."""
    rng, max_activation, max_weight = (
        np.random.default_rng(0),
        size.max_activation,
        size.max_weight,
    )
    pixels = draw_with_extremes(rng, -max_activation, max_activation, (passes, ROWS, ROWS))
    weights = draw_with_extremes(rng, -max_weight, max_weight, (passes, ROWS, COLUMNS))
    pixels[0], weights[0] = -max_activation, -max_weight
    return pixels, weights


@pytest.mark.parametrize("core", CORES)
def test_array_runs_dense_passes_back_to_back(core):
    pixels, weights = make_operands(core.array, 4)
    expected = [
        compute_dense_dot_products(core.array, *pair) for pair in zip(pixels, weights, strict=True)
    ]
    np.testing.assert_array_equal(simulate_passes(core, pixels, weights, [False] * 4), expected)


@pytest.mark.parametrize("core", CORES)
def test_array_interleaves_depthwise_and_dense_passes(core):
    size, rng = core.array, np.random.default_rng(1)
    taps_of_pass = [None, size.taps, 1, 2, None, 2]
    pixels, weights = make_operands(size, len(taps_of_pass))
    value_count = 1 << core.activation_bits
    for index, taps in enumerate(taps_of_pass):
        if taps:
            pixels[index] = draw_with_extremes(
                rng, -value_count // 2, value_count - 1, (ROWS, ROWS)
            )
            unused = np.ones(ROWS, bool)
            unused[ROWS - taps * size.cell_rows :: size.cell_rows] = False
            weights[index, unused] = 0

    passes = simulate_passes(core, pixels, weights, [bool(taps) for taps in taps_of_pass])
    for taps, dot_products, x, w in zip(taps_of_pass, passes, pixels, weights, strict=True):
        if taps:
            kernel = w[ROWS - taps * size.cell_rows :: size.cell_rows]
            expected = [np.correlate(x[:, n], kernel[:, n]) for n in range(COLUMNS)]
            np.testing.assert_array_equal(dot_products[taps - 1 :].T, expected)
        else:
            np.testing.assert_array_equal(dot_products, compute_dense_dot_products(size, x, w))
