"""The error bounds that docs/arithmetic.md states for activations."""

import numpy as np
import pytest

from support.all_operators import SWISH
from support.networks import assemble_network, compute_sqnr_db, make_conv_layer, make_normal_array
from systolix_model import golden, ops
from systolix_model.formats import Format, Rounding
from systolix_model.ops.activation import evaluate_activation
from systolix_model.ops.activation_functions import ACTIVATION_FUNCTIONS
from systolix_model.quantizer import quantize
from systolix_model.recipe import LayerRecipe, Recipe
from systolix_model.support.errors import SystolixError


def measure_errors(activation, span, bits, output_bits, rounding=Rounding.AROUND):
    """Return the errors and the exact outputs, both in output LSBs, for sums within ±`span`."""
    sums = np.random.default_rng(0).uniform(-span, span, (20_000, 1))
    network = assemble_network((1,), make_conv_layer([[1]], activation=activation))
    layer_recipes = {"conv": LayerRecipe(output_bits=output_bits)}
    recipe = Recipe(bits=bits, plain=True, rounding=rounding, layers=layer_recipes)
    stage = quantize(network, sums, recipe).layers[0].stage
    output_format = stage.format
    expected = np.clip(
        evaluate_activation(activation, sums) / output_format.scale,
        output_format.quant_min,
        output_format.quant_max,
    )
    return np.abs(
        stage.to_output_format(stage.requantize_sums(sums, np.array(0))) - expected
    ), expected


@pytest.mark.parametrize(
    ("bits", "output_bits", "max_error"),
    [(4, 4, 1), (8, 8, 1), (12, 12, 1), (16, 16, 4), (8, 16, 65)],
)
@pytest.mark.parametrize("function_name", ACTIVATION_FUNCTIONS)
def test_named_activation_meets_error_bound(function_name, bits, output_bits, max_error):
    for span, rounding in [
        (0.03, "around"),
        (0.7, "floor"),
        (5, "ceil"),
        (23, "trunc"),
        (128, "around"),
    ]:
        assert (
            measure_errors(function_name, span, bits, output_bits, Rounding(rounding))[0].max()
            <= max_error
        ), span


@pytest.mark.parametrize("slope", [0.01, 0.1, 1 / 3, -0.26, 0.99])
@pytest.mark.parametrize(("bits", "relative_error"), [(8, 2**-5), (16, 2**-15)])
def test_leaky_activation_meets_error_bound(slope, bits, relative_error):
    for rounding in (Rounding.AROUND, Rounding.FLOOR):
        error, expected = measure_errors(ops.Leaky((slope,)), 9, bits, bits, rounding)
        assert (error <= 1.5 + relative_error * np.abs(expected)).all()


@pytest.mark.parametrize(
    "formula", [SWISH, ops.Formula("mul", (ops.PRE_ACTIVATION, ops.PRE_ACTIVATION))]
)
def test_smooth_formula_meets_error_bound(formula):
    assert measure_errors(formula, 20, 8, 8)[0].max() <= 1


def test_formula_table_covers_only_function_domain():
    x = np.linspace(0.5, 9, 999)[:, None]
    network = assemble_network(
        (1,), make_conv_layer([[1]], activation=ops.Formula("log", (ops.PRE_ACTIVATION,)))
    )
    assert compute_sqnr_db(quantize(network, x, Recipe(bits=12)), x) > 55


@pytest.mark.parametrize("function_name", ["sigmoid", "tanh", "silu", "gelu"])
def test_table_preserves_16_bit_accuracy(function_name):
    x = make_normal_array(64, 8, 6, 6)
    network = assemble_network(
        (8, 6, 6), make_conv_layer(make_normal_array(8, 8, 3, 3) / 6, activation=function_name)
    )
    assert compute_sqnr_db(quantize(network, x, Recipe(bits=16)), x) > 75


def test_table_is_shared_across_output_formats():
    x = make_normal_array(64, 4, 3, 3)
    first = make_conv_layer(make_normal_array(4, 4, 1, 1), activation="silu")
    second = make_conv_layer(
        make_normal_array(4, 4, 1, 1) * 2, name="b", input="conv", activation="silu"
    )
    a, b = (
        layer.stage
        for layer in quantize(
            assemble_network((4, 3, 3), first, second), x, Recipe(plain=True)
        ).layers
    )
    assert a.format != b.format
    assert a.table.has_linear_term
    assert np.array_equal(a.table.entries, b.table.entries)


@pytest.mark.parametrize("function_name", ["selu", "silu"])
@pytest.mark.parametrize("output", ["Q6.2", "Q0.8"])
def test_table_resolves_pinned_output_without_data(function_name, output):
    x = np.arange(-4096, 4096)[:, None] / 256
    recipe = Recipe(
        input=Format.parse("Q8.8"), output=Format.parse(output), weights=Format.parse("Q2.0")
    )
    weights = np.ones((1, 64))  # The sums' worst-case magnitude is then 8,192.
    fixed = quantize(
        assemble_network((64,), make_conv_layer(weights, activation=function_name)), None, recipe
    )
    output_format = fixed.formats["conv"]
    expected = np.clip(
        evaluate_activation(function_name, x), output_format.min_value, output_format.max_value
    )
    y = golden.predict(fixed, np.pad(x, ((0, 0), (0, 63))))["conv"]
    assert np.abs(y - expected).max() <= output_format.scale


def test_small_slope_does_not_saturate_negative_sums():
    x = np.linspace(-100, 0.5, 999)[:, None]
    network = assemble_network((1,), make_conv_layer([[1]], activation=ops.Leaky((2**-10,))))
    assert compute_sqnr_db(quantize(network, x, Recipe(bits=16)), x) > 50


def test_quantize_rejects_slope_above_multiplier_limit():
    with pytest.raises(
        SystolixError, match="layer 'conv': a slope or multiplier of 40 exceeds the limit"
    ):
        quantize(
            assemble_network((1,), make_conv_layer([[1]], activation=ops.Leaky((40,)))),
            make_normal_array(9, 1),
        )
