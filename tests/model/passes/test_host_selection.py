"""The partition of whole networks between the core and the host."""

import numpy as np
import pytest

from support.graphs import (
    GraphWriter,
    assert_close,
    format_layer_types,
    get_light_model_path,
    import_and_check,
    run_onnx,
)
from systolix_model import golden, reference
from systolix_model.graph.partition_index import compute_partition_indices, is_on_core
from systolix_model.load import ModelOptions, load_model
from systolix_model.ops import Rearrange
from systolix_model.quantizer import quantize
from systolix_model.support.errors import SystolixError

QUANTIZED_NETWORKS = {"qcdq-four-bits", "qoperator-residual", "quantize-reshape-dequantize"}


def count_programs(network):
    turns = compute_partition_indices(network.input_names, network.layers)
    return len({turns[layer.name] for layer in network.layers if is_on_core(layer)})


def get_host_prefix_kinds(network):
    turns = compute_partition_indices(network.input_names, network.layers)
    return [x.kind for x in network.layers if not turns[x.name] and not isinstance(x, Rearrange)]


def get_core_outputs(network):
    """Return the core layers that a host layer reads."""
    read = {name for layer in network.layers if not is_on_core(layer) for name in layer.input_names}
    return [layer for layer in network.layers if is_on_core(layer) and layer.name in read]


def add_conv_silu(g, x, channels, kernels, stride=1, name=None):
    weights = g.make_weights(kernels, channels, 3, 3)
    y = g.Conv(x, weights, g.make_weights(kernels), pads=[1] * 4, strides=[stride] * 2, name=name)
    return g.Mul(y, g.Sigmoid(y))


def add_pyramid(g):
    """Return two feature maps of eight channels, each with its size."""
    kept, passed = g.Split(add_conv_silu(g, "x", 3, 8, 2), [4, 4], axis=1, results=2)
    fine = add_conv_silu(
        g, g.Concat(kept, passed, g.Add(passed, add_conv_silu(g, passed, 4, 4)), axis=1), 12, 8
    )
    coarse = add_conv_silu(g, fine, 8, 8, 2)
    joined = g.Concat(g.Resize(coarse, "", [1, 1, 2.0, 2.0]), fine, axis=1)
    return [(add_conv_silu(g, joined, 16, 8), 8), (coarse, 4)]


def build_yolov5(g):
    rows = []
    for x, size in add_pyramid(g):
        raw = g.Reshape(g.Conv(x, g.make_weights(21, 8, 1, 1)), [0, 3, 7, size, size])
        y = g.Sigmoid(g.Transpose(raw, perm=[0, 1, 3, 4, 2]))
        xy, wh, scores = g.Split(y, [2, 2, 3], axis=4, results=3)
        xy = g.Mul(g.Add(g.Mul(xy, 2.0), g.make_weights(1, 3, size, size, 2)), 8.0)
        wh = g.Mul(g.Pow(g.Mul(wh, 2.0), 2.0), g.make_weights(1, 3, 1, 1, 2))
        rows.append(g.Reshape(g.Concat(xy, wh, scores, axis=4), [0, -1, 7]))
    return g.Concat(*rows, axis=1)


def build_yolov8(g):
    heads = [
        g.Concat(
            g.Conv(x, g.make_weights(16, 8, 1, 1)), g.Conv(x, g.make_weights(3, 8, 1, 1)), axis=1
        )
        for x, _ in add_pyramid(g)
    ]
    anchors = g.Concat(*(g.Reshape(head, [0, 19, -1]) for head in heads), axis=2)
    bins, scores = g.Split(anchors, [16, 3], axis=1, results=2)
    probabilities = g.Softmax(
        g.Transpose(g.Reshape(bins, [0, 4, 4, 80]), perm=[0, 2, 1, 3]), axis=1
    )
    sides = g.Reshape(g.Conv(probabilities, np.arange(4.0).reshape(1, 4, 1, 1)), [0, 4, 80])
    near, far = g.Split(sides, [2, 2], axis=1, results=2)
    low, high = g.Sub(g.make_weights(1, 2, 80), near), g.Add(g.make_weights(1, 2, 80), far)
    boxes = g.Concat(g.Div(g.Add(low, high), 2.0), g.Sub(high, low), axis=1)
    return g.Concat(g.Mul(boxes, g.make_weights(1, 80)), g.Sigmoid(scores), axis=1)


def build_grid_head(g):
    """The core could run every node of this decoding."""
    (x, _), _ = add_pyramid(g)
    xy, wh, scores = g.Split(g.Conv(x, g.make_weights(7, 8, 1, 1)), [2, 2, 3], axis=1, results=3)
    xy = g.Mul(g.Add(g.Sigmoid(xy), g.make_weights(1, 2, 8, 8)), 8.0)
    return g.Concat(xy, g.Mul(wh, 8.0), g.Sigmoid(scores), axis=1)


@pytest.mark.parametrize(
    ("build", "heads"), [(build_yolov5, 2), (build_yolov8, 4), (build_grid_head, 1)]
)
def test_detector_decoding_runs_on_host_from_wide_heads(build, heads, tmp_path):
    g = GraphWriter("N", 3, 16, 16)
    network = import_and_check(g, tmp_path, build(g)).network
    assert (count_programs(network), get_host_prefix_kinds(network)) == (1, [])
    head_layers = get_core_outputs(network)
    assert [layer.weights.shape[1:] for layer in head_layers] == [(8, 1, 1)] * heads
    formats = quantize(network, g.make_samples()).formats
    assert {formats[layer.name].bits for layer in head_layers} == {16}


def build_u_net(g):
    skip = g.LeakyRelu(g.Conv("x", g.make_weights(4, 3, 3, 3), pads=[1] * 4))
    y = g.Relu(
        g.Conv(g.MaxPool(skip, kernel_shape=[2, 2], strides=[2, 2]), g.make_weights(8, 4, 3, 3))
    )
    y = g.ConvTranspose(y, g.make_weights(8, 4, 2, 2), strides=[2, 2])
    y = g.Concat(g.Slice(skip, [2, 2], [-2, -2], [2, 3]), y, axis=1)
    return g.Sigmoid(
        g.Resize(g.Conv(y, g.make_weights(1, 8, 3, 3)), "", [1, 1, 2.0, 2.0], mode="linear")
    )


def test_u_net_runs_entirely_on_core(tmp_path):
    g = GraphWriter("N", 3, 16, 16)
    assert all(map(is_on_core, import_and_check(g, tmp_path, build_u_net(g)).network.layers))


@pytest.mark.parametrize("as_image", [False, True])
def test_text_model_is_one_program_after_embedding(as_image, tmp_path):
    g = GraphWriter("N", 12, dtype=np.int64)
    g.make_samples = lambda: g.rng.integers(0, 30, (1, 12))

    def make_floats(*shape):
        return g.make_weights(*shape).astype("f")

    words, features = g.Gather(make_floats(30, 6), "x"), []
    for width in (2, 3, 4):
        if as_image:
            y = g.Squeeze(g.Relu(g.Conv(g.Unsqueeze(words, [1]), make_floats(5, 1, width, 6))), [3])
            features.append(g.Squeeze(g.MaxPool(y, kernel_shape=[13 - width]), [2]))
        else:
            y = g.Relu(g.Conv(g.Transpose(words, perm=[0, 2, 1]), make_floats(5, 6, width)))
            features.append(g.ReduceMax(y, axes=[2], keepdims=0))
    g.Gemm(g.Concat(*features, axis=1), make_floats(15, 2))
    expected = "host:Gather Rearrange" + " Conv MaxPool" * 3 + " Concat Dense"
    assert format_layer_types(import_and_check(g, tmp_path)) == expected


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet", "densenet121", "inception_v2"])
def test_branching_classifiers_are_one_program(name):
    network = load_model(get_light_model_path(name)).network
    assert count_programs(network) == 1
    assert {node.operator for node in network.host_nodes} <= {"Softmax"}


@pytest.mark.parametrize(
    "name", ["mobilenet_v3_small", "efficientnet_b0", "yolox_nano", "ultraface"]
)
def test_trained_networks_are_one_program(name, shared_data):
    path = shared_data.parent / "models" / f"{name}.onnx"
    network = load_model(path).network
    assert (count_programs(network), get_host_prefix_kinds(network), network.core_mac_fraction) == (
        1,
        [],
        1,
    )
    x = np.random.default_rng(0).random((1, *network.sole_input.shape), np.float32)
    x *= 255 if name == "yolox_nano" else 1
    actual = reference.run(network, x)
    for output, expected in run_onnx(path, x).items():
        assert_close(actual[output], expected, 1e-4)


def test_shared_networks_match_expected_outputs(shared_data):
    directories = sorted((shared_data.parent / "networks").iterdir())
    assert directories
    for directory in (entry for entry in directories if entry.name not in QUANTIZED_NETWORKS):
        network = load_model(directory / "model.onnx").network
        assert count_programs(network) == 1 + (directory.name == "host-node-in-a-residual"), (
            directory.name
        )
        actual = reference.run(network, np.load(directory / "input.npy"))[network.outputs[0]]
        assert_close(actual, np.load(directory / "expected.npy"), 1e-4)


@pytest.mark.parametrize(
    ("layers", "build"),
    [
        ("Conv host:LRN Conv", lambda g, x: g.Conv(x, g.make_weights(4, 4, 1, 1))),
        ("Conv host:LRN host:Conv", lambda g, x: g.Conv(x, g.make_weights(1, 4, 1, 1))),
        ("Conv host:LRN host:MaxPool", lambda g, x: g.MaxPool(x, kernel_shape=[2, 2])),
        ("Conv host:LRN host:Sigmoid+Mul", lambda g, x: g.Mul(x, g.Sigmoid(x))),
    ],
)
def test_transfer_bound_program_runs_on_host(layers, build, tmp_path):
    g = GraphWriter("N", 4, 6, 6)
    build(g, g.LRN(g.Conv("x", g.make_weights(4, 4, 3, 3)), size=3))
    assert format_layer_types(import_and_check(g, tmp_path)) == layers


@pytest.mark.parametrize(
    ("mean", "deviation", "on_host"),
    [
        ([1013, 21, 45], [5, 2, 10], True),
        ([37, 37, 37], [1, 1, 1], True),
        ([0, 0, 0], [1000, 1, 0.01], True),
        ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], False),
        ([127.5] * 3, [127.5] * 3, False),
        ([104, 117, 123], [1, 1, 1], False),
    ],
)
def test_normalization_folds_only_within_range_ratio(mean, deviation, on_host, tmp_path):
    mean, deviation = (np.reshape(entry, (3, 1, 1)).astype(float) for entry in (mean, deviation))
    g = GraphWriter("N", 3, 6, 6)
    y = g.Conv(g.Div(g.Sub("x", mean), deviation), g.make_weights(4, 3, 3, 3))
    network = import_and_check(g, tmp_path, y).network
    assert bool(network.host_nodes) == on_host
    spread = 50 if mean.max() == 123 else deviation
    x = (mean + spread * g.rng.normal(size=(20, 3, 6, 6))).astype("f")
    exact = reference.run(network, x)[y]
    error = golden.predict(quantize(network, x), x)[y] - exact
    assert 10 * np.log10(np.sum(exact**2) / np.sum(error**2)) > 25


@pytest.mark.parametrize(
    ("host", "layers"),
    [
        ("b", "Conv host:Conv Conv Conv Conv"),
        ("gate", "Conv Conv host:Sigmoid host:Mul Conv Conv"),
        ("c..", "Conv Conv host:Conv host:Conv"),
        ("..a", "host:Conv Conv Conv Conv"),
        ("b..c", "Conv host:Conv host:Sigmoid host:Mul host:Conv Conv"),
        ("a,d", "host:Conv Conv Conv host:Conv"),
        (["a_0", "d.."], "host:Conv Conv Conv host:Conv"),
    ],
)
def test_host_option_assigns_nodes(host, layers, tmp_path):
    def add_conv(x, name):
        return g.Conv(x, g.make_weights(4, 4, 3, 3), pads=[1] * 4, name=name)

    g = GraphWriter("N", 4, 6, 6)
    b = add_conv(add_conv("x", "a"), "b")
    y = add_conv(add_conv(g.Mul(b, g.Sigmoid(b, name="gate")), "c"), "d")
    model = import_and_check(g, tmp_path, y, options=ModelOptions(host=host))
    assert format_layer_types(model) == layers
    assert "the host option selects it" in {node.reason for node in model.network.host_nodes}


def test_host_option_rejects_unknown_node_and_preset(tmp_path):
    g = GraphWriter("N", 4, 6, 6)
    with pytest.raises(SystolixError, match="no node is called 'rely'; did you mean 'relu'"):
        load_model(g.save(tmp_path, g.Relu("x", name="relu")), ModelOptions(host="rely.."))
    with pytest.raises(SystolixError, match="host= takes nodes of an ONNX or TFLite file"):
        load_model("alexnet-conv1", ModelOptions(host="conv1"))
