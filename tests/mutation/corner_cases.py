"""Directed checks of states that random layers seldom reach. Each takes a running `Bench`."""

from dataclasses import replace
from itertools import product

import numpy as np

from support.components import draw_with_extremes
from support.networks import assemble_network, make_conv_layer, make_normal_array
from systolix_hw.compiler import commands, compile_network
from systolix_hw.estimate import estimate_network
from systolix_hw.spec.isa import Engine, Mode
from systolix_hw.spec.registers import Fault
from systolix_hw.spec.timing import BENCHMARK_LATENCY
from systolix_model import golden
from systolix_model.formats import MAX_BITS, MIN_BITS, Format, Overflow
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.ops import FixedLinear, OutputStage
from systolix_model.quantizer import quantize
from systolix_sim.memory import DEFAULT_BASE
from systolix_sim.stress import CHANNELS, MAX_STALL_SPAN, Stress
from systolix_sim.verify import verify_on

INT8 = Format(signed=True, bits=8, frac=0)
WIDEST_FORMAT = Format(signed=True, bits=MAX_BITS, frac=0)
CYCLE_TOLERANCE = 0.03


def make_int8_conv(shape, kernels, taps, output, overflow=Overflow.WRAP, *, groups=1, bias_bits=8):
    """Return a random int8 convolution to the format `output`, and an input for it."""
    random = np.random.default_rng([*shape, kernels, output.bits])
    weights = draw_with_extremes(random, -128, 127, (kernels, shape[0] // groups, *taps))
    bias = random.integers(-(1 << bias_bits - 1), 1 << bias_bits - 1, kernels)
    layer = FixedLinear(
        layer=make_conv_layer(weights, bias, groups=groups),
        weights=weights,
        weight_formats=(INT8,) * kernels,
        bias=bias,
        stage=OutputStage(format=output, overflow=overflow),
    )
    fixed = FixedNetwork(
        network=assemble_network(shape, layer.layer),
        layers=(layer,),
        formats={"input": INT8, "conv": output},
    )
    return fixed, draw_with_extremes(random, -128, 127, (1, *shape)).astype(float)


def make_pointwise_conv(
    channels, kernels, pixels, output=WIDEST_FORMAT, overflow=Overflow.WRAP, **options
):
    """Return a 1x1 `make_int8_conv`. By default its outputs are the low bits of its sums."""
    return make_int8_conv((channels, pixels), kernels, (1,), output, overflow, **options)


def compile_commands(bench, fixed, kind):
    (program,) = compile_network(fixed, bench.design.core)
    return [command for command in program.commands if isinstance(command, kind)]


def make_channel_stress(channel, probability):
    stalls = tuple(probability * (name == channel) for name in CHANNELS)
    return Stress(stalls=stalls, stall_span=MAX_STALL_SPAN)


def check_all_sum_bits_reach_output(bench):
    """Rounding hides errors in a sum's low bits, so the outputs are unrounded slices of it."""
    for frac in (0, -MAX_BITS):
        output_format = Format(signed=True, bits=MAX_BITS, frac=frac)
        models = {
            Mode.DENSE: make_pointwise_conv(12, 8, 8, output_format, bias_bits=31),
            Mode.WINOGRAD: make_int8_conv((16, 10, 10), 16, (3, 3), output_format, bias_bits=29),
            Mode.DEPTHWISE: make_int8_conv(
                (8, 6, 9), 8, (3, 3), output_format, groups=8, bias_bits=31
            ),
        }
        for mode, (fixed, x) in models.items():
            assert {
                command.mode for command in compile_commands(bench, fixed, commands.SetWindow)
            } == {mode}
            verify_on(bench, fixed, x).check()


def check_on_chip_stores_during_loads(bench):
    """They share the activation buffer's write port. The first layer loads as it stores."""
    x, first = (
        make_normal_array(1, 16, 120),
        make_conv_layer(make_normal_array(4, 16, 1), name="first"),
    )
    fixed = quantize(
        assemble_network(
            x.shape[1:], first, make_conv_layer(make_normal_array(4, 4, 1), input="first")
        ),
        x,
    )
    assert any(command.on_chip for command in compile_commands(bench, fixed, commands.SetLayout))
    for stress in (Stress(), Stress(latency=1), make_channel_stress("R", 0.5)):
        verify_on(bench, fixed, x, stress=stress, keep=False).check()


def check_overflow_at_all_output_widths(bench):
    for bits, signed, overflow in product(range(MIN_BITS, MAX_BITS + 1), (True, False), Overflow):
        output = Format(signed=signed, bits=bits, frac=0)
        verify_on(bench, *make_pointwise_conv(4, 4, 8, output, overflow)).check()


def check_large_sums_saturate(bench):
    """Only in a wide format do an overflowing sum's low bits often appear to be in range."""
    for bits, frac in product((8, MAX_BITS), range(-MAX_BITS, MAX_BITS + 1, 4)):
        output = Format(signed=True, bits=bits, frac=frac)
        verify_on(
            bench, *make_pointwise_conv(4, 16, 2, output, Overflow.SATURATE, bias_bits=31)
        ).check()


def check_full_queues_under_write_stall(bench):
    """One layer prefetches weights, and the other inputs."""
    for shape, channel in product([(160, 400, 1), (64, 4, 300)], ("AW", "W", "B")):
        verify_on(
            bench, *make_pointwise_conv(*shape), stress=make_channel_stress(channel, 0.95)
        ).check()


def check_reset_clears_fault(bench):
    fixed, x = make_pointwise_conv(4, 4, 4)
    (program,) = compile_network(fixed, bench.design.core)
    # The first run faults immediately, and is then reset. The bench checks STATUS.
    run = bench.run(program, golden.run(fixed, x), Stress(upset="reset"), base=DEFAULT_BASE + 1)
    bench.unload_programs()
    assert (run.problem, run.fault) == (None, Fault.MISALIGNED_BASE)


def check_table_load_waits_for_stores(bench):
    """The layers are independent, so no other dependency delays the second table's load."""
    x, functions = make_normal_array(1, 4, 128), ("sigmoid", "tanh")
    layers = (
        make_conv_layer(make_normal_array(64, 4, 1), name=function, activation=function)
        for function in functions
    )
    fixed = quantize(replace(assemble_network(x.shape[1:], *layers), outputs=functions), x)
    waits = compile_commands(bench, fixed, commands.Wait)
    assert any(command.engine is Engine.LOADER and command.stores for command in waits)
    verify_on(bench, fixed, x, stress=make_channel_stress("W", 0.9)).check()


def check_fault_waits_for_outstanding_bursts(bench):
    """The bus monitor fails an interrupt that precedes their responses."""
    for shape, upset in [((4, 64, 32), "write_error"), ((160, 64, 1), "read_error")]:
        verify_on(
            bench, *make_pointwise_conv(*shape), stress=Stress(latency=300, upset=upset)
        ).check()


def check_cycles_match_estimate(bench):
    """A fault in an arbiter or in a FIFO's level may only slow the core."""
    runs = {
        "weights": (make_pointwise_conv(160, 64, 1), BENCHMARK_LATENCY),
        "weights, high latency": (make_pointwise_conv(160, 64, 1), 400),
        "inputs": (make_pointwise_conv(64, 4, 300), BENCHMARK_LATENCY),
        "outputs": (make_pointwise_conv(4, 64, 32), BENCHMARK_LATENCY),
        "filtering": (make_int8_conv((16, 10, 10), 16, (3, 3), INT8), BENCHMARK_LATENCY),
    }
    for name, ((fixed, x), latency) in runs.items():
        cycles = verify_on(bench, fixed, x, stress=Stress(latency=latency)).cycles
        expected = estimate_network(fixed, bench.design.core, latency=latency).cycles
        assert abs(cycles / expected - 1) < CYCLE_TOLERANCE, f"{name}: {cycles}, not {expected}"


CORNER_CHECKS = (
    check_all_sum_bits_reach_output,
    check_overflow_at_all_output_widths,
    check_large_sums_saturate,
    check_on_chip_stores_during_loads,
    check_reset_clears_fault,
    check_fault_waits_for_outstanding_bursts,
    check_table_load_waits_for_stores,
    check_full_queues_under_write_stall,
    check_cycles_match_estimate,
)
