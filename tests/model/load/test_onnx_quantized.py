"""Import of quantized ONNX models in QDQ and QOperator form."""

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from support.graphs import GraphWriter, format_layer_types, import_and_check, run_onnx
from systolix_model import golden
from systolix_model.load import load_model, open_dataset
from systolix_model.ops import Clip
from systolix_model.quantizer import quantize

MICROSOFT = {"domain": "com.microsoft"}
SIGNED, POSITIVE = (0.03, np.uint8(130)), (0.02, np.uint8(0))


class QuantizedGraphWriter(GraphWriter):
    def make_model(self, *outputs):
        model = super().make_model(*outputs)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return model

    def make_quantized_weights(self, *shape, scales=1):
        """Return random weights as a QOperator's three inputs: values, scales and zero points."""
        weight_scales = np.squeeze(self.rng.uniform(0.001, 0.002, scales))
        return (
            self.rng.integers(-127, 128, shape, np.int8),
            weight_scales,
            np.zeros(weight_scales.shape, np.int8),
        )

    def add_qlinear_conv(self, x, parameters, result):
        bias = self.rng.integers(-9999, 9999, 4, np.int32)
        weights = self.make_quantized_weights(4, 4, 3, 3, scales=4)
        return self.QLinearConv(x, *parameters, *weights, *result, bias, pads=[1] * 4)

    def add_qdq(self, x, *parameters):
        return self.DequantizeLinear(self.QuantizeLinear(x, *parameters), *parameters)


def test_qoperators_run_on_core(tmp_path):
    g = QuantizedGraphWriter("n", 4, 6, 6, opset=12)
    wide = (0.06, np.uint8(128))
    first = g.add_qlinear_conv(g.QuantizeLinear("x", *wide), wide, POSITIVE)
    second = g.add_qlinear_conv(first, POSITIVE, SIGNED)
    y = g.QLinearAdd(first, *POSITIVE, second, *SIGNED, *POSITIVE, **MICROSOFT)
    y = g.MaxPool(g.Pad(y, [0, 0, 1, 1] * 2, np.uint8(0)), kernel_shape=[3, 3])
    y = g.QLinearAveragePool(y, *POSITIVE, *POSITIVE, kernel_shape=[2, 2], **MICROSOFT)
    y = g.Flatten(g.QLinearGlobalAveragePool(y, *POSITIVE, *POSITIVE, **MICROSOFT))
    bias = g.rng.integers(-9999, 9999, 6, np.int32)
    weights = g.make_quantized_weights(6, 4, scales=6)
    y = g.QGemm(y, *POSITIVE, *weights, bias, *SIGNED, transB=1, alpha=3.0, **MICROSOFT)
    y = g.QLinearSigmoid(y, *SIGNED, 1 / 256, np.uint8(0), **MICROSOFT)
    fine = (0.002, np.uint8(128))
    g.DequantizeLinear(
        g.QLinearMatMul(y, 1 / 256, np.uint8(0), *g.make_quantized_weights(6, 5), *fine), *fine
    )
    model = import_and_check(g, tmp_path, tolerance=0.08)
    assert format_layer_types(model) == "Conv Conv MaxPool AveragePool AveragePool Dense Dense"
    assert model.network.layers[0].activation == Clip(0, pytest.approx(5.1))
    assert "quantized again" in model.notes[0]


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.QLinearMul(x, *SIGNED, x, *SIGNED, *SIGNED, **MICROSOFT),
        lambda g, x: g.QLinearAdd(x, *SIGNED, np.uint8([7]), *POSITIVE, *SIGNED, **MICROSOFT),
        lambda g, x: g.QLinearLeakyRelu(x, *SIGNED, *SIGNED, alpha=0.2, **MICROSOFT),
        lambda g, x: g.QLinearSoftmax(x, *SIGNED, *SIGNED, axis=1, opset=13, **MICROSOFT),
        lambda g, x: g.QLinearConcat(
            *SIGNED,
            x,
            *SIGNED,
            g.add_qlinear_conv(x, SIGNED, POSITIVE),
            *POSITIVE,
            axis=1,
            **MICROSOFT,
        ),
        lambda g, x: g.QLinearGlobalAveragePool(x, *SIGNED, *SIGNED, channels_last=1, **MICROSOFT),
        lambda g, x: g.Concat(*g.Split(x, axis=1, results=2)[::-1], axis=1),
        lambda g, x: g.Clip(g.Transpose(x, perm=[0, 2, 3, 1]), np.uint8(100), np.uint8(200)),
    ],
)
def test_qoperator_imports_as_float_operator(build, tmp_path):
    g = QuantizedGraphWriter(1, 4, 6, 6)
    result = g.DequantizeLinear(
        build(g, g.add_qlinear_conv(g.QuantizeLinear("x", *SIGNED), SIGNED, SIGNED)), *SIGNED
    )
    path, x = g.save(tmp_path), g.make_samples() / 4
    model = load_model(path)
    assert "Linear" not in format_layer_types(model)
    actual = golden.predict(quantize(model.network, x), x)[result]
    np.testing.assert_allclose(actual, run_onnx(path, x)[result], atol=4 * SIGNED[0])


def test_reshape_inside_qdq_pair_is_folded(tmp_path):
    g = QuantizedGraphWriter(1, 4, 6, 6)
    quantized = g.QuantizeLinear(g.Conv("x", g.make_weights(2, 4, 3, 3) / 2), *POSITIVE)
    g.MatMul(g.DequantizeLinear(g.Reshape(quantized, [0, 32]), *POSITIVE), g.make_weights(32, 3))
    assert format_layer_types(import_and_check(g, tmp_path, tolerance=0.02)) == "Conv Dense"


def test_quantize_clip_dequantize_is_exact(tmp_path):
    def add_qcdq(x, scale, low, high):
        parameters = (scale, low - low)
        return g.DequantizeLinear(g.Clip(g.QuantizeLinear(x, *parameters), low, high), *parameters)

    g = QuantizedGraphWriter("n", 3, 6, 6)
    x = add_qcdq("x", 0.5, np.int8(-8), np.int8(7))
    y = g.Conv(
        x, add_qcdq(g.make_weights(4, 3, 3, 3), 1 / 16, np.int8(-7), np.int8(7)), g.make_weights(4)
    )
    y = add_qcdq(g.Relu(y), 0.25, np.uint8(0), np.uint8(15))
    y = g.Conv(y, add_qcdq(g.make_weights(2, 4, 1, 1), 1 / 8, np.int8(-7), np.int8(7)))
    path, x = g.save(tmp_path), g.make_samples()
    model = load_model(path)
    quantized = quantize(model.network, None, model.recipe)
    assert format_layer_types(model) == "Conv Conv"
    np.testing.assert_array_equal(golden.predict(quantized, x)[y], run_onnx(path, x)[y])
    assert "bit for bit" in model.notes[0]


@pytest.mark.parametrize(
    ("low", "high", "add_consumer"),
    [
        pytest.param(-1, 1, lambda g, y: g.Add(y, "x"), id="Hardtanh before a residual"),
        pytest.param(-0.5, 0.5, lambda g, y: g.HardSwish(y), id="clip before HardSwish"),
        pytest.param(-7.13, 0, lambda g, y: g.Add(y, "x"), id="no positive values"),
        pytest.param(-0.37, 7.13, lambda g, y: g.Add(y, "x"), id="one bound"),
        pytest.param(-1.13, 1.71, lambda g, y: g.Concat(y, "x", axis=1), id="before Concat"),
        pytest.param(
            -1.13, 1.71, lambda g, y: g.DepthToSpace(y, blocksize=2), id="before DepthToSpace"
        ),
    ],
)
def test_clip_implied_by_range_is_preserved(low, high, add_consumer, tmp_path):
    """ONNX Runtime's quantizer removes a Clip or Relu that the quantized range implies."""
    g, scale = QuantizedGraphWriter(1, 4, 6, 6), (high - low) / 255
    y = g.Conv("x", g.make_weights(4, 4, 3, 3), pads=[1] * 4)
    import_and_check(
        g, tmp_path, add_consumer(g, g.add_qdq(y, scale, np.uint8(-low / scale))), tolerance=0.01
    )


def test_calibrated_range_allows_residual_fusion(tmp_path):
    g = QuantizedGraphWriter(1, 4, 6, 6)
    y = g.add_qdq(g.Conv("x", g.make_weights(4, 4, 3, 3), pads=[1] * 4), 0.0713, np.uint8(119))
    assert (
        format_layer_types(import_and_check(g, tmp_path, g.Add(y, "x"), tolerance=0.01)) == "Conv"
    )


def add_crop_and_resize(g, quantized):
    box = np.float32([0, 0, -0.5, -0.5, 1, 1, 1.5, 1.5])
    mode = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 10.0}
    return g.Resize(quantized, box, "", [1, 4, 6, 6], **mode)


@pytest.mark.parametrize(
    ("scale", "build"),
    [
        (-0.05, lambda g, quantized: g.MaxPool(quantized, kernel_shape=[2, 2])),
        (0.05, add_crop_and_resize),
    ],
)
def test_dequantize_hoisting_skips_non_commuting_nodes(scale, build, tmp_path):
    g, parameters = QuantizedGraphWriter(1, 4, 6, 6), (scale, np.uint8(128))
    import_and_check(
        g, tmp_path, g.DequantizeLinear(build(g, g.QuantizeLinear("x", *parameters)), *parameters)
    )


@pytest.mark.parametrize("scale", [0.0, -0.5, np.inf])
def test_invalid_scale_runs_on_host(scale, tmp_path):
    g = QuantizedGraphWriter(1, 4, 6, 6)
    g.add_qdq(g.Conv("x", g.make_weights(4, 4, 3, 3)), scale, np.int8(0))
    assert "a finite, positive scale" in load_model(g.save(tmp_path)).network.host_nodes[0].reason


def test_affine_model_pins_no_formats(tmp_path):
    g = QuantizedGraphWriter(1, 4, 6, 6)
    y = g.add_qdq(g.Conv(g.add_qdq("x", 1 / 16, np.int8(0)), g.make_weights(4, 4, 3, 3)), *SIGNED)
    g.add_qdq(g.Sigmoid(y), 1 / 256, np.int8(-128))
    model = load_model(g.save(tmp_path))
    assert (format_layer_types(model), model.recipe.input, model.recipe.layers) == (
        "Conv",
        None,
        {},
    )


def test_int8_input_adds_no_layer_and_accepts_images(tmp_path):
    g = QuantizedGraphWriter(1, 6, 6, 3, dtype=np.int8)
    x = g.DequantizeLinear(g.Transpose("x", perm=[0, 3, 1, 2]), np.float32(1 / 255), np.int8(-128))
    g.Conv(x, np.float32(g.make_weights(4, 3, 3, 3)), pads=[1] * 4)
    model = load_model(g.save(tmp_path))
    assert len(model.network.core_layers) == 1
    Image.new("RGB", (6, 6), (0, 128, 255)).save(tmp_path / "a.png")
    assert open_dataset(model, tmp_path / "a.png").to_array()[0, 0, 0].tolist() == [-128, 0, 127]


def test_dynamic_quantization_runs_on_host_with_note(tmp_path):
    g = QuantizedGraphWriter(1, 1, 4, 4)
    quantized, _, zero_point = g.DynamicQuantizeLinear("x", results=3)
    g.ConvInteger(quantized, np.ones((1, 1, 3, 3), "u1"), zero_point)
    notes = " ".join(load_model(g.save(tmp_path)).notes)
    assert "integer operators" in notes
    assert "again" not in notes
