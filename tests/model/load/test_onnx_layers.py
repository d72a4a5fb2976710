"""ONNX graphs import to the expected layer types, and each layer matches ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support.graphs import (
    GraphWriter,
    assert_close,
    format_layer_types,
    import_and_check,
    predict_at_16_bits,
    run_onnx,
)
from systolix_model import reference
from systolix_model.compute.onnx_runtime import OnnxRunner
from systolix_model.load import load_model
from systolix_model.ops import Clip

NHWC_TO_NCHW, NCHW_TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
SPATIAL_PADS = [0, 0, 1, 2, 0, 0, 2, 1]


def add_conv(g, x="x", kernels=4, channels=4, **attributes):
    return g.Conv(x, g.make_weights(kernels, channels, 3, 3), g.make_weights(kernels), **attributes)


def add_same_conv(g, x="x"):
    return add_conv(g, x, pads=[1] * 4)


def add_pool(g, operator, x, **attributes):
    return getattr(g, operator)(x, kernel_shape=[3, 3], **attributes)


def add_pytorch_view(g, x):
    batch = g.Unsqueeze(g.Gather(g.Shape(x), 0), [0])
    return g.Reshape(x, g.Concat(batch, [-1], axis=0))


def add_convs_sharing_weights(g):
    weights = g.add_constant(g.make_weights(4, 4, 1, 1))
    return g.Conv(g.Relu(g.add_batch_norm(g.Conv("x", weights), 4)), weights)


def add_conv_with_two_consumers(g):
    y = add_same_conv(g)
    return g.Add(g.Relu(y), g.add_batch_norm(y, 4))


def add_constant_if(g):
    y = add_same_conv(g)

    def make_branch(operator):
        node = helper.make_node(operator, [y], [operator])
        return helper.make_graph(
            [node], operator, [], [helper.make_empty_tensor_value_info(operator)]
        )

    return g.If(np.array(True), then_branch=make_branch("Abs"), else_branch=make_branch("Neg"))


CHANNELS_FIRST = {
    "norm and relu": ("Conv", lambda g: g.Relu(g.add_batch_norm(add_conv(g), 4))),
    "norm without bias": (
        "Conv",
        lambda g: g.add_batch_norm(g.Conv("x", g.make_weights(4, 4, 1, 1)), 4),
    ),
    "bias add": ("Conv", lambda g: g.Add(g.make_weights(4, 1, 1), add_conv(g))),
    "scaling": (
        "Conv",
        lambda g: g.Sub(1.5, g.Div(g.Mul(g.make_weights(1, 4, 1, 1), add_conv(g)), 3.0)),
    ),
    "negation": ("Conv", lambda g: g.Neg(add_conv(g))),
    "a bias along the width": ("Conv host:Add", lambda g: g.Add(add_conv(g), g.make_weights(5))),
    "clip with one bound": ("Conv", lambda g: g.Clip(add_conv(g), "", 0.5)),
    "two clips": ("Conv", lambda g: g.Min(g.Max(0.25, g.Relu(add_conv(g))), 1.0)),
    "disjoint clips": ("Conv", lambda g: g.Clip(g.Clip(add_conv(g), 1.0, 2.0), -2.0, -1.0)),
    "hard sigmoid": ("Conv", lambda g: g.HardSigmoid(add_conv(g))),
    "tanh after relu": ("Conv Conv", lambda g: g.Tanh(g.Relu(add_conv(g)))),
    "scale after relu": ("Conv Conv", lambda g: g.Mul(g.Relu(add_conv(g)), -2.0)),
    "norm between layers": (
        "Conv Conv",
        lambda g: add_conv(g, g.add_batch_norm(g.Relu(add_conv(g)), 4)),
    ),
    "shift before padding": (
        "Conv Conv",
        lambda g: add_same_conv(g, g.Sub("x", g.make_weights(4, 1, 1))),
    ),
    "scale before padding": ("Conv", lambda g: add_same_conv(g, g.Div("x", 255.0))),
    "norm before groups": (
        "Conv Conv",
        lambda g: add_conv(g, g.add_batch_norm(g.Relu(add_same_conv(g)), 4), 6, 2, group=2),
    ),
    "shared weights": ("Conv Conv", add_convs_sharing_weights),
    "read twice": ("Conv Conv Conv", add_conv_with_two_consumers),
    "pad": ("Conv", lambda g: add_same_conv(g, g.Pad("x", SPATIAL_PADS))),
    "shift then pad": ("Conv Conv", lambda g: add_conv(g, g.Pad(g.Add("x", 1.0), SPATIAL_PADS))),
    "pad then shift": ("Conv", lambda g: add_conv(g, g.Add(g.Pad("x", SPATIAL_PADS), 1.0))),
    "pad with ones": ("host:Pad Conv", lambda g: add_conv(g, g.Pad("x", SPATIAL_PADS, 1.0))),
    "reflected pad": (
        "host:Pad Conv",
        lambda g: add_conv(g, g.Pad("x", SPATIAL_PADS, mode="reflect")),
    ),
    "crop": ("StridedSlice Conv", lambda g: add_conv(g, g.Pad("x", [0, 0, -1, 1, 0, 0, 2, -2]))),
    "pad before max": ("Conv MaxPool", lambda g: add_pool(g, "MaxPool", g.Pad("x", SPATIAL_PADS))),
    "relu, pad, max": (
        "Conv MaxPool",
        lambda g: add_pool(g, "MaxPool", g.Pad(g.Relu(add_same_conv(g)), SPATIAL_PADS)),
    ),
    "pad before mean": (
        "AveragePool",
        lambda g: add_pool(g, "AveragePool", g.Pad("x", SPATIAL_PADS)),
    ),
    "two kinds of padding": (
        "Conv AveragePool",
        lambda g: add_pool(g, "AveragePool", g.Pad("x", SPATIAL_PADS), pads=[1] * 4),
    ),
    "relu after pool": ("Conv MaxPool", lambda g: g.Relu(add_pool(g, "MaxPool", add_conv(g)))),
    "residual": ("Conv", lambda g: g.Relu(g.Add("x", add_same_conv(g)))),
    "two branches": (
        "Conv Conv",
        lambda g: g.Add(add_same_conv(g), g.Conv("x", g.make_weights(4, 4, 1, 1))),
    ),
    "difference": ("Conv", lambda g: g.Sub("x", add_same_conv(g))),
    "sum of three": ("Conv Conv", lambda g: g.Sum(add_same_conv(g), "x", add_same_conv(g))),
    "doubling": ("Conv", lambda g: g.Add("x", "x")),
    "norm after residual": (
        "Conv Conv",
        lambda g: g.add_batch_norm(g.Add(add_same_conv(g), "x"), 4),
    ),
    "residual after relu": ("Conv Conv", lambda g: g.Add(g.Relu(add_same_conv(g)), "x")),
    "broadcast add": ("AveragePool host:Add", lambda g: g.Add("x", g.GlobalAveragePool("x"))),
    "gate": ("Conv host:Mul", lambda g: g.Mul("x", g.Sigmoid(add_same_conv(g)))),
    "flatten": ("Conv Dense", lambda g: g.MatMul(g.Flatten(add_conv(g)), g.make_weights(80, 3))),
    "view": (
        "Conv Dense",
        lambda g: g.Gemm(add_pytorch_view(g, add_conv(g)), g.make_weights(3, 80), transB=1),
    ),
    "gemm": (
        "Dense",
        lambda g: g.Gemm(g.Flatten("x"), g.make_weights(168, 3), [1.0], alpha=2.0, beta=0.5),
    ),
    "weights first": (
        "Dense Rearrange",
        lambda g: g.Gemm(g.make_weights(3, 168), g.Flatten("x"), transB=1),
    ),
    "norm of features": (
        "Conv Dense",
        lambda g: g.MatMul(
            g.add_batch_norm(g.Flatten(g.Relu(add_conv(g))), 80), g.make_weights(80, 3)
        ),
    ),
    "relu after flatten": ("Conv Rearrange", lambda g: g.Relu(g.Flatten(add_conv(g)))),
    "no-ops": ("Conv", lambda g: g.Relu(g.Dropout(g.Identity(add_conv(g))))),
    "mean": ("AveragePool Rearrange", lambda g: g.ReduceMean("x", axes=[-1, -2], keepdims=0)),
    "mean of rows": ("AveragePool", lambda g: g.ReduceMean("x", axes=[2])),
    "global max": ("MaxPool", lambda g: g.GlobalMaxPool("x")),
    "computed weights": (
        "Conv",
        lambda g: g.Conv("x", g.Transpose(g.Abs(g.make_weights(3, 3, 4, 2)))),
    ),
    "lrn": ("Conv host:LRN Conv", lambda g: add_conv(g, g.LRN(add_conv(g), size=3))),
    "argmax": ("Conv host:ArgMax", lambda g: g.ArgMax(add_conv(g), axis=1)),
    "integer division": (
        "host:Cast host:Div",
        lambda g: g.Cast(g.Div(g.Cast("x", to=TensorProto.INT64), 2), to=TensorProto.FLOAT),
    ),
    "subgraph": ("Conv host:If", add_constant_if),
}


@pytest.mark.parametrize(("layers", "build"), CHANNELS_FIRST.values(), ids=CHANNELS_FIRST)
def test_nchw_graph_imports_to_expected_layers(layers, build, tmp_path):
    g = GraphWriter("N", 4, 6, 7)
    assert format_layer_types(import_and_check(g, tmp_path, build(g))) == layers


def add_keras_conv(g, x):
    return g.Transpose(add_same_conv(g, g.Transpose(x, perm=NHWC_TO_NCHW)), perm=NCHW_TO_NHWC)


def add_keras_block(g):
    x = g.Relu(g.Add(add_keras_conv(g, "x"), g.make_weights(4)))
    return g.Relu(g.Add(x, g.Mul(add_keras_conv(g, x), g.make_weights(4))))


CHANNELS_LAST = {
    "block": ("Rearrange Conv Conv Rearrange", add_keras_block),
    "rescaling": ("Rearrange Conv Rearrange", lambda g: add_keras_conv(g, g.Mul("x", 0.1))),
    "normalization": (
        "Rearrange Conv Conv Rearrange",
        lambda g: add_keras_conv(g, g.Div(g.Sub("x", g.make_weights(4)), 2.0)),
    ),
    "zero padding": (
        "Rearrange Conv Rearrange",
        lambda g: add_keras_conv(g, g.Pad("x", [0, 1, 0, 0, 0, 2, 1, 0])),
    ),
    "skip from the input": (
        "Rearrange Conv Rearrange",
        lambda g: g.Add("x", add_keras_conv(g, "x")),
    ),
    "flatten": (
        "Rearrange Conv Dense",
        lambda g: g.MatMul(g.Reshape(add_keras_conv(g, "x"), [-1, 168]), g.make_weights(168, 3)),
    ),
    "global pool": (
        "Rearrange Conv Conv AveragePool Dense",
        lambda g: g.MatMul(
            g.ReduceMean(add_keras_block(g), axes=[1, 2], keepdims=0), g.make_weights(4, 3)
        ),
    ),
    "dense per pixel": (
        "Rearrange Conv Conv Rearrange",
        lambda g: g.Add(g.MatMul(add_keras_conv(g, "x"), g.make_weights(4, 5)), g.make_weights(5)),
    ),
    "softmax": ("Rearrange Conv host:Softmax", lambda g: g.Softmax(add_keras_conv(g, "x"))),
}


@pytest.mark.parametrize(("layers", "build"), CHANNELS_LAST.values(), ids=CHANNELS_LAST)
def test_nhwc_graph_imports_to_expected_layers(layers, build, tmp_path):
    g = GraphWriter("N", 6, 7, 4)
    assert format_layer_types(import_and_check(g, tmp_path, build(g))) == layers


def test_dynamic_tensor_stays_inside_host_node(tmp_path):
    g = GraphWriter(1, 4, 6, 7)
    y = g.ReduceSum(g.NonZero("x"), keepdims=0)
    assert format_layer_types(import_and_check(g, tmp_path, y)) == "host:NonZero+ReduceSum"


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda g: g.LRN("x", size=3), "the core has no such operator"),
        (
            lambda g: g.Pad("x", SPATIAL_PADS, 1.0),
            "it pads by [0, 0, 1, 2] and [0, 0, 2, 1] with 1, "
            "and the core needs a padding value of zero",
        ),
        (
            lambda g: g.Conv("x", "x"),
            "its input 2 depends on the model's input, "
            "and the core needs the weights to be constant",
        ),
        (
            lambda g: g.Resize("x", "", [1.0, 1.0, 1.5, 2.0]),
            "its scale factors are [1, 1, 1.5, 2], and the core needs integer scale factors, "
            "on the spatial axes alone",
        ),
        (
            lambda g: g.MatMul("x", np.ones((4, 7, 2))),
            "its weights have shape [4, 7, 2], and the core needs one matrix of weights",
        ),
        (
            lambda g: g.Sub("x", g.GlobalMaxPool("x")),
            "its inputs have shapes [1, 4, 6, 7] and [1, 4, 1, 1], "
            "and the core needs two tensors to have one shape",
        ),
    ],
)
def test_host_node_records_reason(build, reason, tmp_path):
    g = GraphWriter(1, 4, 6, 7)
    (node,) = import_and_check(g, tmp_path, build(g)).network.host_nodes
    assert node.reason == reason


def test_single_channel_reshape_imports_as_layout_change(tmp_path):
    g = GraphWriter("N", 6, 7, 1)
    y = add_conv(g, g.Reshape(g.Div("x", 255.0), [-1, 1, 6, 7]), channels=1)
    assert format_layer_types(import_and_check(g, tmp_path, y)) == "Rearrange Conv"


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 13, 18, 22])
def test_import_accepts_attribute_and_input_forms(opset, tmp_path):
    g = GraphWriter(1, 4, 6, 7, opset=opset)
    padded = g.Pad("x", pads=SPATIAL_PADS) if opset < 11 else g.Pad("x", SPATIAL_PADS)
    y = g.add_batch_norm(add_conv(g, padded), 4)
    y = g.Clip(y, min=-1.0, max=0.5) if opset < 11 else g.Clip(y, -1.0, 0.5)
    y = g.ReduceMean(y, axes=[2, 3]) if opset < 18 else g.ReduceMean(y, [2, 3])
    y = g.Squeeze(y, axes=[2, 3]) if opset < 13 else g.Squeeze(y, [2, 3])
    y = g.Softmax(g.Gemm(y, g.make_weights(4, 3), g.make_weights(3)))
    model = import_and_check(g, tmp_path, y)
    assert format_layer_types(model) == "Conv AveragePool Dense host:Softmax"
    assert model.network.layers[0].activation == Clip(-1.0, 0.5)


def test_pad_with_axes_input_is_folded(tmp_path):
    g = GraphWriter(1, 4, 6, 7, opset=18)
    assert (
        format_layer_types(import_and_check(g, tmp_path, add_conv(g, g.Pad("x", [1, 2], "", [-1]))))
        == "Conv"
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_windows_at_16_bits(seed, tmp_path):
    """Non-square kernels, asymmetric pads, large strides, dilation, groups and ceil mode."""
    rng = np.random.default_rng(seed)
    rank, groups = int(rng.integers(1, 4)), int(rng.integers(1, 4))
    group_channels = int(rng.integers(1, 6))
    g = GraphWriter(
        2, groups * group_channels, *rng.integers(5, 9, rank).tolist(), opset=22, seed=seed
    )
    kernel = rng.integers(1, 4, rank)
    operator = ["Conv", "MaxPool", "AveragePool"][seed % 3]
    attributes = {"strides": rng.integers(1, 5, rank).tolist()}
    if seed % 4 == 0 and operator == "Conv":
        attributes["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
    else:
        attributes["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
    if operator == "Conv":
        attributes["dilations"] = rng.integers(1, 3, rank).tolist()
        g.Conv("x", g.make_weights(2 * groups, group_channels, *kernel), group=groups, **attributes)
    else:
        attributes["ceil_mode"] = int(rng.integers(2))
        if operator == "AveragePool":
            attributes["count_include_pad"] = int(rng.integers(2))
        getattr(g, operator)("x", kernel_shape=kernel.tolist(), **attributes)

    path, x = g.save(tmp_path), g.make_samples()
    model = load_model(path)
    if "auto_pad" in attributes:  # ONNX Runtime departs from the standard here.
        expected = run_with_explicit_padding(g, x, kernel, attributes, tmp_path)
    else:
        (expected,) = run_onnx(path, x).values()
    assert format_layer_types(model) == operator
    (quantized_output,) = predict_at_16_bits(model, x).values()
    assert_close(quantized_output, expected, 1e-3)
    (original,) = OnnxRunner(model.original()).run([x]).values()
    assert_close(original.reshape(expected.shape), expected, 1e-5)


def run_with_explicit_padding(g, x, kernel, attributes, directory):
    """Run the convolution with the padding that the standard's `auto_pad` formula gives."""
    mode = attributes.pop("auto_pad")
    size, stride = np.array(x.shape[2:]), np.array(attributes["strides"])
    extent = (kernel - 1) * attributes["dilations"] + 1
    total = np.maximum((-(-size // stride) - 1) * stride + extent - size, 0) * (mode != "VALID")
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    node = g.nodes.pop()
    groups = helper.get_node_attr_value(node, "group")
    g.Conv(
        *node.input, group=groups, pads=[*before.tolist(), *(total - before).tolist()], **attributes
    )
    (expected,) = run_onnx(g.save(directory), x).values()
    return expected


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_ceil_mode_drops_window_starting_in_padding(operator, tmp_path):
    g = GraphWriter(1, 1, 4, opset=12)
    y = getattr(g, operator)("x", kernel_shape=[2], strides=[2], pads=[0, 1], ceil_mode=1)
    assert import_and_check(g, tmp_path, y).network.shapes[y] == (1, 2)


def test_dead_channels_and_extreme_operands_at_16_bits(tmp_path):
    g = GraphWriter(1, 2, 1, 2)
    weights = np.array([[-1.0, -1.0], [0.0, 0.0], [1e-12, -1e-12]]).reshape(3, 2, 1, 1)
    y = g.Conv("x", weights, [0.0, 0.0, 1.5])
    x = np.full((1, 2, 1, 2), -1, np.float32)
    actual = predict_at_16_bits(load_model(g.save(tmp_path)), x)[y]
    assert_close(actual[0, :, 0, 0], [2, 0, 1.5], 1e-3)


def test_multiple_outputs_keep_names_and_values(tmp_path):
    g = GraphWriter(1, 4, 6, 7)
    before = add_conv(g)
    after = g.Relu(before)
    model = import_and_check(g, tmp_path, after, before, g.Identity(after), g.Flatten(before))
    assert format_layer_types(model) == "Conv Conv Rearrange Rearrange"


def test_import_accepts_float16_model(tmp_path):
    g = GraphWriter(1, 4, 6, 7, dtype=np.float16)
    y = g.Softmax(g.Relu(g.add_batch_norm(add_conv(g), 4)))
    assert (
        format_layer_types(import_and_check(g, tmp_path, y, tolerance=5e-3)) == "Conv host:Softmax"
    )


def test_static_batch_accepts_any_sample_count(tmp_path):
    g = GraphWriter(3, 4, 6, 7)
    y = g.Softmax(g.MatMul(g.Reshape(add_conv(g), [3, 80]), g.make_weights(80, 5)))
    model = import_and_check(g, tmp_path, y)
    assert model.network.sole_input.shape == (4, 6, 7)
    x = g.make_samples()
    expected = run_onnx(tmp_path / "model.onnx", x)[y]
    assert_close(reference.run(model.network, x[[0, 1, 2, 1]])[y], expected[[0, 1, 2, 1]], 1e-5)


def test_unbatched_input_imports_as_one_sample(tmp_path):
    g = GraphWriter(4, 6, 7)
    model = import_and_check(g, tmp_path, add_conv(g, g.Unsqueeze("x", [0])))
    assert format_layer_types(model) == "Conv"
    assert model.network.sole_input.shape == (4, 6, 7)
    assert "is one sample" in model.notes[0]


def test_local_functions_are_inlined(tmp_path):
    g = GraphWriter(1, 4, 6, 7)
    proto = g.make_model(g.Block(add_conv(g), domain="mine"))
    body = [helper.make_node("Relu", ["a"], ["b"])]
    proto.functions.append(
        helper.make_function("mine", "Block", ["a"], ["b"], body, proto.opset_import)
    )
    proto.opset_import.append(helper.make_opsetid("mine", 1))
    onnx.save(proto, tmp_path / "model.onnx")
    (layer,) = load_model(tmp_path / "model.onnx").network.layers
    assert layer.activation == Clip(0.0)


def test_notes_list_host_nodes_and_core_mac_fraction(tmp_path):
    g = GraphWriter(1, 4, 6, 7)
    y = g.Einsum(
        g.Conv("x", g.make_weights(4, 4, 1, 1)),
        g.make_weights(4, 12),
        equation="nchw,ck->nkhw",
        name="up",
    )
    model = import_and_check(g, tmp_path, g.Softmax(y, name="soft"))
    assert model.notes == (
        "On the host, in float: 1 Einsum, 1 Softmax.",
        "Why: the core has no such operator.",
        "The core runs 25% of the MACs.",
    )


def test_qdq_imports_as_float_with_implied_relu(tmp_path):
    def add_qdq(x, scale, zero_point):
        return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero_point), scale, zero_point)

    g = GraphWriter(1, 4, 6, 7)
    quantized_weights = g.rng.integers(-127, 128, (4, 4, 3, 3), np.int8)
    weights = g.DequantizeLinear(quantized_weights, np.linspace(1e-3, 2e-3, 4), axis=0)
    y = add_qdq(g.Conv(add_qdq("x", 1 / 16, np.int8(0)), weights), 1 / 16, np.int8(0))
    y = add_qdq(g.Add(y, g.make_weights(4, 1, 1)), 6 / 255, np.uint8(0))
    y = add_qdq(add_pool(g, "MaxPool", y), 6 / 255, np.uint8(0))
    model = import_and_check(g, tmp_path, y, tolerance=0.02)
    assert format_layer_types(model) == "Conv MaxPool"
    assert model.network.layers[0].activation == Clip(0.0, pytest.approx(6))
    assert "quantized again" in model.notes[0]


def test_newest_opset_runs_on_older_onnx_runtime(tmp_path):
    g = GraphWriter(1, 4, 6, 7, opset=22)
    y = g.Softmax(g.Gemm(g.Flatten(add_conv(g)), g.make_weights(80, 3)))
    x = g.make_samples()
    expected = run_onnx(g.save(tmp_path), x)[y]
    g.opset = onnx.defs.onnx_opset_version()
    model = load_model(g.save(tmp_path))
    assert_close(reference.run(model.network, x)[y], expected, 1e-5)
    assert_close(OnnxRunner(model.original()).run([x])[y], expected, 1e-5)


@pytest.mark.parametrize("pads", [True, False])
def test_keras_1d_layers_exported_as_2d_run_on_core(pads, tmp_path):
    def add_as_2d(x, layer):
        first = g.Transpose(g.Unsqueeze(x, [1]), perm=NHWC_TO_NCHW)
        return g.Squeeze(g.Transpose(layer(first), perm=NCHW_TO_NHWC), [1])

    g = GraphWriter("N", 20, 3)
    causal = g.Pad("x", [0, 2, 0, 0, 0, 0]) if pads else g.Mul("x", 0.5)
    y = add_as_2d(causal, lambda x: g.Conv(x, g.make_weights(4, 3, 1, 3), dilations=[1, 2]))
    y = add_as_2d(g.Relu(y), lambda x: g.MaxPool(x, kernel_shape=[1, 2], strides=[1, 2]))
    g.MatMul(g.ReduceMax(y, axes=[1], keepdims=0), g.make_weights(4, 2))
    assert (
        format_layer_types(import_and_check(g, tmp_path)) == "Rearrange Conv MaxPool MaxPool Dense"
    )


def test_pytorch_1d_global_pool_exported_as_2d_runs_on_core(tmp_path):
    g = GraphWriter("N", 3, 20)
    y = g.Unsqueeze(g.Conv("x", g.make_weights(4, 3, 5)), [-2])
    g.MatMul(g.Flatten(g.ReduceMean(y, axes=[-1, -2])), g.make_weights(4, 2))
    assert format_layer_types(import_and_check(g, tmp_path)) == "Conv AveragePool Dense"


@pytest.mark.parametrize(
    ("build", "macs"),
    [
        (lambda g: g.Einsum("x", g.make_weights(6, 2), equation="...i,ij->...j"), 5 * 6 * 2),
        (lambda g: g.Einsum("x", "x", equation="bik,bjk->bij"), 5 * 5 * 6),
        (lambda g: g.MatMul("x", g.Transpose("x", perm=[0, 2, 1])), 5 * 5 * 6),
        (lambda g: g.Attention("x", "x", "x", q_num_heads=2, kv_num_heads=2), 2 * 5 * 5 * 6),
        (
            lambda g: g.LSTM("x", g.make_weights(1, 8, 6), g.make_weights(1, 8, 2), hidden_size=2),
            5 * 8 * (6 + 2),
        ),
    ],
)
def test_host_node_macs_are_counted(build, macs, tmp_path):
    g = GraphWriter(1, 5, 6, opset=23)
    network = load_model(g.save(tmp_path, build(g))).network
    assert sum(map(network.count_macs, network.layers)) == macs
