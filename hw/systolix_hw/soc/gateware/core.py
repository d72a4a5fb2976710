"""The core as a LiteX module."""

from typing import Any

from litex.gen import LiteXModule
from litex.soc.integration.soc import SoCRegion
from litex.soc.interconnect import axi, stream
from litex.soc.interconnect.csr_eventmanager import EventManager, EventSourceLevel
from migen import ClockSignal, Instance, ResetSignal, Signal
from migen.genlib.cdc import MultiReg

from ...bundle.core import open_bundle
from ...sizing.cores import CoreSource
from ...spec import registers
from ...verilog.generated import get_verilog
from .dram import DramPort

_REQUEST_CHANNELS, _RESPONSE_CHANNELS = ("aw", "w", "ar"), ("b", "r")
_CROSSING_DEPTH = 16
"""The FIFO depth: enough for one beat per cycle, and the minimum depth of a LUT RAM."""


class Core(LiteXModule):
    """The core that `systolix verilog` or `systolix compile` wrote in `folder`.

    `folder` may instead be a core file, a preset's name or a `CoreConfig`, whose Verilog is then
    generated.

    It runs in `clock_domain`, which must be in reset whenever `sys` is. Its interfaces are all in
    `sys`: `control`, an AXI-Lite subordinate; `memory`, an AXI manager; and the event `done`.
    """

    def __init__(self, platform: Any, folder: CoreSource, clock_domain: str = "sys") -> None:
        bundle = open_bundle(folder)
        for source in bundle.sources:
            platform.add_source(str(source))

        self.control = axi.AXILiteInterface()
        self.memory = axi.AXIInterface(data_width=bundle.core.bus_bits)
        self.ev = EventManager()
        self.ev.done = EventSourceLevel()
        self.ev.finalize()

        s_axi, m_axi = axi.AXILiteInterface(), axi.AXIInterface(data_width=bundle.core.bus_bits)
        self._add_clock_crossing(self.control, "sys", s_axi, clock_domain)
        self._add_clock_crossing(m_axi, clock_domain, self.memory, "sys")
        irq = Signal()
        self.specials += MultiReg(irq, self.ev.done.trigger)

        wires = {"clk": ClockSignal(clock_domain), "rst": ResetSignal(clock_domain), "irq": irq}
        wires |= _get_port_signals("s_axi", s_axi) | _get_port_signals("m_axi", m_axi)
        # Edits keep the ports, but need not keep the layout in which they are declared.
        ports = get_verilog(bundle.core, bundle.top).ports
        self.specials += Instance(
            bundle.top,
            **{
                f"{port.direction[0]}_{port.name}": wires[port.name][: port.width] for port in ports
            },
        )

    def _add_clock_crossing(
        self, manager: Any, manager_domain: str, subordinate: Any, subordinate_domain: str
    ) -> None:
        ends = [(manager, manager_domain), (subordinate, subordinate_domain)]
        for channel in _REQUEST_CHANNELS + _RESPONSE_CHANNELS:
            (sender, source_domain), (receiver, sink_domain) = (
                ends if channel in _REQUEST_CHANNELS else reversed(ends)
            )
            source, sink = getattr(sender, channel), getattr(receiver, channel)
            crossing = stream.ClockDomainCrossing(
                source.description, source_domain, sink_domain, _CROSSING_DEPTH
            )
            self.submodules += crossing
            self.comb += [source.connect(crossing.sink), crossing.source.connect(sink)]


def add_core(
    soc: Any, folder: CoreSource, clock_domain: str = "sys", name: str = "systolix"
) -> Core:
    """Add a `Core` to a SoC that has LiteDRAM, on the CPU's bus and on its own DRAM port.

    In C, the registers are at `NAME_REGISTERS_BASE`, for `name` in capitals. The core accesses main
    RAM at the CPU's addresses, but bypasses LiteX's L2 cache.
    """
    core = Core(soc.platform, folder, clock_domain)
    soc.add_module(name, core)
    soc.add_module(f"{name}_dram", DramPort(core.memory, soc.sdram.crossbar))
    region = SoCRegion(size=1 << registers.ADDRESS_BITS, cached=False)
    soc.bus.add_slave(f"{name}_registers", core.control, region)
    if soc.irq.enabled:
        soc.irq.add(name, use_loc_if_exists=True)
    return core


def _get_port_signals(prefix: str, bus: Any) -> dict[str, Any]:
    """Return every signal of `bus` by its AXI port name, such as `m_axi_araddr`."""
    return {
        f"{prefix}_{channel}{field}": getattr(endpoint, field)
        for channel in _REQUEST_CHANNELS + _RESPONSE_CHANNELS
        for endpoint in [getattr(bus, channel)]
        for field, *_ in (
            *(("valid",), ("ready",), ("last",)),
            *endpoint.description.payload_layout,
            *endpoint.description.param_layout,
        )
    }
