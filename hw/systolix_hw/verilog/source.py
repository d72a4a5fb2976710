"""Generated Verilog, and the facts about it that wrappers, waivers and manuals need."""

from collections.abc import Iterable
from dataclasses import dataclass

DEFAULT_TOP = "systolix_core"
CLOCK_INTERFACE = "clock"
"""The interface that clock and reset ports belong to."""
INTERFACE_COMMENTS = {
    CLOCK_INTERFACE: "Clock, and synchronous active-high reset",
    "m_axi": "AXI4 manager: reads programs and tensors from memory, and writes results",
    "s_axi": "AXI4-Lite subordinate: control and status registers",
    "irq": "Interrupt: high from the end of a run until it is acknowledged",
}


@dataclass(frozen=True)
class Port:
    name: str
    direction: str
    """`input` or `output`."""
    width: int
    interface: str


@dataclass(frozen=True, kw_only=True)
class ModuleSource:
    name: str
    text: str
    instances: list[str]
    """The dotted path of each instance. The top's is empty."""
    unused_nets: list[str]
    """Nets of which at least one bit is never read."""
    net_names: list[str]
    anonymous_net_count: int
    """Nets that have no name in the Amaranth source."""


@dataclass(frozen=True, kw_only=True)
class Verilog:
    modules: list[ModuleSource]
    """The top is first."""
    ports: list[Port]
    """Those of the top, in order of declaration."""

    @property
    def text(self) -> str:
        return format_file(self.modules)


def format_file(modules: Iterable[ModuleSource]) -> str:
    """The last directive restores the default, so that files compiled later are unaffected."""
    head, tail = "`timescale 1ns / 1ps\n`default_nettype none\n", "`default_nettype wire\n"
    return "\n".join([head, *(module.text for module in modules), tail])
