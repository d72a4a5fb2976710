"""ONNX import of valid and invalid files, dynamic input sizes, and layer ranges."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image

from support.graphs import GraphWriter, assert_close, format_layer_types, run_onnx
from systolix_model import reference
from systolix_model.compute.onnx_runtime import OnnxRunner
from systolix_model.load import ModelOptions, load_model, open_dataset
from systolix_model.support.errors import SystolixError


def make_conv_graph(*shape):
    g = GraphWriter(*shape or (1, 3, 8, 8))
    g.Conv("x", g.make_weights(4, 3, 3, 3))
    return g


def get_import_error(path, **options):
    with pytest.raises(SystolixError) as caught:
        load_model(path, ModelOptions(**options))
    message = str(caught.value)
    assert "\n" not in message
    assert path.name in message
    return message


def test_import_rejects_truncated_file(tmp_path):
    path = make_conv_graph().save(tmp_path)
    contents = path.read_bytes()
    for size in [*range(0, len(contents), 7), len(contents) - 1]:
        path.write_bytes(contents[:size])
        assert "ONNX" in get_import_error(path)


def test_import_rejects_text_or_missing_file(tmp_path):
    path = tmp_path / "model.onnx"
    assert "No such file" in get_import_error(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "ONNX" in get_import_error(path)


def test_external_data_is_loaded_and_validated(tmp_path):
    g, path, data = make_conv_graph(), tmp_path / "model.onnx", tmp_path / "weights.bin"
    proto = g.make_model(*g.nodes[-1].output)
    weights = onnx.numpy_helper.to_array(proto.graph.initializer[0])
    onnx.save(proto, path, save_as_external_data=True, location=data.name, size_threshold=0)
    model = load_model(path)
    np.testing.assert_array_equal(model.network.layers[0].weights, weights)
    assert model.files == (path, data)
    data.write_bytes(data.read_bytes()[:-4])
    assert "external data" in get_import_error(path)
    data.unlink()
    assert "weights.bin is missing" in get_import_error(path)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.Conv("x", np.full((1, 3, 1, 1), np.nan)), "NaN in 'c0'"),
        (lambda g: g.ConvTranspose("x", np.full((3, 1, 1, 1), np.nan)), "NaN in 'c0'"),
        (lambda g: g.Conv("x", np.full((1, 3, 1, 1), np.inf)), "NaN or infinity"),
        (lambda g: g.Div("x", 0.0), "NaN or infinity"),
        (lambda g: g.Conv("x", g.make_weights(4, 2, 1, 1)), "node conv0"),
        (lambda g: g.Conv("x", g.make_weights(4, 3, 9, 9)), "node conv0"),
        (lambda g: g.Conv("x", g.make_weights(4, 3, 1, 1), auto_pad="SAMEISH"), "node conv0"),
        (lambda g: g.Conv("x", g.make_weights(4, 3, 1, 1), stride=[2, 2]), "stride"),
        (lambda g: g.Conv("x", g.make_weights(4, 3, 1, 1), group=0), "node conv0"),
        (lambda g: g.Conv("x", g.make_weights(4, 3, 1, 1), pads=[10**5] * 4), "limit"),
        (lambda g: g.Conv("x", g.ConstantOfShape([10**6, 3, 10**3, 1])), "limit"),
        (lambda g: g.Add("x", "nothing"), "reads 'nothing'"),
        (lambda g: g.Mystery("x"), "Mystery"),
        (lambda g: g.NonZero("x"), "no static shape"),
    ],
)
def test_import_rejects_invalid_graph(build, message, tmp_path):
    g = GraphWriter(1, 3, 8, 8)
    assert message in get_import_error(g.save(tmp_path, build(g)))


def test_import_rejects_oversized_declared_shapes(tmp_path):
    assert "limit" in get_import_error(make_conv_graph(1, 3, 10**6, 10**6).save(tmp_path))
    g = make_conv_graph()
    g.constants[0].dims[0] = 10**12
    assert "limit" in get_import_error(g.save(tmp_path))


def test_import_error_names_extra_inputs(tmp_path):
    g = GraphWriter(1, 3, 8, 8)
    proto = g.make_model(g.Conv("x", "w"))
    proto.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [1, 3, 1, 1]))
    onnx.save(proto, tmp_path / "model.onnx")
    assert "this has x, w" in get_import_error(tmp_path / "model.onnx")


def test_import_rejects_old_opset(tmp_path):
    g = make_conv_graph()
    g.opset = 6
    assert "opset 6" in get_import_error(g.save(tmp_path))


def test_dynamic_sizes_resolve_from_option_or_sample(tmp_path):
    path = make_conv_graph("N", 3, "H", "W").save(tmp_path)
    Image.new("L", (12, 9)).save(tmp_path / "grey.png")
    assert "input_shape=" in get_import_error(path)
    assert "3x?x?" in get_import_error(path, input_shape="1,5,5")
    assert load_model(path, ModelOptions(input_shape="3x5x6")).network.sole_input.shape == (3, 5, 6)
    assert load_model(path, sample=np.zeros((2, 3, 7, 8))).network.sole_input.shape == (3, 7, 8)
    assert load_model(path, sample=tmp_path / "grey.png").network.sole_input.shape == (3, 9, 12)


def test_nhwc_model_receives_nhwc_images(tmp_path):
    g = GraphWriter("N", 3, 5, 3)
    g.Conv(g.Transpose("x", perm=[0, 3, 1, 2]), g.make_weights(2, 3, 1, 1))
    pixels = g.rng.integers(0, 256, (3, 5, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    model = load_model(g.save(tmp_path), ModelOptions(preprocess="raw"))
    np.testing.assert_array_equal(open_dataset(model, tmp_path / "a.png").to_array()[0], pixels)


@pytest.fixture
def residual_model(tmp_path):
    g = GraphWriter("N", 3, 6, 6)
    stem = g.Relu(
        g.add_batch_norm(g.Conv("x", g.make_weights(4, 3, 3, 3), name="/stem/Conv"), 4), name="act"
    )
    y = g.Relu(g.Conv(stem, g.add_constant(g.make_weights(4, 4, 1, 1), "block.a.weight"), name="a"))
    y = g.Add(g.Conv(y, g.make_weights(4, 4, 1, 1), name="b"), stem, name="join")
    y = g.Reshape(y, g.Concat(g.Slice(g.Shape("x"), [0], [1]), [-1], axis=0))
    y = g.Softmax(g.MatMul(y, g.make_weights(64, 5), name="fc"), name="soft")
    (tmp_path / "taps").mkdir()
    x = g.make_samples()
    tensors = run_onnx(g.save(tmp_path / "taps", *(node.output[0] for node in g.nodes)), x)
    return g.save(tmp_path), x, tensors


@pytest.mark.parametrize(
    ("layers", "expected", "tensor_name"),
    [
        ("stem", "Conv", "act_0"),
        ("act", "Conv", "act_0"),
        ("block.a", "Conv", "relu4_0"),
        ("a..join", "Conv Conv", "join_0"),
        ("..fc", "Conv Conv Conv Dense", "fc_0"),
        ("fc..", "Dense host:Softmax", "soft_0"),
    ],
)
def test_layer_range_accepts_model_input_or_range_input(
    residual_model, layers, expected, tensor_name
):
    path, x, tensors = residual_model
    model = load_model(path, ModelOptions(layers=layers))
    range_input = open_dataset(model, x).to_array()
    (output,) = model.network.outputs
    assert format_layer_types(model) == expected
    np.testing.assert_array_equal(open_dataset(model, range_input).to_array(), range_input)
    assert_close(reference.run(model.network, range_input)[output], tensors[tensor_name], 1e-5)
    original = OnnxRunner(model.original()).run([range_input])[output]
    assert_close(original, tensors[tensor_name].reshape(1, -1), 1e-5)


@pytest.mark.parametrize(
    ("layers", "message"),
    [("stam", "did you mean 'stem'"), ("b", "from outside the range"), ("fc..a", "not depend")],
)
def test_import_rejects_invalid_layer_range(residual_model, layers, message):
    assert message in get_import_error(residual_model[0], layers=layers)


def test_layer_range_excludes_dynamic_output(tmp_path):
    g = GraphWriter(1, 3, 8, 8)
    g.NonZero(g.Conv("x", g.make_weights(4, 3, 3, 3), name="conv1"))
    path = g.save(tmp_path)
    assert "layers=" in get_import_error(path)
    assert format_layer_types(load_model(path, ModelOptions(layers="conv1"))) == "Conv"


def test_layer_aliases_include_pytorch_modules(tmp_path):
    g = GraphWriter(1, 3, 8, 8)
    scoped = "/layer1/layer1.0/downsample/downsample.0/Conv"
    pooled = g.MaxPool(g.Conv("x", g.make_weights(4, 3, 3, 3), name=scoped), kernel_shape=[2, 2])
    scopes = "['', 'features', 'features.2', 'max_pool2d']"
    g.nodes[-1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    path = g.save(tmp_path, pooled)
    assert (
        format_layer_types(load_model(path, ModelOptions(layers="layer1.0.downsample.0"))) == "Conv"
    )
    assert format_layer_types(load_model(path, ModelOptions(layers="features.2"))) == "MaxPool"


@pytest.fixture
def two_head_model(tmp_path):
    g = GraphWriter("N", 3, 6, 6)
    y = g.Conv("x", g.make_weights(4, 3, 3, 3), name="stem")
    y = g.Mul(
        g.Mul(y, g.Sigmoid(y, name="gate"), name="act"),
        [[[1.0]], [[2.0]], [[1.5]], [[-1.0]]],
        name="scale",
    )
    heads = [g.Conv(y, g.make_weights(2, 4, 1, 1), name=name) for name in ("box", "score")]
    rows = [g.Reshape(head, [0, 2, 16], name=f"rows{index}") for index, head in enumerate(heads)]
    g.MatMul(
        g.Flatten(g.Concat(*rows, axis=2, name="all"), name="flat"),
        g.make_weights(64, 5),
        name="fc",
    )
    (tmp_path / "taps").mkdir()
    x = g.make_samples()
    tensors = run_onnx(g.save(tmp_path / "taps", *(node.output[0] for node in g.nodes)), x)
    return g.save(tmp_path), x, tensors


@pytest.mark.parametrize(
    ("layers", "expected", "ends"),
    [
        ("..box,score", "Conv Conv Conv", ["box", "score"]),
        ("stem..score_0, gate", "Conv Conv", ["score", "act"]),
        ("..rows0,rows1", "Conv Conv Conv Rearrange Rearrange", ["rows0", "rows1"]),
        ("..scale", "Conv Conv", ["scale"]),
        ("scale..box,rows1", "Conv Conv Rearrange", ["box", "rows1"]),
        ("flat..", "Dense", ["fc"]),
    ],
)
def test_layer_range_supports_multiple_heads_and_layout_nodes(
    two_head_model, layers, expected, ends
):
    path, x, tensors = two_head_model
    model = load_model(path, ModelOptions(layers=layers))
    assert format_layer_types(model) == expected
    range_input = open_dataset(model, x).to_array()
    actual = reference.run(model.network, range_input)
    original = OnnxRunner(model.original()).run([range_input])
    for output, end in zip(model.network.outputs, ends, strict=True):
        assert_close(actual[output], tensors[f"{end}_0"], 1e-5)
        assert_close(original[output], tensors[f"{end}_0"].reshape(1, -1), 1e-5)


@pytest.mark.parametrize("declared", [False, True])
def test_layer_range_excludes_custom_operator(declared, tmp_path):
    g = GraphWriter(1, 3, 8, 8)
    weights = g.make_weights(2, 4, 1, 1)
    custom_output = g.Mystery(g.Conv("x", g.make_weights(4, 3, 3, 3), name="before"), domain="mine")
    proto = g.make_model(g.Softmax(g.Relu(g.Conv(custom_output, weights, name="after"))))
    proto.opset_import.append(helper.make_opsetid("mine", 1))
    shape = {} if declared else {"input_shape": "4,5,5"}
    if declared:
        proto.graph.value_info.append(
            helper.make_tensor_value_info(custom_output, TensorProto.FLOAT, [1, 4, 5, 5])
        )
    onnx.save(proto, path := tmp_path / "model.onnx")
    assert "select a layer range before or after it" in get_import_error(path)
    assert format_layer_types(load_model(path, ModelOptions(layers="..before"))) == "Conv"
    assert (
        format_layer_types(load_model(path, ModelOptions(layers="after..", **shape)))
        == "Conv host:Softmax"
    )
    x = g.rng.normal(size=(2, 4, 5, 5)).astype("f")
    network = load_model(path, ModelOptions(layers="after"), sample=x).network
    expected = np.maximum(np.einsum("kc,nchw->nkhw", weights[..., 0, 0], x), 0)
    assert_close(reference.run(network, x)[network.outputs[0]], expected, 1e-5)
