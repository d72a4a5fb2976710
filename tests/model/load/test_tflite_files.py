"""TFLite import of whole files: quantization, input types, and unsupported or corrupt files."""

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

from support.graphs import assert_close, format_layer_types
from support.tflite_files import RELU, TfliteBuilder, run_litert
from systolix_model import reference, saved
from systolix_model.analysis.scoring import FloatModelRunner
from systolix_model.load import ModelOptions, load_model, open_dataset
from systolix_model.ops import Clip
from systolix_model.quantizer import quantize
from systolix_model.support.errors import SystolixError

rng = np.random.default_rng(0)
INPUT_SHAPE, OUTPUT_SHAPE = (1, 6, 6, 3), (1, 6, 6, 4)
WEIGHTS = rng.normal(0, 0.3, (4, 3, 3, 3)).astype(np.float32)
BIAS = rng.normal(size=4).astype(np.float32)
X = rng.random(INPUT_SHAPE, np.float32)


def build_float_conv(file=None, weights=WEIGHTS):
    file = file or TfliteBuilder(INPUT_SHAPE)
    return file, file.add_conv(0, weights, BIAS, OUTPUT_SHAPE, fusedActivationFunction=RELU)


def build_quantized_conv(dtype="int8", scale=1 / 255):
    """Return a quantized convolution whose output range implies its ReLU6."""
    limits = np.iinfo(dtype)
    low = 0 if dtype == "int16" else limits.min
    file = TfliteBuilder(INPUT_SHAPE, dtype, (scale, low))
    if dtype == "uint8":
        weight_scales, weights = (
            0.01,
            file.add_constant(np.uint8(np.rint(WEIGHTS / 0.01) + 120), (0.01, 120)),
        )
    else:
        weight_scales = abs(WEIGHTS).max((1, 2, 3)) / 127
        weights = file.add_constant(
            np.int8(np.rint(WEIGHTS.T / weight_scales).T), (weight_scales, 0)
        )
    bias = np.rint(BIAS / weight_scales / scale).astype("i8" if dtype == "int16" else "i4")
    quantization = (6 / limits.max if dtype == "int16" else 6 / 255, low)
    bias = file.add_constant(bias, (weight_scales * scale, 0))
    return file, file.add_conv(
        0, weights, bias, OUTPUT_SHAPE, dtype=dtype, quantization=quantization
    )


def run_imported(model, x):
    return reference.run(model.network, x)[model.network.outputs[0]]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_integer_model_imports_as_float_and_matches_litert(dtype, tmp_path):
    file, _ = build_quantized_conv(dtype)
    path = file.save(tmp_path / "m.tflite")
    model = load_model(path)
    quantized = model.input_quant_params.quantize_values(X)
    x = open_dataset(model, quantized).to_array()
    np.testing.assert_allclose(x, X, atol=1 / 500)
    output = file.graph.tensors[-1].quantization
    expected = (np.float32(run_litert(path, quantized)[0]) - output.zeroPoint[0]) * output.scale[0]
    np.testing.assert_allclose(run_imported(model, x), expected, atol=6 / 255)
    assert format_layer_types(model) == "Rearrange Conv Rearrange"
    assert dtype == "int16" or model.network.layers[1].activation == Clip(0, pytest.approx(6))

    saved.save(model.to_quantized(quantize(model.network, x), model.recipe), tmp_path / "m.sxq")
    for loaded_model in (model, load_model(tmp_path / "m.sxq")):
        (compared,) = (
            FloatModelRunner(loaded_model)
            .run(np.concatenate([x, x]), loaded_model.network.outputs)
            .values()
        )
        np.testing.assert_allclose(compared, [expected[0]] * 2, rtol=1e-6)
        assert loaded_model.input_quant_params == model.input_quant_params


@pytest.mark.parametrize("kind", ["float16", "dynamic range", "four bits"])
def test_compressed_weights_match_litert(kind, tmp_path):
    file = TfliteBuilder(INPUT_SHAPE)
    if kind == "float16":
        weights = file.add_operator("DEQUANTIZE", [np.float16(WEIGHTS)], WEIGHTS.shape)
    else:
        weight_scales = abs(WEIGHTS).max((1, 2, 3)) / (7 if kind == "four bits" else 127)
        quantized = np.int8(np.rint(WEIGHTS.T / weight_scales).T)
        weights = file.add_constant(
            quantized.astype(ml_dtypes.int4 if kind == "four bits" else "i1"), (weight_scales, 0)
        )
        if kind == "four bits":
            low, high = quantized.view("u1").reshape(-1, 2).T
            file.model.buffers[-1].data = low & 15 | high << 4
    path = build_float_conv(file, weights)[0].save(tmp_path / "m.tflite")
    assert_close(run_imported(load_model(path), X), run_litert(path, X)[0], 0.01)


def test_quantized_constant_matches_litert(tmp_path):
    file, result = build_float_conv()
    quantized = file.add_operator(
        "QUANTIZE", [4 * BIAS], (4,), dtype="int8", quantization=(0.01, 3)
    )
    file.add_operator(
        "ADD",
        [result, file.add_operator("DEQUANTIZE", [quantized], (4,))],
        OUTPUT_SHAPE,
        table="Add",
    )
    path = file.save(tmp_path / "m.tflite")
    assert_close(run_imported(load_model(path), X), run_litert(path, X)[0], 1e-5)


def add_batch_mean(file, x):
    file.graph.tensors[x].shapeSignature = [-1, *OUTPUT_SHAPE[1:]]
    return file.add_operator("MEAN", [x, [0]], OUTPUT_SHAPE, table="Reducer", keepDims=True)


def add_conflicting_resize(file, x):
    flags = {"table": "ResizeNearestNeighbor", "alignCorners": True, "halfPixelCenters": True}
    return file.add_operator("RESIZE_NEAREST_NEIGHBOR", [x, [6, 6]], OUTPUT_SHAPE, **flags)


def make_rescaling_builder(kind, *operands):
    def build_graph(file, x):
        quantized = file.add_operator(
            "QUANTIZE", [x], OUTPUT_SHAPE, dtype="int8", quantization=(0.01, 0)
        )
        output = file.add_operator(
            kind, [quantized, *operands], OUTPUT_SHAPE, dtype="int8", quantization=(0.02, 0)
        )
        return file.add_operator("DEQUANTIZE", [output], OUTPUT_SHAPE)

    return build_graph


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (add_batch_mean, r"axes \[0\] include the batch"),
        (add_conflicting_resize, "both align_corners and half_pixel_centers"),
        (make_rescaling_builder("RESHAPE", list(OUTPUT_SHAPE)), "differ in scale"),
        (make_rescaling_builder("TRANSPOSE", [0, 2, 1, 3]), "differ in scale"),
        (
            lambda file, x: file.add_operator("SUB", [x], OUTPUT_SHAPE, table="Sub"),
            "sub_1 has 1 of its 2 inputs",
        ),
    ],
)
def test_import_rejects_operator_differing_from_litert(build, message, tmp_path):
    file, result = build_float_conv()
    file.add_conv(build(file, result), np.ones((4, 1, 1, 4), "f"), BIAS, OUTPUT_SHAPE)
    with pytest.raises(SystolixError, match=message):
        load_model(file.save(tmp_path / "m.tflite"))


@pytest.mark.parametrize("dtype", ["bool", "string", "complex64", "int4"])
def test_import_rejects_unsupported_input_type(dtype, tmp_path):
    file = TfliteBuilder(INPUT_SHAPE, dtype)
    file.add_conv(file.add_operator("CAST", [0], INPUT_SHAPE), WEIGHTS, BIAS, OUTPUT_SHAPE)
    with pytest.raises(SystolixError, match=f"its input is {dtype.upper()}"):
        load_model(file.save(tmp_path / "m.tflite"))


def test_integer_model_with_float_interface_matches_litert(tmp_path):
    file = TfliteBuilder(INPUT_SHAPE)
    quantized = file.add_operator(
        "QUANTIZE", [0], INPUT_SHAPE, dtype="int8", quantization=(1 / 255, -128)
    )
    file.add_operator(
        "DEQUANTIZE",
        [
            file.add_operator(
                "RELU", [quantized], INPUT_SHAPE, dtype="int8", quantization=(0.003, -128)
            )
        ],
        INPUT_SHAPE,
    )
    path = file.save(tmp_path / "m.tflite")
    assert_close(run_imported(load_model(path), X), run_litert(path, X)[0], 0.01)
    assert load_model(path).input_quant_params is None


def test_quantized_input_determines_preprocessing(tmp_path):
    def load_first_pixel(scale, **options):
        model = load_model(
            build_quantized_conv(scale=scale)[0].save(tmp_path / "m.tflite"),
            ModelOptions(**options),
        )
        return open_dataset(model, tmp_path / "a.png").to_array()[0, 0, 0]

    Image.new("RGB", (6, 6), (0, 51, 255)).save(tmp_path / "a.png")
    np.testing.assert_allclose(load_first_pixel(1 / 255), [0, 0.2, 1], atol=1e-6)
    np.testing.assert_allclose(
        load_first_pixel(0.02, preprocess="codes"), [0, 1.02, 5.1], atol=1e-5
    )
    with pytest.raises(SystolixError, match="say how this model's images are scaled"):
        load_first_pixel(0.02)
    with pytest.raises(SystolixError, match=r"gives 0 to 255, but .* holds 0 to 1 "):
        load_first_pixel(1 / 255, preprocess="raw")
    with pytest.raises(SystolixError, match="for a model with an 8-bit input"):
        load_model("alexnet-conv1", ModelOptions(preprocess="codes"))


def test_quantized_input_rejects_wrong_dtype(tmp_path):
    model = load_model(build_quantized_conv()[0].save(tmp_path / "m.tflite"))
    with pytest.raises(
        SystolixError, match="give float values, or quantized values as an array of int8"
    ):
        open_dataset(model, X * 255 - 128).to_array()


def test_dynamic_size_resolves_from_sample(tmp_path):
    file, result = build_float_conv()
    file.graph.tensors[0].shapeSignature = [-1, -1, -1, 3]
    file.add_operator("MEAN", [result, [1, 2]], (1, 4), table="Reducer")
    path, x = file.save(tmp_path / "m.tflite"), rng.random((1, 9, 5, 3), np.float32)
    assert_close(run_imported(load_model(path, sample=x), x), run_litert(path, x)[0], 1e-5)
    with pytest.raises(SystolixError, match="size is dynamic"):
        load_model(path)


def test_shape_computation_is_dropped(tmp_path):
    file, result = build_float_conv()
    shape = file.add_operator("SHAPE", [result], (4,), dtype="int32")
    file.add_operator("RESHAPE", [result, shape], OUTPUT_SHAPE)
    assert load_model(file.save(tmp_path / "m.tflite")).notes == ()


def test_unsupported_tail_is_truncated_with_note(tmp_path):
    file, boxes = build_float_conv()
    scores = file.add_operator("LOGISTIC", [boxes], OUTPUT_SHAPE)
    file.add_operator(
        "RELU", [file.add_operator("Decode_Boxes", [boxes, scores, BIAS], (1, 4))], (1, 4)
    )
    model = load_model(file.save(tmp_path / "m.tflite"))
    assert model.network.outputs == ("t3", "t4")
    assert (
        "before custom:Decode_Boxes, which is not supported. Its outputs are t3, t4"
        in model.notes[-1]
    )
    litert_outputs = FloatModelRunner(model).run(X, model.network.outputs)
    assert_close(litert_outputs["t4"], reference.run(model.network, X)["t4"], 1e-5)


def test_import_rejects_unsupported_operator_before_layer(tmp_path):
    file, result = build_float_conv()
    file.add_conv(
        file.add_operator("SIGN", [result], OUTPUT_SHAPE),
        np.ones((4, 1, 1, 4), "f"),
        BIAS,
        OUTPUT_SHAPE,
    )
    path = file.save(tmp_path / "m.tflite")
    with pytest.raises(SystolixError, match=r"operator 1 \(SIGN\) .* layers='..conv_2d_0'"):
        load_model(path)
    assert len(load_model(path, ModelOptions(layers="..conv_2d_0")).network.core_layers) == 1


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda builder: setattr(builder.model.operatorCodes[0], "builtinCode", 9999),
            "no BuiltinOperator 9999",
        ),
        (lambda builder: setattr(builder.graph.tensors[1], "shape", [2**15] * 4), "past the limit"),
        (
            lambda builder: setattr(builder.graph.tensors[0], "shape", [1, 2**20, 2**20, 3]),
            "past the limit",
        ),
        (
            lambda builder: setattr(builder.graph.tensors[1], "shape", [4, 3, 4, 3]),
            "but holds 432 bytes",
        ),
        (lambda builder: setattr(builder.graph.tensors[3], "shape", [1, 5, 6, 4]), "cannot read"),
        (lambda builder: setattr(builder.graph.operators[0], "inputs", [0, 77]), "no tensor 77"),
        (lambda builder: setattr(builder.graph, "inputs", [0, 1]), "exactly one input"),
    ],
)
def test_invalid_file_raises_one_line_error(corrupt, message, tmp_path):
    file, _ = build_float_conv()
    corrupt(file)
    with pytest.raises(SystolixError, match=message) as caught:
        load_model(file.save(tmp_path / "m.tflite"))
    assert "\n" not in str(caught.value)


def test_corrupt_file_loads_or_raises_systolix_error(tmp_path):
    path = build_quantized_conv()[0].save(tmp_path / "m.tflite")
    contents, byte_rng = path.read_bytes(), np.random.default_rng(1)
    for length in (0, 5, 8, 40, len(contents) // 2, len(contents) - 20):
        path.write_bytes(contents[:length])
        with pytest.raises(SystolixError, match=r"m\.tflite: .*(does not begin|truncated)"):
            load_model(path)
    rejected_count = 0
    for _ in range(150):
        corrupted = bytearray(contents)
        corrupted[byte_rng.integers(len(contents))] = byte_rng.integers(256)
        path.write_bytes(corrupted)
        try:
            load_model(path)
        except SystolixError:
            rejected_count += 1
    assert 30 < rejected_count < 150
