"""The im2col unit's stage that replaces the fetched words outside the tensor with padding."""

from typing import Any

from amaranth import Cat, Module, Mux, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..spec.sizes import ActivationSize, Im2colTileSize
from ..spec.timing import get_fetch_latency
from .address_generator import make_read_layout
from .common.component import Component
from .common.pipeline import add_delay, add_register
from .winograd_input_transform import TRANSFORM_CONTROL


class PaddingInserter(Component):
    """Pads `fetched`, extends each word by a sign bit, and zeroes those after `read.last_word`.

    `fetched` arrives `get_fetch_latency` cycles after its `read`. `words`, the Winograd `control`
    and the im2col buffer's `write` follow one cycle later. The first read of each chunk fetches the
    padding values, which may therefore differ by channel. It never stalls.
    """

    def __init__(self, buffer: ActivationSize, tile_size: Im2colTileSize) -> None:
        self._buffer = buffer
        write = {"address": range(tile_size.ram.depth), "mask": tile_size.words, "tile_ready": 1}
        super().__init__(
            {
                "read": In(make_read_layout(tile_size)),
                "fetched": In(data.ArrayLayout(buffer.word_bits, tile_size.words)),
                "words": Out(data.ArrayLayout(signed(buffer.word_bits + 1), tile_size.words)),
                "control": Out(TRANSFORM_CONTROL),
                "write": Out(data.StructLayout(write)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        read, latency = self.read, get_fetch_latency(self._buffer)
        word_indices = range(len(self.fetched))

        def delay_field(value: Any, name: str, cycles: int = latency, reset: bool = False) -> Any:
            return add_delay(m, value, cycles, name, reset=reset)

        after_start = _compare_with_zero(m, read.x, word_indices, latency - 1, "after_start")
        after_end = _compare_with_zero(m, read.past_end, word_indices, latency - 1, "after_end")
        row_inside = delay_field(read.row_inside, "row_inside", latency - 1)
        inside = add_register(m, Mux(row_inside, after_start & ~after_end, 0), "inside")
        last_word = delay_field(read.last_word, "last_word", latency - 1)
        in_chunk = add_register(m, Cat(last_word >= n for n in word_indices), "in_chunk")
        unsigned = delay_field(read.unsigned, "unsigned")

        padding_words = add_register(
            m, self.fetched, "padding_words", enable=delay_field(read.is_padding, "is_padding")
        )
        for n in word_indices:
            word = Mux(inside[n], self.fetched[n], padding_words[n])
            extended = Cat(word, word[-1] & ~unsigned).as_signed()
            m.d.comb += self.words[n].eq(add_register(m, Mux(in_chunk[n], extended, 0), f"word{n}"))

        writes, first_word = (
            delay_field(read.writes, "writes", reset=True),
            delay_field(read.first_word, "first_word"),
        )
        m.d.comb += [
            self.control.eq(delay_field(read.control, "control", latency + 1)),
            self.write.address.eq(delay_field(read.address, "address", latency + 1)),
            self.write.mask.eq(
                add_register(m, Cat(writes & (first_word <= n) for n in word_indices), "mask")
            ),
            self.write.tile_ready.eq(
                delay_field(read.tile_ready, "tile_ready", latency + 1, reset=True)
            ),
        ]
        return m


def _compare_with_zero(m: Module, value: Value, word_indices: range, cycles: int, name: str) -> Any:
    """Return a bit for each `n` of `word_indices`: `value + n >= 0`, delayed by `cycles`."""
    bits = word_indices[-1].bit_length()
    compressed = Cat(value[-1], value[bits:].all(), value[:bits])
    compressed = add_delay(m, compressed, cycles - 1, f"{name}_compressed")
    negative, near_zero, low = compressed[0], compressed[1], compressed[2:]
    return add_register(
        m, Cat(~negative | near_zero & (low >= (1 << bits) - n) for n in word_indices), name
    )
