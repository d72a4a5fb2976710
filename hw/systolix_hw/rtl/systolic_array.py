"""The weight-stationary systolic array, which multiplies im2col tiles by weight tiles."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..spec.sizes import COLUMN_GROUP_SIZE, ArraySize
from .common.component import Component
from .common.copies import add_register_copy
from .common.pipeline import add_delay, add_delay_line, add_register


def make_activation_signature(size: ArraySize) -> wiring.Signature:
    """A signed activation for each row, valid if `dense` or `depthwise` is high.

    `swap` activates the shadow weights, one cycle before the first activations of a new weight
    tile.
    """
    flags = dict.fromkeys(("dense", "depthwise", "swap"), Out(1))
    return wiring.Signature({"words": Out(size.rows * size.activation_bits), **flags})


def make_weight_signature(size: ArraySize) -> wiring.Signature:
    """A signed weight for each column, for the shadow registers of `row` (one-hot, or zero)."""
    return wiring.Signature({"words": Out(size.columns * size.weight_bits), "row": Out(size.rows)})


def make_dot_product_signature(size: ArraySize) -> wiring.Signature:
    return wiring.Signature({"column": Out(signed(size.dot_bits)).array(size.columns)})


def get_multiplier_operands(
    skewed_activations: Sequence[Any], weights: Sequence[Any]
) -> tuple[Value, Value]:
    """Return the two operands of a cell's multiplier.

    A paired cell uses Winograd's inner product, in which one multiplier does two MACs:
    `(a0 + w1) * (a1 + w0) = a0*w0 + a1*w1 + a0*a1 + w0*w1`.
    """
    if len(skewed_activations) == 1:
        return skewed_activations[0], weights[0]
    return skewed_activations[0] + weights[1], skewed_activations[1] + weights[0]


class SystolicArray(Component):
    """A grid of multiply-accumulate cells, in which activations move right and sums move down.

    `dot_products` follow `activations` by `get_array_latency` cycles, with no handshake or stall.
    Every cell has active weights, and shadow weights that `weights` loads meanwhile.

    With paired cells, an extra column without weights sums the `a0*a1`, and that correction is
    subtracted from every other column. The `w0*w1` remain in the result: they are constant, so the
    compiler subtracts them from the bias.

    In a depthwise pass, word `n` is broadcast to the bottom cells of column `n`. Sums still move
    down one cell a cycle, so the column is a transposed-form FIR filter along the row of pixels.

    The grid is one module, which simulates much faster than a module for each cell.
    """

    def __init__(self, size: ArraySize, depthwise_bits: int) -> None:
        self._size, self._depthwise_bits = size, depthwise_bits
        super().__init__(
            {
                "activations": In(make_activation_signature(size)),
                "weights": In(make_weight_signature(size)),
                "dot_products": Out(make_dot_product_signature(size)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        size, activations = self._size, self.activations
        words = data.ArrayLayout(signed(size.activation_bits), size.rows)(activations.words)
        weights = data.ArrayLayout(signed(size.weight_bits), size.columns)(self.weights.words)
        cells = [
            range(first_row, first_row + size.cell_rows)
            for first_row in range(0, size.rows, size.cell_rows)
        ]

        # The cell at (`depth`, `column_group`) runs `depth + column_group` cycles after the first.
        skewed_activations = []
        for row in range(size.rows):
            skewed = add_delay(
                m, Mux(activations.dense, words[row], 0), row // size.cell_rows, f"skew{row}"
            )
            skewed_activations.append(add_delay_line(m, skewed, size.skew, f"a{row}"))
        flags = self._distribute_flags(m, Cat(activations.swap, activations.depthwise))
        load_enables = add_delay_line(m, self.weights.row, size.skew, "load_enable")

        sums = []
        for column in range(size.columns):
            column_group = column // COLUMN_GROUP_SIZE
            weight = add_delay(m, weights[column], column_group, f"weight_in{column}")
            depthwise_word = self._get_depthwise_word(
                m, words, column, size.cells - 1 + column_group
            )
            operands = []
            for depth, rows in enumerate(cells):
                swap, depthwise = flags[depth][column_group]
                active_weights = []
                for row in rows:
                    shadow = add_register(
                        m, weight, f"shadow{row}_{column}", enable=load_enables[column_group][row]
                    )
                    active_weights.append(add_register(m, shadow, f"w{row}_{column}", enable=swap))
                inputs = [skewed_activations[row][column_group] for row in rows]
                if depthwise_word is not None and depth >= size.cells - size.taps:
                    inputs[0] = Mux(depthwise, depthwise_word, inputs[0])
                operands.append(get_multiplier_operands(inputs, active_weights))
            total = self._build_column(m, operands, f"column{column}")
            sums.append(add_delay(m, total, size.skew - column_group, f"aligned{column}"))

        if size.paired:
            pairs = [
                (skewed_activations[upper][0], skewed_activations[lower][0])
                for upper, lower in cells
            ]
            correction = add_delay(
                m, self._build_column(m, pairs, "correction"), size.skew, "correction"
            )
            sums = [
                add_register(m, self._truncate_sum(total - correction), f"dot{n}")
                for n, total in enumerate(sums)
            ]
        m.d.comb += [
            dot.eq(total) for dot, total in zip(self.dot_products.column, sums, strict=True)
        ]
        return m

    def _distribute_flags(self, m: Module, flags: Value) -> list[list[Any]]:
        """Return `flags` skewed by [depth][column group], each from the register above or left."""
        grid: list[list[Any]] = []
        for depth in range(self._size.cells):
            row = [add_register_copy(m, grid[-1][0], f"flags{depth}_0") if grid else flags]
            for column_group in range(1, self._size.skew + 1):
                row.append(add_register_copy(m, row[-1], f"flags{depth}_{column_group}"))
            grid.append(row)
        return grid

    def _get_depthwise_word(self, m: Module, words: Any, column: int, delay_cycles: int) -> Any:
        """Return the depthwise input of `column`, timed for its bottom cell, or None."""
        if column >= self._size.rows:
            return None
        word = words[column][: self._depthwise_bits].as_signed()
        return add_delay(
            m, Mux(self.activations.depthwise, word, 0), delay_cycles, f"depthwise_word{column}"
        )

    def _build_column(self, m: Module, operands: Sequence[tuple[Value, Value]], name: str) -> Any:
        total = None
        for depth, (left, right) in enumerate(operands):
            left = add_register(m, left, f"{name}_left{depth}")
            right = add_register(m, right, f"{name}_right{depth}")
            product = add_register(m, self._truncate_sum(left * right), f"{name}_product{depth}")
            total = product if total is None else self._truncate_sum(total + product)
            total = add_register(m, total, f"{name}_sum{depth}")
        return total

    def _truncate_sum(self, value: Value) -> Value:
        """Truncate to `dot_bits`. Partial sums may wrap; the column's final sum is exact."""
        return value[: self._size.dot_bits].as_signed()
