"""Every consumer of a tensor interprets its per-channel inverse scales and zero points alike."""

from dataclasses import replace

import numpy as np
import pytest

from support.all_operators import make_all_operators_network, randomize_zero_points
from support.networks import assemble_network, make_conv_layer, make_normal_array
from systolix_model import analysis, golden
from systolix_model.formats import Format
from systolix_model.graph.model import Model
from systolix_model.ops import ChannelQuantParams
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_model.vectors.write import write_vectors

X = make_normal_array(32, 3, 5)
INVERSE_SCALES = np.array([0.3, 45.0])


@pytest.fixture
def scaled():
    """Quantized with the inverse scales folded in, and then given the unscaled float network."""
    first, second = (
        make_normal_array(2, 3, 1) / INVERSE_SCALES[:, None, None],
        make_normal_array(4, 2, 3) * INVERSE_SCALES[:, None],
    )

    def make_network(inverse_scales):
        a = make_conv_layer(
            first * inverse_scales[:, None, None],
            make_normal_array(2) / INVERSE_SCALES * inverse_scales,
        )
        return assemble_network(
            (3, 5), a, make_conv_layer(second / inverse_scales[:, None], name="b", input="conv")
        )

    plain, folded = (
        make_network(np.ones(2)),
        quantize(make_network(INVERSE_SCALES), X, Recipe(bits=10, plain=True)),
    )
    layers = tuple(
        replace(fixed_layer, layer=layer)
        for fixed_layer, layer in zip(folded.layers, plain.layers, strict=True)
    )
    params = ChannelQuantParams(inverse_scales=INVERSE_SCALES, zero_points=np.array([3, -5]))
    return replace(folded, network=plain, layers=layers, channel_params={"conv": params})


def test_compare_dequantizes_scaled_tensor(scaled):
    for layer in analysis.compare_with_float(Model(network=scaled.network), scaled, X).layers:
        own = layer.own
        for error in (layer.error, own.total, own.input, own.weights, own.output):
            assert error.sqnr_db > 40, layer.name
        assert layer.channel_sqnr_db.min() > 30


def test_vectors_include_channel_params(scaled, tmp_path):
    first, second = write_vectors(scaled, tmp_path, X[:1]).layers
    for tensor in (first.tensors["output"], second.tensors["input"]):
        quantized_values = np.load(tmp_path / tensor.npy)[0].T
        float_values = np.ldexp(quantized_values - tensor.zeros, -tensor.frac) / tensor.gains
        exact = golden.dequantize_tensor(scaled, "conv", golden.run(scaled, X[:1])["conv"])
        np.testing.assert_allclose(float_values.T, exact[0], rtol=1e-6)
    assert second.arithmetic[0] == "input = input - input_zero, before any padding"


@pytest.mark.parametrize("order", ["channels-first", "channels-last"])
def test_vector_arithmetic_maps_sums_to_outputs_for_all_operators(order, tmp_path):
    x = make_normal_array(2, 3, 4, 4)
    fixed = randomize_zero_points(
        quantize(make_all_operators_network(), x), np.random.default_rng(1)
    )
    for layer in write_vectors(fixed, tmp_path, x, order=order).layers:
        # Its shifts vary by position, and another test covers them.
        if layer.kind == "average pool":
            continue
        arrays = {
            role: np.load(tmp_path / tensor.npy).astype(np.int64)
            for role, tensor in layer.tensors.items()
        }
        channel = layer.tensors["output"].axes.index("channel")
        sums, output = (np.moveaxis(arrays[role], channel, -1) for role in ("sums", "output"))
        value = np.rint(np.ldexp(sums, -arrays["shift"])).astype(np.int64)
        steps = "\n".join(layer.arithmetic)
        if "table" in arrays:
            assert "x = value limited to -8192..8184" in steps
            index, fraction = np.divmod(value.clip(-8192, 8184) + 8192, 8)
            linear_term = 4 * value.clip(0, 2**17 - 1) * ("+ 4 * max(value, 0)" in steps)
            value = (
                arrays["table"][index] * (8 - fraction)
                + arrays["table"].take(index + 1, mode="clip") * fraction
                >> 3
            ) + linear_term
        if "gain" in arrays:
            scaled_value = (
                value * arrays["gain"] + (1 << arrays["gain_shift"] >> 1) >> arrays["gain_shift"]
            )
            value = (
                np.where(value < 0, scaled_value, value)
                if "if value < 0" in steps
                else scaled_value
            )
        output_format = Format(
            signed=layer.tensors["output"].signed, bits=layer.tensors["output"].bits, frac=0
        )
        assert (
            output_format.apply_overflow(value + arrays.get("output_zero", 0)).tolist()
            == output.tolist()
        ), layer.name
