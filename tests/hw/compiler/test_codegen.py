"""Layers whose schedules are unusual, on the RTL."""

import numpy as np
import pytest

from support.cores import DEFAULT
from support.networks import make_normal_array
from systolix_model.load.builders import average_pool, conv, global_average_pool, max_pool, network
from systolix_model.quantizer import quantize
from systolix_sim.bench import Bench
from systolix_sim.design import Design
from systolix_sim.verify import verify_on


@pytest.fixture(scope="module")
def verify_layers():
    with Bench(Design.generated(DEFAULT)) as bench:

        def verify_layers(size, *steps):
            x = make_normal_array(*size)
            verdict = verify_on(bench, quantize(network(size[1:], *steps), x), x, batch=len(x))
            verdict.check()
            return verdict

        yield verify_layers


def make_conv(*shape, **options):
    return conv(
        make_normal_array(*shape) / np.sqrt(np.prod(shape[1:])), layout="pytorch", **options
    )


@pytest.mark.parametrize(
    ("size", "pool", "passes"),
    [
        ((1, 512, 7, 7), global_average_pool(), 3),
        ((3, 96, 5, 5), max_pool(5), 2.5),
        ((1, 128, 400), max_pool(400), 1),
    ],
)
def test_global_pool_cycles_per_channel_tile(verify_layers, size, pool, passes):
    tiles = np.prod(size) // DEFAULT.columns
    assert verify_layers(size, pool).cycles < (passes + 1.5) * tiles + 400


def test_global_pool_cycles_with_many_channels(verify_layers):
    assert verify_layers((1, 1000, 3, 3), global_average_pool()).cycles < 5000


@pytest.mark.parametrize("size", [(64, 32, 2, 2), (1, 32, 64, 2, 2)], ids=["batch", "depth"])
def test_small_maps_tiled_along_longer_axis(verify_layers, size):
    kernel = (1,) * (len(size) - 4) + (3, 3)
    assert verify_layers(size, make_conv(32, 32, *kernel, pad="same")).utilisation > 0.8


EXTREME_LAYERS = {
    "stride over 32 bits": ((2, 3, 9, 9), make_conv(4, 3, 3, 3, stride=(2**40, 1))),
    "windows wholly in padding": ((2, 3, 9, 9), make_conv(4, 3, 3, 3, stride=1000, pad=1000)),
    "dilation over the buffer": ((1, 2, 50), make_conv(2, 2, 3, dilation=10**6, pad=10**6)),
    "kernel over the buffer": ((1, 1, 70_000), make_conv(1, 1, 69_999)),
    "channels over the buffer": ((1, 70_000, 1, 2), make_conv(3, 70_000, 1, 1)),
    "kernels over the constants": ((1, 3, 1, 2), make_conv(4101, 3, 1, 1)),
    "a large depth multiplier": ((1, 3, 4, 4), make_conv(3003, 1, 3, 3, groups=3)),
    "a batch over every count": ((5000, 2, 1), make_conv(3, 2, 1)),
    "its input as its residual": ((1, 16, 7, 7), make_conv(16, 16, 1, 1, residual="input")),
    "an average of many counts": ((1, 4, 9, 9), average_pool(7, stride=1, pad=3)),
}


@pytest.mark.parametrize("name", EXTREME_LAYERS)
def test_extreme_layer_matches_golden_model(verify_layers, name):
    assert verify_layers(*EXTREME_LAYERS[name]).outputs


@pytest.mark.long
def test_conv_on_1080p_frame(verify_layers):
    verdict = verify_layers((1, 3, 1080, 1920), make_conv(8, 3, 3, 3, pad=1))
    assert verdict.outputs == 8 * 1080 * 1920


@pytest.mark.long
def test_utilization_with_reduction_larger_than_input_buffer(verify_layers):
    assert verify_layers((1, 512, 14, 14), make_conv(512, 512, 3, 3, pad=1)).utilisation > 2.15
