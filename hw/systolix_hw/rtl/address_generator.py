"""Generates the im2col unit's reads of the activation buffer, for each output position.

A position is one output pixel or, in Winograd mode, 2x2 of them. A chunk is a run of consecutive
words of each position's window.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..spec import isa
from ..spec.isa import Mode
from ..spec.sizes import IM2COL_SLOTS, ActivationSize, Im2colTileSize
from ..spec.timing import ADDRESS_GENERATOR_LATENCY
from ..spec.winograd import READS_PER_ROW, TRANSFORM_SIZE
from .common.component import Component
from .common.counters import add_loop_counter
from .common.instructions import make_instruction_layout
from .common.pipeline import add_delay, add_register, make_resetless, make_signal
from .winograd_input_transform import ELEMENT_OF_READ, TRANSFORM_CONTROL

CHUNK = data.StructLayout(
    {
        "window": make_instruction_layout(isa.WINDOW),
        "im2col": make_instruction_layout(isa.IM2COL),
        "slot": range(IM2COL_SLOTS),
    }
)
"""An `im2col` instruction limited to one tile, its `window`, and that tile's first buffer slot."""
_X_SHAPE = signed(isa.BUFFER_ADDRESS_BITS + 2)


def make_read_layout(tile_size: Im2colTileSize) -> data.StructLayout:
    """The metadata of one read of the activation buffer.

    `x` and `past_end` are the offsets of word 0 from the input row's start and end. If `writes`,
    words `first_word` to `last_word` go to `address` in the im2col buffer.
    """
    return data.StructLayout(
        {
            "is_padding": 1,
            "row_inside": 1,
            "x": _X_SHAPE,
            "past_end": _X_SHAPE,
            "unsigned": 1,
            "first_word": range(tile_size.words),
            "last_word": range(tile_size.words),
            "control": TRANSFORM_CONTROL,
            "writes": 1,
            "address": range(tile_size.ram.depth),
            "tile_ready": 1,
        }
    )


class AddressGenerator(Component):
    """For each of `chunks`, reads the padding values in one cycle, then one position a cycle.

    A Winograd position takes eight reads, in the order that `WinogradInputTransform` requires.
    `word_address` and `read` follow after `ADDRESS_GENERATOR_LATENCY`. It never stalls within a
    chunk. `read.tile_ready` is set on the first position of a tile's last chunk, since the array
    cannot overtake the writes; in Winograd mode, on the last position.
    """

    def __init__(self, buffer: ActivationSize, tile_size: Im2colTileSize) -> None:
        self._tile_size = tile_size
        super().__init__(
            {
                "chunks": In(stream.Signature(CHUNK)),
                "word_address": Out(range(buffer.words)),
                "read": Out(make_read_layout(tile_size)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        next_chunk = self.chunks.payload
        idle = Signal(init=1)
        m.d.comb += self.chunks.ready.eq(idle)
        chunk = add_register(m, next_chunk, "chunk", enable=idle)
        window, im2col = chunk.window, chunk.im2col
        next_winograd = (next_chunk.window.mode == Mode.WINOGRAD) & self._tile_size.has_winograd
        winograd = add_register(m, next_winograd, "winograd", enable=idle)

        read_index = make_resetless(range(READS_PER_ROW))
        ends_position = add_register(
            m,
            Mux(idle, ~next_winograd, ~winograd | (read_index == READS_PER_ROW - 2)),
            "ends_position",
        )
        controls = {"restart": idle, "step": ends_position}
        columns = Mux(idle, next_chunk.window.columns, window.columns)
        last_column = add_loop_counter(m, "column", columns, **controls)
        last_position = add_loop_counter(m, "position", next_chunk.window.positions, **controls)
        m.d.sync += idle.eq(Mux(idle, ~self.chunks.valid, ends_position & last_position))
        m.d.sync += read_index.eq(Mux(idle | ~winograd, 0, read_index + 1))

        # `y` is one-based, so that the row above the first is not negative. Winograd mode reads the
        # columns 0, 2, 1, 3, so `x` alternately advances by two columns and goes back by one.
        x_stride = make_resetless(_X_SHAPE)
        x = make_resetless(_X_SHAPE)
        y = make_resetless(len(im2col.first_row))
        row = Signal.like(self.word_address, reset_less=True)
        y_stride = add_register(
            m, next_chunk.window.row_stride << next_winograd, "y_stride", enable=idle
        )
        with m.If(idle):
            m.d.sync += [x.eq(next_chunk.im2col.x), y.eq(1), row.eq(next_chunk.im2col.row_address)]
            m.d.sync += x_stride.eq(next_chunk.window.column_stride)
        with m.Elif(ends_position & last_column):
            m.d.sync += [x.eq(im2col.x), y.eq(y + Mux(winograd, 2, 1))]
            m.d.sync += row.eq(row + y_stride)
        with m.Elif(~winograd | read_index[0]):
            m.d.sync += x.eq(x + x_stride)
        with m.If(~idle & winograd):
            m.d.sync += x_stride.eq(
                Mux(read_index[1], -window.column_stride, window.column_stride << 1)
            )

        self._compute_address(m, chunk, idle, (row, y, x), second_row=winograd & read_index[0])
        self._drive_read_fields(
            m, chunk, idle, winograd, read_index, last_read=ends_position & last_position
        )
        return m

    def _compute_address(
        self, m: Module, chunk: Any, idle: Any, coordinates: Any, second_row: Any
    ) -> None:
        """A Winograd row reads the instruction's input row, and the row one above or two below."""
        window, im2col, (row, y, x) = chunk.window, chunk.im2col, coordinates
        second_row_is_above = im2col.winograd_row < 2
        second_row_offset = add_register(
            m,
            Mux(second_row_is_above, -window.row_stride, window.row_stride << 1),
            "second_row_offset",
        )
        row = add_register(m, (row + Mux(second_row, second_row_offset, 0))[: len(row)], "read_row")
        y = add_register(
            m, (y + Mux(second_row, Mux(second_row_is_above, -1, 2), 0))[: len(y)], "read_y"
        )
        x = add_register(m, x, "read_x")

        is_padding = add_register(m, idle, "is_padding")
        first_row = add_register(m, im2col.first_row, "first_row")
        end_row = add_register(m, im2col.end_row, "end_row")
        row_words = add_register(m, window.row_words, "row_words")
        word_address = Mux(is_padding, im2col.padding_address, row + x)[: len(self.word_address)]
        m.d.comb += [
            self.word_address.eq(add_register(m, word_address, "word_address")),
            self.read.is_padding.eq(add_register(m, is_padding, "reads_padding")),
            self.read.row_inside.eq(add_register(m, (y >= first_row) & (y < end_row), "inside")),
            self.read.x.eq(add_register(m, x, "x_delayed")),
            self.read.past_end.eq(add_register(m, x - row_words, "past_end")),
        ]

    def _drive_read_fields(
        self, m: Module, chunk: Any, idle: Any, winograd: Any, read_index: Any, last_read: Any
    ) -> None:
        address = make_resetless(len(self.read.address))
        with m.If(idle):
            m.d.sync += address.eq(
                self.chunks.payload.slot << exact_log2(self._tile_size.slot_positions)
            )
        with m.Elif(~winograd | read_index.all()):
            m.d.sync += address.eq(address + Mux(winograd, TRANSFORM_SIZE, 1))
        yields_element = Cat(element is not None for element in ELEMENT_OF_READ).bit_select(
            read_index, 1
        )
        element = Cat(Const(element or 0, 2) for element in ELEMENT_OF_READ).word_select(
            read_index, 2
        )
        first_read = add_register(m, idle, "first_read")

        fields = make_signal(self.read.shape())
        m.d.comb += [
            fields.unsigned.eq(chunk.window.unsigned),
            fields.first_word.eq(chunk.im2col.first_word),
            fields.last_word.eq(chunk.im2col.last_word),
            fields.control.winograd.eq(winograd & ~idle),
            fields.control.read_index.eq(read_index),
            fields.control.subtracts.eq(chunk.im2col.winograd_row != 0),
            fields.writes.eq(~idle & (~winograd | yields_element)),
            fields.address.eq(address + element),
            fields.tile_ready.eq(~idle & chunk.im2col.flush & Mux(winograd, last_read, first_read)),
        ]
        for name in ("unsigned", "first_word", "last_word", "control", "address"):
            m.d.comb += self.read[name].eq(
                add_delay(m, fields[name], ADDRESS_GENERATOR_LATENCY, name)
            )
        for name in ("writes", "tile_ready"):
            m.d.comb += self.read[name].eq(
                add_delay(m, fields[name], ADDRESS_GENERATOR_LATENCY, name, reset=True)
            )
