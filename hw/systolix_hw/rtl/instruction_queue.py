"""An engine's instruction queue, which synchronizes it with the other engines."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..spec import isa
from .common.component import Component
from .common.fifo import Fifo
from .common.instructions import INSTRUCTION_STREAM, INSTRUCTION_WORD, has_opcode

COUNTS = data.StructLayout({counter.name: counter.bits for counter in isa.COUNTERS})


class InstructionQueue(Component):
    """A FIFO from `i` to `o` that executes `wait` instructions and forwards all others.

    A `wait` stalls the queue until each of `counts` reaches the value in its field, and takes at
    least three cycles. Other instructions take the FIFO's four. The engines share buffers with no
    handshake: the compiler expresses every dependency as a `wait`.
    """

    def __init__(self, depth: int) -> None:
        self._depth = depth
        super().__init__(
            {"i": In(INSTRUCTION_STREAM), "o": Out(INSTRUCTION_STREAM), "counts": In(COUNTS)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        entry = data.StructLayout({"word": INSTRUCTION_WORD, "is_wait": 1})
        m.submodules.queue = queue = Fifo(entry, self._depth)
        word, is_wait = queue.o.payload.word, queue.o.payload.is_wait

        reached = Cat(self.counts[name] >= word.wait[name] for name in COUNTS.members).all()
        released = Signal()
        m.d.sync += released.eq(queue.o.valid & is_wait & reached & ~released)
        m.d.comb += [
            queue.i.valid.eq(self.i.valid),
            queue.i.payload.word.eq(self.i.payload),
            queue.i.payload.is_wait.eq(has_opcode(self.i.payload, isa.WAIT)),
            self.i.ready.eq(queue.i.ready),
            self.o.valid.eq(queue.o.valid & ~is_wait),
            self.o.payload.eq(word),
            queue.o.ready.eq(Mux(is_wait, released, self.o.ready)),
        ]
        return m
