"""Expands each im2col tile's descriptor into passes, for the array controller.

A pass multiplies one im2col tile by one weight tile.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from ..spec import isa
from ..spec.isa import Mode, Operation
from ..spec.sizes import IM2COL_SLOTS, AccumulatorSize
from ..spec.winograd import OUTPUT_TRANSFORM, TRANSFORM_SIZE
from .common.component import Component
from .common.counters import add_loop_counter
from .common.fifo import Fifo
from .common.instructions import copy_fields, get_field_shapes
from .common.pipeline import make_resetless
from .im2col_unit import TILE_DESCRIPTOR
from .weight_buffer import WEIGHT_TILE

_COPIED_FIELDS = ("columns", "positions", "slots", "skip", "pooled", "accumulator")


def make_pass_layout(sums: AccumulatorSize) -> data.StructLayout:
    """One pass. Its sums start at `accumulator` if `restart`, else after the previous pass's.

    `first_of_tile` and `last_of_tile` mark the first and last pass of an im2col tile, and `tile` is
    the weight tile. `banks` and `negated` are the accumulator banks that it updates and subtracts
    from.
    """
    return data.StructLayout(
        {
            **get_field_shapes(isa.WINDOW, *_COPIED_FIELDS, "taps"),
            **get_field_shapes(isa.IM2COL, "operation"),
            **dict.fromkeys(
                ("single_position", "depthwise", "restart", "first_of_tile", "last_of_tile"), 1
            ),
            "slot": range(IM2COL_SLOTS),
            "tile": WEIGHT_TILE,
            "banks": sums.banks,
            "negated": sums.banks,
        }
    )


class PassSequencer(Component):
    """Issues on `passes` one pass for each weight tile and, in Winograd mode, each column.

    Passes are at least two cycles apart, and hold until they are accepted. `tiles` needs no
    backpressure: each queued tile occupies a slot of the im2col buffer, so the queue cannot fill.
    """

    def __init__(self, sums: AccumulatorSize, has_winograd: bool) -> None:
        self._has_winograd = has_winograd
        super().__init__(
            {
                "tiles": In(stream.Signature(TILE_DESCRIPTOR, always_ready=True)),
                "passes": Out(stream.Signature(make_pass_layout(sums))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.queue = queue = Fifo(TILE_DESCRIPTOR, 2 * IM2COL_SLOTS)
        m.d.comb += [
            queue.i.valid.eq(self.tiles.valid),
            queue.i.payload.eq(self.tiles.payload),
        ]

        descriptor = make_resetless(TILE_DESCRIPTOR)
        empty = Signal(init=1)
        issuing = ~empty & ~self.passes.valid
        first_weight_tile = make_resetless()
        winograd_column = make_resetless(range(TRANSFORM_SIZE))
        weight_tiles = Mux(empty, queue.o.payload.weight_tiles, descriptor.weight_tiles)
        last_weight_tile = add_loop_counter(m, "tile", weight_tiles, restart=empty, step=issuing)
        last_of_tile = last_weight_tile & (winograd_column == descriptor.winograd_columns)
        m.d.comb += queue.o.ready.eq(empty)
        with m.If(empty):
            m.d.sync += [
                descriptor.eq(queue.o.payload),
                first_weight_tile.eq(1),
                winograd_column.eq(0),
            ]
            m.d.sync += empty.eq(~queue.o.valid)
        with m.Elif(issuing):
            m.d.sync += [
                first_weight_tile.eq(last_weight_tile),
                winograd_column.eq(winograd_column + last_weight_tile),
                empty.eq(last_of_tile),
            ]
        m.d.sync += self.passes.valid.eq(issuing | self.passes.valid & ~self.passes.ready)

        issued, tile = self.passes.payload, self.passes.payload.tile
        depthwise = descriptor.mode == Mode.DEPTHWISE
        winograd = (descriptor.mode == Mode.WINOGRAD) & self._has_winograd
        first_of_tile = first_weight_tile & (winograd_column == 0)
        # Dense tiles all accumulate into the same sums. Each depthwise tile has its own.
        applies_operation = (descriptor.first | depthwise) & (winograd_column == 0)
        banks, negated = _get_output_banks(descriptor.winograd_row, winograd_column)
        with m.If(issuing):
            m.d.sync += [
                *copy_fields(issued, descriptor, *_COPIED_FIELDS, "taps", "slot"),
                issued.operation.eq(Mux(applies_operation, descriptor.operation, Operation.ADD)),
                issued.single_position.eq(descriptor.positions == 0),
                issued.depthwise.eq(depthwise),
                issued.restart.eq(first_weight_tile & (descriptor.first | ~depthwise)),
                issued.first_of_tile.eq(first_of_tile),
                issued.last_of_tile.eq(last_of_tile),
                issued.banks.eq(Mux(winograd, banks, 1 << descriptor.bank)),
                issued.negated.eq(Mux(winograd, negated, 0)),
                *copy_fields(tile, descriptor, "line", "line_row", "unsigned_weights"),
                tile.seek.eq(first_of_tile & descriptor.first),
                tile.mark.eq(first_of_tile),
                tile.rewind.eq(first_weight_tile & ~first_of_tile),
                tile.winograd.eq(winograd),
                tile.winograd_row.eq(descriptor.winograd_row),
                tile.winograd_column.eq(winograd_column),
            ]
        return m


def _get_output_banks(winograd_row: Value, winograd_column: Value) -> tuple[Value, Value]:
    """Return the Winograd output transform of one element, as masks of banks: used and negated."""
    signs = [
        [row_sign * column_sign for row_sign in rows for column_sign in columns]
        for rows in OUTPUT_TRANSFORM
        for columns in OUTPUT_TRANSFORM
    ]
    index, width = Cat(winograd_column, winograd_row), len(signs[0])
    used = Cat(Const(sign != 0, 1) for element_signs in signs for sign in element_signs)
    negated = Cat(Const(sign < 0, 1) for element_signs in signs for sign in element_signs)
    return used.word_select(index, width), negated.word_select(index, width)
