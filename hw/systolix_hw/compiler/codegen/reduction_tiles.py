"""Builds reduction tiles, and packs their weights, for dense, Winograd and depthwise passes.

A reduction tile is the part of an output tile's sums that one weight load serves. A column tile is
the output channels of one pass, and a position is one output pixel, or 2x2 with Winograd.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from systolix_model.formats import IntArray
from systolix_model.ops.window import Shape

from ...spec import winograd
from ...spec.config import CoreConfig
from ...spec.isa import Mode, Operation
from ...spec.timing import MIN_PASS_CYCLES
from ..arithmetic import ceil_div, merge_ranges, round_up, split_range, to_slice
from ..commands import Address, DataSegment
from ..lowered_ir import ConvOperand
from ..planning.buffer_budget import get_max_reduction_words
from ..planning.input_tiles import ReductionSlice
from ..planning.polyphase import (
    ABSENT,
    PolyphaseTaps,
    decompose_winograd_kernel,
    group_depthwise_taps,
)
from ..planning.tiling import Tiling
from ..tensor_buffers import Int64Array


class WindowSpan(NamedTuple):
    """The `words` of the input pixel at `offset` from the start of an output pixel's window."""

    offset: Shape
    words: range


class Im2colChunk(NamedTuple):
    """Spans that are contiguous in the activation buffer, and so are read together.

    It is `length` words from `word` of the pixel at `offset`. `start_index` is its first word's
    index in the reduction tile.
    """

    offset: Shape
    word: int
    start_index: int
    length: int


class TapRows(NamedTuple):
    """Makes the rows of an im2col scan further taps, `step` apart on `axis`, instead of pixels."""

    axis: int
    step: int
    row_count: int


@dataclass(eq=False, kw_only=True)
class ReductionTile:
    """One weight load's part of the reduction.

    `spans` are concatenated into im2col tiles, and each is multiplied by the weights of the column
    tiles in `tile_range`.
    """

    operand: ConvOperand
    reduction_slice: ReductionSlice
    mode: Mode
    tile_range: range
    spans: Sequence[WindowSpan]
    weights: Address
    weight_rows: int
    operation: Operation = Operation.ADD
    row_elements: int = 1
    column_elements: int = 1
    tap_count: int = 1
    tap_rows: TapRows | None = None
    winograd_output: int | None = None
    """For a depthwise pass in a Winograd output tile, which of a position's four pixels it
    computes.
    """
    chunks: dict[tuple[int, int], list[Im2colChunk]] = field(default_factory=dict)
    """A cache of `AccessPattern`'s chunks, by the source's pixel words and column step."""

    @cached_property
    def words(self) -> range:
        return reduce(merge_ranges, (span.words for span in self.spans))

    @cached_property
    def offset_bounds(self) -> list[tuple[int, int]]:
        """The minimum and maximum of the spans' offsets on each axis."""
        axes = zip(*(span.offset for span in self.spans), strict=True)
        return [(min(axis), max(axis)) for axis in axes]

    @property
    def padding(self) -> Int64Array:
        return np.concatenate([self.operand.padding[to_slice(span.words)] for span in self.spans])


class OutputChannelGroup(NamedTuple):
    """Adjacent column tiles of an output tile that read the same `words`, and their `kernels`."""

    operand: ConvOperand
    reduction_slice: ReductionSlice
    tile_range: range
    kernels: range
    words: range


PairingOffset = Callable[[], Int64Array]
"""Returns the constant that paired cells add to a group's sums: `[Winograd outputs, kernels]`.

It is the sum of the products of paired weights, and is subtracted from the bias.
"""


def make_dense_tiles(
    group: OutputChannelGroup, core: CoreConfig
) -> tuple[list[ReductionTile], PairingOffset]:
    """Split the whole window into im2col tiles, across both taps and channels."""
    stencil, taps = group.operand.stencil, group.reduction_slice.taps
    offsets = [
        [tap * window.dilation for tap in axis] for window, axis in zip(stencil, taps, strict=True)
    ]

    @cache
    def get_matrix() -> IntArray:
        weights = group.operand.get_dense_weights(group.kernels, group.words)[
            :, :, *map(to_slice, taps)
        ]
        by_tap = weights.reshape(*weights.shape[:2], -1).swapaxes(1, 2)
        return by_tap.reshape(len(weights), -1, 1)

    def compute_offset() -> Int64Array:
        return _sum_pair_products(get_matrix()).T

    return list(
        _split_reduction(group, Mode.DENSE, list(product(*offsets)), get_matrix, core)
    ), compute_offset


def make_winograd_tiles(
    group: OutputChannelGroup, tiling: Tiling, core: CoreConfig
) -> tuple[list[ReductionTile], PairingOffset]:
    stencil, taps = group.operand.stencil, group.reduction_slice.taps
    row_axis, column_axis = plane = tiling.row_axis, tiling.column_axis
    outer_taps = [range(1) if axis in plane else axis_taps for axis, axis_taps in enumerate(taps)]
    winograd_groups = decompose_winograd_kernel(
        stencil[row_axis],
        stencil[column_axis],
        taps[row_axis],
        taps[column_axis],
        len(group.words),
        core.rows,
    )
    reduction_tiles, matrix_getters = [], []
    for row_elements, column_elements, pairs in winograd_groups:
        parts = [
            [
                {row_axis: rows, column_axis: columns}.get(axis)
                or PolyphaseTaps(tap * stencil[axis].dilation, (tap,))
                for axis, tap in enumerate(outer_index)
            ]
            for outer_index in product(*outer_taps)
            for rows, columns in pairs
        ]
        get_matrix = cache(partial(_gather_3x3_kernels, group, parts))
        offsets = [tuple(tap_group.offset for tap_group in part) for part in parts]
        for tile in _split_reduction(group, Mode.WINOGRAD, offsets, get_matrix, core):
            tile.row_elements, tile.column_elements = (row_elements, column_elements)
            reduction_tiles.append(tile)
        matrix_getters.append(get_matrix)

    def compute_offset() -> Int64Array:
        weight_transform = np.kron(winograd.WEIGHT_TRANSFORM, winograd.WEIGHT_TRANSFORM).astype(
            np.float32
        )
        signs = np.kron(winograd.OUTPUT_TRANSFORM, winograd.OUTPUT_TRANSFORM)
        transformed = (
            (get_matrix().astype(np.float32) @ weight_transform.T).astype(np.int32)
            for get_matrix in matrix_getters
        )
        return np.asarray(np.dot(sum(map(_sum_pair_products, transformed)), signs)).T

    return reduction_tiles, compute_offset


def make_depthwise_tiles(
    group: OutputChannelGroup, tiling: Tiling, core: CoreConfig, is_maximum: bool
) -> list[ReductionTile]:
    """Make a reduction tile for each tap group along the row, and each tap of the other axes."""
    operand, column_axis, width = group.operand, tiling.column_axis, core.depthwise_channels
    axis_groups = [
        group_depthwise_taps(window, taps, tiling.max_pass_taps if axis == column_axis else 1)
        for axis, (window, taps) in enumerate(
            zip(operand.stencil, group.reduction_slice.taps, strict=True)
        )
    ]
    parts: list[tuple[tuple[PolyphaseTaps, ...], TapRows | None]] = [
        (tap_groups, None) for tap_groups in product(*axis_groups)
    ]
    if tiling.taps_as_rows:
        parts = _combine_taps_as_rows(axis_groups, tiling, core)
    if is_maximum and tiling.taps_as_rows:
        # Every row of a scan has the same operation, so only a scan of one row can initialize.
        parts.insert(0, (parts[0][0], TapRows(column_axis, 0, 1)))

    reduction_tiles, get_weights = [], cache(partial(_make_depthwise_weights, core=core))
    for tap_groups, tap_rows in parts:
        tap_count = len(tap_groups[column_axis].taps)
        for part in split_range(
            range(len(group.kernels)), get_max_reduction_words(core) // width * width
        ):
            kernels = group.kernels[to_slice(part)]
            tile_range = group.tile_range[part.start // width : ceil_div(part.stop, width)]
            if gate := operand.gate:
                weights = Address(
                    gate.buffer, gate.offset + kernels.start // width * core.weight_row_bytes
                )
            else:
                # A pool's taps have equal weights, so they can share one weight load.
                canonical_groups = [
                    PolyphaseTaps(0, tuple(min(tap, 0) for tap in tap_group.taps))
                    for tap_group in tap_groups
                ]
                weights = Address(
                    get_weights(
                        operand,
                        kernels,
                        tuple(canonical_groups if operand.has_uniform_taps else tap_groups),
                    )
                )
            reduction_tiles.append(
                ReductionTile(
                    operand=operand,
                    reduction_slice=group.reduction_slice,
                    mode=Mode.DEPTHWISE,
                    tile_range=tile_range,
                    spans=[
                        WindowSpan(
                            tuple(tap_group.offset for tap_group in tap_groups),
                            group.words[to_slice(part)],
                        )
                    ],
                    weights=weights,
                    weight_rows=len(tile_range) * tap_count,
                    tap_count=tap_count,
                    tap_rows=tap_rows,
                )
            )
    return reduction_tiles


def _combine_taps_as_rows(
    axis_groups: list[tuple[PolyphaseTaps, ...]], tiling: Tiling, core: CoreConfig
) -> list[tuple[tuple[PolyphaseTaps, ...], TapRows | None]]:
    """Combine evenly spaced tap groups of the longest axis as the rows of one scan.

    Otherwise an output tile of one pixel would have passes of one cycle.
    """
    axis = max(range(len(axis_groups)), key=lambda index: len(axis_groups[index]))
    max_rows = core.patch_pixels // max(tiling.max_pass_taps, MIN_PASS_CYCLES)
    runs: list[tuple[PolyphaseTaps, TapRows]] = []
    for tap_group in axis_groups[axis]:
        if runs:
            first, (_, step, row_count) = runs[-1]
            step = step or tap_group.offset - first.offset
            is_next = step > 0 and tap_group.offset == first.offset + row_count * step
            if (
                is_next
                and row_count < max_rows
                and _get_absent_mask(tap_group) == _get_absent_mask(first)
            ):
                runs[-1] = first, TapRows(axis, step, row_count + 1)
                continue
        runs.append((tap_group, TapRows(axis, 0, 1)))
    return [
        (tap_groups, tap_rows)
        for tap_group, tap_rows in runs
        for tap_groups in product(*axis_groups[:axis], [tap_group], *axis_groups[axis + 1 :])
    ]


def _get_absent_mask(tap_group: PolyphaseTaps) -> list[bool]:
    return [tap == ABSENT for tap in tap_group.taps]


def _make_depthwise_weights(
    operand: ConvOperand, kernels: range, tap_groups: Sequence[PolyphaseTaps], core: CoreConfig
) -> DataSegment:
    """Depthwise weights: for each column tile, a row for each tap."""
    width = core.depthwise_channels
    tile_count, tap_count = (
        ceil_div(len(kernels), width),
        max(len(tap_group.taps) for tap_group in tap_groups),
    )

    def pack_weights() -> bytes:
        padded = np.zeros((tile_count * width, tap_count), np.int64)
        padded[: len(kernels)] = _select_taps(operand.weights[to_slice(kernels)], tap_groups)[:, 0]
        return _pack_weight_rows(padded.reshape(tile_count, width, tap_count).swapaxes(1, 2), core)

    return DataSegment(tile_count * tap_count * core.weight_row_bytes, pack_weights)


def _gather_3x3_kernels(
    group: OutputChannelGroup, parts: Sequence[Sequence[PolyphaseTaps]]
) -> IntArray:
    weights = group.operand.get_dense_weights(group.kernels, group.words)
    return np.concatenate([_select_taps(weights, tap_groups) for tap_groups in parts], axis=1)


def _select_taps(weights: IntArray, tap_groups: Sequence[PolyphaseTaps]) -> IntArray:
    """Select `[kernels, words, taps]` from `weights`, with zeros for `ABSENT` taps."""
    indices: Any = np.ix_(*(tap_group.taps for tap_group in tap_groups))
    present = np.all(np.broadcast_arrays(*(taps != ABSENT for taps in indices)), axis=0)
    return np.asarray(weights[(..., *indices)] * present).reshape(*weights.shape[:2], -1)


def _split_reduction(
    group: OutputChannelGroup,
    mode: Mode,
    offsets: Sequence[Shape],
    get_matrix: Callable[[], IntArray],
    core: CoreConfig,
) -> Iterator[ReductionTile]:
    """Split a weight matrix into reduction tiles.

    `get_matrix` returns `[kernels, words, taps]`, with the group's words for each of `offsets`.
    """
    depth, tile_count = len(group.words), len(group.tile_range)
    tap_count = core.weights.line_rows if mode is Mode.WINOGRAD else 1

    def pack_weights(words: range) -> bytes:
        im2col_tile_count = ceil_div(len(words), core.rows)
        padded = np.zeros(
            (tile_count * core.columns, im2col_tile_count * core.rows, tap_count),
            get_matrix().dtype,
        )
        padded[: len(group.kernels), : len(words)] = get_matrix()[:, to_slice(words)]
        by_tile = padded.reshape(tile_count, core.columns, im2col_tile_count, core.rows, tap_count)
        return _pack_weight_rows(by_tile.transpose(2, 0, 3, 4, 1), core)

    for words in split_range(
        range(len(offsets) * depth), get_max_reduction_words(core, tile_count * tap_count)
    ):
        spans = [
            WindowSpan(
                offsets[index],
                group.words[max(words.start - index * depth, 0) : words.stop - index * depth],
            )
            for index in range(words.start // depth, ceil_div(words.stop, depth))
        ]
        row_count = round_up(len(words), core.rows) * tile_count * tap_count
        yield ReductionTile(
            operand=group.operand,
            reduction_slice=group.reduction_slice,
            mode=mode,
            tile_range=group.tile_range,
            spans=spans,
            weights=Address(
                DataSegment(row_count * core.weight_row_bytes, partial(pack_weights, words))
            ),
            weight_rows=row_count,
        )


def _pack_weight_rows(rows: IntArray, core: CoreConfig) -> bytes:
    """Serialize the rows on the last axis, each padded to whole bus beats."""
    words = core.weight_row_bytes // core.weight_bytes
    stored = np.zeros((*rows.shape[:-1], words), f"<i{core.weight_bytes}")
    stored[..., : rows.shape[-1]] = rows
    return stored.tobytes()


def _sum_pair_products(matrix: IntArray) -> Int64Array:
    """Sum the products of adjacent pairs of words in `[kernels, words, elements]`."""
    second = matrix[:, 1::2]
    first = matrix[:, ::2][:, : second.shape[1]]
    return np.asarray(np.einsum("kwp,kwp->kp", first, second, dtype=np.int64))
