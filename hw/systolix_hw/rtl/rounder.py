"""The first stage of a requantize lane: shifts a sum, rounds it once and clamps it."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value, signed
from amaranth.lib.wiring import In, Out

from ..spec.sizes import LaneSize
from .common.component import Component
from .common.instructions import OUTPUT_CONFIG
from .common.pipeline import add_delay, add_register


class Rounder(Component):
    """`rounded = clamp(round(sum * 2**(shift_offset - shift)))`.

    `output_config`, an `output` instruction, gives the rounding mode and the bounds. A result that
    overflows on a side with no clamp keeps only its low bits. It accepts one sum a cycle, has the
    latency `get_rounder_latency`, and never stalls.
    """

    def __init__(self, size: LaneSize) -> None:
        self._size = size
        super().__init__(
            {
                "output_config": In(OUTPUT_CONFIG),
                "sum": In(signed(size.sum_bits)),
                "shift": In(size.rounding_fields["shift"]),
                "rounded": Out(signed(size.precision.intermediate_bits)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        output_config, bits = self.output_config, len(self.rounded)
        window, negative, sticky, overflow = self._shift_right(m)

        half, integer_part = window[0], window[1:]
        increment = output_config.round_up.bit_select(
            Cat(sticky, half, integer_part[0], negative), 1
        )
        floor = add_register(m, Cat(integer_part, negative).as_signed(), "floor")
        rounded = add_register(m, floor + add_register(m, increment, "increment"), "unclamped")

        negative = add_delay(m, negative, 2, "negative_delayed")
        overflow = add_delay(m, overflow, 2, "overflow_delayed")
        low, high = output_config.low[:bits].as_signed(), output_config.high[:bits].as_signed()
        below = output_config.clamp_low & Mux(overflow, negative, rounded < low)
        above = output_config.clamp_high & Mux(overflow, ~negative, rounded > high)
        clamped = add_register(m, rounded[:bits], "unclamped_delayed")
        clamped = Mux(add_register(m, below, "below"), low, clamped)
        clamped = Mux(add_register(m, above, "above"), high, clamped)
        m.d.comb += self.rounded.eq(add_register(m, clamped[:bits], "clamped"))
        return m

    def _shift_right(self, m: Module) -> tuple[Value, Value, Value, Value]:
        """A barrel shifter, largest stage first, that keeps only bits that can reach the result.

        Returns `(window, negative, sticky, overflow)`. `window` is the bit of weight 1/2, then the
        integer bits without the sign. `sticky` is the OR of the bits below it, and `overflow` is
        set if a bit above it differs from the sign.
        """
        shift, negative = self.shift, self.sum[-1]
        value: Value = Cat(Const(0, self._size.shift_offset + 1), self.sum)
        sticky: Value = Const(0)
        overflow: Value = Const(0)
        for step in reversed(range(len(shift))):
            distance = 1 << step
            width = self._size.precision.intermediate_bits + distance - 1
            value = Cat(value, negative.replicate(max(0, width + distance - len(value))))
            differs = value ^ negative.replicate(len(value))
            sticky |= shift[step] & value[:distance].any()
            overflow |= Mux(shift[step], differs[width + distance :].any(), differs[width:].any())
            value = Mux(shift[step], value[distance : width + distance], value[:width])
            if step % 2 == 0:
                stage = {
                    "value": value,
                    "shift": shift,
                    "negative": negative,
                    "sticky": sticky,
                    "overflow": overflow,
                }
                value, shift, negative, sticky, overflow = (
                    add_register(m, signal, f"{name}_{step // 2}") for name, signal in stage.items()
                )
        return value, negative, sticky, overflow
