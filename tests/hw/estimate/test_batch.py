"""A large batch is extrapolated, and agrees with timing every command."""

import pytest

from support.cores import DEFAULT, TINY
from support.networks import assemble_network, make_normal_array
from support.small_models import make_random_case
from systolix_hw.compiler import compile_network, plan_network, profiling
from systolix_hw.compiler.cycle_model.engines import CycleModel
from systolix_hw.estimate import estimate_network
from systolix_model import ops
from systolix_model.load.builders import conv, dense, network
from systolix_model.ops.window import Window
from systolix_model.quantizer.data_free import quantize_without_data
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError


def make_conv(kernel_count, channel_count):
    return conv(make_normal_array(kernel_count, channel_count, 3, 3), pad=1, layout="pytorch")


def make_dense(output_count, input_count):
    return dense(make_normal_array(output_count, input_count), layout="pytorch")


def make_gated_network():
    return assemble_network(
        (8, 6, 6),
        ops.AveragePool(name="smooth", input="input", window=Window.from_options((3, 3), pad=1)),
        ops.AveragePool(name="mean", input="smooth", window=Window.from_kernel((6, 6))),
        ops.Dense(
            name="excite",
            input="mean",
            weights=make_normal_array(8, 8),
            bias=make_normal_array(8),
            activation="hardsigmoid",
        ),
        ops.Gate(name="gated", input="smooth", gate="excite"),
    )


NETWORKS = {
    "conv": lambda: network((3, 16, 16), make_conv(16, 3), make_conv(16, 16), make_conv(8, 16)),
    "dense": lambda: network((96,), make_dense(64, 96), make_dense(10, 64)),
    "conv and dense": lambda: network((4, 6, 6), make_conv(8, 4), make_dense(24, 288)),
    "gated": make_gated_network,
}


def make_fixed_network(name):
    return quantize_without_data(NETWORKS[name](), Recipe())


@pytest.fixture
def simulated_command_counts(monkeypatch):
    counts = []

    def make_cycle_model(schedule, memory):
        counts.append(len(schedule.commands))
        return CycleModel(schedule, memory)

    monkeypatch.setattr(profiling, "CycleModel", make_cycle_model)
    return counts


@pytest.mark.parametrize(
    ("name", "core", "batch", "bandwidth"),
    [
        ("conv", DEFAULT, 503, None),
        ("dense", TINY, 3001, None),
        ("conv and dense", TINY, 701, 1),
        ("gated", TINY, 301, None),
    ],
)
def test_extrapolation_matches_full_simulation(
    name, core, batch, bandwidth, simulated_command_counts, monkeypatch
):
    fixed = make_fixed_network(name)
    options = {"batch": batch, "bandwidth": bandwidth, "compare_plans": False}
    monkeypatch.setattr(profiling, "MAX_EXACT_COMMANDS", 0)
    actual = estimate_network(fixed, core, **options)
    monkeypatch.setattr(profiling, "MAX_EXACT_COMMANDS", 10**9)
    expected = estimate_network(fixed, core, **options)
    assert len(simulated_command_counts) == 3
    assert actual.macs == expected.macs
    for figure in ("cycles", "read_bytes", "written_bytes", "memory_bytes"):
        assert getattr(actual, figure) == pytest.approx(getattr(expected, figure), rel=0.02)


def test_extrapolation_of_few_tiles_peels_both_runs(monkeypatch):
    fixed, cycles = make_random_case(TINY, 5).fixed, []
    for max_exact_commands in (0, 10**9):
        monkeypatch.setattr(profiling, "MAX_EXACT_COMMANDS", max_exact_commands)
        cycles.append(
            estimate_network(fixed, TINY, batch=148, bandwidth=0.5, compare_plans=False).cycles
        )
    assert cycles[0] == pytest.approx(cycles[1], rel=0.02)


@pytest.mark.parametrize("name", NETWORKS)
def test_simulated_command_count_is_bounded(name, simulated_command_counts):
    estimate_network(make_fixed_network(name), DEFAULT, batch=50_000)
    assert sum(simulated_command_counts) < 80_000


def test_plan_size_is_independent_of_batch():
    def count_plan_items(batch):
        (profiler,) = plan_network(make_fixed_network("gated"), DEFAULT, batch=batch)
        cascades = profiler.plan.cascades
        return sum(len(lowered.ops) for cascade in cascades for lowered in cascade.lowered_layers)

    assert count_plan_items(100_000) == count_plan_items(2)


@pytest.mark.parametrize("name", NETWORKS)
def test_estimate_refuses_batch_over_memory_limit(name, simulated_command_counts):
    with pytest.raises(SystolixError, match=r"bytes of memory, .* smaller batch"):
        estimate_network(make_fixed_network(name), DEFAULT, batch=10**12, bandwidth=4)
    assert not simulated_command_counts


def test_compile_refuses_batch_over_instruction_limit(monkeypatch):
    monkeypatch.setattr("systolix_hw.compiler.plan.CommandGenerator", None)
    with pytest.raises(SystolixError, match=r"limit is 5,000,000; set batch= below [\d,]+ and"):
        compile_network(make_fixed_network("conv"), TINY, batch=50_000)
