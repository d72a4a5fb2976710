"""The host interface: the registers of `spec.registers`, the run state and the interrupt."""

from typing import Any

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..spec import registers as regs
from ..spec.registers import Fault
from .common import axi
from .common.component import Component
from .common.pipeline import add_register

REPORTED_FAULTS = (Fault.READ_ERROR, Fault.WRITE_ERROR, Fault.INVALID_INSTRUCTION, Fault.WRONG_CORE)
COUNTED_EVENTS = (regs.ACTIVE, regs.READ_BEATS, regs.WRITE_BEATS)
ADDRESSES = data.StructLayout({address_register.name: 32 for address_register in regs.ADDRESSES})


class ControlRegisters(Component):
    """An AXI4-Lite subordinate, on `bus`, that controls a run from start to interrupt.

    A run ends on `finished` or at the first of `faults`. `stop` then rises. Once `bus_idle` is
    high, `idle` resets the engines and `irq` rises. `addresses` are the BASE, INPUTS and OUTPUTS
    registers. Each of `events` is counted in the register of the same name.

    A read responds after one cycle and a write after two, and a response holds until it is
    accepted. Unmapped addresses read as zero and ignore writes. Every READY is a register that is
    low in reset, so an access during reset waits.
    """

    def __init__(self, *, fingerprint: int, alignment: int) -> None:
        self._fingerprint, self._alignment = fingerprint, alignment
        faults = wiring.Signature({fault.name.lower(): Out(1) for fault in REPORTED_FAULTS})
        events = wiring.Signature({counter.name: Out(1) for counter in COUNTED_EVENTS})
        super().__init__(
            {
                "bus": In(axi.make_lite_signature(regs.ADDRESS_BITS)),
                "irq": Out(1),
                "addresses": Out(ADDRESSES),
                "idle": Out(1, init=1),
                "stop": Out(1, init=1),
                "finished": In(1),
                "bus_idle": In(1),
                "faults": In(faults),
                "events": In(events),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command = self._accept_writes(m)
        starting = _get_field(command, regs.START) & self.idle
        fault = self._sequence_run(m, command, starting)

        status = Signal(32)
        for field, value in ((regs.BUSY, ~self.idle), (regs.DONE, self.irq), (regs.FAULT, fault)):
            m.d.comb += _get_field(status, field).eq(value)
        values = {
            regs.STATUS: status,
            **{
                address_register: self.addresses[address_register.name]
                for address_register in regs.ADDRESSES
            },
            regs.FINGERPRINT: Const(self._fingerprint, 32),
        }
        started = add_register(m, starting, "started", reset=True)
        events = {counter: getattr(self.events, counter.name) for counter in COUNTED_EVENTS}
        for counter, event in {regs.CYCLES: Const(1), **events}.items():
            count = values[counter] = Signal(32, name=counter.name)
            counting = add_register(m, event & ~self.idle, f"counting_{counter.name}", reset=True)
            with m.If(started):
                m.d.sync += count.eq(0)
            with m.Elif(counting):
                m.d.sync += count.eq(count + 1)
        self._serve_reads(m, values)
        return m

    def _sequence_run(self, m: Module, command: Signal, starting: Value) -> Signal:
        fault = Signal(regs.FAULT.width)
        causes = {
            fault_code: getattr(self.faults, fault_code.name.lower())
            for fault_code in REPORTED_FAULTS
        }
        causes[Fault.ABORTED] = _get_field(command, regs.ABORT)
        low_bits = exact_log2(self._alignment)
        misaligned = Cat(
            self.addresses[address_register.name][:low_bits] for address_register in regs.ADDRESSES
        ).any()
        # `bus_idle` is registered, so it reflects `stop` only from the following cycle.
        stop_propagated = add_register(m, self.stop & ~self.idle, "stop_propagated", reset=True)

        with m.If(_get_field(command, regs.ACKNOWLEDGE)):
            m.d.sync += self.irq.eq(0)
        with m.If(starting):
            m.d.sync += [self.idle.eq(0), self.irq.eq(0), self.stop.eq(misaligned)]
            m.d.sync += fault.eq(Fault.NONE)
            with m.If(misaligned):
                m.d.sync += fault.eq(Fault.MISALIGNED_BASE)
        with m.Elif(~self.stop):
            m.d.sync += self.stop.eq(self.finished | Cat(causes.values()).any())
            for fault_code, cause in reversed(causes.items()):
                with m.If(cause):
                    m.d.sync += fault.eq(fault_code)
        with m.Elif(stop_propagated & self.bus_idle & ~self.idle):
            m.d.sync += [self.idle.eq(1), self.irq.eq(1)]
        return fault

    def _accept_writes(self, m: Module) -> Signal:
        """Returns the CONTROL register, whose bits are high for one cycle."""
        aw, w, b = self.bus.aw, self.bus.w, self.bus.b
        accept = Signal()
        m.d.sync += accept.eq(aw.valid & w.valid & ~accept & ~b.valid)
        m.d.comb += [aw.ready.eq(accept), w.ready.eq(accept)]
        m.d.sync += b.valid.eq(accept | b.valid & ~b.ready)

        command = Signal(8)
        m.d.sync += command.eq(0)
        with m.If(accept & _is_selected(aw.addr, regs.CONTROL) & w.strb[0]):
            m.d.sync += command.eq(w.data)
        for address_register in regs.ADDRESSES:
            for byte, strobe in enumerate(w.strb):
                with m.If(accept & _is_selected(aw.addr, address_register) & strobe):
                    stored_byte = self.addresses[address_register.name].word_select(byte, 8)
                    m.d.sync += stored_byte.eq(w.data.word_select(byte, 8))
        return command

    def _serve_reads(self, m: Module, values: dict[regs.Register, Any]) -> None:
        ar, r = self.bus.ar, self.bus.r
        accept = ar.valid & ar.ready
        responding = accept | r.valid & ~r.ready
        m.d.sync += [r.valid.eq(responding), ar.ready.eq(~responding)]
        with m.If(accept):
            m.d.sync += r.data.eq(0)
            for source, value in values.items():
                with m.If(_is_selected(ar.addr, source)):
                    m.d.sync += r.data.eq(value)


def _get_field(word: Value, field: regs.BitField) -> Value:
    return word[field.offset : field.offset + field.width]


def _is_selected(address: Value, target: regs.Register) -> Value:
    return address[2:] == target.offset // 4
