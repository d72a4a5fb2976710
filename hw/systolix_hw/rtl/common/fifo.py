"""Stream components: a FIFO with registered outputs, and a width converter."""

from typing import Any

from amaranth import Cat, Module, Mux, Shape, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.sizes import Ram
from .component import Component
from .pipeline import add_ram, add_register, make_resetless

LUT_RAM_DEPTH = 32


class Fifo(Component):
    """A FIFO from stream `i` to stream `o`. Unlike in Amaranth's FIFOs, all outputs are registers.

    `depth` is a power of two. Latency is four cycles. Throughput is one word in two cycles, so that
    no internal logic depends on `o.ready`, or with `full_rate` one word a cycle.

    With `slack`, `i.ready` is an almost-full flag for a producer that cannot stall: every valid
    word is accepted, and `slack` more fit after `i.ready` falls.
    """

    def __init__(self, shape: Any, depth: int, *, slack: int = 0, full_rate: bool = False) -> None:
        self._size = Ram(Shape.cast(shape).width, depth)
        self._slack, self._full_rate = slack, full_rate
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        depth = self._size.depth
        write, read = add_ram(m, self._size, "storage", block=depth > LUT_RAM_DEPTH)

        push = self.i.valid if self._slack else self.i.valid & self.i.ready
        m.d.comb += [write.en.eq(push), write.data.eq(self.i.payload)]
        write_pointer = Signal(range(depth))
        read_pointer = Signal(range(depth))
        m.d.comb += [write.addr.eq(write_pointer), read.addr.eq(read_pointer)]
        with m.If(push):
            m.d.sync += write_pointer.eq(write_pointer + 1)
        # `ready` lags the pointers by two cycles, and equal pointers mean empty.
        level = add_register(
            m, (write_pointer - read_pointer)[: len(write_pointer)], "level", reset=True
        )
        m.d.sync += self.i.ready.eq(level < depth - 3 - self._slack)

        not_empty = Signal()
        read_valid = Signal()
        advance = ~self.o.valid | self.o.ready if self._full_rate else ~self.o.valid
        fetch = not_empty & (~read_valid | advance)
        next_read_pointer = Signal.like(read_pointer, init=1)
        m.d.comb += read.en.eq(~read_valid | advance)
        m.d.sync += not_empty.eq(
            Mux(fetch, next_read_pointer != write_pointer, read_pointer != write_pointer)
        )
        with m.If(fetch):
            m.d.sync += [
                read_pointer.eq(next_read_pointer),
                next_read_pointer.eq(next_read_pointer + 1),
            ]
        with m.If(read.en):
            m.d.sync += read_valid.eq(not_empty)
        m.d.sync += self.o.valid.eq(Mux(advance, read_valid, ~self.o.ready))
        m.d.comb += self.o.payload.eq(add_register(m, read.data, "word", enable=advance))
        return m


class Upsizer(Component):
    """Concatenates every `beat_count` words of `i` into one word of `o`, the first lowest.

    It accepts one word a cycle, and stalls `i` while `o` is stalled. Latency from the last word is
    one cycle, or zero if `beat_count` is 1.
    """

    def __init__(self, width: int, beat_count: int) -> None:
        self._beat_count = beat_count
        super().__init__(
            {"i": In(stream.Signature(width)), "o": Out(stream.Signature(width * beat_count))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        if self._beat_count == 1:
            wiring.connect(m, wiring.flipped(self.i), wiring.flipped(self.o))
            return m

        accept = self.i.valid & self.i.ready
        word = make_resetless(len(self.o.payload))
        beat_index = Signal(range(self._beat_count))
        last = beat_index == self._beat_count - 1
        m.d.comb += [self.i.ready.eq(~self.o.valid | self.o.ready), self.o.payload.eq(word)]
        with m.If(self.i.ready):
            m.d.sync += self.o.valid.eq(accept & last)
        with m.If(accept):
            m.d.sync += word.eq(Cat(word[len(self.i.payload) :], self.i.payload))
            m.d.sync += beat_index.eq(Mux(last, 0, beat_index + 1))
        return m
