"""Packs fabric flip-flops into the built-in registers of ECP5 multipliers and block RAMs.

Vendor tools do this by default. Yosys leaves them in the fabric, where they add congestion and put
the block's delay and two routes on one path. Only plain registers, with no enable and no reset, are
packed, so cycle behavior is unchanged. It edits Yosys' JSON netlist before nextpnr.
"""

import re
from collections.abc import Iterable

from .netlist import BLOCK_RAM, MULTIPLIER, Bit, Cell, Module, map_nets_to_cells


def pack_registers(module: Module) -> None:
    # Block RAMs go first, so that a register between two blocks ends the slower path.
    for kind, pack_into_cell in (
        (BLOCK_RAM, _pack_into_block_ram),
        (MULTIPLIER, _pack_into_multiplier),
    ):
        nets = _NetIndex(module)
        for cell in module["cells"].values():
            if cell["type"] == kind:
                pack_into_cell(cell, nets)
    _NetIndex(module).remove_unused_registers()


class _NetIndex:
    """An index of a module: the plain register that drives each net, and the net's sinks."""

    def __init__(self, module: Module) -> None:
        self._cells: dict[str, Cell] = module["cells"]
        self._plain_registers = {
            name: cell for name, cell in self._cells.items() if _is_plain_register(cell)
        }
        self._drivers = {_get_port_bit(cell, "Q"): cell for cell in self._plain_registers.values()}
        self._sinks = map_nets_to_cells(module, driving=False)
        for port in module["ports"].values():
            for bit in port["bits"]:
                self._sinks[bit].append("the module's port")

    def find_input_registers(self, cell: Cell, port_pattern: str) -> dict[str, Cell] | None:
        """Return the plain register that drives each non-constant port matching `port_pattern`.

        Return None if any such port has another driver.
        """
        bits = {
            port: bit for port, bit in _get_port_bits(cell, port_pattern) if isinstance(bit, int)
        }
        if not all(bit in self._drivers for bit in bits.values()):
            return None
        return {port: self._drivers[bit] for port, bit in bits.items()}

    def find_output_registers(self, cell: Cell, port_pattern: str) -> dict[str, Cell] | None:
        """Return the plain register that is the only sink of each port matching `port_pattern`.

        Unconnected ports are skipped. Return None if any port has another sink.
        """
        registers = {}
        for port, bit in _get_port_bits(cell, port_pattern):
            match self._sinks[bit]:
                case []:
                    pass
                case [name] if name in self._plain_registers:
                    registers[port] = self._plain_registers[name]
                case _:
                    return None
        return registers

    def absorb_input_registers(self, cell: Cell, registers: dict[str, Cell]) -> None:
        """Connect each port of `cell` to the input of its register."""
        for port, register in registers.items():
            cell["connections"][port] = [_get_port_bit(register, "DI")]
            self._sinks[_get_port_bit(register, "DI")].append("a block's own register")

    def absorb_output_registers(self, cell: Cell, registers: dict[str, Cell]) -> None:
        """Make each port of `cell` drive its register's output net, leaving the register unused."""
        for port, register in registers.items():
            del self._drivers[_get_port_bit(register, "Q")]
            cell_ports, register_ports = cell["connections"], register["connections"]
            cell_ports[port], register_ports["Q"], register_ports["DI"] = (
                register_ports["Q"],
                cell_ports[port],
                ["0"],
            )

    def remove_unused_registers(self) -> None:
        for name, cell in self._plain_registers.items():
            if not self._sinks[_get_port_bit(cell, "Q")]:
                del self._cells[name]


def _pack_into_multiplier(cell: Cell, nets: _NetIndex) -> None:
    """Pack both input registers and the output register, or none: nextpnr times no other mix."""
    input_registers, output_registers = (
        nets.find_input_registers(cell, r"[AB]\d+"),
        nets.find_output_registers(cell, r"P\d+"),
    )
    if not (input_registers and output_registers):
        return
    clocks = _get_clocks([*input_registers.values(), *output_registers.values()])
    if len(clocks) > 1:
        return
    _connect_inputs(cell, {"CLK0": clocks.pop(), "CE0": "1", "RST0": "0"})
    nets.absorb_input_registers(cell, input_registers)
    nets.absorb_output_registers(cell, output_registers)
    cell["parameters"] |= {
        f"REG_{register_name}_CLK": "CLK0" for register_name in ("INPUTA", "INPUTB", "OUTPUT")
    }


def _pack_into_block_ram(cell: Cell, nets: _NetIndex) -> None:
    output_registers = nets.find_output_registers(cell, r"DO[AB]\d+")
    clocks = {_get_port_bit(cell, "CLKA"), _get_port_bit(cell, "CLKB")}
    # An enable or a reset of the RAM might act on its output's register too.
    is_always_enabled = [bit for _, bit in _get_port_bits(cell, "CE[AB]")] == ["1", "1"]
    is_never_reset = [bit for _, bit in _get_port_bits(cell, "RST[AB]")] == ["0", "0"]
    if (
        output_registers
        and is_always_enabled
        and is_never_reset
        and len(clocks | _get_clocks(output_registers.values())) == 1
    ):
        _connect_inputs(cell, {"OCEA": "1", "OCEB": "1"})
        nets.absorb_output_registers(cell, output_registers)
        cell["parameters"] |= {"REGMODE_A": "OUTREG", "REGMODE_B": "OUTREG"}


def _is_plain_register(cell: Cell) -> bool:
    """Return whether `cell` is a rising-edge flip-flop, initially 0, with no enable or reset."""
    if cell["type"] != "TRELLIS_FF":
        return False
    expected = {"CEMUX": "1", "CLKMUX": "CLK", "LSRMUX": "LSR", "REGSET": "RESET"}
    has_plain_parameters = all(
        cell["parameters"][name].strip() == value for name, value in expected.items()
    )
    return has_plain_parameters and _get_port_bit(cell, "LSR") == "0"


def _connect_inputs(cell: Cell, inputs: dict[str, Bit]) -> None:
    cell["connections"] |= {port: [bit] for port, bit in inputs.items()}
    cell["port_directions"] |= dict.fromkeys(inputs, "input")


def _get_clocks(registers: Iterable[Cell]) -> set[Bit]:
    return {_get_port_bit(register, "CLK") for register in registers}


def _get_port_bits(cell: Cell, port_pattern: str) -> list[tuple[str, Bit]]:
    return [
        (port, _get_port_bit(cell, port))
        for port in cell["connections"]
        if re.fullmatch(port_pattern, port)
    ]


def _get_port_bit(cell: Cell, port: str) -> Bit:
    bit: Bit = cell["connections"][port][0]
    return bit
