"""A ring buffer of im2col tiles. The im2col unit writes some while the array reads another."""

from typing import Any

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..spec.sizes import Im2colTileSize
from .common.component import Component
from .common.pipeline import add_ram, add_register


def make_write_signature(size: Im2colTileSize) -> wiring.Signature:
    address, words = range(size.ram.depth), size.ram.width
    return wiring.Signature({"address": Out(address), "words": Out(words), "mask": Out(size.words)})


def make_read_signature(size: Im2colTileSize) -> wiring.Signature:
    return wiring.Signature({"address": Out(range(size.ram.depth)), "words": In(size.ram.width)})


class Im2colBuffer(Component):
    """A RAM whose entry is one output position of a tile: a word for each row of the array.

    `write` has an enable for each word. `read` takes `RAM_LATENCY`. Nothing stalls.
    """

    def __init__(self, size: Im2colTileSize) -> None:
        self._size = size.ram
        super().__init__(
            {"write": In(make_write_signature(size)), "read": In(make_read_signature(size))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        write, read = add_ram(m, self._size, "tiles")
        m.d.comb += [
            write.addr.eq(self.write.address),
            write.data.eq(self.write.words),
            write.en.eq(self.write.mask),
            read.addr.eq(self.read.address),
            self.read.words.eq(add_register(m, read.data, "words")),
        ]
        return m
