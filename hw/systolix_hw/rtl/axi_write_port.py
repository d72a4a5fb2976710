"""The write channels of the AXI4 manager, which send the write buffer's bursts to memory."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..spec.sizes import BusSize
from ..spec.timing import OUTSTANDING_WRITES
from .common import axi
from .common.bursts import drive_address_channel, make_burst_layout
from .common.component import Component
from .common.pipeline import add_register, add_up_down_counter


def make_writer_signature(bus: BusSize) -> wiring.Signature:
    """The writer's side. It offers a burst only when it has all its beats."""
    beat = data.StructLayout({"data": bus.bits, "strobes": bus.bytes, "last": 1})
    return wiring.Signature(
        {
            "bursts": Out(stream.Signature(make_burst_layout(bus))),
            "beats": Out(stream.Signature(beat)),
            "response": In(1),
        }
    )


class AxiWritePort(Component):
    """Issues the address and data of each burst of `writer` together, one idle cycle apart.

    It stalls with AWREADY and WREADY, and at `OUTSTANDING_WRITES` bursts without a response. `stop`
    blocks new bursts, and `idle` then rises once all have a response. `beat` pulses for each beat,
    and `error` for each response other than OKAY.
    """

    def __init__(self, bus: BusSize) -> None:
        self._bus = bus
        super().__init__(
            {
                **axi.select_channels(axi.make_full_signature(bus.bits), "aw", "w", "b"),
                "writer": In(make_writer_signature(bus)),
                "stop": In(1),
                "idle": Out(1),
                "error": Out(1),
                "beat": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        aw, w, b = self.aw, self.w, self.b
        bursts, beats = self.writer.bursts, self.writer.beats

        sending = Signal()
        has_credit = Signal()
        m.d.comb += bursts.ready.eq(~aw.valid & ~sending & has_credit & ~self.stop)
        starts_burst = bursts.valid & bursts.ready
        drive_address_channel(
            m, aw, add_register(m, bursts.payload, "burst", enable=~aw.valid), self._bus
        )
        m.d.sync += [
            aw.valid.eq(starts_burst | aw.valid & ~aw.ready),
            sending.eq(starts_burst | sending & ~(w.valid & w.ready & w.last)),
        ]
        m.d.comb += [
            w.valid.eq(sending & beats.valid),
            w.data.eq(beats.payload.data),
            w.strb.eq(beats.payload.strobes),
            w.last.eq(beats.payload.last),
            beats.ready.eq(sending & w.ready),
            b.ready.eq(1),
        ]

        burst_started = add_register(m, starts_burst, "burst_started", reset=True)
        outstanding = add_up_down_counter(
            m,
            "outstanding",
            up=burst_started,
            down=self.writer.response,
            maximum=OUTSTANDING_WRITES,
        )
        m.d.sync += [
            # The count lags, so one more burst may start before it updates.
            has_credit.eq(outstanding < OUTSTANDING_WRITES - 1),
            self.writer.response.eq(b.valid),
            self.error.eq(b.valid & b.resp.any()),
            self.beat.eq(w.valid & w.ready),
            self.idle.eq(self.stop & ~burst_started & (outstanding == 0)),
        ]
        return m
