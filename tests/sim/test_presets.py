"""Full-size layers and networks, on each preset. `test_targets.py` has the default's speed."""

from functools import cache

import numpy as np
import pytest

from support.cores import BUS_64, DEFAULT, SIXTEEN_BIT, TINY
from support.small_models import quantize_preset
from systolix_hw.estimate import estimate_network
from systolix_hw.sizing.cores import PRESETS
from systolix_model.load.builders import conv, network
from systolix_model.quantizer import quantize
from systolix_sim.stress import Stress
from systolix_sim.verify import verify

CONV1_OUTPUTS = 55 * 55 * 96


def make_conv1_variant(size, pad, kernels=96):
    fixed, photograph = quantize_preset("alexnet-conv1")
    (layer,) = fixed.network.layers
    x = np.pad(photograph, [(0, 0), (0, 0), (0, 3), (0, 3)], "edge")[..., :size, :size]
    step = conv(layer.weights[:kernels], layer.bias[:kernels], stride=4, pad=pad, layout="pytorch")
    return quantize(network(x.shape[1:], step), x), x


@pytest.fixture(scope="module")
def verdicts():
    return cache(lambda name: verify(*quantize_preset(name)))


def test_conv1_passes_on_default_core(verdicts):
    verdict = verdicts("alexnet-conv1")
    verdict.check()
    assert (verdict.outputs, verdict.macs, verdict.core) == (CONV1_OUTPUTS, 105_415_200, DEFAULT)


@pytest.mark.long
def test_conv1_at_16_bits_keeps_multiplier_count():
    verdict = verify(*quantize_preset("alexnet-conv1", bits=16))
    verdict.check()
    assert (verdict.core, verdict.multipliers) == (SIXTEEN_BIT, DEFAULT.multipliers)


@pytest.mark.long
def test_conv1_with_narrow_bus_and_high_latency():
    verdict = verify(*quantize_preset("alexnet-conv1"), core=BUS_64, stress=Stress(latency=100))
    verdict.check()
    assert verdict.utilisation > 1.7


@pytest.mark.parametrize(
    ("size", "pad", "kernels", "side"), [(227, 0, 96, 55), (224, 2, 64, 55), (224, 0, 96, 54)]
)
def test_conv1_variants(size, pad, kernels, side):
    verdict = verify(*make_conv1_variant(size, pad, kernels))
    verdict.check()
    assert verdict.values["conv1"].shape == (1, kernels, side, side)


def test_cropped_conv1_cycles_match_under_icarus():
    model = make_conv1_variant(size=12, pad=(1, 1, 2, 2), kernels=4)
    icarus = verify(*model, core=TINY, simulator="icarus")
    icarus.check()
    assert (icarus.outputs, icarus.cycles) == (2 * 2 * 4, verify(*model, core=TINY).cycles)


@pytest.mark.long
def test_conv1_cycles_match_under_icarus(verdicts):
    verdict = verify(*quantize_preset("alexnet-conv1"), simulator="icarus")
    verdict.check()
    assert (verdict.outputs, verdict.cycles) == (CONV1_OUTPUTS, verdicts("alexnet-conv1").cycles)


@pytest.mark.long
@pytest.mark.parametrize(("core", "max_cycles"), [("small", 3_500_000), ("32x32", 115_000)])
def test_conv1_cycles_on_other_presets(core, max_cycles):
    verdict = verify(*quantize_preset("alexnet-conv1"), core=PRESETS[core])
    verdict.check()
    assert verdict.cycles <= max_cycles


@pytest.mark.long
def test_alexnet_meets_cycle_target_and_estimate():
    fixed, x = quantize_preset("alexnet")
    verdict = verify(fixed, x)
    verdict.check()
    shapes = fixed.network.shapes
    assert verdict.outputs == sum(np.prod(shapes[layer.name]) for layer in fixed.network.layers)
    assert verdict.cycles <= 5_300_000
    estimated = estimate_network(fixed, DEFAULT)
    assert estimated.cycles == pytest.approx(verdict.cycles, rel=0.02)
    traffic = (estimated.read_bytes, estimated.written_bytes)
    assert traffic == (verdict.read_bytes, verdict.written_bytes)
