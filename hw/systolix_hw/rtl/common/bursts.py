"""AXI bursts of full-width, aligned beats."""

from typing import Any

from amaranth import Module
from amaranth.lib import data
from amaranth.utils import exact_log2

from ...spec.sizes import BURST_BEATS, BusSize
from . import axi

BURST_BITS = exact_log2(BURST_BEATS)


def make_burst_layout(bus: BusSize) -> data.StructLayout:
    """`first` is the first beat's address, in beats. `len` is the beat count minus one (AxLEN)."""
    return data.StructLayout({"first": bus.address_bits, "len": BURST_BITS})


def drive_address_channel(m: Module, channel: Any, burst: Any, bus: BusSize) -> None:
    size = exact_log2(bus.bytes)
    m.d.comb += [
        channel.addr.eq(burst.first << size),
        channel.len.eq(burst.len),
        channel.size.eq(size),
        channel.burst.eq(axi.BURST_INCR),
        channel.cache.eq(axi.CACHE_NORMAL_UNBUFFERED),
        channel.prot.eq(axi.PROT_SECURE_DATA),
    ]
