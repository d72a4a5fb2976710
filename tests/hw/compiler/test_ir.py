"""The text of the back end's IR before and after each pass, and the verifier of each IR."""

import re
from dataclasses import replace

import pytest

from support.cores import DEFAULT, FOUR_BIT, SMALLEST_BUFFERS, TINY
from support.networks import make_normal_array
from systolix_hw.compiler import compile_network
from systolix_hw.compiler.commands import Im2col, Load, SetWindow, Wait
from systolix_hw.estimate import estimate_network
from systolix_model.load.builders import conv, network
from systolix_model.quantizer import quantize
from systolix_model.support.ir_trace import IrError, observe_ir
from systolix_sim.random_layers import make_random_case

PASS_NAMES = [
    "lowering",
    "planning",
    "codegen",
    "remove_redundant_config",
    "hoist_loads",
    "insert_waits",
    "encoding",
]


def make_fixed_network(shape, *layers):
    return quantize(network(shape, *layers), make_normal_array(1, *shape))


def make_conv(name, *weight_shape, **options):
    return conv(make_normal_array(*weight_shape) / 4, layout="pytorch", name=name, **options)


def trace_passes(function, *arguments, **options):
    """Return the name and the result of each pass that `function` runs."""
    results = []
    with observe_ir(lambda *result: results.append(result)):
        function(*arguments, **options)
    return results


def get_opcodes(ir):
    return " ".join(re.findall(r"^ +\d+  (\w+)", ir.to_text(), re.MULTILINE))


@pytest.fixture(scope="module")
def bottleneck():
    return make_fixed_network(
        (4, 12, 12),
        make_conv("expand", 16, 4, 1, 1),
        make_conv("filter", 16, 1, 3, 3, pad=1, groups=16),
        make_conv("project", 4, 16, 1, 1, residual="input"),
    )


@pytest.fixture(scope="module")
def bottleneck_irs(bottleneck):
    return dict(trace_passes(compile_network, bottleneck, TINY, bandwidth=0.5))


@pytest.fixture(scope="module")
def two_tile_irs():
    fixed = make_fixed_network((4, 2, 4), make_conv("conv", 4, 4, 1, 1))
    return dict(trace_passes(compile_network, fixed, SMALLEST_BUFFERS))


def test_lowering_makes_residual_depthwise_operand(bottleneck_irs):
    text = re.sub(r" -> .*| pitch=.*", "", bottleneck_irs["lowering"].to_text())
    assert text.splitlines() == [
        "%0 = input input [1, 12, 12, 4]",
        "%1 = layer expand [1, 12, 12, 16]",
        "  sum [0:1, 0:12, 0:12]",
        "    conv %0 weights=[16, 4, 1, 1, 1]",
        "%2 = layer filter [1, 12, 12, 16]",
        "  sum [0:1, 0:12, 0:12]",
        "    depthwise %1 weights=[16, 1, 1, 3, 3] origin=[0, -1, -1]",
        "%3 = layer project [1, 12, 12, 4]",
        "  sum [0:1, 0:12, 0:12]",
        "    conv %2 weights=[4, 16, 1, 1, 1]",
        "    depthwise %0 weights=[4, 1, 1, 1, 1]",
        "output project = %3",
    ]


def test_planning_cascades_oversized_tensors_as_strips(bottleneck_irs):
    text = re.sub(r" bytes .*| tiles=.*|: output_tile=.*", "", bottleneck_irs["planning"].to_text())
    assert text.splitlines() == [
        *("memory %0", "memory %3"),
        *("cascade", "  strip %1", "  strip %2", "  %1 expand", "  %2 filter", "  %3 project"),
    ]


def test_codegen_loads_weights_and_constants_once(two_tile_irs):
    assert "conv: output_tile=[1, 1, 4, 4]" in two_tile_irs["planning"].to_text()
    assert get_opcodes(two_tile_irs["codegen"]) == (
        "load load window im2col output load layout store load window im2col output layout store"
    )
    text = two_tile_irs["codegen"].to_text()
    assert "; reads weights[0:4] activations[8:24] ; writes sums[0:4]" in text


def test_remove_redundant_config_drops_second_output_and_layout(two_tile_irs):
    assert get_opcodes(two_tile_irs["remove_redundant_config"]) == (
        "load load window im2col output load layout store load window im2col store"
    )


def test_hoist_loads_prefetches_second_input_tile(two_tile_irs):
    assert get_opcodes(two_tile_irs["hoist_loads"]) == (
        "window load load im2col load load output layout store window im2col store"
    )


def test_insert_waits_precedes_consumers_and_end(two_tile_irs):
    assert re.findall(r"wait +(.*)\n +\d+  (\w+)", two_tile_irs["insert_waits"].to_text()) == [
        ("engine=im2col loads=2", "im2col"),
        ("engine=output loads=3 im2col_tiles=1", "store"),
        ("engine=im2col loads=4", "im2col"),
        ("engine=output loads=3 im2col_tiles=2", "store"),
        ("engine=output loads=4 im2col_tiles=2 stores=2 acknowledged_stores=2", "end"),
    ]


def test_encoding_prepends_header(two_tile_irs):
    before, after = (get_opcodes(two_tile_irs[name]) for name in ("insert_waits", "encoding"))
    assert after == f"header {before}"


def edit_first(ir, command_type, **fields):
    """Replace `fields` of the first command of `command_type`, or without any, remove it."""
    commands = list(ir.commands)
    index = [type(command) for command in commands].index(command_type)
    commands[index : index + 1] = [replace(commands[index], **fields)] if fields else []
    return replace(ir, commands=commands)


def reverse_layers(ir):
    return replace(ir, lowered_layers=ir.lowered_layers[::-1])


def duplicate_op(ir):
    first, *others = ir.lowered_layers
    return replace(ir, lowered_layers=[replace(first, ops=first.ops * 2), *others])


def overlap_strips(ir):
    (cascade,) = ir.cascades
    allocations = dict.fromkeys(cascade.allocations, range(32, 64))
    return replace(ir, cascades=[replace(cascade, allocations=allocations)])


def overlap_memory(ir):
    offsets = dict.fromkeys(ir.placement.offsets, 64)
    return replace(ir, placement=replace(ir.placement, offsets=offsets))


def erase_image(ir):
    return replace(ir, program=replace(ir.program, image=bytes(len(ir.program.image))))


@pytest.mark.parametrize(
    ("pass_name", "inject_fault", "message"),
    [
        ("lowering", reverse_layers, "'project' reads a buffer before it is written"),
        ("lowering", duplicate_op, "'expand' do not partition"),
        ("planning", overlap_strips, "live buffers that overlap"),
        ("planning", overlap_memory, "live buffers that overlap"),
        ("codegen", lambda ir: edit_first(ir, Load), r"reads weights\S+ which is unwritten"),
        ("codegen", lambda ir: edit_first(ir, SetWindow), "precedes its engine's configuration"),
        ("codegen", lambda ir: edit_first(ir, Im2col, first_word=-1), "first_word out of range"),
        ("insert_waits", lambda ir: edit_first(ir, Wait), "requires the counts"),
        ("insert_waits", lambda ir: edit_first(ir, Wait, stores=9), "waits for a later command"),
        ("encoding", erase_image, "opcodes differ"),
    ],
)
def test_verifier_detects_injected_fault(bottleneck_irs, pass_name, inject_fault, message):
    with pytest.raises(IrError, match=message):
        inject_fault(bottleneck_irs[pass_name]).verify_invariants()


@pytest.mark.parametrize("core", [DEFAULT, TINY, FOUR_BIT], ids=["default", "tiny", "4-bit"])
@pytest.mark.parametrize("seed", range(8))
def test_random_network_ir_verifies_and_prints(core, seed):
    fixed, options = make_random_case(core, seed).fixed, {"batch": 1 + seed % 2}
    results = trace_passes(compile_network, fixed, core, **options)
    assert all(ir.to_text() for _, ir in results)


def test_plan_comparison_traces_only_selected_plan(bottleneck):
    results = trace_passes(compile_network, bottleneck, TINY, bandwidth=0.5)
    assert [name for name, _ in results] == PASS_NAMES


def test_extrapolated_estimate_traces_no_commands(bottleneck):
    results = trace_passes(estimate_network, bottleneck, TINY, batch=10_000)
    assert [name for name, _ in results] == ["lowering", "planning"]
