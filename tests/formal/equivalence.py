"""Proves with Yosys that the back end's Verilog equals Amaranth's own output, block by block.

Both designs are flattened and cut at their registers and memories. From any common state and
inputs, each pair of registers must get the same clock and next value, each pair of memories the
same port signals, and the outputs must be equal. With equal initial values, the designs are then
equal in every cycle, by induction.

The back end says which register corresponds to which. That is only a hint: a wrong or incomplete
pairing makes the proof fail.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import count

from amaranth import Value
from amaranth.back import rtlil
from amaranth.hdl import Fragment

from systolix_hw.synth.tools import YOSYS
from systolix_hw.verilog.emit import build_hierarchy, print_hierarchy
from systolix_hw.verilog.signals import SignalTable

TOP = "dut"


@dataclass(frozen=True, kw_only=True)
class Translation:
    """One elaboration of a component, through both back ends."""

    verilog: str
    reference: str
    """Amaranth's RTLIL."""
    registers: dict[str, tuple[str, int]]
    """For each hierarchical name in `verilog`, the wire in `reference` and the bit offset in it."""


def translate_component(component):
    fragment, signals = Fragment.get(component, None), SignalTable()
    top = build_hierarchy(fragment, signals)
    names = {
        net: ".".join([*module.path, module.names[net]])
        for module in top.iter_hierarchy()
        for net in module.iter_registers()
    }
    ports = {
        top.names[net]: (Value.cast(value), None)
        for _, _, value in component.signature.flatten(component)
        for net in signals.get_nets(Value.cast(value)).values()
    }
    reference, paths = rtlil.convert_fragment(fragment, ports, TOP, emit_src=False)
    registers = {}
    for signal, (_, *path) in paths.items():
        offset = 0
        for net in signals.get_nets(signal).values():
            if net in names:
                registers[names[net]] = ".".join(path), offset
            offset += net.width
    verilog = print_hierarchy(top, TOP, {}).text
    return Translation(verilog=verilog, reference=reference, registers=registers)


def prove_blocks(translation, directory, blocks=None):
    """Return whether each block is proved equal, by instance path. The top's path is empty."""
    miters = _MiterBuilder(*_flatten_designs(translation, directory)).build_miters(
        translation.registers
    )
    miters = {block: miters[block] for block in blocks or miters}
    modules = {f"miter{index}": miter for index, miter in enumerate(miters.values())}
    (directory / "miters.json").write_text(json.dumps({"modules": modules}))
    # Merging equal cells leaves the solver only the logic that the translation restructured.
    script = ["read_json miters.json", "opt_merge", "opt_clean"]
    script += (f"sat -prove differs 0 {name}" for name in modules)
    (directory / "prove.ys").write_text("\n".join(script))
    YOSYS.run(["prove.ys"], directory)
    log = (directory / "yosys.log").read_text()
    results = re.findall(r"SAT proof finished - .*: (SUCCESS|FAIL)", log)
    return {block: result == "SUCCESS" for block, result in zip(miters, results, strict=True)}


def _flatten_designs(translation, directory):
    (directory / "reference.il").write_text(translation.reference)
    (directory / "actual.v").write_text(translation.verilog)
    passes = (
        f"hierarchy -check -top {TOP}; proc -norom; setattr -mod -unset keep_hierarchy; flatten; "
        "opt_expr -mux_undef; opt_reduce -fine; opt_clean; memory_collect; memory_nordff; "
        "dffunmap; wreduce t:$mul; opt_clean"
    )
    script = (
        f"read_rtlil reference.il; {passes}; write_json reference.json; design -reset; "
        f"read_verilog actual.v; {passes}; check -assert; write_json actual.json"
    )
    YOSYS.run(["-p", script], directory)
    paths = (directory / f"{name}.json" for name in ("reference", "actual"))
    return [json.loads(path.read_text())["modules"][TOP] for path in paths]


class _MiterBuilder:
    """Joins two netlists in Yosys' JSON format, in which a bit is a number or a constant string."""

    def __init__(self, reference, actual):
        self._reference, self._actual = reference, actual
        self._shared = {}
        """The reference's bit for each input or state bit of the actual design."""
        self._pairs = defaultdict(dict)
        """By block, the bits of the reference and the actual design that must be equal."""
        self._drivers = {
            (side, bit): cell
            for side, module in enumerate((reference, actual))
            for cell in module["cells"].values()
            for bit in cell["connections"].get("Y", ())
        }
        """The combinational cell that drives each bit. Side 0 is the reference."""

    def build_miters(self, registers):
        """Return a module for each block, whose output `differs` is to be proved constant 0."""
        self._pair_ports()
        self._pair_registers(registers)
        self._pair_memories()
        return {block: self._make_miter(pairs) for block, pairs in self._pairs.items()}

    def _make_miter(self, pairs):
        numbers, cells = defaultdict(count(2).__next__), {}

        def import_bit(side, bit):
            """Copy the logic that drives `bit`, and return its number in the miter."""
            if isinstance(bit, str):
                return bit
            if side and bit in self._shared:
                return import_bit(0, self._shared[bit])
            cell = self._drivers.get((side, bit))
            if cell and id(cell) not in cells:
                cells[id(cell)] = copy = {"type": cell["type"], "parameters": cell["parameters"]}
                copy["connections"] = {
                    pin: [import_bit(side, pin_bit) for pin_bit in bits]
                    for pin, bits in cell["connections"].items()
                }
            return numbers[side, bit]

        widths = {"A_WIDTH": len(pairs), "B_WIDTH": len(pairs), "Y_WIDTH": 1}
        cells["compare"] = {
            "type": "$ne",
            "parameters": {"A_SIGNED": 0, "B_SIGNED": 0, **widths},
            "connections": {
                "A": [import_bit(0, expected) for expected, _ in pairs],
                "B": [import_bit(1, actual) for _, actual in pairs],
                "Y": [numbers["differs"]],
            },
        }
        inputs = [n for key, n in numbers.items() if key not in self._drivers and key != "differs"]
        ports = {"differs": {"direction": "output", "bits": [numbers["differs"]]}}
        if inputs:
            ports["state"] = {"direction": "input", "bits": inputs}
        return {"ports": ports, "cells": {f"${i}": cell for i, cell in enumerate(cells.values())}}

    def _share_bits(self, expected, actual):
        self._shared.update(zip(actual, expected, strict=True))

    def _compare_bits(self, name, expected, actual):
        self._pairs[name.rpartition(".")[0]].update(
            dict.fromkeys(zip(expected, actual, strict=True))
        )

    def _pair_ports(self):
        for name, port in self._actual["ports"].items():
            expected = self._reference["ports"][name]
            assert port["direction"] == expected["direction"], name
            if port["direction"] == "input":
                self._share_bits(expected["bits"], port["bits"])
            else:
                self._compare_bits(name, expected["bits"], port["bits"])
        assert self._reference["ports"].keys() - self._actual["ports"].keys() <= {"clk", "rst"}

    def _require_condition(self, name, condition):
        self._compare_bits(name, ["1"], ["1" if condition else "0"])

    def _pair_registers(self, registers):
        """A flip-flop that is left unpaired has an unconstrained output."""
        expected_flops, actual_flops = map(_find_flip_flops, (self._reference, self._actual))
        for name, (reference_name, offset) in registers.items():
            actual_bits = self._actual["netnames"].get(name, {}).get("bits", [])
            expected_bits = self._reference["netnames"].get(reference_name, {}).get("bits", [])
            for expected, actual in zip(expected_bits[offset:], actual_bits, strict=False):
                if expected in expected_flops and actual in actual_flops:
                    expected_inputs, expected_parameters = expected_flops[expected]
                    actual_inputs, actual_parameters = actual_flops[actual]
                    self._share_bits([expected], [actual])
                    self._compare_bits(name, expected_inputs, actual_inputs)
                    self._require_condition(name, expected_parameters == actual_parameters)

    def _pair_memories(self):
        expected_cells, actual_cells = map(_find_memories, (self._reference, self._actual))
        assert expected_cells.keys() == actual_cells.keys()
        for name, actual in actual_cells.items():
            expected = expected_cells[name]
            self._share_bits(expected["connections"]["RD_DATA"], actual["connections"]["RD_DATA"])
            self._compare_bits(name, _list_memory_inputs(expected), _list_memory_inputs(actual))
            left, right = expected["parameters"], actual["parameters"]
            self._require_condition(
                name, all(left[key] == right[key] for key in ("SIZE", "OFFSET", "WIDTH"))
            )
            # The one intended difference: Amaranth fills a RAM that has no contents with zeros.
            is_zero = set(left["INIT"]) == {"0"} and set(right["INIT"]) <= {"0", "x"}
            is_blank_ram = is_zero and expected["connections"]["WR_EN"]
            self._require_condition(name, is_blank_ram or left["INIT"] == right["INIT"])


def _find_flip_flops(module):
    """By output bit: the data and clock bits, and the initial value and clock polarity."""
    initial_values = {
        bit: digit
        for wire in module["netnames"].values()
        for bit, digit in zip(wire["bits"], wire["attributes"].get("init", "")[::-1], strict=False)
        if digit != "x"
    }
    return {
        q: (
            [d, *cell["connections"]["CLK"]],
            (initial_values.get(q), int(cell["parameters"]["CLK_POLARITY"], 2)),
        )
        for cell in module["cells"].values()
        if cell["type"] == "$dff"
        for d, q in zip(cell["connections"]["D"], cell["connections"]["Q"], strict=True)
    }


def _find_memories(module):
    """By name, without the suffix that either back end adds to avoid a collision."""
    return {
        re.sub(r"(\$\d+|_)$", "", name): cell
        for name, cell in module["cells"].items()
        if cell["type"] == "$mem_v2"
    }


def _list_memory_inputs(cell):
    """The read addresses, then the write inputs of each data bit.

    Amaranth has one write port with an enable for each lane. Yosys reads a port for each lane.
    """
    pins, parameters = cell["connections"], cell["parameters"]
    width, address_width = int(parameters["WIDTH"], 2), int(parameters["ABITS"], 2)
    bits = [*pins["RD_ADDR"]]
    for column in range(width):
        for port, clock in enumerate(pins["WR_CLK"]):
            if (enable := pins["WR_EN"][port * width + column]) != "0":
                bits += [clock, parameters["WR_CLK_POLARITY"][-1 - port], enable]
                bits += pins["WR_ADDR"][port * address_width :][:address_width]
                bits.append(pins["WR_DATA"][port * width + column])
    return bits
