"""The planner's choices (on-chip tensors, Winograd convolution, views), verified on the RTL."""

import re
from dataclasses import replace

import pytest

from support.cores import FOUR_BIT, SMALLEST_BUFFERS, TINY
from support.networks import make_normal_array
from support.programs import get_code_paths
from systolix_hw.compiler import compile_network
from systolix_hw.estimate import Bound, estimate_network
from systolix_hw.sizing.resources import estimate_resources
from systolix_hw.verilog.generated import get_verilog
from systolix_model.bounds import accumulator_bits
from systolix_model.load.builders import (
    average_pool,
    concat,
    conv,
    depth_to_space,
    network,
    select,
    shuffle,
)
from systolix_model.quantizer import quantize
from systolix_model.recipe import LayerRecipe, Recipe
from systolix_sim.stress import Stress
from systolix_sim.verify import verify


def make_conv(kernels, channels, side=1, **options):
    weights = make_normal_array(kernels, channels, side, side) / (side * channels**0.5)
    return conv(weights, pad=side // 2, layout="pytorch", **options)


def make_model(shape, *steps, **recipe):
    x = make_normal_array(1, *shape)
    return quantize(network(shape, *steps), x, Recipe(**recipe)), x


def compile_code_paths(fixed, core, **options):
    (program,) = compile_network(fixed, core, **options)
    return get_code_paths(program)


def make_bottleneck(side):
    """An expansion, a depthwise convolution and a projection, as in MobileNetV2."""
    depthwise = conv(
        make_normal_array(16, 1, 3, 3) / 3, pad=1, groups=16, layout="pytorch", name="depthwise"
    )
    return make_model(
        (4, side, side), make_conv(16, 4, name="wide"), depthwise, make_conv(4, 16, name="narrow")
    )


@pytest.mark.parametrize(
    ("core", "side", "path"),
    [(TINY, 4, "whole on chip"), (TINY, 12, "strips"), (SMALLEST_BUFFERS, 4, "scratch in memory")],
    ids=["whole", "strips", "no scratch"],
)
def test_intermediate_tensor_placement(core, side, path):
    fixed, x = make_bottleneck(side)
    code_paths = compile_code_paths(fixed, core, bandwidth=0.5)
    assert path in code_paths["wide"] & code_paths["depthwise"]
    verdict = verify(fixed, x, core=core, stress=Stress(bandwidth=0.5))
    verdict.check()
    assert verdict.outputs == (16 + 16 + 4) * side**2
    assert (verdict.written_bytes < 16 * side**2) == (path != "scratch in memory")


def test_low_bandwidth_tiling_reads_fewer_bytes():
    fixed, _ = make_model((16, 12, 12), make_conv(16, 16, 3))
    unlimited, limited = (estimate_network(fixed, TINY, bandwidth=value) for value in (None, 0.25))
    assert limited.read_bytes < unlimited.read_bytes


MOVES = {
    "concat": [concat(["a", "b"], name="move")],
    "split": [select("8:16", input="b", name="move"), concat(["a", "move"], name="more")],
    "slice": [select([9, 2, 5, 4], input="b", name="move"), concat(["move", "a"], name="more")],
    "shuffle": [concat(["a", "b"], name="move"), shuffle(2, name="more")],
}


@pytest.mark.parametrize("name", MOVES)
def test_channel_moves_take_zero_cycles(name):
    sources = make_conv(8, 4, name="a"), make_conv(16, 4, name="b", input="input")
    moved = network((4, 6, 6), *sources, *MOVES[name])
    last = make_conv(8, moved.shapes[moved.outputs[0]][0], name="last")
    fixed, x = make_model((4, 6, 6), *sources, *MOVES[name], last)
    (program,) = compile_network(fixed, TINY)
    assert {command.layer for command in program.commands} == {"a", "b", "last"}
    moves = [
        result for result in estimate_network(fixed, TINY).layers if result.name in ("move", "more")
    ]
    assert {(result.cycles, result.bound) for result in moves} == {(0, Bound.NOTHING)}
    verify(fixed, x, core=TINY).check()


def test_depth_to_space_cycles_equal_for_both_orders():
    cycles = set()
    for order in ("dcr", "crd"):
        layers = make_conv(32, 4), depth_to_space(2, order=order), make_conv(4, 8)
        fixed, x = make_model((4, 6, 6), *layers)
        cycles.add(estimate_network(fixed, TINY).cycles)
        verify(fixed, x, core=TINY).check()
    assert len(cycles) == 1


def test_split_then_concat_adds_zero_cycles():
    first, last = make_conv(16, 4, name="a"), make_conv(8, 16)
    halves = select("0:8", name="low"), select("8:16", input="a", name="high")
    plain = verify(*make_model((4, 6, 6), first, last), core=TINY)
    moved = verify(*make_model((4, 6, 6), first, *halves, concat(["high", "low"]), last), core=TINY)
    assert moved.passed
    assert moved.cycles == plain.cycles


@pytest.mark.parametrize("order", [[1, 0, 2], [0, 2, 1, 5]], ids=["permuted", "in runs"])
def test_wide_output_of_permuted_channels_on_narrow_core(order):
    steps = make_conv(6, 2), select(order), average_pool(2, name="pool")
    fixed, x = make_model((2, 4, 4), *steps, bits=4, layers={"pool": LayerRecipe(output_bits=12)})
    assert fixed.formats["pool"].bits > FOUR_BIT.activation_bits
    verify(fixed, x, core=FOUR_BIT).check()


def make_winograd_model(**recipe):
    return make_model((16, 8, 8), make_conv(8, 16, 3, name="conv"), **recipe)


def test_winograd_requires_two_spare_accumulator_bits():
    fixed, _ = make_winograd_model()
    needed = accumulator_bits(fixed, fixed.layers[0])
    for spare, mode in enumerate(("dense", "dense", "winograd")):
        core = replace(TINY, accumulator_bits=needed + spare)
        assert compile_code_paths(fixed, core)["conv"] & {"dense", "winograd"} == {mode}


@pytest.mark.parametrize("parameter", ["activation_bits", "weight_bits"])
@pytest.mark.parametrize(("bits", "mode"), [(13, "winograd"), (14, "dense")])
def test_winograd_disabled_above_13_bit_words(parameter, bits, mode):
    core = replace(TINY, accumulator_bits=48, **{parameter: bits})
    assert compile_code_paths(make_winograd_model()[0], core)["conv"] & {"dense", "winograd"} == {
        mode
    }


def test_winograd_selected_only_if_faster():
    assert (
        "winograd"
        not in compile_code_paths(make_model((16, 8, 8), make_conv(8, 16, name="conv"))[0], TINY)[
            "conv"
        ]
    )
    verdict = verify(*make_model((32, 16, 16), make_conv(16, 32, 3)), core=TINY)
    verdict.check()
    assert 1.5 < verdict.utilisation < 2.25


def test_core_without_winograd_omits_transform_logic():
    def list_transforms_with_adders(core):
        text = get_verilog(core, "systolix_core").text
        modules = re.findall(
            r"^module \w+__(winograd_\w+_transform) \((.*?)^endmodule", text, re.M | re.S
        )
        return sorted(name for name, body in modules if re.search(r" [-+] ", body))

    assert list_transforms_with_adders(TINY) == [
        "winograd_input_transform",
        "winograd_weight_transform",
    ]
    assert list_transforms_with_adders(SMALLEST_BUFFERS) == []
    plain = replace(TINY, filtering=False)
    assert (plain.array.activation_bits, plain.array.weight_bits) == (9, 9)
    assert (plain.accumulators.banks, plain.weights.line_rows) == (2, 1)
    assert estimate_resources(plain).bram < estimate_resources(TINY).bram
    assert "winograd" not in compile_code_paths(make_winograd_model()[0], plain)["conv"]
