"""The activation function of a requantize lane, applied to a rounded sum.

It is the sum of a linear term, enabled separately on each side of zero, and a lookup table.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from systolix_model.formats import MAX_BITS
from systolix_model.ops.output_stage import LINEAR_TERM_SHIFT, TABLE_INDEX_BITS

from ..spec.sizes import TABLE_BANKS, LaneSize
from ..spec.timing import RAM_LATENCY, get_activation_latency
from .common.adders import add_shifted_terms, resize_signed
from .common.component import Component
from .common.instructions import OUTPUT_CONFIG
from .common.pipeline import add_delay, add_ram, add_register


def make_table_write_layout(size: LaneSize) -> data.StructLayout:
    """A write of two adjacent table `entries`, the even one first."""
    entries = data.ArrayLayout(MAX_BITS, TABLE_BANKS)
    return data.StructLayout({"valid": 1, "address": range(size.table.depth), "entries": entries})


def get_activation_shape(size: LaneSize) -> Any:
    return signed(size.precision.intermediate_bits + LINEAR_TERM_SHIFT + 1)


class ActivationUnit(Component):
    """Maps one `rounded` sum a cycle to its `value`, after `get_activation_latency` cycles.

    `output_config` is the current `output` instruction, and `table_write` loads the table. It
    interpolates between two entries by shift-and-add, with no multiplier. For the identity
    function, the linear term is enabled on both sides and the lookup is disabled. It never stalls.
    """

    def __init__(self, size: LaneSize) -> None:
        self._size = size
        super().__init__(
            {
                "output_config": In(OUTPUT_CONFIG),
                "table_write": In(make_table_write_layout(size)),
                "rounded": In(signed(size.precision.intermediate_bits)),
                "value": Out(get_activation_shape(size)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        output_config = self.output_config
        index, fraction = self._compute_index(m)
        even, odd = self._read_entries(m, index)

        # Each bit of the fraction selects the upper or the lower entry for its term of the sum.
        selects_odd = Cat(0, fraction) ^ index[0].replicate(len(fraction) + 1)
        selects_odd = add_delay(m, selects_odd, 1 + RAM_LATENCY, "selects_odd")
        lower, *selected = (Mux(select, odd, even) for select in selects_odd)
        terms = [
            add_register(m, Mux(output_config.lookup, term, 0), f"term{n}")
            for n, term in enumerate([lower + selected[0], *selected[1:]])
        ]
        interpolated = add_shifted_terms(m, terms, "interpolated")[len(fraction) :].as_signed()

        rounded = add_delay(m, self.rounded, get_activation_latency(self._size) - 2, "rounded")
        is_linear = Mux(rounded[-1], output_config.linear_below, output_config.linear_above)
        linear_term = (
            add_register(m, Mux(is_linear, rounded, 0), "linear_term") << LINEAR_TERM_SHIFT
        )
        m.d.comb += self.value.eq(
            add_register(m, resize_signed(interpolated + linear_term, len(self.value)), "value")
        )
        return m

    def _compute_index(self, m: Module) -> tuple[Value, Value]:
        """Return the lower entry's zero-based index, and the interpolation fraction above it."""
        *coarser, finest = self._size.precision.interpolation_bits
        scaled: Any = self.rounded
        for bits in coarser:
            scaled = Mux(
                self.output_config.interpolation == bits, self.rounded << finest - bits, scaled
            )
        scaled = add_register(m, scaled, "scaled")
        sign = finest + TABLE_INDEX_BITS - 1
        negative, index = scaled[-1], scaled[finest:sign]
        out_of_range = (scaled[sign:] ^ negative.replicate(len(scaled) - sign)).any()
        index = Cat(Mux(out_of_range, ~negative.replicate(len(index)), index), ~negative)
        at_table_end = out_of_range | ~negative & scaled[finest:sign].all()
        fraction = Mux(at_table_end, 0, scaled[:finest])
        return add_register(m, index, "index"), add_register(m, fraction, "fraction")

    def _read_entries(self, m: Module, index: Value) -> list[Value]:
        table_write, entries = self.table_write, []
        for bank, address in enumerate((index[1:] + index[0], index[1:])):
            write, read = add_ram(m, self._size.table, f"table{bank}")
            m.d.comb += [
                write.addr.eq(table_write.address),
                write.data.eq(table_write.entries[bank]),
                write.en.eq(table_write.valid),
                read.addr.eq(add_register(m, address[: len(read.addr)], f"address{bank}")),
            ]
            entry = add_register(m, read.data, f"entry{bank}")
            entries.append(Cat(entry, entry[-1] & self.output_config.signed_table).as_signed())
        return entries
