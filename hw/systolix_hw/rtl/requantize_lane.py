"""One lane of the output unit, which requantizes an accumulator's sum to the output format."""

from typing import Any

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from systolix_model.formats import MAX_BITS

from ..spec.sizes import LaneSize
from ..spec.timing import get_activation_latency, get_multiplier_latency
from .activation_unit import ActivationUnit, make_table_write_layout
from .common.component import Component
from .common.instructions import OUTPUT_CONFIG
from .common.pipeline import add_delay, add_register
from .requantize_multiplier import RequantizeMultiplier
from .rounder import Rounder


class RequantizeLane(Component):
    """Applies bias, rounding, activation, multiplier, zero point and format to one `sum` a cycle.

    `result` follows after `get_lane_latency` cycles. The `rounding` constants arrive with their
    `sum`, and the `requantization` constants `get_multiplier_delay` cycles later. `output_config`,
    an `output` instruction, must be stable from before a sum enters until its result leaves.
    `table_write` loads the activation table. Nothing stalls.
    """

    def __init__(self, size: LaneSize) -> None:
        self._size = size
        super().__init__(
            {
                "output_config": In(OUTPUT_CONFIG),
                "table_write": In(make_table_write_layout(size)),
                "rounding": In(data.StructLayout(size.rounding_fields)),
                "requantization": In(data.StructLayout(size.requantization_fields)),
                "sum": In(size.sum_bits),
                "result": Out(MAX_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        size, output_config, requantization = self._size, self.output_config, self.requantization
        m.submodules.rounder = rounder = Rounder(size)
        m.submodules.activation_unit = activation = ActivationUnit(size)
        m.submodules.requantize_multiplier = multiplier = RequantizeMultiplier(size)
        biased = (self.sum + self.rounding.bias)[: len(self.sum)]
        negative = add_delay(m, rounder.rounded[-1], get_activation_latency(size), "negative")
        m.d.comb += [
            rounder.output_config.eq(output_config),
            rounder.sum.eq(add_register(m, biased, "biased")),
            rounder.shift.eq(add_register(m, self.rounding.shift, "shift")),
            activation.output_config.eq(output_config),
            activation.table_write.eq(self.table_write),
            activation.rounded.eq(rounder.rounded),
            multiplier.value.eq(activation.value),
            multiplier.mantissa.eq(requantization.mantissa),
            multiplier.shift.eq(requantization.multiplier_shift),
            multiplier.enable.eq(negative | ~output_config.negative_only),
        ]
        zero_point = add_delay(
            m, requantization.zero_point.as_signed(), get_multiplier_latency(size) - 1, "zero_point"
        )
        m.d.comb += self.result.eq(
            self._convert_to_format(m, multiplier.doubled_product, zero_point)
        )
        return m

    def _convert_to_format(self, m: Module, doubled_product: Value, zero_point: Value) -> Any:
        """Round, add `zero_point`, and saturate or wrap.

        Relative to the format's minimum, the range of every format is a mask of the low bits.
        """
        output_config = self.output_config
        offset = add_register(m, zero_point - output_config.minimum, "offset")
        above_minimum = add_register(
            m, (doubled_product + Cat(1, offset).as_signed())[1:].as_signed(), "above_minimum"
        )
        out_of_range = (
            above_minimum[MAX_BITS:].any() | (above_minimum[:MAX_BITS] & ~output_config.mask).any()
        )
        saturates = add_register(m, out_of_range & output_config.saturate, "saturates")
        negative, low_bits = (
            add_register(m, above_minimum[-1], "negative_result"),
            add_register(m, above_minimum[:MAX_BITS], "low_bits"),
        )
        limited = Mux(saturates, ~negative.replicate(MAX_BITS), low_bits) & output_config.mask
        return add_register(
            m, (add_register(m, limited, "limited") + output_config.minimum)[:MAX_BITS], "result"
        )
