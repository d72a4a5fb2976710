from itertools import combinations

import numpy as np
import pytest

from support.cores import SMALLEST_BUFFERS, TINY
from support.programs import get_code_paths
from systolix_hw.compiler import compile_network
from systolix_hw.sizing.model_widths import select_default_core
from systolix_hw.spec.config import CoreConfig
from systolix_model.graph.network import Network, NetworkInput
from systolix_model.ops import RELU, Conv, Rearrange
from systolix_model.ops.window import Window
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError

SHAPE = (6, 8, 8)


def make_conv(name, source, residual=None):
    weights = np.random.default_rng(0).normal(0, 0.2, (6, 6, 3, 3))
    window = Window.from_options((3, 3), pad=1)
    return Conv(
        name=name,
        input=source,
        residual=residual,
        weights=weights,
        bias=np.zeros(6),
        window=window,
        activation=RELU,
    )


def make_fixed_network(*layers, **recipe):
    network = Network(
        name="test", inputs=(NetworkInput(shape=SHAPE),), layers=layers, outputs=(layers[-1].name,)
    )
    return quantize(network, np.random.default_rng(1).normal(size=(2, *SHAPE)), Recipe(**recipe))


@pytest.fixture(scope="module")
def fixed_network():
    layers = [
        make_conv("a", "input"),
        make_conv("b", "a"),
        make_conv("c", "b"),
        make_conv("d", "c", residual="a"),
    ]
    return make_fixed_network(*layers, make_conv("e", "d"))


def has_overlap(a, b):
    return a.offset < b.offset + b.size and b.offset < a.offset + a.size


def test_scratch_reused_only_after_last_use(fixed_network):
    (program,) = compile_network(fixed_network, CoreConfig(scratch_words=0))
    buffers = {**program.inputs, **program.outputs}
    spans = {
        name: range(buffer.offset, buffer.offset + buffer.size) for name, buffer in buffers.items()
    }
    spans |= program.scratch
    shared = {a + b for a, b in combinations(sorted(spans), 2) if {*spans[a]} & {*spans[b]}}
    assert list(program.outputs) == ["e"]
    assert shared == {"bd"}


def test_on_chip_tensors_use_no_scratch(fixed_network):
    (program,) = compile_network(fixed_network, CoreConfig())
    assert (list(program.outputs), program.scratch) == (["e"], [])


def test_keep_allocates_disjoint_buffers(fixed_network):
    (program,) = compile_network(fixed_network, CoreConfig(), keep=True, batch=3)
    buffers = [*program.inputs.values(), *program.outputs.values()]
    assert list(program.outputs) == list("abcde")
    assert not any(has_overlap(a, b) for a, b in combinations(buffers, 2))
    assert all(len(program.image) <= b.offset <= program.memory_bytes - b.size for b in buffers)


def test_input_packed_as_dense_nhwc(fixed_network):
    (program,) = compile_network(fixed_network, CoreConfig())
    values = np.arange(np.prod(SHAPE)).reshape(1, *SHAPE) % 100
    assert (
        program.inputs["input"].pack_values(values)
        == values.transpose(0, 2, 3, 1).astype("i1").tobytes()
    )


def test_host_step_splits_program():
    flip = Rearrange(name="flip", input="a", axes=(0, 2, 1), shape=SHAPE)
    fixed = make_fixed_network(make_conv("a", "input"), flip, make_conv("b", "flip", residual="a"))
    first, second = compile_network(fixed, CoreConfig())
    assert (list(first.inputs), list(first.outputs)) == (["input"], ["a"])
    assert (set(second.inputs), list(second.outputs)) == ({"flip", "a"}, ["b"])


@pytest.mark.parametrize(
    ("core", "message"),
    [
        (CoreConfig(activation_bits=4), "'a': its input 'input' has 8 bits.* 4.*activation_bits"),
        (CoreConfig(accumulator_bits=16), "'a': its sums need .* 16.*accumulator_bits"),
    ],
)
def test_width_error_names_layer_limit_and_parameter(fixed_network, core, message):
    with pytest.raises(SystolixError, match=message):
        compile_network(fixed_network, core)


def test_wide_weights_split_into_digits(fixed_network):
    (program,) = compile_network(fixed_network, CoreConfig(weight_bits=6, filtering=False))
    assert "dense digits" in get_code_paths(program)["a"]


@pytest.mark.parametrize("bandwidth", [0, -1, float("nan"), float("inf")])
def test_compile_rejects_invalid_bandwidth(fixed_network, bandwidth):
    with pytest.raises(SystolixError, match="bandwidth= is at least"):
        compile_network(fixed_network, CoreConfig(), bandwidth=bandwidth)


def test_memory_limit_checked_before_planning(fixed_network):
    with pytest.raises(SystolixError, match=r"layer 'e': .* smaller batch"):
        compile_network(fixed_network, CoreConfig(), batch=10**7)


def test_instruction_limit_checked_before_codegen(fixed_network):
    core = CoreConfig(rows=2, columns=1, lanes=1, patch_pixels=4, accumulator_depth=4)
    with pytest.raises(SystolixError, match=r"layer 'e': .* instructions.* patch_pixels"):
        compile_network(fixed_network, core, batch=100_000)


@pytest.mark.parametrize("core", [SMALLEST_BUFFERS, TINY])
def test_instruction_lower_bound_at_most_actual_count(fixed_network, core, monkeypatch):
    counts = []
    monkeypatch.setattr("systolix_hw.compiler.network.check_instruction_count", counts.append)
    (program,) = compile_network(fixed_network, core)
    assert 0 < counts[0] <= len(program.commands)


def test_default_core_widens_for_wide_formats(fixed_network):
    assert select_default_core(fixed_network) == CoreConfig()
    wide = select_default_core(make_fixed_network(make_conv("a", "input"), bits=12))
    assert wide == CoreConfig(activation_bits=16, weight_bits=16, accumulator_bits=48)
