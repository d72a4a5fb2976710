"""Stores the per-channel requantization constants, and writes the lanes' activation tables."""

from typing import Any

from amaranth import Cat, Module, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..spec import isa
from ..spec.sizes import BusSize, LaneSize, Ram
from ..spec.timing import get_multiplier_delay
from .activation_unit import make_table_write_layout
from .common.component import Component
from .common.fifo import Upsizer
from .common.pipeline import add_delay, add_ram, add_register, make_resetless
from .loader import TABLE_UPLOAD_BITS, make_upload_signature


class ChannelConstants(Component):
    """RAMs for the constants of the requantize lanes, filled from `upload`.

    `group` selects one channel for each lane. Their `rounding` constants follow after
    `RAM_LATENCY`, and their `requantization` constants `get_multiplier_delay` cycles after that.
    `table_upload` is given addresses and forwarded on `table_write`. Nothing stalls.
    """

    def __init__(self, bus: BusSize, lanes: int, lane: LaneSize) -> None:
        self._bus, self._lanes, self._lane = bus, lanes, lane
        super().__init__(
            {
                "upload": In(make_upload_signature(bus.bits)),
                "table_upload": In(make_upload_signature(TABLE_UPLOAD_BITS)),
                "group": In(range(isa.CONSTANT_DEPTH)),
                "rounding": Out(data.ArrayLayout(data.StructLayout(lane.rounding_fields), lanes)),
                "requantization": Out(
                    data.ArrayLayout(data.StructLayout(lane.requantization_fields), lanes)
                ),
                "table_write": Out(make_table_write_layout(lane)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lane, upload = self._lane, self.upload
        beats = self._bus.count_beats(self._lanes * lane.constant_bytes)
        m.submodules.upsizer = upsizer = Upsizer(self._bus.bits, beats)
        m.d.comb += [upsizer.i.valid.eq(upload.valid), upsizer.i.payload.eq(upload.data)]
        m.d.comb += upsizer.o.ready.eq(1)
        channels = [
            upsizer.o.payload.word_select(n, 8 * lane.constant_bytes) for n in range(self._lanes)
        ]
        writing = add_register(m, upsizer.o.valid, "writing", reset=True)
        address = _add_write_address(m, upload, writing, len(self.group))

        start = 0
        for name, delay_cycles in {
            "rounding": 0,
            "requantization": get_multiplier_delay(lane),
        }.items():
            port = getattr(self, name).as_value()
            bits = len(port) // self._lanes
            write, read = add_ram(m, Ram(len(port), isa.CONSTANT_DEPTH), name)
            words = Cat(channel[start : start + bits] for channel in channels)
            m.d.comb += [
                write.addr.eq(address),
                write.data.eq(add_register(m, words, f"{name}_uploaded")),
                write.en.eq(writing),
                read.addr.eq(add_delay(m, self.group, delay_cycles, f"{name}_group")),
                port.eq(add_register(m, read.data, f"{name}_read")),
            ]
            start += bits

        table, table_write = self.table_upload, self.table_write
        m.d.comb += [
            table_write.valid.eq(add_register(m, table.valid, "writing_table", reset=True)),
            table_write.entries.eq(add_register(m, table.data, "entries")),
            table_write.address.eq(
                _add_write_address(m, table, table_write.valid, len(table_write.address))
            ),
        ]
        return m


def _add_write_address(m: Module, upload: Any, writing: Value, bits: int) -> Any:
    address = make_resetless(bits)
    with m.If(upload.valid & upload.first):
        m.d.sync += address.eq(upload.target)
    with m.Elif(writing):
        m.d.sync += address.eq(address + 1)
    return address
