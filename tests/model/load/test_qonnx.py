"""QONNX import, checked against execution by the `qonnx` package."""

from dataclasses import replace

import numpy as np
import pytest

from support.graphs import format_layer_types
from support.qonnx_graphs import DOMAINS, MODES, QonnxWriter, make_random_qonnx_graph, run_qonnx
from systolix_model import golden
from systolix_model.compute.onnx_runtime import OnnxRunner
from systolix_model.formats import Format
from systolix_model.load import ModelOptions, load_model
from systolix_model.quantizer import quantize
from systolix_model.support.errors import SystolixError


def make_batch(g, count=4):
    return np.concatenate([g.make_samples() for _ in range(count)])


def predict_quantized(model, x, data=None):
    (y,) = golden.predict(quantize(model.network, data, model.recipe), x).values()
    return y


def run_original(model, x):
    return OnnxRunner(model.original()).run([x])[model.network.outputs[0]]


@pytest.mark.parametrize("seed", range(24))
def test_power_of_two_scales_are_bit_exact(seed, tmp_path):
    g, output = make_random_qonnx_graph(seed)
    path, x = g.save(tmp_path, output), make_batch(g)
    model, expected = load_model(path), run_qonnx(path, x)
    np.testing.assert_array_equal(run_original(model, x), expected)
    np.testing.assert_array_equal(predict_quantized(model, x), expected)
    calibrated = quantize(model.network, x, model.recipe, adjust=True)
    np.testing.assert_array_equal(golden.predict(calibrated, x)[output], expected)
    assert "bit for bit" in model.notes[0]
    assert model.network.core_mac_fraction == 1


@pytest.mark.parametrize("seed", range(24))
def test_arbitrary_scales_approximate_original(seed, tmp_path):
    g, output = make_random_qonnx_graph(seed, power_of_two=False)
    model, x = load_model(g.save(tmp_path, output)), make_batch(g, 16)
    quantized = quantize(model.network, x, model.recipe, adjust=bool(seed % 2))
    actual, expected = golden.predict(quantized, x)[output], run_original(model, x)
    assert np.linalg.norm(actual - expected) <= 0.3 * np.linalg.norm(expected)


def add_two_layers(g):
    x = g.add_quant("x", 0.125, 6)
    first = g.Conv(
        x, g.add_quant(g.make_weights(8, 3, 3, 3), 2.0**-4, 4), g.make_weights(8), name="first"
    )
    hidden = g.MaxPool(g.add_quant(g.Relu(first), 0.25, 4, signed=0), kernel_shape=[2, 2])
    return g.Conv(hidden, g.add_quant(g.make_weights(4, 8, 1, 1), 2.0**-3, 3), name="second")


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("opset", [9, 13])
def test_import_preserves_trained_formats(domain, opset, tmp_path):
    g = QonnxWriter("n", 3, 6, 6, domain=domain, opset=opset)
    model, x = load_model(g.save(tmp_path, add_two_layers(g))), make_batch(g)
    quantized = quantize(model.network, None, model.recipe)
    assert format_layer_types(model) == "Conv MaxPool Conv"
    assert [str(quantized.formats[name]) for name in ("x", "first")] == ["fxp-s6/3", "fxp-u4/2"]
    assert set(quantized.layers[0].weight_formats) == {Format.parse("fxp-s4/4")}
    np.testing.assert_array_equal(
        predict_quantized(model, x).reshape(4, -1), run_original(model, x)
    )


@pytest.mark.parametrize("step", [0.23, 0.31])
def test_arbitrary_scale_is_preserved_by_rescaling(step, tmp_path):
    """The only error is weight rounding, which changes few values, and those by one step."""
    g = QonnxWriter(1, 3, 12, 12)
    first = g.add_quant(
        g.Relu(g.Conv("x", g.make_weights(4, 3, 3, 3), name="first")), step, 4, signed=0
    )
    total = g.Add(g.Conv(first, g.make_weights(4, 4, 1, 1), name="second"), first)
    g.Conv(
        g.MaxPool(g.add_quant(total, 1.7 * step, 4), kernel_shape=[2, 2]),
        g.make_weights(2, 4, 1, 1),
    )
    model, x = load_model(g.save(tmp_path)), make_batch(g, 8) / 2
    quantized = quantize(model.network, x, model.recipe)
    tensors, expected = golden.run(quantized, x), OnnxRunner(model.original()).run([x])
    for name, size in {"first": step, "second": 1.7 * step}.items():
        assert quantized.formats[name].bits == 4
        errors = (
            golden.dequantize_tensor(quantized, name, tensors[name]).reshape(8, -1) - expected[name]
        ) / size
        np.testing.assert_allclose(errors, np.rint(errors), atol=1e-4)
        assert np.mean(abs(errors) > 0.5) < 0.08


def test_low_bit_output_with_arbitrary_scale_rounds_on_host(tmp_path):
    g = QonnxWriter(1, 3, 6, 6)
    g.add_quant(g.Conv("x", g.make_weights(4, 3, 3, 3)), 0.3, 3)
    model, x = load_model(g.save(tmp_path)), make_batch(g)
    steps = predict_quantized(model, x, x) / 0.3
    np.testing.assert_allclose(np.unique(steps), range(-4, 4), atol=1e-5)


def test_quant_after_pixel_shuffle_adds_no_layer(tmp_path):
    g = QonnxWriter(1, 3, 6, 6)
    sums = g.Conv(g.add_quant("x", 0.125, 6), g.add_quant(g.make_weights(8, 3, 3, 3), 2.0**-4, 4))
    g.add_quant(g.Relu(g.DepthToSpace(sums, blocksize=2)), 0.25, 4)
    model, x = load_model(g.save(tmp_path)), make_batch(g)
    assert format_layer_types(model) == "Conv DepthToSpace"
    np.testing.assert_array_equal(
        predict_quantized(model, x).reshape(4, -1), run_original(model, x)
    )


@pytest.mark.parametrize(
    "add_quantizer",
    [
        lambda g, x: g.add_quant(x, 0.7, 3, mode="FLOOR"),
        lambda g, x: g.add_quant(x, 0.5, 3, mode="FLOOR"),
        lambda g, x: g.add_custom_node("BipolarQuant", x, 0.7),
    ],
    ids=["arbitrary scale", "power-of-two scale", "bipolar"],
)
@pytest.mark.parametrize("adjust", [False, True])
def test_calibration_includes_trained_rounding(add_quantizer, adjust, tmp_path):
    """Otherwise later layers get wrong ranges, and are refitted to cancel the rounding."""
    g = QonnxWriter(1, 3, 6, 6)
    y = add_quantizer(
        g,
        g.Conv(g.add_quant("x", 0.125, 6), g.add_quant(g.make_weights(4, 3, 3, 3) / 4, 2.0**-7, 6)),
    )
    for _ in range(3):
        y = g.Relu(g.Conv(y, g.make_weights(4, 4, 3, 3), pads=[1] * 4))
    path, x = g.save(tmp_path), np.float32(g.rng.normal(size=(44, 3, 6, 6)))
    model, expected = load_model(path), run_qonnx(path, x[40:])
    # So that weight rounding changes no quantized activation.
    recipe = replace(model.recipe, weight_bits=16)
    quantized = quantize(model.network, x[:40], recipe, adjust=adjust)
    error = golden.predict(quantized, x[40:])[y] - expected
    assert np.linalg.norm(error) < 0.04 * np.linalg.norm(expected)


@pytest.mark.parametrize("mode", ["FLOOR", "CEIL", "DOWN"])
@pytest.mark.parametrize("step", [0.41798127, 0.23, 0.37, 0.77])
def test_rescaled_clip_keeps_extreme_values(mode, step, tmp_path):
    """A rescaled clip bound may be just short of an integer, which these modes would round off."""
    g = QonnxWriter(1, 1, 2, 2)
    clipped = g.Clip(
        g.Conv(g.add_quant("x", 0.125, 8), np.ones((1, 1, 1, 1))), -1.5 * step, 3.5 * step
    )
    g.Conv(g.add_quant(clipped, step, 4, mode=mode), np.ones((1, 1, 1, 1)))
    path, x = g.save(tmp_path), np.float32([-9, 9, -8, 8]).reshape(g.shape)
    np.testing.assert_allclose(
        predict_quantized(load_model(path), x, x), run_qonnx(path, x), rtol=0.02
    )


def test_quant_after_activation_sets_output_format(tmp_path):
    g = QonnxWriter(1, 3, 6, 6)
    output = g.add_quant(g.Tanh(g.Conv("x", g.make_weights(8, 3, 3, 3))), 0.125, 4)
    model = load_model(g.save(tmp_path))
    assert (format_layer_types(model), str(model.recipe.get_layer_recipe(output).output)) == (
        "Conv",
        "fxp-s4/3",
    )


def test_layer_range_keeps_trained_formats(tmp_path):
    g = QonnxWriter(1, 3, 6, 6)
    model = load_model(g.save(tmp_path, add_two_layers(g)), ModelOptions(layers="second"))
    assert model.recipe.input == Format.parse("fxp-u4/2")
    x = np.float32(g.rng.integers(0, 16, (2, *model.network.sole_input.shape)) / 4)
    np.testing.assert_array_equal(
        predict_quantized(model, x).reshape(2, -1), run_original(model, x)
    )


@pytest.mark.parametrize("mode", [*MODES, "UP", "half_even"])
@pytest.mark.parametrize(("scale", "zero"), [(0.25, 0), (0.3, 1), ([[[0.5]], [[0.25]]], 0)])
def test_rounding_modes_match_qonnx(mode, scale, zero, tmp_path):
    g = QonnxWriter(1, 2, 4, 10)
    g.add_quant("x", scale, 5, narrow=1, mode=mode, zero=zero)
    path, x = g.save(tmp_path), np.float32(np.arange(-40, 40) / 8).reshape(g.shape)
    np.testing.assert_array_equal(predict_quantized(load_model(path), x, x), run_qonnx(path, x))


def test_note_reports_inexact_batch_norm(tmp_path):
    g = QonnxWriter(1, 3, 6, 6)
    sums = g.Conv(g.add_quant("x", 0.125, 6), g.add_quant(g.make_weights(8, 3, 3, 3), 2.0**-4, 4))
    g.add_quant(g.add_batch_norm(sums, 8), 0.25, 4)
    model = load_model(g.save(tmp_path))
    assert model.recipe.get_layer_recipe(model.network.outputs[0]).output == Format.parse(
        "fxp-s4/2"
    )
    assert "may differ" in model.notes[0]


@pytest.mark.parametrize("attributes", [{"mode": 3}, {"signed": "no"}, {"narrow": 0.5}])
def test_import_rejects_wrong_attribute_type(attributes, tmp_path):
    g = QonnxWriter(1, 3, 6, 6)
    g.add_quant("x", 0.25, 4, **attributes)
    with pytest.raises(SystolixError, match="of the wrong type"):
        load_model(g.save(tmp_path))


def test_infinite_scale_runs_on_host(tmp_path):
    g = QonnxWriter(1, 3, 6, 6)
    g.add_quant(g.Conv("x", g.make_weights(4, 3, 3, 3)), np.inf, 4)
    assert "a finite, positive scale" in load_model(g.save(tmp_path)).network.host_nodes[0].reason
