"""The weight transform of Winograd convolution F(2x2, 3x3), after the weight buffer's RAMs.

Each cycle it computes one of the 4x4 transformed elements of a 3x3 kernel, for every column.
"""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..spec.sizes import COLUMN_GROUP_SIZE
from ..spec.timing import WEIGHT_TRANSFORM_LATENCY
from ..spec.winograd import KERNEL_SIZE
from .common.adders import add_or_subtract, resize_signed
from .common.component import Component
from .common.copies import add_register_copy
from .common.pipeline import add_delay_line, add_register

COEFFICIENTS = data.StructLayout({"negates_middle": 2, "doubles": 2, "unsigned": 1})
"""Vertically (bit 0) and horizontally (bit 1): subtract the middle tap, or double the sum."""


class WinogradWeightTransform(Component):
    """Sums each kernel's `taps`, weighted by `coefficients`, to give `transformed`.

    Taps whose coefficient is zero must arrive as zero, so a single tap passes unchanged but for its
    sign or zero extension. Latency is one cycle if `tap_count` is 1, and otherwise
    `WEIGHT_TRANSFORM_LATENCY` more. It never stalls.
    """

    def __init__(
        self, columns: int, bits: int, output_bits: int, tap_count: int = KERNEL_SIZE**2
    ) -> None:
        row = data.ArrayLayout(signed(bits), columns)
        super().__init__(
            {
                "taps": In(data.ArrayLayout(row, tap_count)),
                "coefficients": In(COEFFICIENTS),
                "transformed": Out(data.ArrayLayout(signed(output_bits), columns)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        for n, element in enumerate(self.transformed):
            kernel, coefficients = [row[n] for row in self.taps], self.coefficients
            total: Any = kernel[0]
            if len(kernel) > 1:
                if n % COLUMN_GROUP_SIZE == 0:
                    local_coefficients = add_register_copy(m, self.coefficients, f"coefficients{n}")
                    stages = add_delay_line(
                        m, local_coefficients, WEIGHT_TRANSFORM_LATENCY - 1, f"coefficients{n}"
                    )
                negates_row, negates_column, coefficients = (
                    stages[0].negates_middle[0],
                    stages[2].negates_middle[1],
                    stages[-1],
                )
                columns = [
                    _sum_three(m, kernel[tap::KERNEL_SIZE], negates_row, f"column{n}_{tap}")
                    for tap in range(KERNEL_SIZE)
                ]
                total = _sum_three(m, columns, negates_column, f"sum{n}")
                for doubles in coefficients.doubles:
                    total = Mux(doubles, total << 1, total)
            bits = len(kernel[0])
            upper = Mux(coefficients.unsigned, 0, resize_signed(total, len(element))[bits:])
            m.d.comb += element.eq(add_register(m, Cat(total[:bits], upper), f"element{n}"))
        return m


def _sum_three(m: Module, terms: Sequence[Value], negates_middle: Value, name: str) -> Any:
    outer = add_register(m, terms[0] + terms[2], f"{name}_outer")
    middle = add_register(m, terms[1], f"{name}_middle")
    return add_register(m, add_or_subtract(outer, middle, negates_middle, len(outer) + 1), name)
