"""The top level, which only instantiates and connects the components."""

from typing import Any

from amaranth import ClockDomain, ClockSignal, DomainRenamer, Module, ResetSignal
from amaranth.lib.wiring import In, Out, connect, flipped

from ..spec import registers
from ..spec.config import CoreConfig
from ..spec.memories import get_memories
from ..spec.timing import get_weight_latency
from .accumulators import Accumulators
from .activation_buffer import ActivationBuffer
from .array_controller import ArrayController
from .axi_read_port import AxiReadPort
from .axi_write_port import AxiWritePort
from .common import axi
from .common.component import Component
from .control_registers import ControlRegisters
from .im2col_buffer import Im2colBuffer
from .im2col_unit import Im2colUnit
from .instruction_dispatcher import InstructionDispatcher
from .loader import Loader
from .output_unit import OutputUnit
from .systolic_array import SystolicArray
from .weight_buffer import WeightBuffer
from .write_buffer import WriteBuffer


class Core(Component):
    """The accelerator: an AXI4 manager `m_axi`, an AXI4-Lite subordinate `s_axi`, and `irq`.

    All logic behind the bus ports is held in reset between runs, so an aborted run leaves no state
    for the next.
    """

    def __init__(self, core: CoreConfig) -> None:
        self._core = core
        super().__init__(
            {
                "m_axi": Out(axi.make_full_signature(core.bus_bits)),
                "s_axi": In(axi.make_lite_signature(registers.ADDRESS_BITS)),
                "irq": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        core, bus, rams = self._core, self._core.bus, get_memories(self._core)
        m.submodules.control_registers = control = ControlRegisters(
            fingerprint=core.fingerprint, alignment=bus.bytes
        )
        m.domains.run = ClockDomain(local=True)
        m.d.comb += [ClockSignal("run").eq(ClockSignal()), ResetSignal("run").eq(control.idle)]

        def add_to_run_domain[T: Component](name: str, component: T) -> T:
            m.submodules[name] = DomainRenamer("run")(component)
            return component

        lead_cycles = get_weight_latency(core.weights)
        dispatcher = add_to_run_domain(
            "instruction_dispatcher",
            InstructionDispatcher(bus, rams.instruction_fifo, core.fingerprint),
        )
        loader = add_to_run_domain("loader", Loader(bus, rams.load_fifo, core.activations))
        activations = add_to_run_domain(
            "activation_buffer", ActivationBuffer(core.activations, bus)
        )
        weights = add_to_run_domain("weight_buffer", WeightBuffer(core.weights, core.array, bus))
        im2col = add_to_run_domain("im2col_unit", Im2colUnit(core.activations, core.im2col_tile))
        im2col_buffer = add_to_run_domain("im2col_buffer", Im2colBuffer(core.im2col_tile))
        controller = add_to_run_domain(
            "array_controller",
            ArrayController(core.im2col_tile, core.array, core.accumulators, lead_cycles),
        )
        array = add_to_run_domain(
            "systolic_array", SystolicArray(core.array, core.activation_bits + 1)
        )
        sums = add_to_run_domain(
            "accumulators",
            Accumulators(core.array, core.accumulators, lead_cycles, core.has_winograd),
        )
        output = add_to_run_domain("output_unit", OutputUnit(bus, core.accumulators, core.lane))
        write_buffer = add_to_run_domain(
            "write_buffer", WriteBuffer(bus, rams.write_fifo, rams.burst_fifo)
        )
        readers = (dispatcher, loader)
        m.submodules.axi_read_port = read_port = AxiReadPort(bus, len(readers))
        m.submodules.axi_write_port = write_port = AxiWritePort(bus)

        connect(m, dispatcher.loader, loader.instructions)
        connect(m, dispatcher.im2col, im2col.instructions)
        connect(m, dispatcher.output, output.instructions)

        for reader, port in zip(readers, read_port.readers, strict=True):
            connect(m, reader.memory, port)
        connect(m, loader.activations, activations.fill)
        connect(m, loader.weights, weights.upload)
        connect(m, loader.constants, output.constants)
        connect(m, loader.table, output.table)
        connect(m, im2col.activation_buffer, activations.fetch)
        connect(m, im2col.im2col_buffer, im2col_buffer.write)
        connect(m, im2col.tiles, controller.tiles)
        connect(m, controller.im2col_buffer, im2col_buffer.read)
        connect(m, weights.array, array.weights)
        connect(m, controller.activations, array.activations)
        connect(m, array.dot_products, sums.dot_products)
        connect(m, output.accumulators, sums.readout)
        if core.scratch_words:
            connect(m, output.to_chip, activations.store)
        connect(m, output.to_memory, write_buffer.beats)
        connect(m, write_buffer.memory, write_port.writer)

        connect(m, flipped(self.s_axi), control.bus)
        for port, channels in ((read_port, ("ar", "r")), (write_port, ("aw", "w", "b"))):
            for channel in channels:
                connect(m, getattr(port, channel), flipped(getattr(self.m_axi, channel)))
            m.d.comb += port.stop.eq(control.stop)

        m.d.comb += [
            controller.tile_written.eq(im2col.tile_written),
            im2col.freed_slots.eq(controller.freed_slots),
            weights.request.eq(controller.weights),
            sums.update.eq(controller.update),
            output.write_buffer_ready.eq(write_buffer.has_space),
            dispatcher.addresses.eq(control.addresses),
            dispatcher.events.loads.eq(loader.load_done),
            dispatcher.events.im2col_tiles.eq(sums.tile_done),
            dispatcher.events.stores.eq(output.store_done),
            dispatcher.events.acknowledged_stores.eq(write_buffer.store_acknowledged),
            control.finished.eq(output.finished),
            control.bus_idle.eq(read_port.idle & write_port.idle),
            control.faults.read_error.eq(read_port.error),
            control.faults.write_error.eq(write_port.error),
            control.faults.invalid_instruction.eq(dispatcher.invalid),
            control.faults.wrong_core.eq(dispatcher.wrong_core),
            control.events.active.eq(
                controller.activations.dense | controller.activations.depthwise
            ),
            control.events.read_beats.eq(read_port.beat),
            control.events.write_beats.eq(write_port.beat),
            self.irq.eq(control.irq),
        ]
        return m
