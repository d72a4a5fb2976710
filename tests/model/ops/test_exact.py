"""Operators, output stages and per-channel quantization against the Python integer oracle."""

from dataclasses import replace

import numpy as np
import pytest

from support import plain_integers
from support.all_operators import make_all_operators_network, randomize_zero_points
from support.networks import assemble_network, make_conv_layer, make_normal_array
from systolix_model import bounds, golden, ops
from systolix_model.formats import Format, Overflow, Rounding
from systolix_model.ops.common.ranges import get_signed_width
from systolix_model.ops.precision import MAX_MULTIPLIER_SHIFT, NARROW, WIDE
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError

X = make_normal_array(2, 3, 4, 4)


def assert_matches_integer_oracle(fixed, x):
    tensors = golden.run(fixed, x)
    for layer in fixed.core_layers:
        sums, expected_outputs = plain_integers.run_layer(fixed, layer, tensors)
        assert golden.sums(fixed, layer, tensors).tolist() == sums.tolist()
        assert tensors[layer.layer.name].tolist() == expected_outputs.tolist()
        assert get_signed_width(sums.min(), sums.max()) <= bounds.accumulator_bits(fixed, layer)


def test_all_operators_network_covers_operators():
    used = {type(layer) for layer in make_all_operators_network().layers}
    defined = {
        layer_class
        for layer_class in ops.find_operator_classes()
        if issubclass(layer_class, ops.Layer)
    }
    assert defined - used == {ops.HostNode, ops.Rearrange}


@pytest.mark.parametrize("seed", range(8))
def test_operators_match_integer_oracle(seed):
    bits, overflow = [4, 8, 12, 16][seed % 4], list(Overflow)[seed // 4]
    recipe = Recipe(bits=bits, rounding=list(Rounding)[seed], overflow=overflow)
    fixed = quantize(make_all_operators_network(), X / 2, recipe)
    for layer in fixed.core_layers:
        layer.stage.check_limits(
            fixed.types.get_channel_count(layer.layer.name), NARROW if bits <= 8 else WIDE
        )
    assert_matches_integer_oracle(fixed, X)


@pytest.mark.parametrize("seed", range(4))
def test_zero_points_and_residual_weights_match_integer_oracle(seed):
    recipe = Recipe(bits=[8, 16][seed % 2], overflow=list(Overflow)[seed // 2])
    fixed = randomize_zero_points(
        quantize(make_all_operators_network(), X, recipe), np.random.default_rng(seed)
    )
    assert_matches_integer_oracle(fixed, X)


@pytest.mark.parametrize("seed", range(96))
def test_random_output_stage_matches_integer_oracle(seed):
    rng, limits, channels = np.random.default_rng(seed), (NARROW, WIDE)[seed % 2], 3

    def draw_signed(bits, size=None):
        """Return integers of every magnitude, with both extremes likely."""
        values = rng.integers(-(1 << bits), 1 << bits, size) >> rng.integers(bits, size=size)
        return np.clip(values, -(1 << bits - 1), (1 << bits - 1) - 1)

    table = multipliers = None
    if seed % 3:
        entries = draw_signed(16, 2048) + rng.choice([0, 1 << 15])
        bits = int(rng.choice(limits.interpolation_bits))
        table = ops.ActivationTable(
            entries=entries, interpolation_bits=bits, has_linear_term=rng.random() < 0.5
        )
    if seed % 5:
        multipliers = ops.ChannelMultipliers(
            mantissas=draw_signed(limits.mantissa_bits, channels),
            shifts=rng.choice([0, 1, 4, 9, 17, MAX_MULTIPLIER_SHIFT], channels),
            negative_only=table is None and rng.random() < 0.5,
        )
    stage = ops.OutputStage(
        format=Format(signed=seed % 7 > 1, bits=int(rng.choice([8, 16])), frac=0),
        rounding=list(Rounding)[seed // 2 % 8],
        overflow=list(Overflow)[seed // 16 % 2],
        low=[None, 0, -900][rng.integers(3)],
        high=[None, None, 5000][rng.integers(3)],
        intermediate_format=ops.IntermediateFormat(bits=limits.intermediate_bits, frac=2),
        table=table,
        multipliers=multipliers,
    )
    stage.check_limits(channels, limits)
    sums, zero_points = draw_signed(25, (60, channels)), draw_signed(8, channels)
    expected = [
        [
            plain_integers.requantize_sum(int(total), 4, stage, channel, int(zero_points[channel]))
            for channel, total in enumerate(row)
        ]
        for row in sums
    ]
    for dtype in (np.float32, np.int64):
        assert (
            stage.to_output_format(
                stage.requantize_sums(sums.astype(dtype), np.array(4)), zero_points
            ).tolist()
            == expected
        )


@pytest.mark.parametrize(
    ("factor", "half_pixel", "bits", "frac"),
    [(1, True, 8, 0), (2, True, 8, 2), (2, False, 8, 1), (3, True, 8, 7), (3, False, 16, 12)],
)
def test_resize_uses_minimum_exact_weight_frac(factor, half_pixel, bits, frac):
    layer = ops.BilinearResize(name="y", input="input", factors=(factor,), half_pixel=half_pixel)
    fixed = quantize(assemble_network((1, 9), layer), make_normal_array(4, 1, 9), Recipe(bits=bits))
    (interpolation,) = fixed.layers[0].compute_interpolations(fixed.types)
    assert fixed.layers[0].weight_fracs == (frac,)
    assert (interpolation.weights.sum(axis=1) == 1 << frac).all()
    interior = interpolation.weights[factor:-factor].reshape(-1, factor, 2)
    assert (interior == interior[0]).all()


@pytest.mark.parametrize(
    ("name", "inverse_scales", "zero_points", "message"),
    [
        ("head", [1] * 8, [0] * 8, "cannot have channel_params"),
        ("up", [1] * 7, [0] * 7, "one inverse scale and one zero point for each channel"),
        ("up", [0] * 8, [0] * 8, "must be positive"),
        ("up", [1] * 8, [1 << 21] * 8, "integers of 21 bits"),
        ("excite", [1] * 8, [1] * 8, "zero points of its gate 'excite' must be 0"),
        ("stem", [1, 2, 3, 4], [0] * 4, "differ from those of its inputs"),
        ("gated", range(1, 9), [0] * 8, "different channel_params in one channel"),
    ],
)
def test_fixed_network_rejects_invalid_channel_params(name, inverse_scales, zero_points, message):
    params = ops.ChannelQuantParams(
        inverse_scales=np.array(inverse_scales, float), zero_points=np.array(zero_points)
    )
    with pytest.raises(SystolixError, match=message):
        replace(quantize(make_all_operators_network(), X), channel_params={name: params})


def test_zero_point_must_fit_format_only_with_padding():
    def make_out_of_range_zero_point_network(pad):
        window = ops.window.Window.from_options((3,), pad=pad)
        second = make_conv_layer([[[1, 1, 1]]], name="b", input="conv", window=window)
        fixed = quantize(
            assemble_network((1, 5), make_conv_layer([[[1]]]), second), make_normal_array(2, 1, 5)
        )
        return replace(
            fixed,
            channel_params={
                "conv": ops.ChannelQuantParams(
                    inverse_scales=np.ones(1), zero_points=np.array([999])
                )
            },
        )

    assert_matches_integer_oracle(
        make_out_of_range_zero_point_network(0), make_normal_array(2, 1, 5)
    )
    with pytest.raises(SystolixError, match="pads 'conv', whose zero points must therefore fit"):
        make_out_of_range_zero_point_network(1)
