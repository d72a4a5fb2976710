"""The input transform of Winograd convolution F(2x2, 3x3), in the im2col unit's pipeline.

Eight reads, of two rows of a 4x4 input window, give one row of its 4x4 transformed elements.
"""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..spec.winograd import READS_PER_ROW
from .common.adders import add_or_subtract
from .common.component import Component
from .common.pipeline import add_register

ELEMENT_OF_READ = (None, None, None, 2, None, 1, 0, 3)
"""The element that each read completes. Reads alternate between two rows, of columns 0, 2, 1, 3.

In that order, three of the four elements are one column minus the next that is read.
"""
_ADDING_READ = ELEMENT_OF_READ.index(0)
TRANSFORM_CONTROL = data.StructLayout(
    {"winograd": 1, "read_index": range(READS_PER_ROW), "subtracts": 1}
)


class WinogradInputTransform(Component):
    """Adds or subtracts two rows of `words`, and then two columns, to give `transformed`.

    `control` has the index of the read, and whether its second row is subtracted. While
    `control.winograd` is low, `words` pass unchanged, since the other operands are zero. Latency is
    `INPUT_TRANSFORM_LATENCY`. It never stalls.
    """

    def __init__(self, words: int, bits: int) -> None:
        self._bits = bits
        super().__init__(
            {
                "words": In(data.ArrayLayout(signed(bits), words)),
                "control": In(TRANSFORM_CONTROL),
                "transformed": Out(data.ArrayLayout(signed(bits + 2), words)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        control, bits = self.control, self._bits
        first_row = control.winograd & ~control.read_index[0]
        subtracts_row = control.winograd & control.subtracts
        subtracts_column = add_register(
            m, control.winograd & (control.read_index != _ADDING_READ), "subtracts"
        )
        for n, word in enumerate(self.words):
            previous_row = add_register(m, Mux(first_row, word, 0), f"previous_row{n}")
            column = Signal(signed(bits + 1), name=f"column{n}", reset_less=True)
            previous_column = Signal.like(column, name=f"previous_column{n}")
            with m.If(~first_row):
                m.d.sync += column.eq(add_or_subtract(previous_row, word, subtracts_row, bits + 1))
                m.d.sync += previous_column.eq(Mux(control.winograd, column, 0))
            element = add_or_subtract(previous_column, column, subtracts_column, bits + 2)
            m.d.comb += self.transformed[n].eq(add_register(m, element, f"element{n}"))
        return m
