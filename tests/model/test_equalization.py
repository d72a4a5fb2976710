"""Equalization: its effect on accuracy, and the tensors to which it must not apply."""

from dataclasses import replace

import numpy as np
import pytest

from support.all_operators import make_all_operators_network
from support.networks import assemble_network, compute_sqnr_db, make_conv_layer, make_normal_array
from systolix_model import analysis, bounds, golden, reference
from systolix_model.formats import Format, Overflow, Rounding
from systolix_model.graph.model import Model
from systolix_model.graph.network import Network, NetworkInput
from systolix_model.ops import (
    IDENTITY,
    RELU,
    AveragePool,
    Clip,
    Concat,
    DepthToSpace,
    Gate,
    Leaky,
    MaxPool,
    Rearrange,
    Reciprocal,
    Select,
)
from systolix_model.ops.precision import NARROW
from systolix_model.ops.window import Window
from systolix_model.quantizer import Quantizer, quantize
from systolix_model.recipe import LayerRecipe, Recipe
from systolix_model.support.errors import SystolixError

SHAPE = (3, 6, 6)
DATA, TEST_DATA = make_normal_array(48, *SHAPE, seed=1), make_normal_array(48, *SHAPE, seed=2)
CHANNEL_SCALES = np.geomspace(0.02, 8, 8, dtype=np.float32)
"""The scales of the hidden channels. The next layer undoes them, so all are equally important."""
Q = Format.parse


def make_uneven_conv(activation=IDENTITY, name="a", seed=3, **options):
    weights = make_normal_array(8, 3, 1, 1, seed=seed) * CHANNEL_SCALES[:, None, None, None] / 2
    return make_conv_layer(weights, CHANNEL_SCALES / 4, name=name, activation=activation, **options)


def make_head(source, channel_scales=CHANNEL_SCALES):
    weights = (
        make_normal_array(4, len(channel_scales), 3, 3, seed=4) / channel_scales[:, None, None]
    )
    window = replace(Window.from_kernel((3, 3)), pad_before=(1, 1), pad_after=(1, 1))
    return replace(make_conv_layer(weights, np.zeros(4), name="head", input=source), window=window)


def make_pool(kind, source="a", name="b", kernel_size=2, **options):
    return kind(
        name=name, input=source, window=Window.from_kernel((kernel_size, kernel_size)), **options
    )


def make_gated_layers():
    squeeze = make_conv_layer(
        make_normal_array(8, 8, 1, 1) / CHANNEL_SCALES[:, None, None], name="g", input="mean"
    )
    mean, gate = (
        make_pool(AveragePool, name="mean", kernel_size=6),
        replace(squeeze, activation="sigmoid"),
    )
    return [
        make_uneven_conv("silu"),
        mean,
        gate,
        Gate(name="b", input="a", gate="g"),
        make_head("b"),
    ]


def make_concat_layers():
    tiny = replace(
        make_uneven_conv(name="b", seed=5),
        weights=make_uneven_conv(seed=5).weights / 50,
        bias=CHANNEL_SCALES / 99,
    )
    reversed_channels = Select(name="s", input="j", channels=tuple(range(15, -1, -1)))
    channel_scales = np.concatenate([CHANNEL_SCALES, CHANNEL_SCALES / 50])[::-1]
    return [
        make_uneven_conv(RELU),
        tiny,
        Concat(name="j", inputs=("a", "b")),
        reversed_channels,
        make_head("s", channel_scales),
    ]


ACTIVATIONS = [
    IDENTITY,
    RELU,
    Clip(0.0, 6.0),
    Clip(-1.0, 1.0),
    Leaky((0.125,)),
    "silu",
    "hardswish",
]
LAYERS = {
    **{
        str(activation): [make_uneven_conv(activation), make_head("a")]
        for activation in ACTIVATIONS
    },
    "depthwise": [
        make_uneven_conv(RELU),
        make_conv_layer(
            make_normal_array(8, 1, 3, 3), CHANNEL_SCALES, name="b", input="a", groups=8
        ),
        make_head("b"),
    ],
    "residual": [
        make_uneven_conv(RELU),
        make_uneven_conv(name="b", seed=5, residual="a"),
        make_head("b"),
    ],
    "max pool": [make_uneven_conv(), make_pool(MaxPool), make_head("b")],
    "average pool": [make_uneven_conv(), make_pool(AveragePool, activation=RELU), make_head("b")],
    "gate": make_gated_layers(),
    "concat": make_concat_layers(),
}


def assert_fits_8_bit_core(fixed):
    for name, params in fixed.channel_params.items():
        params.check_limits(fixed.types.get_channel_count(name), NARROW)
    for layer in fixed.core_layers:
        layer.stage.check_limits(fixed.types.get_channel_count(layer.layer.name), NARROW)
        assert bounds.accumulator_bits(fixed, layer) <= 32
        factors = getattr(layer, "residual_weights", None)
        assert factors is None or np.abs(factors).max() < 2**15


@pytest.mark.parametrize("topology", LAYERS)
def test_equalization_improves_uneven_channels(topology):
    network = assemble_network(SHAPE, *LAYERS[topology])
    baseline, fixed = (quantize(network, DATA, adjust=is_enabled) for is_enabled in (False, True))
    assert compute_sqnr_db(fixed, TEST_DATA) > max(compute_sqnr_db(baseline, TEST_DATA) + 6, 28)
    assert not baseline.channel_params
    assert "a" in fixed.channel_params
    assert fixed.channel_params.keys().isdisjoint({"input", "head"})
    assert_fits_8_bit_core(fixed)


def test_compare_attributes_error_in_scaled_layers():
    network = assemble_network(SHAPE, *make_gated_layers())
    fixed = quantize(network, DATA, adjust=True)
    assert fixed.channel_params.keys() == {"a", "mean", "g", "b"}
    assert fixed.layers[1].reciprocals == {36: Reciprocal(1, 6)}
    for layer in analysis.compare_with_float(Model(network=network), fixed, TEST_DATA).layers:
        assert layer.is_scaled == (layer.name != "head")
        for error in vars(layer.own).values():
            assert error.sqnr_db > 22, layer.name


def test_large_offset_gets_out_of_range_zero_point():
    first = make_conv_layer(make_normal_array(8, 3, 1, 1), np.full(8, 40.0), name="a")
    weights = make_normal_array(4, 8, 1, 1)
    network = assemble_network(
        SHAPE, first, make_conv_layer(weights, -40 * weights.sum((1, 2, 3)), name="b", input="a")
    )
    fixed = quantize(network, DATA, adjust=True)
    assert (
        compute_sqnr_db(fixed, TEST_DATA)
        > 30
        > compute_sqnr_db(quantize(network, DATA), TEST_DATA) + 6
    )
    assert fixed.get_zero_points("a").max() < fixed.formats["a"].quant_min


@pytest.mark.parametrize("clip", [Clip(0.0, 6.0), Clip(-1.0, 2.5), Clip(-0.3, 0.0)])
def test_scaled_output_stays_within_clip_bounds(clip):
    fixed = quantize(
        assemble_network(SHAPE, make_uneven_conv(clip), make_head("a")), DATA, adjust=True
    )
    values = golden.dequantize_tensor(fixed, "a", golden.run(fixed, 99 * TEST_DATA)["a"])
    assert "a" in fixed.channel_params
    assert [values.min(), values.max()] == pytest.approx([clip.low, clip.high], abs=0.02)
    assert clip.low - 1e-6 <= values.min() <= values.max() <= clip.high + 1e-6


def test_channel_inactive_in_calibration_gets_usable_range():
    first = make_conv_layer(
        np.eye(3).reshape(3, 3, 1, 1) * [[[[1]]], [[[0.01]]], [[[1]]]], name="a", activation=RELU
    )
    network = assemble_network(SHAPE, first, make_head("a", np.array([1, 0.01, 1])))
    inactive_data = DATA.copy()
    inactive_data[:, 2] = -np.abs(inactive_data[:, 2])
    fixed = quantize(network, inactive_data, adjust=True)
    assert "a" in fixed.channel_params
    assert compute_sqnr_db(fixed, TEST_DATA / 2) > 20


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(plain=True),
        Recipe(overflow=Overflow.WRAP),
        Recipe(layers={"a": LayerRecipe(output=Q("Q5.3"))}),
        Recipe(layers={"a": LayerRecipe(weights=Q("Q4.4"))}),
        Recipe(layers={"head": LayerRecipe(weights=Q("Q8.0"))}),
    ],
)
def test_plain_wrapping_or_pinned_recipe_disables_equalization(recipe):
    assert not quantize(
        assemble_network(SHAPE, make_uneven_conv(), make_head("a")), DATA, recipe, adjust=True
    ).channel_params


@pytest.mark.parametrize(
    "layers",
    [
        [make_pool(AveragePool)],
        [make_pool(MaxPool)],
        [make_pool(AveragePool, activation="tanh"), make_head("b")],
        [make_pool(MaxPool, activation=Clip(0.0, 1.0)), make_head("b")],
        [Rearrange(name="b", input="a", axes=(0, 2, 1), shape=(8, 6, 6)), make_head("b")],
        [DepthToSpace(name="b", input="a", factors=(2, 2)), make_head("b", CHANNEL_SCALES[:2])],
    ],
)
def test_tensor_is_unscaled_if_consumer_cannot_undo_scales(layers):
    leading_layers = [make_uneven_conv(name="first"), replace(make_head("first"), name="mixed")]
    a = make_conv_layer(
        make_normal_array(8, 4, 1, 1) * CHANNEL_SCALES[:, None, None, None] / 9,
        name="a",
        input="mixed",
    )
    fixed = quantize(assemble_network(SHAPE, *leading_layers, a, *layers), DATA, adjust=True)
    assert "first" in fixed.channel_params
    assert "a" not in fixed.channel_params


def test_output_with_consumer_is_unscaled():
    layers = (make_uneven_conv(name="first"), make_uneven_conv(residual="first"), make_head("a"))
    network = Network(
        name="net", inputs=(NetworkInput(shape=SHAPE),), layers=layers, outputs=("a", "head")
    )
    assert "a" not in quantize(network, DATA, adjust=True).channel_params


def test_exact_network_is_not_equalized():
    random = np.random.default_rng(0)
    first = make_conv_layer(random.integers(-2, 3, (8, 3, 1, 1)), np.zeros(8), name="a")
    second = make_conv_layer(random.integers(-2, 3, (4, 8, 1, 1)), np.zeros(4), name="b", input="a")
    network, x = assemble_network(SHAPE, first, second), random.integers(-9, 10, (24, *SHAPE))
    fixed = quantize(network, x, adjust=True)
    assert not fixed.channel_params
    assert (golden.predict(fixed, x)["b"] == reference.run(network, x)["b"]).all()


def test_refitting_reduces_test_error():
    """Floor rounding leaves a bias, which only a run of the quantized layers reveals."""
    network = assemble_network(SHAPE, make_uneven_conv(), make_head("a"))
    recipe = Recipe(layers={"a": LayerRecipe(output_bits=5, rounding=Rounding.FLOOR)})
    quantizer = Quantizer(network, DATA, adjust=True)
    baseline, refitted = (
        quantizer.quantize_network(recipe, refit=is_enabled) for is_enabled in (False, True)
    )
    assert compute_sqnr_db(refitted, TEST_DATA) > compute_sqnr_db(baseline, TEST_DATA) + 2


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_adjust_does_not_degrade_all_operators_network(bits):
    network, x, test_data = (
        make_all_operators_network(),
        make_normal_array(64, 3, 4, 4),
        make_normal_array(64, 3, 4, 4, seed=1),
    )
    baseline, fixed = (
        quantize(network, x, Recipe(bits=bits), adjust=is_enabled) for is_enabled in (False, True)
    )
    assert compute_sqnr_db(fixed, test_data) > compute_sqnr_db(baseline, test_data) - 0.5
    if bits <= 8:
        assert_fits_8_bit_core(fixed)


def test_wide_pooled_vector_fits_8_bit_core():
    recipe = Recipe(layers={"mean": LayerRecipe(output_bits=16)}, accumulator_bits=32)
    fixed = quantize(assemble_network(SHAPE, *make_gated_layers()), DATA, recipe, adjust=True)
    assert compute_sqnr_db(fixed, TEST_DATA) > 28
    assert_fits_8_bit_core(fixed)


@pytest.mark.parametrize("options", [{"adjust": True}, {}, {"plain": True}])
def test_explicit_inverse_scale_preserves_trained_quantization(options):
    step, layer_recipe = 0.3, LayerRecipe(output=Q("UQ3"), inverse_scale=1 / 0.3)
    first = make_conv_layer(make_normal_array(8, 3, 1, 1), name="a", activation=Clip(0.0, 5 * step))
    network = assemble_network(SHAPE, first, make_pool(MaxPool), make_head("b", np.ones(8)))
    recipe = Recipe(bits=14, layers={"a": layer_recipe}, plain="plain" in options)
    fixed = quantize(network, DATA, recipe, adjust="adjust" in options)
    quantized_tensors, exact = golden.run(fixed, DATA), reference.run(network, DATA)
    assert (quantized_tensors["b"] != np.rint(exact["b"] / step)).mean() < 0.01
    assert quantized_tensors["b"].max() == 5
    expected = network.layers[-1].run_float(network.shapes, {"b": quantized_tensors["b"] * step})
    np.testing.assert_allclose(
        golden.dequantize_tensor(fixed, "head", quantized_tensors["head"]), expected, atol=0.2
    )


def test_quantize_rejects_inverse_scale_consumer_cannot_undo():
    network = assemble_network(
        SHAPE, make_uneven_conv(RELU), make_pool(AveragePool, activation="tanh")
    )
    with pytest.raises(SystolixError, match="layer 'b': it cannot undo the gain"):
        quantize(
            network, DATA, Recipe(layers={"a": LayerRecipe(output=Q("UQ3"), inverse_scale=3.0)})
        )
    with pytest.raises(SystolixError, match="needs a pinned output"):
        LayerRecipe(inverse_scale=3.0)


def test_single_calibration_sample_logs_warning(caplog):
    net = make_all_operators_network()
    x = np.ones((2, *net.sole_input.shape))
    quantize(net, x, adjust=True)
    assert not caplog.text
    quantize(net, x[:1], adjust=True)
    assert "One sample is too few" in caplog.text
