"""Packs the requantize lanes' results into bus beats, at the end of the output unit."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolix_model.formats import MAX_BITS

from ..spec import isa
from ..spec.sizes import BusSize
from .common.component import Component
from .common.pipeline import add_register, make_signal
from .write_buffer import make_beat_layout

GROUP_DESTINATION = data.StructLayout(
    {"address": isa.ADDRESS_BITS}
    | dict.fromkeys(("wide", "on_chip", "ends_chunk", "ends_store"), 1)
)
"""Where a group, one value from each lane, is stored. A chunk is a run of consecutive bytes."""


class BeatPacker(Component):
    """Packs one of `groups` a cycle, and emits a beat when it is full or its chunk ends.

    A group's address is a multiple of its size, so it never straddles beats. The beat leaves on
    `to_memory` or `to_chip` after `PACKER_LATENCY`, and `store_done` pulses with the last beat of a
    store. It never stalls.
    """

    def __init__(self, bus: BusSize, lanes: int) -> None:
        self._bus, self._lanes = bus, lanes
        group = data.StructLayout(
            {"values": data.ArrayLayout(MAX_BITS, lanes), "destination": GROUP_DESTINATION}
        )
        beats = stream.Signature(make_beat_layout(bus), always_ready=True)
        super().__init__(
            {
                "groups": In(stream.Signature(group, always_ready=True)),
                "to_memory": Out(beats),
                "to_chip": Out(beats),
                "store_done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bus, lanes, group = self._bus, self._lanes, self.groups.payload
        narrow = Cat(lane_value[:8] for lane_value in group.values).replicate(2)
        group_bytes = add_register(
            m, Mux(group.destination.wide, group.values.as_value(), narrow), "group_bytes"
        )
        destination = add_register(m, group.destination, "destination")
        group_valid = add_register(m, self.groups.valid, "group_valid", reset=True)

        byte_bits, lane_bits = exact_log2(bus.bytes), exact_log2(lanes)
        slot = destination.address[lane_bits:byte_bits]
        byte_enables = Cat(
            group_valid & ((slot | destination.wide) == (byte >> lane_bits | destination.wide))
            for byte in range(bus.bytes)
        )
        beat = make_signal(make_beat_layout(bus))
        for byte, enable in enumerate(byte_enables):
            value = group_bytes.word_select(byte % (2 * lanes), 8)
            stored_byte = add_register(m, value, f"byte{byte}", enable=enable)
            m.d.comb += beat.data.word_select(byte, 8).eq(stored_byte)

        emits = group_valid & destination.ends_chunk | byte_enables[-1]
        strobes = Signal(bus.bytes)
        m.d.sync += [
            strobes.eq(Mux(self.to_memory.valid | self.to_chip.valid, 0, strobes) | byte_enables),
            self.to_memory.valid.eq(emits & ~destination.on_chip),
            self.to_chip.valid.eq(emits & destination.on_chip),
            self.store_done.eq(group_valid & destination.ends_store),
        ]
        m.d.comb += [
            beat.strobes.eq(strobes),
            beat.address.eq(add_register(m, destination.address[byte_bits:], "beat_address")),
            beat.ends_chunk.eq(add_register(m, destination.ends_chunk, "ends_chunk")),
            beat.ends_store.eq(self.store_done),
            self.to_memory.payload.eq(beat),
            self.to_chip.payload.eq(beat),
        ]
        return m
