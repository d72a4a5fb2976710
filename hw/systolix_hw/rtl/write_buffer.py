"""Collects the output unit's beats into complete bursts for the AXI write port."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from ..spec.sizes import BusSize, Ram
from ..spec.timing import OUTSTANDING_WRITES, WRITE_SLACK
from .axi_write_port import make_writer_signature
from .common.bursts import BURST_BITS, make_burst_layout
from .common.component import Component
from .common.fifo import Fifo
from .common.pipeline import add_register, make_resetless


def make_beat_layout(bus: BusSize) -> data.StructLayout:
    return data.StructLayout(
        {
            "address": bus.address_bits,
            "data": bus.bits,
            "strobes": bus.bytes,
            "ends_chunk": 1,
            "ends_store": 1,
        }
    )


class WriteBuffer(Component):
    """Buffers `beats`, and offers a burst on `memory` only when all its beats are present.

    So a burst that has started on the bus can always finish. A burst ends at `ends_chunk` or at a
    multiple of `BURST_BEATS`. Every beat is accepted: `has_space` falls early enough for all that
    are in the output unit's pipeline. `store_acknowledged` pulses on the response to a store's last
    burst.
    """

    def __init__(self, bus: BusSize, beat_fifo: Ram, burst_fifo: Ram) -> None:
        self._bus, self._beat_fifo, self._burst_fifo = bus, beat_fifo, burst_fifo
        super().__init__(
            {
                "beats": In(stream.Signature(make_beat_layout(bus), always_ready=True)),
                "has_space": Out(1),
                "memory": Out(make_writer_signature(bus)),
                "store_acknowledged": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beat = self.beats.payload
        transfer = self.memory.beats.payload.shape()
        m.submodules.beats = beats = Fifo(
            transfer, self._beat_fifo.depth, slack=WRITE_SLACK, full_rate=True
        )
        # There are never more bursts than beats, so this one cannot fill first.
        entry = data.StructLayout({"burst": make_burst_layout(self._bus), "ends_store": 1})
        m.submodules.bursts = bursts = Fifo(entry, self._burst_fifo.depth, slack=WRITE_SLACK)
        wiring.connect(m, beats.o, wiring.flipped(self.memory.beats))

        last = beat.ends_chunk | beat.address[:BURST_BITS].all()
        m.d.comb += [
            beats.i.valid.eq(self.beats.valid),
            beats.i.payload.data.eq(beat.data),
            beats.i.payload.strobes.eq(beat.strobes),
            beats.i.payload.last.eq(last),
            self.has_space.eq(beats.i.ready),
        ]

        burst = make_resetless(make_burst_layout(self._bus))
        first_beat = Signal(init=1)
        with m.If(self.beats.valid):
            m.d.sync += [
                burst.first.eq(Mux(first_beat, beat.address, burst.first)),
                burst.len.eq(Mux(first_beat, 0, burst.len + 1)),
                first_beat.eq(last),
            ]
        burst_ended = add_register(m, self.beats.valid & last, "burst_ended", reset=True)
        m.d.comb += [
            bursts.i.valid.eq(burst_ended),
            bursts.i.payload.burst.eq(burst),
            bursts.i.payload.ends_store.eq(add_register(m, beat.ends_store, "ends_store")),
            self.memory.bursts.valid.eq(bursts.o.valid),
            self.memory.bursts.payload.eq(bursts.o.payload.burst),
            bursts.o.ready.eq(self.memory.bursts.ready),
        ]

        # Write responses arrive in the order of their bursts.
        m.submodules.outstanding = outstanding = SyncFIFO(width=1, depth=OUTSTANDING_WRITES)
        m.d.comb += [
            outstanding.w_en.eq(bursts.o.valid & bursts.o.ready),
            outstanding.w_data.eq(bursts.o.payload.ends_store),
            outstanding.r_en.eq(self.memory.response),
        ]
        m.d.sync += self.store_acknowledged.eq(self.memory.response & outstanding.r_data)
        return m
