"""The boards that `systolix soc` builds for. Each is a target of litex-boards with an ECP5."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from systolix_model.support.errors import SystolixError

from .devices import DEVICES, Device


@dataclass(frozen=True, kw_only=True)
class Board:
    name: str
    title: str
    device: Device
    target: str
    """The board's module in `litex_boards.targets`."""
    soc_arguments: Mapping[str, str] = field(default_factory=dict)
    """Keyword arguments for that module's `BaseSoC`, which select the board's variant."""
    serial_extension: str | None = None
    """The platform extension that defines the UART pins, if the board has no serial port."""
    pull_up_pins: Mapping[str, str] = field(default_factory=dict)
    """Outputs of the target to replace by inputs with pull-ups, with their pins on any revision."""
    loader_name: str
    """The value of openFPGALoader's `--board`."""
    system_mhz: float
    """The clock of the CPU and the DRAM controller."""
    core_mhz: float
    core_overrides: Mapping[str, int] = field(default_factory=dict)
    """The `CoreConfig` parameters that differ from the default core's."""
    seed: int = 1
    """The default placer seed. With some seeds, the router never resolves congestion."""
    memory: str
    megabytes_per_second: float
    """The approximate DRAM bandwidth of the core in simulation, reads and writes together."""
    latency_ns: float
    """The read latency from address to data, including both clock domain crossings."""


_SMALLER_BUFFERS = {"input_words": 8192, "scratch_words": 24576}
"""Larger buffers would just fit, but these leave block RAM for the user's additions."""

_ECPIX5 = Board(
    name="ecpix5",
    title="ECPIX-5 85F",
    device=DEVICES["ecp5-85f"],
    target="lambdaconcept_ecpix5",
    soc_arguments={"device": "85F"},
    loader_name="ecpix5",
    # A route by the 5G timing table reached 104 and 158 MHz. By the grade 8 table, with 2.8 ns more
    # for a block RAM and a quarter more for all else, those are at worst 69 and 96 MHz.
    system_mhz=65,
    core_mhz=95,
    core_overrides=_SMALLER_BUFFERS,
    seed=2,
    memory="DDR3",
    megabytes_per_second=460,
    latency_ns=460,
)

BOARDS = {
    board.name: board
    for board in (
        _ECPIX5,
        # Revision R03 has another USB-to-JTAG chip.
        replace(_ECPIX5, name="ecpix5_r03", loader_name="ecpix5_r03"),
        Board(
            name="orangecrab",
            title="OrangeCrab 85F",
            device=DEVICES["ecp5-85f"],
            target="gsd_orangecrab",
            soc_arguments={"device": "85F", "sdram_device": "MT41K256M16"},
            serial_extension="feather_serial",
            loader_name="orangeCrab",
            system_mhz=48,
            core_mhz=96,
            core_overrides=_SMALLER_BUFFERS,
            memory="DDR3",
            megabytes_per_second=340,
            latency_ns=600,
        ),
        Board(
            name="ulx3s",
            title="ULX3S 85F",
            device=DEVICES["ecp5-85f"],
            target="radiona_ulx3s",
            soc_arguments={"device": "LFE5U-85F"},
            # The ESP32 may reconfigure the FPGA unless its GPIO0 is high. Up to v3.1.4 that is L2,
            # and F1 is its enable. From v3.1.6 it is F1, and L2 is its GPIO22.
            pull_up_pins={"wifi_gpio0": "L2 F1"},
            loader_name="ulx3s",
            system_mhz=50,
            core_mhz=90,
            core_overrides={"filtering": False, "lanes": 4, "bus_bits": 64},
            memory="SDRAM",
            megabytes_per_second=94,
            latency_ns=550,
        ),
    )
}


def find_board(name: str) -> Board:
    if name.lower() not in BOARDS:
        raise SystolixError(f"unknown board {name!r}; choose from {', '.join(BOARDS)}")
    return BOARDS[name.lower()]
