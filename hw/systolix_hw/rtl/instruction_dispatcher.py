"""Fetches the program from memory, and dispatches its instructions to the engines' queues."""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..spec import isa
from ..spec.isa import Engine
from ..spec.sizes import BusSize, Ram
from ..spec.timing import QUEUE_DEPTHS
from .axi_read_port import make_reader_signature
from .burst_reader import BurstReader, drive_span
from .common.component import Component
from .common.fifo import Upsizer
from .common.instructions import INSTRUCTION_STREAM, INSTRUCTION_WORD, has_opcode
from .common.pipeline import add_register, make_resetless
from .control_registers import ADDRESSES
from .instruction_queue import COUNTS, InstructionQueue

EVENTS = data.StructLayout(dict.fromkeys(COUNTS.members, 1))


class InstructionDispatcher(Component):
    """Runs the program at `addresses.base` after reset, at one instruction in three cycles.

    Each engine has an output port and a queue, and a full queue stalls all later instructions. An
    `address` field leaves with the base of its address space added. `events` are counted for the
    `wait` instructions. `invalid` and `wrong_core` stay high until reset.
    """

    def __init__(self, bus: BusSize, fifo: Ram, fingerprint: int) -> None:
        self._bus, self._fifo, self._fingerprint = bus, fifo, fingerprint
        super().__init__(
            {
                "addresses": In(ADDRESSES),
                "memory": Out(make_reader_signature(bus)),
                **{engine.name.lower(): Out(INSTRUCTION_STREAM) for engine in Engine},
                "events": In(EVENTS),
                "invalid": Out(1),
                "wrong_core": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beats = isa.INSTRUCTION_BYTES // self._bus.bytes
        m.submodules.reader = reader = BurstReader(self._bus, self._fifo, full_rate=False)
        m.submodules.upsizer = upsizer = Upsizer(self._bus.bits, beats)
        wiring.connect(m, reader.memory, wiring.flipped(self.memory))
        wiring.connect(m, reader.beats, upsizer.i)

        word = make_resetless(INSTRUCTION_WORD)
        destination = Signal(len(Engine))
        accepted = self._build_queues(m, word, destination)

        bases = make_resetless(ADDRESSES)
        spaces = Array([bases.base, bases.inputs, bases.outputs, Const(0)])
        uses_default = {
            name: add_register(m, bases[name] == 0, f"{name}_uses_default")
            for name in ("inputs", "outputs")
        }
        base_address = make_resetless(isa.ADDRESS_BITS)
        fetch_address = Signal.like(base_address)
        fetch_beats = make_resetless(28)
        m.d.comb += drive_span(reader, fetch_address, fetch_beats)

        def receive_instruction(next_state: str) -> None:
            m.d.comb += upsizer.o.ready.eq(1)
            m.d.sync += word.eq(upsizer.o.payload)
            with m.If(upsizer.o.valid):
                m.next = next_state

        def request_span(next_state: str) -> None:
            m.d.comb += reader.spans.valid.eq(1)
            with m.If(reader.spans.ready):
                m.next = next_state

        with m.FSM():
            with m.State("start"):
                m.d.sync += [bases.eq(self.addresses), fetch_address.eq(self.addresses.base)]
                m.d.sync += fetch_beats.eq(beats - 1)
                m.next = "fetch_header"
            with m.State("fetch_header"):
                request_span(next_state="receive_header")
            with m.State("receive_header"):
                receive_instruction(next_state="decode_header")
            with m.State("decode_header"):
                header = word.header
                m.d.sync += [
                    self.invalid.eq(~has_opcode(word, isa.HEADER)),
                    self.wrong_core.eq(header.fingerprint != self._fingerprint),
                    fetch_address.eq(bases.base + isa.INSTRUCTION_BYTES),
                    fetch_beats.eq(header.instructions << (beats - 1).bit_length() | beats - 1),
                ]
                for name, is_default in uses_default.items():
                    with m.If(is_default):
                        m.d.sync += bases[name].eq(bases.base + header[name])
                m.next = "check_header"
            with m.State("check_header"):
                with m.If(~self.invalid & ~self.wrong_core):
                    m.next = "fetch_body"
            with m.State("fetch_body"):
                request_span(next_state="receive_instruction")
            with m.State("receive_instruction"):
                m.d.sync += base_address.eq(
                    spaces[INSTRUCTION_WORD(upsizer.o.payload).load.address[isa.OFFSET_BITS :]]
                )
                receive_instruction(next_state="decode")
            with m.State("decode"):
                with m.If(has_opcode(word, isa.LOAD, isa.STORE)):
                    m.d.sync += word.load.address.eq(
                        base_address + word.load.address[: isa.OFFSET_BITS]
                    )
                matches = Cat(_is_for_engine(word, engine) for engine in Engine)
                m.d.sync += destination.eq(matches)
                m.next = "dispatch"
            with m.State("dispatch"):
                m.d.sync += self.invalid.eq(destination == 0)
                with m.If(accepted):
                    m.d.sync += destination.eq(0)
                    m.next = "receive_instruction"
        return m

    def _build_queues(self, m: Module, word: Any, destination: Signal) -> Any:
        """Offer `word` to the queue in the one-hot `destination`. Returns its ready flag."""
        counts: Any = Signal(COUNTS)
        for name in COUNTS.members:
            event = add_register(m, self.events[name], f"counting_{name}", reset=True)
            m.d.sync += counts[name].eq(Mux(event, counts[name] + 1, counts[name]))
        ready = []
        for engine in Engine:
            name = engine.name.lower()
            m.submodules[f"{name}_queue"] = queue = InstructionQueue(QUEUE_DEPTHS[engine])
            m.d.comb += [
                queue.i.payload.eq(word),
                queue.i.valid.eq(destination[engine]),
                queue.counts.eq(counts),
            ]
            wiring.connect(m, queue.o, wiring.flipped(getattr(self, name)))
            ready.append(queue.i.ready)
        return (destination & Cat(ready)).any()


def _is_for_engine(word: Any, engine: Engine) -> Any:
    instructions = [instruction for instruction in isa.INSTRUCTIONS if instruction.engine is engine]
    return has_opcode(word, *instructions) | has_opcode(word, isa.WAIT) & (
        word.wait.engine == engine
    )
