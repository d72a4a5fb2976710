"""Hashable summaries of accumulate ops, with all that the tiling search depends on.

They contain no weights, so ops of equal shape share one cached search. A column tile is as many
kernels as the array has columns.
"""

from collections.abc import Collection
from typing import NamedTuple

from systolix_model.ops.window import Shape

from ...spec import winograd
from ...spec.config import CoreConfig
from ..arithmetic import split_range
from ..lowered_ir import AccumulateOp, AxisWindow, ConvOperand, Stencil, split_into_digits
from ..tensor_buffers import TensorBuffer


class OperandShape(NamedTuple):
    """The shape of a `ConvOperand`. `grid` and `pixel_words` are its source's."""

    stencil: Stencil
    taps: Shape
    grid: Shape
    pixel_words: int
    word_count: int
    """The words of a pixel that its kernels read in total."""
    tile_words: float
    """The mean words of a pixel that one column tile reads."""
    tiles_per_group: int
    """The number of adjacent column tiles that read the same words."""
    digit_count: int
    """The nonzero digits into which its weights are split to fit the array's."""
    is_depthwise: bool
    on_chip: bool


class OpShape(NamedTuple):
    """The shape of an `AccumulateOp`, of which `extent` pixels are computed at a time.

    `pixel_bytes`, `value_bytes` and `on_chip` describe its output buffer.
    """

    extent: Shape
    kernel_count: int
    operands: tuple[OperandShape, ...]
    column_axis: int
    pixel_bytes: int
    value_bytes: int
    on_chip: bool
    is_maximum: bool
    allows_winograd: bool
    allows_taps_as_rows: bool


def get_op_shape(
    op: AccumulateOp, target: TensorBuffer, core: CoreConfig, on_chip: Collection[TensorBuffer] = ()
) -> OpShape:
    operands = op.operands
    # The column axis is the innermost non-trivial one, so its pixels are contiguous.
    nontrivial_axes = (
        axis
        for axis, size in enumerate(target.grid)
        if size > 1
        or any(
            operand.source.grid[axis] > 1 or _is_sliding(operand.stencil[axis])
            for operand in operands
        )
    )
    return OpShape(
        extent=op.extent,
        kernel_count=op.kernel_count,
        operands=tuple(
            _get_operand_shape(operand, core, operand.source in on_chip) for operand in operands
        ),
        column_axis=max(nontrivial_axes, default=len(target.grid) - 1),
        pixel_bytes=target.pixel_bytes,
        value_bytes=target.value_bytes,
        on_chip=target in on_chip,
        is_maximum=op.is_maximum,
        allows_winograd=core.has_winograd
        and op.sum_bits + winograd.EXTRA_SUM_BITS <= core.accumulator_bits,
        allows_taps_as_rows=all(
            operand.has_uniform_taps and _is_unpadded(operand, op.extent) for operand in operands
        ),
    )


def _get_operand_shape(operand: ConvOperand, core: CoreConfig, on_chip: bool) -> OperandShape:
    kernels = range(len(operand.weights))
    word_ranges = [operand.get_word_range(tile) for tile in split_range(kernels, core.columns)]
    digits = split_into_digits(operand.weights, core.weight_bits)
    return OperandShape(
        stencil=tuple(window._replace(origin=0) for window in operand.stencil),
        taps=tuple(window.tap_count for window in operand.stencil),
        grid=operand.source.grid,
        pixel_words=operand.source.pixel_bytes // core.activation_bytes,
        word_count=len(operand.get_word_range(kernels)),
        tile_words=sum(map(len, word_ranges)) / len(word_ranges),
        tiles_per_group=word_ranges.count(word_ranges[0]),
        digit_count=1 if len(digits) == 1 else sum(bool(digit.any()) for digit in digits),
        is_depthwise=operand.is_depthwise,
        on_chip=on_chip,
    )


def _is_sliding(window: AxisWindow) -> bool:
    return window.tap_count > 1 or window.origin != 0


def _is_unpadded(operand: ConvOperand, extent: Shape) -> bool:
    """Whether `operand` reads no padding."""
    input_ranges = map(AxisWindow.get_input_range, operand.stencil, map(range, extent), strict=True)
    return all(
        indices.start >= 0 and indices.stop <= size
        for indices, size in zip(input_ranges, operand.source.grid, strict=True)
    )
