"""Loop counters with registered end conditions."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from ...spec.isa import COUNT_BITS
from .component import Component
from .pipeline import make_resetless


def add_loop_counter(
    m: Module, name: str, last_index: Value, *, restart: Value, step: Value
) -> Signal:
    """Count `last_index + 1` items, one for each `step`, and then wrap to the first.

    Returns a registered flag that is high on the last item. `restart` goes to the first item.
    """
    remaining = Signal(len(last_index), name=f"{name}s_remaining", reset_less=True)
    last = Signal(name=f"last_{name}", reset_less=True)
    with m.If(restart | step & last):
        m.d.sync += [remaining.eq(last_index), last.eq(last_index == 0)]
    with m.Elif(step):
        m.d.sync += [remaining.eq(remaining - 1), last.eq(remaining == 1)]
    return last


class RasterCounter(Component):
    """Generates the `address` of each item of a two-dimensional array, in row-major order.

    `restart` selects the first item, at `base`, and `step` the next, each with one cycle of
    latency. Without `step` it holds. `columns` (items in a row) and `count` (items in all) are
    stored minus one. All parameters but `base` must be stable until the last item.
    """

    def __init__(self, address_bits: int) -> None:
        super().__init__(
            {
                "base": In(address_bits),
                "column_stride": In(address_bits),
                "row_stride": In(address_bits),
                "columns": In(COUNT_BITS),
                "count": In(COUNT_BITS),
                "restart": In(1),
                "step": In(1),
                "address": Out(address_bits),
                "last_column": Out(1),
                "last_item": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        controls = {"restart": self.restart, "step": self.step}
        address = make_resetless(len(self.address))
        row_start = Signal.like(address)
        m.d.comb += [
            self.last_column.eq(add_loop_counter(m, "column", self.columns, **controls)),
            self.last_item.eq(add_loop_counter(m, "item", self.count, **controls)),
            self.address.eq(address),
        ]
        next_row_start = row_start + self.row_stride
        with m.If(self.restart):
            m.d.sync += [address.eq(self.base), row_start.eq(self.base)]
        with m.Elif(self.step):
            m.d.sync += address.eq(
                Mux(self.last_column, next_row_start, address + self.column_stride)
            )
            with m.If(self.last_column):
                m.d.sync += row_start.eq(next_row_start)
        return m
