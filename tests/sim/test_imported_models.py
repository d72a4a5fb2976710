"""Imported models on the simulated core."""

import numpy as np
import onnx
import pytest

from support.graphs import (
    assert_close,
    export_resnet18,
    get_light_model_path,
    get_tolerance,
    load_standard_cases,
)
from support.networks import make_normal_array, make_small_classifier
from systolix_hw.sizing.cores import PRESETS
from systolix_model import analysis
from systolix_model.compute.onnx_runtime import OnnxRunner
from systolix_model.graph.model import Model
from systolix_model.load import ModelOptions, load_model, open_dataset
from systolix_model.ops import FixedLinear
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_sim.verify import verify


def simulate_at_16_bits(path, x):
    model = load_model(path)
    data = open_dataset(model, x)
    verdict = verify(quantize(model.network, data, Recipe(bits=16)), data)
    verdict.check()
    (values,) = verdict.values.values()
    return values


def test_mnist_on_200_digits(shared_data):
    model = load_model(shared_data / "mnist.onnx")
    digits = open_dataset(model, shared_data / "mnist-test-2000.npz").take_samples(200)
    verdict = verify(quantize(model.network, digits), digits, batch=20)
    verdict.check()
    (logits,) = verdict.values.values()
    assert verdict.images == 200
    assert (logits.argmax(axis=1) == digits.labels).mean() >= 0.97


def test_mixed_format_model_passes():
    x = make_normal_array(4, 4, 9, 9)
    target = analysis.Target(sqnr_db=28)
    fixed = analysis.search_widths(
        Model(network=make_small_classifier()), x, x, Recipe(), target, adjust=True
    ).fixed
    linear = [layer for layer in fixed.layers if isinstance(layer, FixedLinear)]
    assert len({layer.weight_formats[0].bits for layer in linear}) > 1
    assert len({fixed.formats[layer.layer.input].bits for layer in linear}) > 1
    verify(fixed, x, core=PRESETS["default"]).check()


@pytest.mark.long
def test_shared_onnx_cases_match_expected_outputs(shared_data):
    directories = sorted((shared_data.parent / "cases").iterdir())
    assert directories
    for directory in directories:
        actual = simulate_at_16_bits(directory / "model.onnx", directory / "input.npy")
        assert_close(actual, np.load(directory / "expected.npy"), 1e-3)


@pytest.mark.long
def test_onnx_standard_node_cases(tmp_path):
    for name, proto, x, (expected, *indices) in load_standard_cases():
        if not indices:
            onnx.save(proto, tmp_path / f"{name}.onnx")
            actual = simulate_at_16_bits(tmp_path / f"{name}.onnx", x)
            error = np.abs(actual.reshape(expected.shape) - expected).max()
            assert error <= get_tolerance(proto, expected), name


@pytest.mark.long
def test_resnet18_matches_float_top1(shared_data, tmp_path):
    model = load_model(export_resnet18(shared_data, tmp_path), ModelOptions(preprocess="imagenet"))
    photo = open_dataset(model, shared_data / "photos" / "evaluate" / "000.jpg").to_array()
    # test_targets.py compares every layer of it.
    verdict = verify(quantize(model.network, photo), photo, core=PRESETS["default"], keep=False)
    verdict.check()
    float_logits = OnnxRunner(model.original()).run([photo])["logits"]
    assert verdict.values["logits"].argmax() == float_logits.argmax()
    assert verdict.macs == sum(map(model.network.count_macs, model.network.layers))
    assert verdict.utilisation >= 1.5


@pytest.mark.long
def test_alexnet_passes_with_host_lrn():
    network = load_model(get_light_model_path("bvlc_alexnet")).network
    x = np.random.default_rng(0).normal(size=(1, *network.sole_input.shape)).astype(np.float32)
    verdict = verify(quantize(network, x), x)
    verdict.check()
    assert verdict.macs == sum(map(network.count_macs, network.layers))
