"""The lowering table, the command passes, the encoded image and the listing."""

import re
from dataclasses import replace

import numpy as np
import pytest

from support.cores import DEFAULT, SMALLEST_BUFFERS
from support.networks import make_normal_array, make_small_classifier
from support.programs import decode_instructions, filter_commands
from systolix_hw.compiler import commands, compile_network
from systolix_hw.compiler.command_passes import remove_redundant_config
from systolix_hw.compiler.commands import Im2col, Load, SetLayout, Store, Wait
from systolix_hw.compiler.hazards import advance_counters
from systolix_hw.compiler.listing import format_listing
from systolix_hw.compiler.lowering import LOWERINGS
from systolix_hw.spec import isa
from systolix_hw.spec.isa import AddressSpace, Engine
from systolix_model.load.builders import conv, network
from systolix_model.ops import HostNode, Layer, Rearrange, find_operator_classes
from systolix_model.quantizer import quantize
from systolix_model.support.errors import SystolixError


@pytest.fixture(scope="module")
def fixed():
    return quantize(make_small_classifier(), make_normal_array(2, 4, 9, 9))


@pytest.fixture(scope="module")
def programs(fixed):
    return compile_network(fixed, SMALLEST_BUFFERS, batch=2)


def test_lowerings_cover_core_operators():
    layers = {operator for operator in find_operator_classes() if issubclass(operator, Layer)}
    assert set(LOWERINGS) == layers - {HostNode, Rearrange}


def test_missing_lowering_error_names_layer(fixed, monkeypatch):
    monkeypatch.delitem(LOWERINGS, type(fixed.network.layers[0]))
    with pytest.raises(SystolixError, match="layer 'a': the compiler has no lowering for a conv"):
        compile_network(fixed, DEFAULT)


def test_commands_cover_instructions_except_header():
    command_types = (member for member in vars(commands).values() if hasattr(member, "instruction"))
    assert {member.instruction for member in command_types} == set(isa.INSTRUCTIONS) - {isa.HEADER}


def test_remove_redundant_config_drops_only_repeats(programs):
    layout, load = filter_commands(programs[0], SetLayout)[0], filter_commands(programs[0], Load)[0]
    other_layout = replace(layout, wide=not layout.wide)
    sequence = [
        layout,
        load,
        load,
        replace(layout, layer="another"),
        other_layout,
        other_layout,
        layout,
    ]
    assert list(remove_redundant_config(sequence)) == [layout, load, load, other_layout, layout]


def test_loads_hoisted_above_earlier_commands(programs):
    loads, awaited, prefetch_depths = 0, 0, set()
    for command in programs[0].commands:
        loads += isinstance(command, Load)
        if isinstance(command, Wait) and command.engine is not Engine.LOADER:
            awaited = max(awaited, command.loads)
        if isinstance(command, Im2col):
            prefetch_depths.add(loads - awaited)
    assert min(prefetch_depths) >= 0
    assert max(prefetch_depths) > 1


def test_waits_depend_only_on_earlier_commands(programs):
    """A full queue stalls every later instruction, so a wait for a later one could deadlock."""
    for program in programs:
        issued_counts = [0] * len(isa.COUNTERS)
        for command in program.commands:
            if isinstance(command, Wait):
                awaited = [getattr(command, counter.name) for counter in isa.COUNTERS]
                assert np.less_equal(awaited, issued_counts).all()
            advance_counters(issued_counts, command)
        assert awaited == issued_counts


def test_image_decodes_to_commands(programs):
    for program in programs:
        (_, header), *decoded = decode_instructions(program.code)
        starts = {AddressSpace.INPUTS: header["inputs"], AddressSpace.OUTPUTS: header["outputs"]}
        assert header["instructions"] == len(decoded)
        for command, (instruction, values) in zip(program.commands, decoded, strict=True):
            assert instruction is command.instruction
            expected_values = command.get_field_values()
            if "address" in values:
                space, offset = divmod(values.pop("address"), 1 << isa.OFFSET_BITS)
                located = program.memory.resolve_address(expected_values.pop("address"))
                assert starts.get(space, 0) + offset == located
            assert values == expected_values


def test_listing_groups_all_instructions_by_layer(programs):
    _, *parts = re.split(r"; program \d of 2\n", format_listing(programs))
    for text, program in zip(parts, programs, strict=True):
        names = [instruction.name for instruction, _ in decode_instructions(program.code)]
        assert re.findall(r"^ +(\d+)  (\w+)", text, re.MULTILINE) == [
            (str(index), name) for index, name in enumerate(names)
        ]
        sections = (section.partition("\n") for section in text.split("; layer ")[1:])
        stores = [layer for layer, _, lines in sections for _ in range(lines.count("  store "))]
        assert stores == [store.layer for store in filter_commands(program, Store)]


def test_listed_output_tiles_partition_output():
    name = "odd\nname"
    model = network(
        (2, 5, 6), conv(make_normal_array(6, 2, 3, 3), pad=1, layout="pytorch", name=name)
    )
    text = format_listing(
        compile_network(quantize(model, make_normal_array(1, 2, 5, 6)), SMALLEST_BUFFERS)
    )
    covered = np.zeros((1, 5, 6, 6), int)
    for tile in re.findall(r";   output tile (.*)", text):
        covered[tuple(slice(*map(int, bounds)) for bounds in re.findall(r"(\d+):(\d+)", tile))] += 1
    assert (covered == 1).all()
    assert name not in text
    assert r"address=odd\nname+0x0" in text
