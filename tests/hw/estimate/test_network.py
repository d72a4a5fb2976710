import json
import subprocess
import sys

import numpy as np
import pytest

from support.cores import BUS_64, DEFAULT
from support.networks import assemble_network, make_normal_array, make_small_classifier
from support.shapes import make_shape_model
from systolix_hw.compiler import compile_network
from systolix_hw.estimate import Bound, estimate_network
from systolix_hw.sizing.cores import make_core_config
from systolix_model.load.builders import conv, dense, global_average_pool, network
from systolix_model.ops import Rearrange
from systolix_model.quantizer import quantize
from systolix_model.quantizer.data_free import quantize_without_data
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError


@pytest.fixture(scope="module")
def fixed():
    return quantize(make_small_classifier(), make_normal_array(2, 4, 9, 9))


def test_estimate_separates_core_and_host_layers(fixed):
    result = estimate_network(fixed, DEFAULT)
    assert [(layer.name, layer.kind) for layer in result.layers] == [
        ("a", "conv"),
        ("b", "conv"),
        ("max", "max pool"),
        ("mean", "average pool"),
        ("logits", "dense"),
    ]
    assert (result.programs, result.host_layers) == (2, ("turn",))
    assert result.memory_bytes == sum(
        program.memory_bytes for program in compile_network(fixed, DEFAULT)
    )


def test_summary_is_strict_json(fixed):
    result = estimate_network(fixed, DEFAULT, batch=2)
    summary = json.loads(json.dumps(result.summary(), allow_nan=False))
    assert summary["cycles"] == sum(layer["cycles"] for layer in summary["layers"])
    assert summary["macs"] == 2 * (8 * 2 * 9 * 81 + 8 * 8 * 9 * 81 + 6 * 72)
    assert summary["layers"][-1]["bound"] == "latency"


@pytest.mark.parametrize(
    ("name", "core", "bound"),
    [
        ("1x1-256-to-64", DEFAULT, Bound.ARRAY),
        ("1x1-16-to-96", DEFAULT, Bound.DRAIN),
        ("dense", DEFAULT, Bound.WEIGHTS),
        ("dense-batch-16", DEFAULT, Bound.ARRAY),
        ("dense-batch-16", BUS_64, Bound.WEIGHTS),
    ],
)
def test_layer_bound(name, core, bound):
    fixed, x = make_shape_model(name)
    (layer,) = estimate_network(fixed, core, batch=len(x)).layers
    assert layer.bound == bound
    assert 0.8 * layer.cycles < layer.busy[bound] < layer.cycles


@pytest.mark.parametrize("name", ["depthwise", "dense", "residual", "global-average-pool"])
def test_estimate_without_data_matches_calibrated(name):
    fixed, _ = make_shape_model(name)
    real, data_free = (
        estimate_network(candidate, DEFAULT)
        for candidate in (fixed, quantize_without_data(fixed.network, Recipe()))
    )
    for figure in ("cycles", "read_bytes", "memory_bytes"):
        assert getattr(data_free, figure) == pytest.approx(getattr(real, figure), rel=0.05)


@pytest.mark.parametrize("plain", [False, True])
def test_estimate_without_data_predicts_scaled_pool(plain):
    uneven = make_normal_array(16, 4, 1, 1) * np.geomspace(0.01, 1, 16).reshape(-1, 1, 1, 1)
    layers = (
        conv(uneven, layout="pytorch"),
        global_average_pool(),
        dense(make_normal_array(4, 16) / uneven.std((1, 2, 3))),
    )
    model, recipe = network((4, 14, 14), *layers), Recipe(plain=plain)
    real = quantize(model, make_normal_array(24, 4, 14, 14), recipe, adjust=True)
    assert bool(real.channel_params) != plain
    data_free = estimate_network(quantize_without_data(model, recipe), DEFAULT)
    assert data_free.cycles == pytest.approx(estimate_network(real, DEFAULT).cycles, rel=0.01)


WEIGHTS = {
    "residual scales of one digit": make_normal_array(16, 16, 3, 3),
    "residual scales of one digit or two": make_normal_array(16, 16, 3, 3)
    * np.c_[[1, 0.1] * 8][..., None, None],
    "equal tiles": np.full((16, 16, 3, 3), 0.5),
}


@pytest.mark.parametrize("bits", [8, 12])
@pytest.mark.parametrize("name", WEIGHTS)
def test_estimate_without_data_uses_real_weights(name, bits):
    layer = conv(WEIGHTS[name], pad=1, layout="pytorch", residual="input")
    model, recipe = network((16, 4, 4), layer), Recipe(bits=bits)
    core = make_core_config(activation_bits=bits, weight_bits=bits)
    real = quantize(model, make_normal_array(2, 16, 4, 4), recipe)
    assert estimate_network(quantize_without_data(model, recipe), core) == estimate_network(
        real, core
    )


def test_estimate_rejects_invalid_arguments(fixed):
    with pytest.raises(SystolixError, match="latency is at least one cycle, not 0"):
        estimate_network(fixed, DEFAULT, latency=0)
    with pytest.raises(SystolixError, match="at least one sample"):
        estimate_network(fixed, DEFAULT, batch=0)
    with pytest.raises(SystolixError, match=r"layer 'a': .*activation_bits"):
        estimate_network(fixed, make_core_config(activation_bits=4))
    turn = Rearrange(name="turn", input="input", axes=(1, 0), shape=(6,))
    with pytest.raises(SystolixError, match="none of its layers runs on the core"):
        estimate_network(
            quantize(assemble_network((2, 3), turn), make_normal_array(1, 2, 3)), DEFAULT
        )


def test_estimate_does_not_import_amaranth():
    check = "import sys, systolix_hw.estimate; sys.exit('amaranth' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
