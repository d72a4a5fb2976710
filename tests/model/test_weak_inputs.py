"""Blank and dim inputs keep their accuracy in a network calibrated on ordinary ones."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from support.networks import (
    assemble_network,
    compute_sqnr_db,
    make_conv_layer,
    make_normal_array,
    make_onnx_host_node,
)
from systolix_model.graph.model import Model
from systolix_model.graph.preprocessing import Preprocessing
from systolix_model.ops import RELU, AveragePool
from systolix_model.ops.window import Window
from systolix_model.quantizer import quantize, quantizer
from systolix_model.quantizer.weak_inputs import make_weak_inputs
from systolix_model.recipe import Recipe

MEAN, STD = np.float32([[[0.5]], [[0.4]], [[0.45]]]), np.float32([[[0.2]], [[0.25]], [[0.3]]])


def make_pooled_network(shape, gain=1):
    """Pooling leaves each channel a narrow range on ordinary samples."""
    kernel = (3,) * (len(shape) - 1)
    window = Window.from_kernel(tuple(size - 2 for size in shape[1:]))
    return assemble_network(
        shape,
        make_conv_layer(
            make_normal_array(10, shape[0], *kernel) * gain / 4,
            make_normal_array(10) / 2,
            name="a",
            activation=RELU,
        ),
        AveragePool(name="pool", input="a", window=window),
        make_conv_layer(make_normal_array(5, 10, *(1,) * len(kernel)), name="head", input="pool"),
    )


def make_uniform(*shape, low=0.0):
    return np.random.default_rng(shape).uniform(low, 1, shape).astype(np.float32)


@pytest.mark.parametrize("brightness", [0, 0.05, 0.2, 0.6, 1])
@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0, 1 / 255), (MEAN, STD)])
def test_dim_frames_keep_accuracy(brightness, mean, std):
    pixels = make_uniform(72, 3, 14, 14)
    network = make_pooled_network((3, 14, 14), gain=np.mean(std))
    fixed = quantize(network, (pixels[:64] - mean) / std, adjust=True)
    assert compute_sqnr_db(fixed, (brightness * pixels[64:] - mean) / std) > 25


def test_black_level_from_preprocessing_is_covered():
    preprocessing = Preprocessing(mean=tuple(MEAN.flat), std=tuple(STD.flat))
    model = Model(network=make_pooled_network((3, 14, 14)), preprocessing=preprocessing)
    data = (make_uniform(64, 3, 14, 14, low=0.3) - MEAN) / STD
    fixed = quantize(model.network, data, adjust=True, black_level=model.black_level)
    assert compute_sqnr_db(fixed, 0 * data[:1] - MEAN / STD) > 25


@pytest.mark.parametrize("amplitude", [0, 0.1])
@pytest.mark.parametrize("rest_level", [0, np.float32([[0], [0], [3]])])
def test_quiet_sensor_keeps_accuracy(amplitude, rest_level):
    signal = make_normal_array(72, 3, 200)
    fixed = quantize(make_pooled_network((3, 200)), rest_level + signal[:64], adjust=True)
    assert compute_sqnr_db(fixed, rest_level + amplitude * signal[64:]) > 25


def test_channels_last_floor_is_per_channel():
    data = ((make_uniform(16, 3, 14, 14) - MEAN) / STD).transpose(0, 2, 3, 1)
    blank = make_weak_inputs(data, None)[0]
    np.testing.assert_allclose(blank, np.broadcast_to(-(MEAN / STD).ravel(), blank.shape), 0.01)


def test_weak_inputs_outside_log_domain_are_skipped():
    shape = (3, 14, 14)
    first, *rest = make_pooled_network(shape).layers
    layers = make_onnx_host_node("Log", "input", shape, "log"), replace(first, input="log"), *rest
    data = make_uniform(40, *shape, low=0.1)
    assert compute_sqnr_db(quantize(assemble_network(shape, *layers), data, adjust=True), data) > 30


def test_weak_inputs_are_dropped_if_ordinary_samples_degrade():
    """The output is the small deviation of a pooled value from its usual level."""
    shape, weights = (3, 60, 60), make_normal_array(5, 3, 1, 1)
    network = assemble_network(
        shape,
        AveragePool(name="pool", input="input", window=Window.from_kernel(shape[1:])),
        make_conv_layer(weights, -0.5 * weights.sum(axis=(1, 2, 3)), name="head", input="pool"),
    )
    data = make_uniform(96, *shape)
    assert compute_sqnr_db(quantize(network, data[:64], adjust=True), data[64:]) > 22


@pytest.mark.parametrize(("bits", "expected_weak_count"), [(4, 7), (16, 0)])
def test_weak_inputs_join_refitting_only_if_inaccurate(monkeypatch, bits, expected_weak_count):
    refitter_class = mock.Mock(wraps=quantizer.Refitter)
    monkeypatch.setattr(quantizer, "Refitter", refitter_class)
    data = make_normal_array(48, 3, 14, 14)
    quantize(make_pooled_network((3, 14, 14)), data, Recipe(bits=bits), adjust=True)
    refit_samples = refitter_class.call_args_list[0].args[2]
    assert len(refit_samples) == 40 + expected_weak_count
