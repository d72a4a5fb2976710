"""The read channels of the AXI4 manager, shared by the instruction fetch and the loader."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from ..spec.sizes import BusSize
from ..spec.timing import OUTSTANDING_READS
from .common import axi
from .common.bursts import drive_address_channel, make_burst_layout
from .common.component import Component
from .common.pipeline import add_register


def make_reader_signature(bus: BusSize) -> wiring.Signature:
    """A reader's side of the port. It requests only beats for which it has buffer space."""
    return wiring.Signature(
        {
            "bursts": Out(stream.Signature(make_burst_layout(bus))),
            "beats": In(stream.Signature(bus.bits, always_ready=True)),
        }
    )


class AxiReadPort(Component):
    """Arbitrates round-robin between `readers`, one burst in two cycles, and routes their data.

    A beat reaches its reader two cycles after the bus, and RREADY is always high. `stop` blocks new
    bursts, and `idle` then rises once none is outstanding. `beat` pulses for each beat, and `error`
    for each response other than OKAY.
    """

    def __init__(self, bus: BusSize, readers: int) -> None:
        self._bus = bus
        super().__init__(
            {
                **axi.select_channels(axi.make_full_signature(bus.bits), "ar", "r"),
                "readers": In(make_reader_signature(bus)).array(readers),
                "stop": In(1),
                "idle": Out(1),
                "error": Out(1),
                "beat": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        reader_count = len(self.readers)
        m.submodules.requesters = requesters = SyncFIFO(width=reader_count, depth=OUTSTANDING_READS)

        grant = Signal(reader_count)
        last_granted = Signal(range(reader_count))
        granting = Signal()
        m.d.sync += [grant.eq(0), granting.eq(0)]
        with m.If(~granting & (~self.ar.valid | self.ar.ready) & requesters.w_rdy & ~self.stop):
            for previous in range(reader_count):
                with m.If(last_granted == previous):
                    # The last assignment wins, so the reader after `previous` has priority.
                    for index in (
                        (previous - offset) % reader_count for offset in range(reader_count)
                    ):
                        with m.If(self.readers[index].bursts.valid):
                            m.d.sync += [
                                grant.eq(1 << index),
                                granting.eq(1),
                                last_granted.eq(index),
                            ]

        granted_burst = Signal(make_burst_layout(self._bus))
        for index, reader in enumerate(self.readers):
            m.d.comb += reader.bursts.ready.eq(grant[index])
            with m.If(last_granted == index):
                m.d.comb += granted_burst.eq(reader.bursts.payload)
        drive_address_channel(
            m, self.ar, add_register(m, granted_burst, "burst", enable=granting), self._bus
        )
        m.d.sync += self.ar.valid.eq(granting | self.ar.valid & ~self.ar.ready)
        m.d.comb += [requesters.w_en.eq(granting), requesters.w_data.eq(grant)]

        m.d.comb += self.r.ready.eq(1)
        m.d.sync += [
            self.beat.eq(self.r.valid),
            self.error.eq(self.r.valid & self.r.resp.any()),
            self.idle.eq(self.stop & ~granting & ~requesters.r_rdy),
        ]
        m.d.comb += requesters.r_en.eq(
            add_register(m, self.r.valid & self.r.last, "burst_ended", reset=True)
        )
        payload = add_register(m, add_register(m, self.r.data, "read_data"), "reader_data")
        m.d.sync += Cat(r.beats.valid for r in self.readers).eq(
            Mux(self.beat, requesters.r_data, 0)
        )
        m.d.comb += [reader.beats.payload.eq(payload) for reader in self.readers]
        return m
