"""ONNX import of third-party models: the standard's test cases, shared cases and real networks."""

import numpy as np
import onnx
import pytest

from support.graphs import (
    CORE_OPERATORS,
    assert_close,
    export_resnet18,
    format_layer_types,
    get_light_model_path,
    get_tolerance,
    load_standard_cases,
    predict_at_16_bits,
)
from systolix_model import golden, reference
from systolix_model.compute.onnx_runtime import OnnxRunner
from systolix_model.load import ModelOptions, load_model, open_dataset
from systolix_model.ops import HostNode
from systolix_model.quantizer import quantize

ARGMAX_CASES = {
    "test_maxpool_with_argmax_2d_precomputed_pads",
    "test_maxpool_with_argmax_2d_precomputed_strides",
}


def test_standard_node_cases_match_expected_outputs(tmp_path):
    host_cases, tested_operators = set(), set()
    for name, proto, x, expected in load_standard_cases():
        operator = proto.graph.node[0].op_type
        onnx.save(proto, tmp_path / "case.onnx")
        model = load_model(tmp_path / "case.onnx")
        batch = open_dataset(model, x).to_array()
        if "host:" in format_layer_types(model):
            host_cases.add(name)
            results = reference.run(model.network, batch)
        else:
            results = predict_at_16_bits(model, batch)
        for output, values in zip(model.network.outputs, expected, strict=True):
            actual = results[output].reshape(values.shape)
            assert np.abs(actual - values).max() <= get_tolerance(proto, values), name
        tested_operators.add(operator)
    assert tested_operators == CORE_OPERATORS
    assert host_cases == ARGMAX_CASES


def test_shared_cases_at_16_bits(shared_data):
    directories = sorted((shared_data.parent / "cases").iterdir())
    assert directories
    for directory in directories:
        model = load_model(directory / "model.onnx")
        x, expected = (
            open_dataset(model, directory / "input.npy"),
            np.load(directory / "expected.npy"),
        )
        (actual,) = predict_at_16_bits(model, x).values()
        (original,) = (
            values
            for name, values in OnnxRunner(model.original()).run([x.to_array()]).items()
            if name in model.network.outputs
        )
        assert "host:" not in format_layer_types(model), directory.name
        assert actual.shape == expected.shape, directory.name
        assert_close(actual, expected, 1e-3)
        assert_close(original.reshape(expected.shape), expected, 1e-5)


def test_mnist_keeps_accuracy_at_8_bits(shared_data):
    model = load_model(shared_data / "mnist.onnx")
    digits = open_dataset(model, shared_data / "mnist-test-2000.npz")
    (output,) = model.network.outputs
    float_logits = OnnxRunner(model.original()).run([digits.to_array()])[output]
    quantized_logits = golden.predict(quantize(model.network, digits.take_samples(100)), digits)[
        output
    ]
    correct_counts = [
        int((logits.argmax(axis=1) == digits.labels).sum())
        for logits in (float_logits, quantized_logits)
    ]
    assert format_layer_types(model) == "Conv MaxPool Conv MaxPool Dense"
    assert correct_counts[0] >= 0.98 * digits.sample_count
    assert abs(correct_counts[0] - correct_counts[1]) <= 0.002 * digits.sample_count


@pytest.mark.parametrize(
    ("name", "macs", "host_operators"),
    [
        ("bvlc_alexnet", 654_560_384, {"LRN", "Softmax"}),
        pytest.param("vgg19", 19_632_062_464, {"Softmax"}, marks=pytest.mark.long),
        ("resnet50", 4_089_184_256, {"Softmax"}),
        ("squeezenet", 349_151_936, {"Softmax"}),
    ],
)
def test_light_models_import(name, macs, host_operators):
    model = load_model(get_light_model_path(name))
    network = model.network
    assert sum(map(network.count_macs, network.layers)) == macs
    assert {
        layer.operator for layer in network.layers if isinstance(layer, HostNode)
    } == host_operators
    assert model.notes[-1].endswith("The core runs 100% of the MACs.")


def test_layer_selection_accepts_weight_name():
    network = load_model(get_light_model_path("bvlc_alexnet"), ModelOptions(layers="conv1")).network
    assert [network.shapes[layer.name] for layer in network.layers] == [(96, 54, 54)]


@pytest.mark.long
def test_resnet18_layers_match_original_graph(shared_data, tmp_path):
    model = load_model(export_resnet18(shared_data, tmp_path), ModelOptions(preprocess="imagenet"))
    photos = shared_data / "photos"
    data = open_dataset(model, photos / "evaluate", labels=photos / "labels.csv").take_samples(10)
    actual = reference.run(model.network, data.to_array())
    original = OnnxRunner(model.original()).run([data.to_array()])
    assert set(format_layer_types(model).split()) == {"Conv", "MaxPool", "AveragePool", "Dense"}
    for layer in model.network.layers:
        assert_close(actual[layer.name].reshape(10, -1), original[layer.name], 1e-4)
    assert (actual["logits"].argmax(axis=1) == data.labels).sum() >= 7


@pytest.mark.long
def test_weights_by_hugging_face_name():
    options = ModelOptions(stride=2, pad=3, input_shape="3,224,224", layout="pytorch")
    network = load_model("hf:timm/resnet18.a1_in1k:conv1.weight", options).network
    assert network.shapes[network.outputs[0]] == (64, 112, 112)
