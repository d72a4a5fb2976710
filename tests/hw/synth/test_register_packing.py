"""A register is packed only if the block's own is equivalent. `test_netlist` simulates them."""

from copy import deepcopy

import pytest

from systolix_hw.synth.register_packing import pack_registers

CLOCK, OTHER_CLOCK, OTHER_NET = 2, 3, 4


def make_cell(kind, inputs, outputs, **parameters):
    return {
        "type": kind,
        "parameters": parameters,
        "connections": {port: [bit] for port, bit in (inputs | outputs).items()},
        "port_directions": dict.fromkeys(inputs, "input") | dict.fromkeys(outputs, "output"),
    }


def make_register(d, q):
    settings = {"CEMUX": "1 ", "CLKMUX": "CLK", "LSRMUX": "LSR", "REGSET": "RESET"}
    return make_cell("TRELLIS_FF", {"CLK": CLOCK, "LSR": "0", "DI": d}, {"Q": q}, **settings)


def make_multiplier_module():
    """Return a module with input nets 10 and 20, and output net 31."""
    block = make_cell("MULT18X18D", {"A0": 11, "A1": 11, "B0": 21, "B1": "0"}, {"P0": 30, "P1": 32})
    cells = {
        "a": make_register(10, 11),
        "b": make_register(20, 21),
        "out": make_register(30, 31),
        "block": block,
    }
    return {"cells": cells, "ports": {"out": {"bits": [31]}}}


def make_ram_module():
    controls = {"CLKA": CLOCK, "CLKB": CLOCK, "CEA": "1", "CEB": "1", "RSTA": "0", "RSTB": "0"}
    block = make_cell("DP16KD", controls | {"OCEB": "0"}, {"DOB0": 30, "DOB1": 32})
    return {
        "cells": {"out": make_register(30, 31), "block": block},
        "ports": {"out": {"bits": [31]}},
    }


def get_block_nets(module):
    return {port: bit for port, (bit,) in module["cells"]["block"]["connections"].items()}


def test_multiplier_absorbs_input_and_output_registers():
    pack_registers(module := make_multiplier_module())
    assert list(module["cells"]) == ["block"]
    inputs = {"A0": 10, "A1": 10, "B0": 20, "B1": "0"}
    assert get_block_nets(module) == inputs | {
        "P0": 31,
        "P1": 32,
        "CLK0": CLOCK,
        "CE0": "1",
        "RST0": "0",
    }
    assert list(module["cells"]["block"]["parameters"].values()) == ["CLK0"] * 3


def test_input_register_with_other_sink_is_kept():
    module = make_multiplier_module()
    module["ports"]["factor"] = {"bits": [11]}
    pack_registers(module)
    assert (set(module["cells"]), get_block_nets(module)["A0"]) == ({"a", "block"}, 10)


def test_block_ram_absorbs_output_register():
    pack_registers(module := make_ram_module())
    assert list(module["cells"]) == ["block"]
    assert (get_block_nets(module)["DOB0"], get_block_nets(module)["OCEB"]) == (31, "1")
    assert module["cells"]["block"]["parameters"]["REGMODE_B"] == "OUTREG"


@pytest.mark.parametrize("order", [list, reversed])
def test_register_between_multipliers_is_packed_once(order):
    module = make_multiplier_module()
    second = make_cell("MULT18X18D", {"A0": 31, "B0": 21}, {"P0": 40})
    module["cells"] = dict(order([*module["cells"].items(), ("second", second)]))
    module["cells"]["last"], module["ports"] = make_register(40, 41), {"out": {"bits": [41]}}
    pack_registers(module)
    assert second["connections"]["A0"] == [get_block_nets(module)["P0"]]
    assert bool(second["parameters"]) != bool(module["cells"]["block"]["parameters"])


@pytest.mark.parametrize(
    ("make_module", "name", "part", "change"),
    [
        (make_multiplier_module, "a", "parameters", {"CEMUX": "CE"}),
        (make_multiplier_module, "a", "connections", {"CLK": [OTHER_CLOCK]}),
        (make_multiplier_module, "b", "connections", {"LSR": [OTHER_NET]}),
        (make_multiplier_module, "out", "parameters", {"REGSET": "SET"}),
        (make_multiplier_module, "out", "parameters", {"CLKMUX": "INV"}),
        (make_multiplier_module, "block", "connections", {"B1": [OTHER_NET]}),
        (make_ram_module, "out", "parameters", {"CEMUX": "CE"}),
        (make_ram_module, "out", "connections", {"CLK": [OTHER_CLOCK]}),
        (make_ram_module, "block", "connections", {"RSTB": [OTHER_NET]}),
        (make_ram_module, "block", "connections", {"CEB": [OTHER_NET]}),
    ],
)
def test_incompatible_register_is_not_packed(make_module, name, part, change):
    module = make_module()
    module["cells"][name][part] |= change
    before = deepcopy(module)
    pack_registers(module)
    assert module == before


@pytest.mark.parametrize("make_module", [make_multiplier_module, make_ram_module])
@pytest.mark.parametrize("net", [30, 32])
def test_output_with_unregistered_sink_is_not_packed(make_module, net):
    module = make_module()
    module["ports"]["early"] = {"bits": [net]}
    before = deepcopy(module)
    pack_registers(module)
    assert module == before
