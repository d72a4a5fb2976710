"""Multiplies an activation by its channel's requantize multiplier: a mantissa and a shift."""

from typing import Any

from amaranth import Module, Mux, signed
from amaranth.lib.wiring import In, Out

from systolix_model.ops.output_stage import LINEAR_TERM_SHIFT

from ..spec.sizes import MULTIPLIER_SHIFT_BITS, LaneSize
from ..spec.timing import get_multiplier_latency
from .activation_unit import get_activation_shape
from .common.adders import add_shifted_terms, resize_signed
from .common.component import Component
from .common.pipeline import add_delay, add_register


class RequantizeMultiplier(Component):
    """`doubled_product = 2 * value * mantissa >> shift`. The extra low bit is for rounding.

    It uses shift-and-add in logic, with one term for each bit of `mantissa`. While `enable` is low,
    it only removes the `LINEAR_TERM_SHIFT` fractional bits that the activation unit adds to its
    linear term. Latency is `get_multiplier_latency`, at one value a cycle. It never stalls.
    """

    def __init__(self, size: LaneSize) -> None:
        self._size = size
        mantissa = signed(size.precision.mantissa_bits)
        super().__init__(
            {
                "value": In(get_activation_shape(size)),
                "mantissa": In(mantissa),
                "shift": In(MULTIPLIER_SHIFT_BITS),
                "enable": In(1),
                "doubled_product": Out(
                    signed(get_activation_shape(size).width + mantissa.width + 1)
                ),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        value = add_register(m, self.value, "value")
        mantissa = add_register(m, Mux(self.enable, self.mantissa, 1), "mantissa")
        multiplicands = [*[value] * (len(mantissa) - 1), -value]
        terms = [
            add_register(m, Mux(mantissa[n], multiplicand, 0), f"term{n}")
            for n, multiplicand in enumerate(multiplicands)
        ]
        product = resize_signed(
            add_shifted_terms(m, terms, "product") << 1, len(self.doubled_product)
        )

        shift = Mux(self.enable, self.shift, LINEAR_TERM_SHIFT)
        shift = add_delay(m, shift, get_multiplier_latency(self._size) - 2, "shift")
        coarse = add_register(m, product >> (shift[2:] << 2), "coarse")
        m.d.comb += self.doubled_product.eq(
            add_register(m, coarse >> add_register(m, shift[:2], "fine"), "doubled_product")
        )
        return m
