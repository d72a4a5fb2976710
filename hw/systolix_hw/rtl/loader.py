"""The load engine: a DMA from memory to the activation, weight, constant and table RAMs.

A load is a two-dimensional array of chunks. A chunk is a run of consecutive bytes.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolix_model.formats import MAX_BITS

from ..spec import isa
from ..spec.isa import Destination
from ..spec.sizes import TABLE_BANKS, ActivationSize, BusSize, Ram, get_word_bytes
from ..spec.timing import OUTSTANDING_READS
from .activation_buffer import make_fill_signature
from .axi_read_port import make_reader_signature
from .burst_reader import BurstReader
from .common.component import Component
from .common.counters import RasterCounter, add_loop_counter
from .common.fifo import Fifo
from .common.instructions import INSTRUCTION_STREAM, INSTRUCTION_WORD
from .common.pipeline import add_register, make_resetless

TABLE_UPLOAD_BITS = TABLE_BANKS * MAX_BITS


def make_upload_signature(bits: int) -> wiring.Signature:
    """A write stream with no backpressure. `first` starts a load at the address `target`."""
    return wiring.Signature(
        {
            "valid": Out(1),
            "data": Out(bits),
            "first": Out(1),
            "target": Out(isa.BUFFER_ADDRESS_BITS),
        }
    )


class Loader(Component):
    """Executes `load` instructions, at one beat a cycle plus one cycle for each chunk.

    Chunks are prefetched from `memory`, and written to `activations`, `weights`, `constants` or
    `table`. A table is slower, at `TABLE_UPLOAD_BITS` a cycle. Writes to `activations` stall for a
    cycle after `store_pending`. `load_done` pulses with a load's last beat.
    """

    def __init__(self, bus: BusSize, fifo: Ram, buffer: ActivationSize) -> None:
        self._bus, self._fifo, self._buffer = bus, fifo, buffer
        super().__init__(
            {
                "instructions": In(INSTRUCTION_STREAM),
                "memory": Out(make_reader_signature(bus)),
                "activations": Out(make_fill_signature(buffer, bus)),
                "weights": Out(make_upload_signature(bus.bits)),
                "constants": Out(make_upload_signature(bus.bits)),
                "table": Out(make_upload_signature(TABLE_UPLOAD_BITS)),
                "load_done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        word = range(self._buffer.beat_words)
        chunk = data.StructLayout(
            {
                "destination": len(Destination),
                "word_address": isa.BUFFER_ADDRESS_BITS,
                "first_word": word,
                "last_word": word,
                "extra_beats": range(isa.LOAD["size"].maximum // self._bus.bytes + 1),
                "first": 1,
                "last": 1,
            }
        )
        m.submodules.reader = reader = BurstReader(self._bus, self._fifo)
        m.submodules.chunks = chunks = Fifo(chunk, OUTSTANDING_READS, slack=1)
        wiring.connect(m, reader.memory, wiring.flipped(self.memory))
        self._request_chunks(m, reader.spans, chunks.i)
        self._write_chunks(m, chunks.o, reader.beats)
        return m

    def _request_chunks(self, m: Module, spans: stream.Interface, chunks: stream.Interface) -> None:
        """Request each chunk in whole beats. Its `word_address` is for word 0 of its first beat."""
        word_shift = exact_log2(get_word_bytes(self._buffer.word_bits))
        beat_shift = exact_log2(self._bus.bytes)
        word = make_resetless(INSTRUCTION_WORD)
        load, chunk = word.load, chunks.payload
        m.submodules.raster = raster = RasterCounter(isa.ADDRESS_BITS)
        first = make_resetless()
        enqueuing = Signal()

        first_byte = raster.address[:beat_shift]
        last_byte = add_register(m, first_byte + load.size, "last_byte")
        last_beat = add_register(m, (raster.address + load.size)[beat_shift:], "last_beat")
        word_address = add_register(m, load.target - first_byte[word_shift:], "word_address")
        m.d.comb += [
            chunks.valid.eq(enqueuing),
            raster.step.eq(enqueuing),
            raster.base.eq(load.address),
            raster.column_stride.eq(load.column_stride),
            raster.row_stride.eq(load.row_stride),
            raster.columns.eq(load.columns),
            raster.count.eq(load.chunks),
            spans.payload.first.eq(raster.address[beat_shift:]),
            spans.payload.last.eq(last_beat),
            chunk.destination.eq(1 << load.destination),
            chunk.word_address.eq(word_address),
            chunk.first_word.eq(first_byte[word_shift:]),
            chunk.last_word.eq(last_byte[word_shift:]),
            chunk.extra_beats.eq(last_byte[beat_shift:]),
            chunk.first.eq(first),
            chunk.last.eq(raster.last_item),
        ]

        with m.FSM():
            with m.State("accept"):
                m.d.comb += self.instructions.ready.eq(1)
                m.d.sync += [word.eq(self.instructions.payload), first.eq(1)]
                with m.If(self.instructions.valid):
                    m.d.sync += raster.restart.eq(1)
                    m.next = "restart"
            with m.State("restart"):
                m.d.sync += raster.restart.eq(0)
                m.next = "compute_span"
            with m.State("compute_span"):
                m.next = "request"
            with m.State("request"):
                m.d.comb += spans.valid.eq(chunks.ready)
                with m.If(spans.ready & chunks.ready):
                    m.d.sync += enqueuing.eq(1)
                    m.next = "enqueue"
            with m.State("enqueue"):
                m.d.sync += [enqueuing.eq(0), first.eq(0)]
                m.d.sync += load.target.eq(load.target + load.size[word_shift:] + 1)
                with m.If(raster.last_item):
                    m.next = "accept"
                with m.Else():
                    m.next = "compute_span"

    def _write_chunks(self, m: Module, chunks: stream.Interface, beats: stream.Interface) -> None:
        fill, beat_words = self.activations, self._buffer.beat_words
        chunk = make_resetless(chunks.payload.shape())
        writing = Signal()
        first_beat = make_resetless()

        # The next beat stalls while a table beat is sent in parts, or a store has the write port.
        part_count = self._bus.bits // TABLE_UPLOAD_BITS
        table_part = Signal(part_count)
        stalled = Signal()
        step = writing & beats.valid & ~stalled
        m.d.comb += [chunks.ready.eq(~writing), beats.ready.eq(writing & ~stalled)]
        next_table_part = Cat(step & chunk.destination[Destination.TABLE], table_part)[:part_count]
        loses_port = fill.store_pending & (chunk.destination[Destination.ACTIVATIONS] | ~writing)
        m.d.sync += [
            table_part.eq(next_table_part),
            stalled.eq(next_table_part[:-1].any() | loses_port),
        ]

        last_beat = add_loop_counter(
            m, "beat", chunks.payload.extra_beats, restart=~writing, step=step
        )
        with m.If(~writing):
            m.d.sync += [chunk.eq(chunks.payload), writing.eq(chunks.valid), first_beat.eq(1)]
        with m.Elif(step):
            m.d.sync += [writing.eq(~last_beat), first_beat.eq(0)]
            m.d.sync += chunk.word_address.eq(chunk.word_address + beat_words)
        m.d.sync += self.load_done.eq(step & last_beat & chunk.last)

        word_mask = Cat(
            (~first_beat | (chunk.first_word <= n)) & (~last_beat | (chunk.last_word >= n))
            for n in range(beat_words)
        )
        m.d.comb += [
            fill.word_address.eq(chunk.word_address),
            fill.beat.eq(beats.payload),
            fill.mask.eq(Mux(step & chunk.destination[Destination.ACTIVATIONS], word_mask, 0)),
        ]

        beat = make_resetless(len(beats.payload))
        m.d.sync += beat.eq(Mux(table_part[:-1].any(), beat >> TABLE_UPLOAD_BITS, beats.payload))
        first = add_register(m, step & chunk.first & first_beat, "first_upload")
        target = add_register(m, chunk.word_address, "target")
        for upload in (self.weights, self.constants, self.table):
            m.d.comb += [upload.data.eq(beat), upload.first.eq(first), upload.target.eq(target)]
        m.d.sync += [
            self.weights.valid.eq(step & chunk.destination[Destination.WEIGHTS]),
            self.constants.valid.eq(step & chunk.destination[Destination.CONSTANTS]),
            self.table.valid.eq(next_table_part.any()),
        ]
