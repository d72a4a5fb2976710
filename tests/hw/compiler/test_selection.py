"""The schedule for a bandwidth is no slower on that memory than the default schedule."""

import numpy as np
import pytest

from support.cores import DEFAULT, TINY
from support.networks import make_normal_array
from systolix_hw.compiler import compile_network, plan_network
from systolix_hw.compiler.profiling import MemoryTiming
from systolix_hw.estimate import estimate_network
from systolix_model.load.builders import conv, network
from systolix_model.quantizer import quantize
from systolix_model.quantizer.data_free import quantize_without_data
from systolix_model.recipe import Recipe


def make_network(size, channel_counts, kernel_sizes):
    shapes = zip(channel_counts[1:], channel_counts[:-1], kernel_sizes, kernel_sizes, strict=True)
    layers = [
        conv(make_normal_array(*shape) / 8, pad=shape[-1] // 2, layout="pytorch")
        for shape in shapes
    ]
    return network((channel_counts[0], size, size), *layers)


def count_cycles(fixed, core, memory_bandwidth, **options):
    profilers = plan_network(fixed, core, **options)
    return sum(profiler.count_cycles(MemoryTiming(memory_bandwidth)) for profiler in profilers)


@pytest.mark.parametrize("seed", range(12))
def test_schedule_for_bandwidth_is_no_slower_than_default(seed):
    rng = np.random.default_rng(seed)
    core, bandwidth = (DEFAULT, TINY)[seed % 2], float(rng.choice([0.5, 1, 2, 4]))
    channel_counts = (rng.integers(1, 5, 4) * core.columns).tolist()
    model = make_network(int(rng.integers(4, 12)), channel_counts, rng.choice([1, 3], 3).tolist())
    fixed, batch = quantize_without_data(model, Recipe()), int(rng.integers(1, 3))
    default_cycles = count_cycles(fixed, core, bandwidth, batch=batch)
    assert estimate_network(fixed, core, bandwidth=bandwidth, batch=batch).cycles <= default_cycles


def test_default_plan_is_compiled_when_weight_loads_overlap_previous_layer():
    fixed = quantize(
        make_network(8, [16, 16, 16, 16, 64, 64], [3] * 5), make_normal_array(2, 16, 8, 8)
    )
    uncompared_cycles = count_cycles(fixed, DEFAULT, 4, bandwidth=4, compare_plans=False)
    assert estimate_network(fixed, DEFAULT, bandwidth=4).cycles < 0.98 * uncompared_cycles
    (actual,), (expected,) = (compile_network(fixed, DEFAULT, bandwidth=b) for b in (4, None))
    assert actual.image == expected.image
