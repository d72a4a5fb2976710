"""A board's SoC for Verilator, with a DRAM model and a UART that has no bit timing."""

from collections.abc import Mapping
from copy import copy
from types import SimpleNamespace
from typing import Any

from litedram.common import GeomSettings
from litedram.phy.model import BankModel, SDRAMPHYModel
from litex.build.generic_platform import Pins, Subsignal
from litex.build.sim import SimPlatform
from litex.soc.integration.soc_core import SoCCore
from migen import ClockDomain, Memory

_STREAM_FIELDS = {"valid": 1, "ready": 1, "data": 8}
_PINS = [
    *((name, 0, Pins(1)) for name in ("system_clock", "core_clock", "reset")),
    (
        "serial",
        0,
        *(
            Subsignal(f"{end}_{name}", Pins(bits))
            for end in ("source", "sink")
            for name, bits in _STREAM_FIELDS.items()
        ),
    ),
]
_MIN_ROW_BITS = 11
"""Address bit 10 is part of the DRAM's commands, so it must exist."""


class SimulationSoC(SoCCore):
    """A SoC with `board`'s DRAM controller and timings, and only enough rows for `dram_bytes`.

    `settings` are the keyword arguments that `board` passed to `SoCCore`.
    """

    def __init__(self, board: Any, settings: Mapping[str, Any], dram_bytes: int) -> None:
        board.finalize()
        self.csr_map = dict(board.csr.locs)  # Both then run the same application binary.
        platform = SimPlatform("model", list(_PINS))
        super().__init__(platform, board.sys_clk_freq, **settings)
        self.cd_sys, self.cd_core = ClockDomain("sys"), ClockDomain("core")
        reset = platform.request("reset")
        for domain, pin in ((self.cd_sys, "system_clock"), (self.cd_core, "core_clock")):
            self.comb += [domain.clk.eq(platform.request(pin)), domain.rst.eq(reset)]
        self.add_uart(uart_name="sim")
        self.add_config("BIOS_NO_DELAYS")  # The DRAM model needs no start-up delays.

        board_settings = board.sdram.controller.settings
        phy, geometry = copy(board_settings.phy), board_settings.geom
        phy.read_leveling = False  # The DRAM model has no delays to calibrate.
        row_bytes = phy.databits // 8 << geometry.colbits
        rows = -(-dram_bytes // (row_bytes << geometry.bankbits))
        row_bits = min(max((rows - 1).bit_length(), _MIN_ROW_BITS), geometry.rowbits)
        chip = SimpleNamespace(
            geom_settings=GeomSettings(geometry.bankbits, row_bits, geometry.colbits),
            timing_settings=board_settings.timing,
        )
        self.dram = SDRAMPHYModel(chip, phy)
        self.add_sdram(phy=self.dram, module=chip, l2_cache_size=settings["l2_size"])

        banks = [module for _, module in self.dram._submodules if isinstance(module, BankModel)]
        for index, bank in enumerate(banks):
            (memory,) = (
                special for special in bank._fragment.specials if isinstance(special, Memory)
            )
            memory.name_override = f"dram_bank{index}"
        self.layout = {
            "banks": len(banks),
            "row_bytes": row_bytes,
            "word_bytes": memory.width // 8,
            "spacing": memory.depth * memory.width // 8 // (row_bytes << row_bits),
        }
