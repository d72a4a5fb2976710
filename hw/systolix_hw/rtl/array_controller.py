"""Streams im2col tiles through the systolic array, and requests the weights ahead of them.

A pass multiplies one im2col tile by one weight tile, at one output position a cycle.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..spec.isa import Operation
from ..spec.sizes import IM2COL_SLOTS, AccumulatorSize, ArraySize, Im2colTileSize
from ..spec.timing import MIN_PASS_CYCLES, RAM_LATENCY
from ..spec.winograd import TRANSFORM_SIZE
from . import im2col_buffer
from .accumulators import make_update_layout
from .common.component import Component
from .common.counters import add_loop_counter
from .common.pipeline import add_delay, add_register, add_up_down_counter, make_resetless
from .im2col_unit import TILE_DESCRIPTOR
from .pass_sequencer import PassSequencer
from .systolic_array import make_activation_signature
from .weight_buffer import make_request_layout


class ArrayController(Component):
    """Runs one pass on `activations` while it requests the next pass's rows on `weights`.

    `tiles` describes each im2col tile, `tile_written` pulses when one can be read from
    `im2col_buffer`, and `freed_slots` returns its slots after its last pass.

    A pass waits until its tile is written and its last weight row is requested. Once started it
    never stalls, and the next can follow with no gap, since weights and activations cross the array
    at the same speed. Passes start at least `MIN_PASS_CYCLES` apart. `update`, for the
    accumulators, precedes its activations by `lead_cycles`, the latency of the weight buffer.
    """

    def __init__(
        self, tile_size: Im2colTileSize, array: ArraySize, sums: AccumulatorSize, lead_cycles: int
    ) -> None:
        self._tile_size, self._array, self._sums, self._lead_cycles = (
            tile_size,
            array,
            sums,
            lead_cycles,
        )
        super().__init__(
            {
                "tiles": In(stream.Signature(TILE_DESCRIPTOR, always_ready=True)),
                "tile_written": In(1),
                "freed_slots": Out(range(IM2COL_SLOTS + 1)),
                "im2col_buffer": Out(im2col_buffer.make_read_signature(tile_size)),
                "weights": Out(make_request_layout(array.rows)),
                "activations": Out(make_activation_signature(array)),
                "update": Out(make_update_layout(sums)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.sequencer = sequencer = PassSequencer(self._sums, self._tile_size.has_winograd)
        wiring.connect(m, wiring.flipped(self.tiles), sequencer.tiles)

        start = Signal()
        next_valid = Signal()
        accepts = ~next_valid | start
        next_pass = add_register(m, sequencer.passes.payload, "next_pass", enable=accepts)
        m.d.comb += sequencer.passes.ready.eq(accepts)
        m.d.sync += next_valid.eq(~accepts | sequencer.passes.valid)
        weights_requested = self._request_weights(m, next_pass, next_valid, start)

        array_free = Signal(init=1)
        streaming = Signal()
        recent_starts = Signal(MIN_PASS_CYCLES - 2)
        tile_started = add_register(m, start & next_pass.first_of_tile, "tile_started", reset=True)
        ready_tile_count = add_up_down_counter(
            m, "ready_tile_count", up=self.tile_written, down=tile_started, maximum=IM2COL_SLOTS
        )
        available = (ready_tile_count != 0) | ~next_pass.first_of_tile
        may_start = add_register(m, ~start & ~recent_starts.any() & available, "may_start")
        m.d.comb += start.eq(weights_requested & may_start & array_free)
        m.d.sync += recent_starts.eq(Cat(start, recent_starts))

        # The next pass is latched whenever the array is free, whether or not it starts.
        current_pass = add_register(m, next_pass, "current_pass", enable=array_free)
        remaining = make_resetless(range(self._tile_size.positions))
        with m.If(array_free):
            m.d.sync += [streaming.eq(start), remaining.eq(next_pass.positions)]
            m.d.sync += array_free.eq(~start | next_pass.single_position)
        with m.Else():
            m.d.sync += [remaining.eq(remaining - 1), array_free.eq(remaining == 1)]

        self._read_tile(m, next_pass, current_pass, array_free, streaming)
        self._generate_updates(m, next_pass, current_pass, array_free, streaming)
        m.d.comb += self.activations.swap.eq(add_delay(m, start, self._lead_cycles + 1, "swap"))
        return m

    def _request_weights(self, m: Module, next_pass: Any, next_valid: Any, start: Any) -> Any:
        """Request one row a cycle. Returns a flag that is high from the last row's request on."""
        array = self._array
        row = Signal(array.rows, init=1)
        all_rows_requested = Signal()
        weights_requested = Signal()
        requesting = next_valid & ~all_rows_requested
        m.d.sync += [
            all_rows_requested.eq(weights_requested & ~start),
            weights_requested.eq(weights_requested & ~start | requesting & row[-2]),
        ]
        with m.If(requesting):
            m.d.sync += row.eq(row.rotate_left(1))

        # A depthwise weight tile stores only the first row of each bottom cell. The rest are zero.
        taps = Cat(
            row[(array.cells - 1 - tap) * array.cell_rows] & (next_pass.taps >= tap)
            for tap in range(array.taps)
        )
        m.d.comb += [
            self.weights.row.eq(Mux(requesting, row, 0)),
            self.weights.from_buffer.eq(requesting & (~next_pass.depthwise | taps.any())),
            self.weights.tile.eq(next_pass.tile),
        ]
        return weights_requested

    def _read_tile(
        self, m: Module, next_pass: Any, current_pass: Any, array_free: Any, streaming: Any
    ) -> None:
        """Read the im2col tile. The Winograd elements of a position have consecutive addresses."""
        address = make_resetless(len(self.im2col_buffer.address))
        first_address = (
            next_pass.slot << exact_log2(self._tile_size.slot_positions)
        ) + next_pass.tile.winograd_column
        m.d.sync += address.eq(
            Mux(
                array_free,
                first_address,
                address + Mux(current_pass.tile.winograd, TRANSFORM_SIZE, 1),
            )
        )
        delay_cycles = self._lead_cycles + 1 - RAM_LATENCY
        freed_slots = Mux(
            streaming & array_free & current_pass.last_of_tile, current_pass.slots + Const(1, 2), 0
        )
        m.d.comb += [
            self.im2col_buffer.address.eq(add_delay(m, address, delay_cycles, "address")),
            self.freed_slots.eq(add_delay(m, freed_slots, delay_cycles, "freed_slots", reset=True)),
            self.activations.words.eq(self.im2col_buffer.words),
            self.activations.dense.eq(
                add_delay(m, streaming & ~current_pass.depthwise, self._lead_cycles + 1, "dense")
            ),
            self.activations.depthwise.eq(
                add_delay(m, streaming & current_pass.depthwise, self._lead_cycles + 1, "depthwise")
            ),
        ]

    def _generate_updates(
        self, m: Module, next_pass: Any, current_pass: Any, array_free: Any, streaming: Any
    ) -> None:
        columns = Mux(array_free, next_pass.columns, current_pass.columns)
        last_column = add_loop_counter(m, "column", columns, restart=array_free, step=Const(1))
        skip = make_resetless(len(next_pass.skip))
        m.d.sync += skip.eq(
            Mux(array_free, next_pass.skip, Mux(last_column, current_pass.skip, skip - skip.any()))
        )
        produces_sum = streaming & ~skip.any()
        first_cycle = add_register(m, array_free, "first_cycle")
        pooling = make_resetless()
        m.d.sync += pooling.eq(~array_free & (pooling | produces_sum & current_pass.pooled))

        update = self.update
        advances = add_register(m, produces_sum & (~current_pass.pooled | array_free), "advances")
        restarts = streaming & first_cycle & current_pass.restart
        adds = pooling & (current_pass.operation != Operation.MAX)
        m.d.sync += [
            update.banks.eq(Mux(produces_sum, current_pass.banks, 0)),
            update.negated.eq(current_pass.negated),
            update.address.eq(Mux(restarts, current_pass.accumulator, update.address + advances)),
            update.operation.eq(Mux(adds, Operation.ADD, current_pass.operation)),
            update.ends_tile.eq(streaming & array_free & current_pass.last_of_tile),
        ]
