"""Accumulates the systolic array's dot products, and holds the sums for the output unit.

A pass multiplies one im2col tile by one weight tile. An output tile's sums take many passes.
"""

from typing import Any

from amaranth import Cat, Module, Mux
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..spec import isa
from ..spec.isa import Operation
from ..spec.sizes import COLUMN_GROUP_SIZE, AccumulatorSize, ArraySize
from ..spec.timing import BUSY_LEAD, RAM_LATENCY, SUM_READ_LATENCY, get_array_latency
from .common.adders import add_with_carry, invert_if
from .common.component import Component
from .common.copies import add_register_copy
from .common.instructions import get_field_shapes
from .common.pipeline import add_delay, add_delay_line, add_ram, add_register, make_signal
from .systolic_array import make_dot_product_signature


def make_update_layout(size: AccumulatorSize) -> data.StructLayout:
    """How one cycle's dot products update the sums at `address`.

    `banks` is the mask of banks to update, and `negated` of those that subtract. `ends_tile` marks
    the last update of an im2col tile.
    """
    return data.StructLayout(
        {
            "banks": size.banks,
            "negated": size.banks,
            "address": range(size.depth),
            **get_field_shapes(isa.IM2COL, "operation"),
            "ends_tile": 1,
        }
    )


def make_readout_signature(size: AccumulatorSize) -> wiring.Signature:
    """The output unit's read port: `sums` are those of the columns from `group * lanes`.

    A bank cannot be read `BUSY_LEAD` cycles after a cycle in which its bit of `busy` is high.
    """
    return wiring.Signature(
        {
            "address": Out(range(size.depth)),
            "bank": Out(range(size.banks)),
            "group": Out(range(max(2, size.columns // size.lanes))),
            "sums": In(data.ArrayLayout(size.bits, size.lanes)),
            "busy": In(size.banks),
        }
    )


class Accumulators(Component):
    """Banks of sums for each column, each with one read-modify-write a cycle.

    `update` arrives `lead_cycles` before the array takes the corresponding activations, and is
    delayed here to meet `dot_products`. `tile_done` pulses when an im2col tile's last sum is
    written. Sums wrap on overflow, so only the final sums need to fit.

    A direct pass uses one bank, so `readout` can read the others. A Winograd pass updates up to
    four banks, one for each output, and `readout` can read those that it does not use. Reads take
    `SUM_READ_LATENCY`. Nothing stalls.
    """

    def __init__(
        self, array: ArraySize, size: AccumulatorSize, lead_cycles: int, has_winograd: bool
    ) -> None:
        self._latency, self._size, self._has_winograd = (
            lead_cycles + get_array_latency(array),
            size,
            has_winograd,
        )
        super().__init__(
            {
                "update": In(make_update_layout(size)),
                "dot_products": In(make_dot_product_signature(array)),
                "readout": In(make_readout_signature(size)),
                "tile_done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        size, readout = self._size, self.readout
        updates = add_delay_line(m, self.update, self._latency + 1, "update")
        # early_updates[n] is the update n cycles before its dot products arrive.
        early_updates = updates[self._latency :: -1]
        m.d.comb += readout.busy.eq(early_updates[RAM_LATENCY + 1 + BUSY_LEAD].banks)
        ends_tile = self.update.ends_tile
        m.d.comb += self.tile_done.eq(
            add_delay(m, ends_tile, self._latency + 2, "tile_done", reset=True)
        )

        read_update = early_updates[RAM_LATENCY + 1]
        addresses = Cat(
            Mux(bank_used, read_update.address, readout.address) for bank_used in read_update.banks
        )
        addresses = add_register(m, addresses, "addresses")
        readout_bank = add_delay(m, readout.bank, SUM_READ_LATENCY - 3, "bank")
        control = self._decode_control(
            m, next_update=early_updates[1], current_update=early_updates[0]
        )
        column_sums = []
        for column in range(size.columns):
            if column % COLUMN_GROUP_SIZE == 0:
                read_addresses = add_register_copy(m, addresses, f"read_addresses{column}")
                write = add_register_copy(m, updates[-1].address, f"write{column}")
            local_control = add_register_copy(m, control, f"control{column}")
            read_sum = Cat(
                self._build_bank(
                    m,
                    bank,
                    column,
                    local_control,
                    (read_addresses.word_select(bank, len(write)), write),
                )
                for bank in range(size.banks)
            )
            local_bank = add_register_copy(m, readout_bank, f"bank{column}")
            column_sums.append(
                add_register(m, read_sum.word_select(local_bank, size.bits), f"column_sums{column}")
            )

        group = add_delay(m, readout.group, SUM_READ_LATENCY - 2, "group")
        for lane in range(size.lanes):
            local_group = add_register_copy(m, group, f"group{lane}")
            readout_sum = Cat(column_sums[lane :: size.lanes]).word_select(local_group, size.bits)
            m.d.comb += readout.sums[lane].eq(add_register(m, readout_sum, f"readout_sum{lane}"))
        return m

    def _decode_control(self, m: Module, next_update: Any, current_update: Any) -> Any:
        """Return the control signals of every column for the next cycle."""
        per_bank_fields = dict.fromkeys(("inverts", "carries", "banks"), self._size.banks)
        control = make_signal(
            data.StructLayout(per_bank_fields | dict.fromkeys(("adds", "shifts", "compares"), 1))
        )
        m.d.comb += [
            control.inverts.eq(next_update.negated),
            control.carries.eq(current_update.negated),
            control.banks.eq(current_update.banks),
            control.adds.eq(current_update.operation == Operation.ADD),
            control.shifts.eq(current_update.operation == Operation.SHIFT_ADD),
            control.compares.eq(current_update.operation == Operation.MAX),
        ]
        return control

    def _build_bank(self, m: Module, bank: int, column: int, control: Any, addresses: Any) -> Any:
        """Build one bank of one column, and return its read data."""
        size, name = self._size, f"{bank}_{column}"
        write, read = add_ram(m, size.ram, f"sums{name}")
        read_sum = add_register(m, read.data, f"read_sum{name}")

        # The Winograd output transform never subtracts from output 0, which is in bank 0.
        subtracts = self._has_winograd and bank > 0
        dot = invert_if(self.dot_products.column[column], control.inverts[bank] & subtracts)
        dot = add_register(m, dot, f"dot{name}")
        base = Mux(control.adds, read_sum, 0) | Mux(control.shifts, read_sum << size.digit_bits, 0)
        total = add_with_carry(base[: size.bits], dot, control.carries[bank] & subtracts, size.bits)
        # MAX writes like SET, unless the old value is larger.
        bits = size.compared_bits
        keeps_old = control.compares & (read_sum[:bits].as_signed() > dot[:bits].as_signed())
        m.d.comb += [
            read.addr.eq(addresses[0]),
            write.addr.eq(addresses[1]),
            write.data.eq(add_register(m, total, f"total{name}")),
            write.en.eq(add_register(m, control.banks[bank] & ~keeps_old, f"write_enable{name}")),
        ]
        return read_sum
