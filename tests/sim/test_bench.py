"""The core under each kind of stress and fault, in both benches, with no reset between runs."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from support.cores import DEFAULT, SMALLEST_BUFFERS, TINY
from support.networks import make_normal_array
from support.programs import iter_output_tiles
from support.small_models import make_tiny_layer, make_tiny_network
from systolix_hw.compiler import compile_network
from systolix_hw.spec.registers import Fault
from systolix_model import golden
from systolix_model.load.builders import conv, network
from systolix_model.quantizer import quantize
from systolix_sim.bench import Bench
from systolix_sim.design import Design
from systolix_sim.memory import DEFAULT_BASE, PAGE_BYTES, BufferGroup
from systolix_sim.stress import CHANNELS, InjectedFault, Stress
from systolix_sim.verify import verify, verify_on

MODERATE_STALLS = (0.3,) * len(CHANNELS)


def make_bench(core, **options):
    return Bench(Design.generated(core), **options)


@pytest.fixture(scope="module")
def fast():
    with make_bench(TINY) as bench:
        yield bench


@pytest.fixture(scope="module")
def peer():
    with make_bench(TINY, kind="peer") as bench:
        yield bench


@pytest.fixture(params=["fast", "peer"])
def any_bench(request):
    return request.getfixturevalue(request.param)


def compile_model(model, core=TINY):
    fixed, x = model
    (program,) = compile_network(fixed, core)
    return program, golden.run(fixed, x)


def assert_correct(run, tensors):
    assert run.failure is None
    assert run.outputs
    for name, actual in run.outputs.items():
        np.testing.assert_array_equal(actual.ravel(), tensors[name].ravel())


@pytest.mark.parametrize("channel", CHANNELS)
def test_channel_stalls_increase_cycles(any_bench, channel):
    model = make_tiny_layer(sample_count=3)
    stalls = tuple(0.9 * (name == channel) for name in CHANNELS)
    stalled = verify_on(any_bench, *model, stress=Stress(stalls=stalls))
    stalled.check()
    assert stalled.cycles > verify_on(any_bench, *model).cycles


def test_run_passes_with_high_latency_and_stalls(any_bench):
    verify_on(any_bench, *make_tiny_layer(), stress=Stress(latency=2000, stalls=(0.9,) * 5)).check()


def test_memory_latency_adds_once_per_dependent_access(fast):
    """The header, the instructions, the data and the write response each wait for the last."""
    model = make_tiny_layer()
    slow, slower = (
        verify_on(fast, *model, stress=Stress(latency=latency)).cycles for latency in (1000, 1001)
    )
    assert 4 <= slower - slow <= 8
    assert slow // 1000 == slower - slow


def test_memory_sustains_one_beat_per_cycle():
    x = make_normal_array(1, 512, 1, 1)
    layer = conv(make_normal_array(256, 512, 1, 1), layout="pytorch")
    verdict = verify(quantize(network((512, 1, 1), layer), x), x, core=DEFAULT)
    verdict.check()
    assert 1 < verdict.cycles / (verdict.read_bytes / DEFAULT.bus_bytes) < 1.15


@pytest.mark.parametrize("bandwidth", [0.75, 4, 7])
@pytest.mark.parametrize(("channels", "kernels"), [(256, 16), (16, 128)], ids=["reads", "writes"])
def test_reads_and_writes_share_bandwidth(fast, bandwidth, channels, kernels):
    x = make_normal_array(1, channels, 8, 8)
    layer = conv(make_normal_array(kernels, channels, 1, 1), layout="pytorch")
    fixed = quantize(network(x.shape[1:], layer), x)
    unlimited, limited = (
        verify_on(fast, fixed, x, stress=Stress(bandwidth=limit)) for limit in (None, bandwidth)
    )
    assert (limited.passed, limited.seed) == (True, None)
    transfer_cycles = (limited.read_bytes + limited.written_bytes) / bandwidth
    assert transfer_cycles < limited.cycles < transfer_cycles + unlimited.cycles


def test_throttle_slows_run_without_changing_program(fast):
    model = make_tiny_network()
    unlimited, slowed = (
        verify_on(fast, *model, stress=Stress(throttle=limit)) for limit in (None, 0.5)
    )
    assert (slowed.passed, slowed.read_bytes) == (True, unlimited.read_bytes)
    assert unlimited.cycles < 2 * (slowed.read_bytes + slowed.written_bytes) < slowed.cycles


def test_bandwidth_limited_cycles_match_across_simulators():
    stress = Stress(bandwidth=1.5, stalls=MODERATE_STALLS, lazy=True, upset="abort", seed=3)
    cycles = set()
    for simulator in ("verilator", "icarus"):
        with make_bench(SMALLEST_BUFFERS, simulator=simulator) as bench:
            verdict = verify_on(bench, *make_tiny_layer(), stress=stress)
        verdict.check()
        cycles.add(verdict.cycles)
    assert len(cycles) == 1


def test_run_passes_when_ready_waits_for_valid(fast):
    verify_on(fast, *make_tiny_network(), stress=Stress(lazy=True)).check()


def test_run_passes_at_every_page_offset(fast):
    program, tensors = compile_model(make_tiny_network())
    for offset in range(0, PAGE_BYTES, TINY.bus_bytes):
        assert_correct(fast.run(program, tensors, base=DEFAULT_BASE + offset), tensors)


def test_run_passes_at_boundary_base_addresses(any_bench):
    verify_on(any_bench, *make_tiny_layer(sample_count=6), stress=Stress(awkward_base=True)).check()


@pytest.mark.parametrize(("inputs", "outputs"), [(True, False), (False, True), (True, True)])
def test_run_passes_with_relocated_buffers(any_bench, inputs, outputs):
    """The default locations then hold random bytes, which must be neither read nor changed."""
    model = make_tiny_network(sample_count=2)
    stress = Stress(move_inputs=inputs, move_outputs=outputs, awkward_base=True)
    verify_on(any_bench, *model, stress=stress).check()
    verify_on(any_bench, *model).check()


@pytest.mark.parametrize("register", ["inputs", "outputs"])
@pytest.mark.parametrize("error", ["ignored", "misaligned"])
def test_bench_detects_wrong_relocation_address(fast, monkeypatch, register, error):
    original = BufferGroup.get_register_value
    replacements = {
        "ignored": lambda *_: 0,
        "misaligned": lambda *arguments: original(*arguments) and original(*arguments) + 4,
    }
    monkeypatch.setattr(BufferGroup, "get_register_value", replacements[error])
    verdict = verify_on(fast, *make_tiny_layer(), stress=Stress(**{f"move_{register}": True}))
    ignored = {"inputs": "outputs differ", "outputs": "wrote outside"}[register]
    assert (ignored if error == "ignored" else "MISALIGNED_BASE") in verdict.failure


@pytest.mark.parametrize("acknowledge", [True, False])
def test_sample_result_independent_of_previous_run(any_bench, acknowledge):
    fixed, (sample_a, sample_b) = make_tiny_layer(sample_count=2)
    verdict = verify_on(
        any_bench,
        fixed,
        np.stack([sample_a, sample_b, sample_a]),
        stress=Stress(acknowledge=acknowledge),
    )
    verdict.check()
    first, second, third = verdict.values["conv"]
    assert (first == third).all()
    assert (first != second).any()


def test_program_result_independent_of_previous_run(any_bench):
    layer, network = compile_model(make_tiny_layer()), compile_model(make_tiny_network())
    runs = [any_bench.run(program, tensors) for program, tensors in (layer, network, layer)]
    for run, (_, tensors) in zip(runs, (layer, network, layer), strict=True):
        assert_correct(run, tensors)
    assert runs[0].cycles == runs[2].cycles


def test_core_ignores_start_while_busy(any_bench):
    stress = Stress(start_while_busy=True)
    verdict = verify_on(any_bench, *make_tiny_layer(sample_count=4), stress=stress)
    verdict.check()
    assert (
        verdict.written_bytes
        == verify_on(any_bench, *make_tiny_layer(sample_count=4)).written_bytes
    )


@pytest.mark.parametrize("upset", get_args(InjectedFault))
def test_core_recovers_from_injected_fault(any_bench, fast, upset):
    model = (
        make_tiny_network(sample_count=30) if any_bench is fast else make_tiny_layer(sample_count=2)
    )
    verify_on(any_bench, *model, stress=Stress(upset=upset, stalls=MODERATE_STALLS)).check()


@pytest.mark.parametrize("kind", ["fast", "peer"])
def test_injected_faults_produce_no_x_under_icarus(kind):
    with make_bench(SMALLEST_BUFFERS, simulator="icarus", kind=kind) as bench:
        for seed, upset in enumerate(get_args(InjectedFault)):
            stress = Stress(latency=4, upset=upset, stalls=MODERATE_STALLS, seed=seed)
            verify_on(bench, *make_tiny_layer(), stress=stress).check()


def test_core_rejects_wrong_fingerprint_before_writing(any_bench):
    mismatched = any_bench.run(*compile_model(make_tiny_layer(), replace(TINY, patch_pixels=16)))
    assert (mismatched.problem, mismatched.fault, mismatched.write_beats) == (
        None,
        Fault.WRONG_CORE,
        0,
    )
    program, tensors = compile_model(make_tiny_layer())
    assert_correct(any_bench.run(program, tensors), tensors)


def test_core_rejects_misaligned_base_before_reading(any_bench):
    program, tensors = compile_model(make_tiny_layer())
    run = any_bench.run(program, tensors, base=DEFAULT_BASE + 4)
    assert (run.problem, run.fault, run.read_beats) == (None, Fault.MISALIGNED_BASE, 0)
    assert_correct(any_bench.run(program, tensors), tensors)


def test_active_counter_equals_array_passes(fast):
    program, tensors = compile_model(make_tiny_network())
    passes = sum(
        im2col.im2col_tile_count * window.positions * window.weight_tiles * window.winograd_columns
        for output_tile in iter_output_tiles(program)
        for window, im2col in output_tile
    )
    assert fast.run(program, tensors).active_cycles == passes


def test_stress_seed_reproduces_cycles_across_simulators():
    model, stress = (
        make_tiny_layer(),
        Stress(stalls=MODERATE_STALLS, stall_span=4, awkward_base=True, seed=7),
    )
    with make_bench(SMALLEST_BUFFERS) as bench:
        other = verify_on(bench, *model, stress=replace(stress, seed=8))
        first = verify_on(bench, *model, stress=stress)
    with make_bench(SMALLEST_BUFFERS, simulator="icarus") as bench:
        repeated = verify_on(bench, *model, stress=stress)
    assert first.cycles == repeated.cycles != other.cycles


@pytest.mark.long
def test_coverage_excludes_testbench(tmp_path):
    with make_bench(SMALLEST_BUFFERS, coverage=tmp_path / "coverage.dat") as bench:
        verify_on(bench, *make_tiny_layer()).check()
    counts = (tmp_path / "coverage.dat").read_text()
    assert all(word in counts for word in ("v_line", "v_toggle", "rtl/systolix_core.v"))
    assert "monitor.sv" not in counts
