"""The im2col engine: copies convolution windows from the activation buffer to im2col tiles.

An im2col tile has, for every output position, one word for each row of the array. A chunk is a run
of consecutive words of each position's window. A slot is an eighth of the im2col buffer.
"""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from ..spec import isa
from ..spec.isa import Mode
from ..spec.sizes import IM2COL_SLOTS, ActivationSize, Im2colTileSize
from ..spec.timing import INPUT_TRANSFORM_LATENCY
from . import im2col_buffer
from .activation_buffer import make_fetch_signature
from .address_generator import AddressGenerator
from .common.component import Component
from .common.instructions import (
    INSTRUCTION_STREAM,
    INSTRUCTION_WORD,
    copy_fields,
    get_field_shapes,
    has_opcode,
    make_instruction_layout,
)
from .common.pipeline import add_delay, add_register, make_resetless, make_signal
from .padding_inserter import PaddingInserter
from .winograd_input_transform import WinogradInputTransform

_WINDOW_FIELDS = (
    *(
        "mode",
        "unsigned_weights",
        "columns",
        "positions",
        "slots",
        "weight_tiles",
        "winograd_columns",
    ),
    *("taps", "skip", "pooled", "bank", "accumulator"),
)
_IM2COL_FIELDS = ("winograd_row", "operation", "line", "line_row")
TILE_DESCRIPTOR = data.StructLayout(
    get_field_shapes(isa.WINDOW, *_WINDOW_FIELDS)
    | get_field_shapes(isa.IM2COL, *_IM2COL_FIELDS)
    | {"slot": range(IM2COL_SLOTS), "first": 1}
)
"""How the array processes an im2col tile. `first` marks the first tile of an instruction."""


class Im2colUnit(Component):
    """Executes `window` and `im2col` instructions, splitting each chunk at tile boundaries.

    It reads `activation_buffer` and writes `im2col_buffer`, with the latency
    `get_im2col_path_latency`. It stalls only for free slots, which `freed_slots` returns. A tile's
    descriptor appears on `tiles` when its last chunk starts, and `tile_written` pulses once the
    tile can be read.
    """

    def __init__(self, buffer: ActivationSize, tile_size: Im2colTileSize) -> None:
        self._buffer, self._tile_size = buffer, tile_size
        super().__init__(
            {
                "instructions": In(INSTRUCTION_STREAM),
                "activation_buffer": Out(make_fetch_signature(buffer)),
                "im2col_buffer": Out(im2col_buffer.make_write_signature(tile_size)),
                "tiles": Out(stream.Signature(TILE_DESCRIPTOR, always_ready=True)),
                "tile_written": Out(1),
                "freed_slots": In(range(IM2COL_SLOTS + 1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        buffer, tile_size = self._buffer, self._tile_size
        m.submodules.address_generator = generator = AddressGenerator(buffer, tile_size)
        m.submodules.padding_inserter = padding = PaddingInserter(buffer, tile_size)
        self._split_chunks(m, generator.chunks)
        m.d.comb += [
            self.activation_buffer.word_address.eq(generator.word_address),
            padding.read.eq(generator.read),
            padding.fetched.eq(self.activation_buffer.words),
        ]

        words, write = padding.words, padding.write
        if tile_size.has_winograd:
            m.submodules.winograd_input_transform = transform = WinogradInputTransform(
                tile_size.words, buffer.word_bits + 1
            )
            m.d.comb += [transform.words.eq(words), transform.control.eq(padding.control)]
            words, write = (
                transform.transformed,
                add_delay(m, write, INPUT_TRANSFORM_LATENCY, "write", reset=True),
            )
        m.d.comb += [
            self.im2col_buffer.words.eq(words),
            self.im2col_buffer.address.eq(write.address),
            self.im2col_buffer.mask.eq(write.mask),
            self.tile_written.eq(write.tile_ready),
        ]
        return m

    def _split_chunks(self, m: Module, chunks: stream.Interface) -> None:
        size = self._tile_size
        instruction = make_resetless(INSTRUCTION_WORD)
        window = make_resetless(make_instruction_layout(isa.WINDOW))
        im2col = instruction.im2col
        depthwise = window.mode == Mode.DEPTHWISE
        tile_words = add_register(m, Mux(depthwise, size.depthwise_words, size.words), "tile_words")

        is_last_tile = make_resetless()
        first = make_resetless()
        completes_tile = ~is_last_tile | im2col.flush
        slot = Signal(range(IM2COL_SLOTS))
        slots_allocated = Signal()
        allocating = Signal()
        used_slots = Signal(range(IM2COL_SLOTS + 1))
        slots = add_register(m, window.slots + 1, "slots")
        m.d.sync += used_slots.eq(used_slots - self.freed_slots + Mux(allocating, slots, 0))
        has_free_slots = add_register(m, used_slots + window.slots < IM2COL_SLOTS, "has_free_slots")

        chunk = chunks.payload
        descriptor = make_signal(TILE_DESCRIPTOR)
        m.d.comb += [
            chunk.window.eq(window),
            chunk.im2col.eq(im2col),
            chunk.im2col.last_word.eq(Mux(is_last_tile, im2col.last_word, tile_words - 1)),
            chunk.im2col.flush.eq(completes_tile),
            chunk.slot.eq(slot),
            *copy_fields(descriptor, window, *_WINDOW_FIELDS),
            *copy_fields(descriptor, im2col, *_IM2COL_FIELDS),
            descriptor.slot.eq(slot),
            descriptor.first.eq(first),
        ]
        m.d.sync += self.tiles.valid.eq(chunks.valid & chunks.ready & completes_tile)
        m.d.comb += self.tiles.payload.eq(add_register(m, descriptor, "descriptor"))
        with m.FSM():
            with m.State("accept"):
                m.d.comb += self.instructions.ready.eq(1)
                m.d.sync += [instruction.eq(self.instructions.payload), first.eq(1)]
                with m.If(
                    self.instructions.valid & has_opcode(self.instructions.payload, isa.WINDOW)
                ):
                    m.next = "set_window"
                with m.Elif(self.instructions.valid):
                    m.next = "allocate"
            with m.State("set_window"):
                m.d.sync += window.eq(instruction)
                m.next = "accept"
            with m.State("allocate"):
                m.d.sync += is_last_tile.eq(im2col.last_word < tile_words)
                with m.If(slots_allocated | has_free_slots):
                    m.d.comb += allocating.eq(~slots_allocated)
                    m.d.sync += chunks.valid.eq(1)
                    m.next = "issue"
            with m.State("issue"):
                with m.If(chunks.ready):
                    m.d.sync += [
                        chunks.valid.eq(0),
                        slots_allocated.eq(~completes_tile),
                        slot.eq(Mux(completes_tile, slot + slots, slot)),
                        first.eq(0),
                        im2col.first_word.eq(0),
                        im2col.last_word.eq(im2col.last_word - tile_words),
                        im2col.x.eq(im2col.x + tile_words),
                        im2col.padding_address.eq(im2col.padding_address + tile_words),
                    ]
                    with m.If(is_last_tile):
                        m.next = "accept"
                    with m.Else():
                        m.next = "allocate"
