import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from fxpmath import Fxp

from support import plain_integers
from support.networks import (
    assemble_network,
    make_conv_layer,
    make_normal_array,
    make_small_classifier,
)
from systolix_model import bounds, golden, reference
from systolix_model.formats import Format, Overflow, Rounding
from systolix_model.ops import IDENTITY, RELU, AveragePool, Clip, Dense, MaxPool
from systolix_model.ops.common import sliding
from systolix_model.ops.common.ranges import get_signed_width
from systolix_model.ops.window import Window
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError

ACTIVATIONS = (IDENTITY, RELU, Clip(0.0, 6.0), Clip(-0.3, 0.7), "sigmoid", "tanh")


def make_pinned_recipe(input, weights, output, **options):
    input, weights, output = map(Format.parse, (input, weights, output))
    return Recipe(input=input, weights=weights, output=output, **options)


def make_random_network(rng):
    """A convolution, a residual layer, a pool and a dense layer, with zero to three axes."""
    rank = rng.integers(4)

    def choose_option(options):
        return options[rng.integers(len(options))]

    def draw_sizes(low, high):
        return tuple(rng.integers(low, high + 1, rank).tolist())

    def draw_parameters(*shape):
        return rng.normal(size=shape) * 0.5, rng.normal(size=shape[0])

    groups, depth, multiplier = choose_option(
        [(1, 3, 4), (2, 2, 3), (3, 1, 2), (3, 1, 1), (8, 1, 1)]
    )
    kernels = groups * multiplier
    window = Window.from_options(
        draw_sizes(1, 3), draw_sizes(1, 3), draw_sizes(1, 2), draw_sizes(0, 2) + draw_sizes(2, 3)
    )
    shape = (groups * depth, *draw_sizes(3, 7 - rank))
    weights, bias = draw_parameters(kernels, depth, *window.kernel)
    layers = [
        make_conv_layer(
            weights, bias, window=window, groups=groups, activation=choose_option(ACTIVATIONS)
        )
    ]
    weights, bias = draw_parameters(kernels, kernels, *draw_sizes(1, 1))
    layers.append(make_conv_layer(weights / 4, bias, name="join", input="conv", residual="conv"))
    window = Window.from_options(
        draw_sizes(2, 3), draw_sizes(1, 2), pad=1, ceil_mode=choose_option([False, True])
    )
    pool = {
        "name": "pool",
        "input": "join",
        "window": window,
        "activation": choose_option(ACTIVATIONS),
    }
    layers.append(
        choose_option(
            [MaxPool(**pool), AveragePool(**pool, count_pad=choose_option([False, True]))]
        )
    )
    weights, bias = draw_parameters(3, np.prod(assemble_network(shape, *layers).shapes["pool"]))
    return assemble_network(
        shape, *layers, Dense(name="dense", input="pool", weights=weights, bias=bias)
    )


@pytest.mark.parametrize("seed", range(64))
def test_random_network_matches_integer_oracle(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 3 == 0:
        monkeypatch.setattr(sliding, "_CACHE_ELEMENTS", 1)
        monkeypatch.setattr(sliding, "_MIN_MATMUL_PIXELS", 3)
    network = make_random_network(rng)
    x = rng.normal(size=(2, *network.sole_input.shape))
    recipe = Recipe(
        bits=int(rng.choice([3, 8, 12, 16])),
        rounding=list(Rounding)[seed % 8],
        overflow=list(Overflow)[seed // 8 % 2],
    )
    fixed = quantize(network, x / 2, recipe)
    tensors = golden.run(fixed, x)
    for layer in fixed.layers:
        sums, expected_outputs = plain_integers.run_layer(fixed, layer, tensors)
        assert golden.sums(fixed, layer, tensors).tolist() == sums.tolist()
        assert tensors[layer.layer.name].tolist() == expected_outputs.tolist()
        assert get_signed_width(sums.min(), sums.max()) <= bounds.accumulator_bits(fixed, layer)


@pytest.mark.parametrize("overflow", Overflow)
@pytest.mark.parametrize("rounding", Rounding)
def test_conv_matches_fxpmath(rounding, overflow):
    modes = {"rounding": rounding.value, "overflow": overflow.value}
    x = Fxp(make_normal_array(1, 2, 5, 5).astype(float), dtype="fxp-s6/2")
    weights = Fxp(make_normal_array(3, 2, 3, 3).astype(float), dtype="fxp-s4/1")
    bias = Fxp([0.125, -1.5, 2.0], dtype="fxp-s12/3")
    network = assemble_network((2, 5, 5), make_conv_layer(weights.get_val(), bias.get_val()))
    recipe = make_pinned_recipe(
        x.dtype, weights.dtype, "fxp-s5/1", rounding=rounding, overflow=overflow
    )
    actual = golden.run_fxp(quantize(network, None, recipe), x)["conv"]
    assert actual.dtype == "fxp-s5/1"
    for kernel, y, z in np.ndindex(3, 3, 3):
        exact = (x[0, :, y : y + 3, z : z + 3] * weights[kernel]).sum() + bias[kernel]
        assert actual.val[0, kernel, y, z] == Fxp(exact, dtype="fxp-s5/1", **modes).val


def test_conv_is_cross_correlation():
    layer = make_conv_layer(
        [[[[1, 2, 0], [0, 0, 0], [0, 0, -3]]]], [10], window=Window.from_options((3, 3), pad=1)
    )
    fixed = quantize(assemble_network((1, 2, 3), layer), None, make_pinned_recipe("Q8", "Q8", "Q8"))
    expected = [[10 - 3 * 5, 10 - 3 * 6, 10], [10 + 2 * 1, 10 + 1 + 2 * 2, 10 + 2 + 2 * 3]]
    assert golden.run(fixed, [[[[1, 2, 3], [4, 5, 6]]]])["conv"][0, 0].tolist() == expected


@pytest.mark.parametrize(
    ("bits", "features", "bias"),
    [(8, 1023, 1), (8, 1025, 1), (8, 8, 2**24 + 1), (16, 4, 1), (16, 9, 2**60), (16, 2**23 + 2, 1)],
)
def test_minimum_operands_are_exact_at_dtype_limits(bits, features, bias):
    lowest = -(2 ** (bits - 1))
    row = np.full((1, features), lowest, np.float32)
    row[0, 0] += 1
    layer = Dense(name="dense", input="input", weights=row, bias=np.array([float(bias)]))
    recipe = make_pinned_recipe(
        f"Q{bits}", f"Q{bits}", "Q16", accumulator_bits=62, overflow=Overflow.WRAP
    )
    fixed = quantize(assemble_network((features,), layer), None, recipe)
    tensors = golden.run(fixed, row)
    exact = (features - 1) * lowest**2 + (lowest + 1) ** 2 + bias
    assert golden.sums(fixed, fixed.layers[0], tensors).item() == exact
    assert tensors["dense"].item() == plain_integers.apply_overflow(
        exact, Format.parse("Q16"), "wrap"
    )


@pytest.mark.parametrize("output", ["fxp-s8/300", "fxp-u16/17", "fxp-s8/-300"])
@pytest.mark.parametrize("overflow", Overflow)
def test_extreme_shifts_match_integer_oracle(output, overflow):
    recipe = make_pinned_recipe("Q8", "Q8", output, rounding=Rounding.FLOOR, overflow=overflow)
    fixed = quantize(assemble_network((1, 4), make_conv_layer([[[1]]])), None, recipe)
    tensors = golden.run(fixed, [[[-128, -1, 0, 1]]])
    _, expected_outputs = plain_integers.run_layer(fixed, fixed.layers[0], tensors)
    assert tensors["conv"].tolist() == expected_outputs.tolist()


def test_sum_range_is_tight():
    weights = make_normal_array(4, 5, 3, 3)
    fixed = quantize(
        assemble_network((5, 3, 3), make_conv_layer(weights, make_normal_array(4))),
        make_normal_array(8, 5, 3, 3),
    )
    (layer,) = fixed.layers
    proven = layer.get_sum_range(fixed.types)
    for sign, extremes in ((1, proven.high), (-1, proven.low)):
        worst = golden.run(fixed, sign * 1e9 * weights)
        assert golden.sums(fixed, layer, worst)[..., 0, 0].diagonal().tolist() == extremes.tolist()


def test_dequantized_sums_match_float():
    network, x = make_small_classifier(), make_normal_array(3, 4, 9, 9)
    fixed = quantize(network, x, Recipe(bits=16))
    tensors, float_tensors = golden.run(fixed, x), reference.run(network, x)
    for layer in (*fixed.layers[1:4], fixed.layers[5]):
        float_sums = golden.sums(fixed, layer, tensors) * 2.0 ** -golden.sum_fracs(fixed, layer)
        np.testing.assert_allclose(float_sums, float_tensors[layer.layer.name], atol=2e-3)


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("bits", [4, 8, 12, 16])
@pytest.mark.parametrize(("function", "index_error"), [("sigmoid", 2**-10), ("tanh", 2**-9)])
def test_activation_table_meets_error_bound(function, index_error, bits, rounding):
    x = np.arange(-(2**15), 2**15).reshape(1, 1, -1) / 2**11
    recipe = Recipe(bits=bits, input=Format.parse("fxp-s16/11"), rounding=rounding)
    fixed = quantize(
        assemble_network(x.shape[1:], make_conv_layer([[[1]]], activation=function)), None, recipe
    )
    expected = np.tanh(x) if function == "tanh" else 1 / (1 + np.exp(-x))
    error = np.abs(golden.predict(fixed, x)["conv"] - expected).max()
    step = fixed.formats["conv"].scale
    directed = rounding in (Rounding.TRUNC, Rounding.FLOOR, Rounding.CEIL)
    assert error <= (step if bits <= 8 else index_error * (1 + directed) + step / 2)


def test_activation_table_spans_only_sum_range():
    network = assemble_network((1, 1), make_conv_layer([[[1]]], activation="tanh"))
    fixed = quantize(network, None, Recipe(input=Format.parse("fxp-s8/8")))
    assert fixed.layers[0].stage.intermediate_format.frac == 11


def test_run_bounds_peak_memory_on_large_frame():
    x = make_normal_array(1, 3, 540, 960)
    network = assemble_network(
        x.shape[1:],
        make_conv_layer(make_normal_array(8, 3, 5, 5), window=Window.from_options((5, 5), pad=2)),
    )
    fixed = quantize(network, None, make_pinned_recipe("Q3.5", "Q3.5", "Q6.2"))
    tracemalloc.start()
    golden.run(fixed, x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (make_normal_array(1, 9, 9, 4), "takes a batch of shape Nx4x9x9, not 1x9x9x4"),
        (make_normal_array(4, 9, 9), "not 4x9x9"),
        (make_normal_array(1, 4, 9, 9) * np.nan, "NaN"),
        (make_normal_array(1, 4, 9, 9) * 1j, "real numbers"),
        (make_normal_array(0, 4, 9, 9), "no samples"),
    ],
)
def test_predict_rejects_invalid_input(x, message):
    with pytest.raises(SystolixError, match=message):
        golden.predict(quantize(make_small_classifier(), make_normal_array(1, 4, 9, 9)), x)


def test_fixed_network_rejects_out_of_range_weights():
    fixed = quantize(
        assemble_network((1, 1), make_conv_layer([[[1]]])),
        None,
        make_pinned_recipe("Q4", "Q4", "Q4"),
    )
    layer = replace(fixed.layers[0], weights=np.array([[[8]]]))
    with pytest.raises(
        SystolixError, match="layer 'conv': a weight is outside the range of fxp-s4/0"
    ):
        replace(fixed, layers=(layer,))


def test_golden_import_excludes_hdl_and_onnx():
    code = "import sys, systolix_model.golden, systolix_model.quantizer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"amaranth", "cocotb", "fxpmath", "onnx", "onnxruntime"} & set(loaded)
