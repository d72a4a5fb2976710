"""Orders the reduction tiles of an output tile: by weight digit, operand, then input tile.

A reduction tile is the part of the sums that one weight load serves. Weights wider than the array's
are split into digits, most significant first, and the sums are shifted between digits.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np

from ...spec import winograd
from ...spec.config import CoreConfig
from ...spec.isa import Operation
from ..arithmetic import intersect_ranges, split_range, to_slice
from ..lowered_ir import AccumulateOp, AxisWindow, ConvOperand, split_into_digits
from ..planning.input_tiles import ReductionSlice, find_largest_slice, iter_reduction_slices
from ..planning.tiling import Tiling
from ..tensor_buffers import Int64Array, TensorBuffer
from .reduction_tiles import (
    OutputChannelGroup,
    PairingOffset,
    ReductionTile,
    make_dense_tiles,
    make_depthwise_tiles,
    make_winograd_tiles,
)


def split_operands_by_digit(
    op: AccumulateOp, tiling: Tiling, core: CoreConfig
) -> list[list[ConvOperand]]:
    """For each digit, most significant first, return operands whose weights fit the array's.

    Winograd convolution gives four times each sum, so depthwise operands beside it are scaled too.
    """
    digit_operands: dict[int, list[ConvOperand]] = {}
    # A residual comes first, so that one input tile of it serves all its digits.
    for operand in reversed(op.operands):
        weights = operand.weights
        if tiling.is_winograd and tiling.is_depthwise(operand, core):
            weights = weights.astype(np.int64) << winograd.EXTRA_SUM_BITS
        digits = split_into_digits(weights, core.weight_bits)
        for digit_index, digit in enumerate(digits, operand.digit_index):
            if len(digits) == 1 or digit.any():
                digit_operands.setdefault(digit_index, []).append(replace(operand, weights=digit))
    return [
        digit_operands.get(digit_index, []) for digit_index in range(max(digit_operands), -1, -1)
    ]


class Reduction:
    """The `reduction_tiles` that compute `kernels` of an output tile, for any pixels.

    For each digit, the first pass of a column tile initializes its sums, or shifts them by a digit.
    """

    def __init__(
        self,
        op: AccumulateOp,
        digit_operands: list[list[ConvOperand]],
        kernels: range,
        tiling: Tiling,
        core: CoreConfig,
        on_chip: Collection[TensorBuffer],
    ) -> None:
        self.kernels, self.reduction_tiles = kernels, list[ReductionTile]()
        self._op, self._tiling, self._core, self._on_chip = op, tiling, core, on_chip
        self._column_tiles = split_range(
            kernels, core.depthwise_channels if tiling.is_all_depthwise else core.columns
        )
        self._pairing_offsets: list[tuple[int, range, PairingOffset]] = []
        for index, operands in enumerate(digit_operands):
            self._digit_index = len(digit_operands) - 1 - index
            self._first_operation = Operation.SHIFT_ADD if index else Operation.SET
            self._uninitialized = set(range(len(self._column_tiles)))
            for operand in operands:
                self._add_operand(operand)
            if self._uninitialized:
                self._add_operand(self._make_zero_operand())

    @cached_property
    def pairing_offset(self) -> Int64Array:
        """The constant that paired cells add to each sum: `[Winograd outputs, kernels]`."""
        winograd_outputs = winograd.OUTPUT_COUNT if self._tiling.is_winograd else 1
        total = np.zeros((winograd_outputs, len(self.kernels)), np.int64)
        for digit_index, kernels, compute_offset in (
            self._pairing_offsets if self._core.array.paired else ()
        ):
            shift = digit_index * self._core.weight_bits
            total[:, to_slice(kernels, self.kernels.start)] += compute_offset() << shift
        return total

    def _add_operand(self, operand: ConvOperand) -> None:
        tiling, core = self._tiling, self._core
        is_depthwise = tiling.is_depthwise(operand, core)
        word_ranges = [operand.get_word_range(tile) for tile in self._column_tiles]
        for reduction_slice in self._iter_slices(operand, is_depthwise):
            for channel_group in list(
                self._iter_channel_groups(operand, reduction_slice, word_ranges, is_depthwise)
            ):
                if is_depthwise:
                    reduction_tiles = make_depthwise_tiles(
                        channel_group, tiling, core, self._op.is_maximum
                    )
                else:
                    reduction_tiles, compute_offset = (
                        make_winograd_tiles(channel_group, tiling, core)
                        if tiling.is_winograd
                        else make_dense_tiles(channel_group, core)
                    )
                    self._pairing_offsets.append(
                        (self._digit_index, channel_group.kernels, compute_offset)
                    )
                for reduction_tile in reduction_tiles:
                    self._assign_operation(reduction_tile)
                    winograd_outputs = (
                        range(winograd.OUTPUT_COUNT) if is_depthwise and tiling.is_winograd else ()
                    )
                    self.reduction_tiles += [
                        replace(reduction_tile, winograd_output=output)
                        for output in winograd_outputs
                    ] or [reduction_tile]

    def _iter_slices(self, operand: ConvOperand, is_depthwise: bool) -> Iterator[ReductionSlice]:
        tiling, core, words = self._tiling, self._core, operand.get_word_range(self.kernels)
        taps, word_count = (tuple(window.tap_count for window in operand.stencil), len(words))
        if words and operand.source not in self._on_chip:
            unit = core.depthwise_channels if is_depthwise else core.rows
            slice_shape = find_largest_slice(
                operand.stencil, operand.source.grid, tiling, word_count, unit
            )
            assert slice_shape is not None, "the tiling fits one im2col tile of one tap"
            taps, word_count = slice_shape
        return iter_reduction_slices(operand.stencil, taps, words, word_count or 1)

    def _iter_channel_groups(
        self,
        operand: ConvOperand,
        reduction_slice: ReductionSlice,
        word_ranges: list[range],
        is_depthwise: bool,
    ) -> Iterator[OutputChannelGroup]:
        """Group adjacent column tiles that one reduction tile can serve.

        They read the same words (or if depthwise, any words), and are all initialized or all not.
        """

        def get_group_key(tile: int) -> tuple[range | bool, bool]:
            words = intersect_ranges(word_ranges[tile], reduction_slice.words)
            return bool(words) if is_depthwise else words, tile in self._uninitialized

        for (words, _), members in groupby(range(len(word_ranges)), get_group_key):
            if words:
                tiles = list(members)
                first, last = tiles[0], tiles[-1]
                kernels = range(self._column_tiles[first].start, self._column_tiles[last].stop)
                words = intersect_ranges(operand.get_word_range(kernels), reduction_slice.words)
                yield OutputChannelGroup(
                    operand, reduction_slice, range(first, last + 1), kernels, words
                )

    def _assign_operation(self, reduction_tile: ReductionTile) -> None:
        if reduction_tile.tile_range.start in self._uninitialized:
            self._uninitialized.difference_update(reduction_tile.tile_range)
            reduction_tile.operation = self._first_operation
        elif self._op.is_maximum:
            reduction_tile.operation = Operation.MAX

    def _make_zero_operand(self) -> ConvOperand:
        """An operand of zero weights, for column tiles that no operand of this digit
        initializes.
        """
        kernel_count, operand = self._op.kernel_count, self._op.operands[0]
        stencil = tuple(
            AxisWindow(1, window.stride, 1, window.origin) for window in operand.stencil
        )
        weights = np.zeros((kernel_count, 1, *(1,) * len(stencil)), np.int8)
        zero_operand = replace(operand, stencil=stencil, weights=weights, gate=None)
        if self._tiling.is_all_depthwise:
            return zero_operand
        stop = np.zeros(kernel_count, np.int64)
        for tile in self._uninitialized:
            stop[to_slice(self._column_tiles[tile])] = 1
        return replace(zero_operand, first_words=np.zeros_like(stop), stop_words=stop)
