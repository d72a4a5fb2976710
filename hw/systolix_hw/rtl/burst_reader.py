"""Reads address ranges through the AXI read port, and delivers them as a stream of beats."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..spec.sizes import BURST_BEATS, BusSize, Ram
from ..spec.timing import FIFO_MARGIN_BURSTS
from .axi_read_port import make_reader_signature
from .common.bursts import BURST_BITS
from .common.component import Component
from .common.fifo import Fifo
from .common.pipeline import add_register, make_resetless


class BurstReader(Component):
    """Prefetches each of `spans`, beat addresses `first` to `last` inclusive, to `beats` in order.

    A span is split into bursts at multiples of `BURST_BEATS`. A burst is requested from `memory`
    only when the FIFO has space for it, so a stalled consumer never stalls the bus. A span takes at
    least four cycles.
    """

    def __init__(self, bus: BusSize, fifo: Ram, *, full_rate: bool = True) -> None:
        self._fifo, self._full_rate = fifo, full_rate
        span = data.StructLayout({"first": bus.address_bits, "last": bus.address_bits})
        super().__init__(
            {
                "spans": In(stream.Signature(span)),
                "beats": Out(stream.Signature(bus.bits)),
                "memory": Out(make_reader_signature(bus)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        depth = self._fifo.depth
        m.submodules.fifo = fifo = Fifo(self._fifo.width, depth, slack=1, full_rate=self._full_rate)
        m.d.comb += [
            fifo.i.valid.eq(self.memory.beats.valid),
            fifo.i.payload.eq(self.memory.beats.payload),
        ]
        wiring.connect(m, fifo.o, wiring.flipped(self.beats))

        bursts = self.memory.bursts
        requested_beats = Signal(range(depth))
        consumed_beats = Signal(range(depth))
        with m.If(add_register(m, self.beats.valid & self.beats.ready, "popped", reset=True)):
            m.d.sync += consumed_beats.eq(consumed_beats + 1)
        reserved = add_register(
            m, (requested_beats - consumed_beats)[: len(requested_beats)], "reserved", reset=True
        )
        has_space = add_register(
            m, reserved < depth - FIFO_MARGIN_BURSTS * BURST_BEATS, "has_space"
        )

        span = make_resetless(self.spans.payload.shape())
        group, last_group = span.first[BURST_BITS:], span.last[BURST_BITS:]
        is_last_burst = make_resetless()
        end = Mux(is_last_burst, span.last[:BURST_BITS], BURST_BEATS - 1)
        m.d.comb += bursts.payload.first.eq(span.first)
        m.d.comb += bursts.payload.len.eq(end - span.first[:BURST_BITS])
        sent = add_register(m, bursts.valid & bursts.ready, "sent", reset=True)
        sent_len = add_register(m, bursts.payload.len, "sent_len")
        with m.If(sent):
            m.d.sync += requested_beats.eq(requested_beats + sent_len + 1)

        with m.FSM():
            with m.State("accept"):
                m.d.comb += self.spans.ready.eq(1)
                m.d.sync += span.eq(self.spans.payload)
                with m.If(self.spans.valid):
                    m.next = "split"
            with m.State("split"):
                m.d.sync += is_last_burst.eq(group == last_group)
                with m.If(has_space):
                    m.d.sync += bursts.valid.eq(1)
                    m.next = "request"
            with m.State("request"):
                with m.If(bursts.ready):
                    m.d.sync += bursts.valid.eq(0)
                    m.d.sync += span.first.eq(Cat(Const(0, BURST_BITS), group + 1))
                    with m.If(is_last_burst):
                        m.next = "accept"
                    with m.Else():
                        m.next = "split"
        return m


def drive_span(reader: BurstReader, address: Any, beats: Any) -> list:
    """Return statements that set `reader`'s span to `beats + 1` beats at aligned byte `address`."""
    first = address[exact_log2(len(reader.beats.payload) // 8) :]
    return [reader.spans.payload.first.eq(first), reader.spans.payload.last.eq(first + beats)]
