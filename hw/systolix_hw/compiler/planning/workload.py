"""Predicts one operand's work for the array, the im2col unit and the loader, per output tile.

These are closed-form counts of what `codegen` emits, for the analytic cost model. A pass multiplies
one im2col tile by one weight tile, and a scan reads one chunk for every position.
"""

from functools import lru_cache
from itertools import product
from math import ceil, prod
from operator import add
from typing import NamedTuple

from systolix_model.ops.window import Shape

from ...spec import isa, timing, winograd
from ...spec.config import CoreConfig
from ..arithmetic import ceil_div
from .input_tiles import compute_input_tile_shape, find_largest_slice, get_loaded_words
from .op_shapes import OperandShape
from .polyphase import decompose_winograd_kernel, group_depthwise_taps
from .tiling import Tiling

_MAX_SCAN_WORDS = isa.WINDOW["column_stride"].maximum - 2 * isa.IM2COL["last_word"].maximum
"""The words along a row, including padding, that the im2col unit's counters can span."""


class MeanTileSize(NamedTuple):
    """The mean size of an output tile, in positions and column tiles. Actual sizes differ
    by one.
    """

    rows: float
    columns: float
    column_tiles: float

    def compute_pass_cycles(self, skip: float, core: CoreConfig) -> float:
        """The mean cycles of a pass. A short pass waits for the next weight tile to load."""
        min_cycles = max(core.rows, timing.MIN_PASS_CYCLES)
        if int(self.rows) * (int(self.columns) + skip) >= min_cycles:
            return self.rows * (self.columns + skip)
        return _compute_short_pass_cycles(self.rows, self.columns, skip, min_cycles)


@lru_cache(maxsize=4096)
def _compute_short_pass_cycles(
    mean_rows: float, mean_columns: float, skip: float, min_cycles: int
) -> float:
    sizes = (
        ((int(mean), 1 - mean % 1), (int(mean) + 1, mean % 1)) for mean in (mean_rows, mean_columns)
    )
    return sum(
        row_probability * column_probability * max(rows * (columns + skip), min_cycles)
        for (rows, row_probability), (columns, column_probability) in product(*sizes)
    )


class EngineWorkload(NamedTuple):
    array_cycles: float
    im2col_cycles: float
    weight_rows: float
    command_count: float

    def add_workload(self, other: EngineWorkload) -> EngineWorkload:
        return EngineWorkload(*map(add, self, other, strict=True))


class InputTileWorkload(NamedTuple):
    """The input tiles of one output tile: their number, and the size of each."""

    tile_count: float
    words: int
    beats: float
    chunks: int
    has_all_words: bool
    """Whether they hold the words that every kernel reads, so all kernels can reuse them."""


def predict_workload(
    operand: OperandShape, tiling: Tiling, mean_size: MeanTileSize, core: CoreConfig
) -> tuple[EngineWorkload, InputTileWorkload | None] | None:
    """The operand's workload for one output tile, or None if the tile is too large for it.

    The second result is None if the operand's source is on the chip.
    """
    is_depthwise = tiling.is_depthwise(operand, core)
    group_count = max(1, tiling.kernel_count / core.columns / operand.tiles_per_group)
    words = min(
        operand.word_count,
        tiling.kernel_count if is_depthwise else ceil(operand.tile_words * group_count),
    )
    taps, depth, input_tiles = operand.taps, words, None
    if not operand.on_chip:
        unit = core.depthwise_channels if is_depthwise else core.rows
        # An output tile's exact words are unknown here, so reserve a whole im2col tile.
        required_words = max(words, min(unit, operand.word_count))
        slice_shape = find_largest_slice(
            operand.stencil, operand.grid, tiling, required_words, unit
        )
        if slice_shape is None:
            return None
        parts = prod(map(ceil_div, taps, slice_shape[0], strict=True))
        taps, depth = slice_shape[0], min(slice_shape[1], words)
        size = _compute_input_tile_size(operand, tiling.pixels, core, taps, depth)
        # Each digit iterates over all input tiles, so the first may have been evicted.
        tile_count = parts * words / depth
        input_tiles = InputTileWorkload(
            tile_count * (operand.digit_count if tile_count > 2 else 1),
            *size,
            has_all_words=words == operand.word_count,
        )

    columns = tiling.pixels[tiling.column_axis]
    step = operand.stencil[tiling.column_axis].stride * operand.pixel_words
    is_sliding = columns > 1 or tiling.max_pass_taps > 1 or tiling.taps_as_rows
    if is_sliding and (columns + isa.MAX_DEPTHWISE_TAPS) * step > _MAX_SCAN_WORDS:
        return None
    if is_depthwise:
        workload = _predict_depthwise(operand, tiling, mean_size, core, taps)
    else:
        workload = _predict_dense(
            operand, tiling, mean_size, core, taps, min(depth, ceil(operand.tile_words))
        )
    return EngineWorkload(
        *(operand.digit_count * value for value in workload)
    ) if operand.digit_count > 1 else workload, input_tiles


def _predict_dense(
    operand: OperandShape,
    tiling: Tiling,
    mean_size: MeanTileSize,
    core: CoreConfig,
    taps: Shape,
    depth: int,
) -> EngineWorkload:
    """The workload of dense or Winograd passes, on input tiles of `taps` and `depth` words."""
    row_axis, column_axis = tiling.row_axis, tiling.column_axis
    window = operand.stencil[column_axis]
    contiguous_taps = (
        taps[column_axis] if window.dilation == 1 and depth == operand.pixel_words else 1
    )
    winograd_groups, read_count, tile_rows = (
        [(1, 1, prod(taps))],
        mean_size.rows * mean_size.columns,
        core.rows,
    )
    if tiling.is_winograd:
        plane = (operand.stencil[row_axis], window, range(taps[row_axis]), range(taps[column_axis]))
        outer_taps = prod(taps) // (taps[row_axis] * taps[column_axis])
        winograd_groups = [
            (row_elements, column_elements, outer_taps * len(pairs))
            for row_elements, column_elements, pairs in decompose_winograd_kernel(
                *plane, depth, core.rows
            )
        ]
        contiguous_taps = min(window.stride, contiguous_taps) if len(winograd_groups) == 1 else 1
        read_count, tile_rows = (
            read_count * winograd.READS_PER_ROW,
            tile_rows * core.weights.line_rows,
        )

    pass_count = scan_count = weight_tile_count = command_count = 0
    for row_elements, column_elements, parts in winograd_groups:
        im2col_tile_count, chunks = (
            ceil_div(parts * depth, core.rows),
            ceil_div(parts, contiguous_taps),
        )
        straddling_chunks = chunks - 1 if depth * contiguous_taps % core.rows else 0
        pass_count += im2col_tile_count * row_elements * column_elements
        scan_count += (im2col_tile_count + straddling_chunks) * row_elements
        weight_tile_count, command_count = (
            weight_tile_count + im2col_tile_count,
            command_count + 1 + chunks * row_elements,
        )
    input_tile_count = prod(operand.taps) / prod(taps) * operand.tile_words / depth
    group_count = max(1, mean_size.column_tiles / operand.tiles_per_group)
    return EngineWorkload(
        array_cycles=input_tile_count
        * pass_count
        * mean_size.column_tiles
        * mean_size.compute_pass_cycles(0, core),
        im2col_cycles=input_tile_count
        * group_count
        * scan_count
        * max(read_count + 1, timing.MIN_CHUNK_CYCLES),
        weight_rows=input_tile_count * weight_tile_count * mean_size.column_tiles * tile_rows,
        command_count=input_tile_count * group_count * command_count,
    )


def _predict_depthwise(
    operand: OperandShape, tiling: Tiling, mean_size: MeanTileSize, core: CoreConfig, taps: Shape
) -> EngineWorkload:
    """The workload of depthwise passes, on input tiles of `taps`."""
    window, column_taps = operand.stencil[tiling.column_axis], taps[tiling.column_axis]
    lengths = [
        len(tap_group.taps)
        for tap_group in group_depthwise_taps(window, range(column_taps), tiling.max_pass_taps)
    ]
    outer_taps = prod(taps) // column_taps
    reduction_tile_count = (
        outer_taps * len(lengths) * (winograd.OUTPUT_COUNT if tiling.is_winograd else 1)
    )
    skip = sum(lengths) / len(lengths) - 1
    if tiling.taps_as_rows:
        skip = max(tiling.max_pass_taps, timing.MIN_PASS_CYCLES) - 1
        rows = min(max(outer_taps, len(lengths)), core.patch_pixels // (skip + 1))
        reduction_tile_count, mean_size = (
            ceil_div(reduction_tile_count, rows),
            mean_size._replace(rows=rows),
        )
    input_tile_count = prod(operand.taps) / prod(taps)
    pass_count = input_tile_count * reduction_tile_count * mean_size.column_tiles
    return EngineWorkload(
        array_cycles=pass_count * mean_size.compute_pass_cycles(skip, core),
        im2col_cycles=pass_count * (mean_size.rows * (mean_size.columns + skip) + 1),
        weight_rows=(1 if tiling.taps_as_rows else input_tile_count * outer_taps)
        * sum(lengths)
        * mean_size.column_tiles,
        command_count=3 * input_tile_count * reduction_tile_count,
    )


@lru_cache(maxsize=4096)
def _compute_input_tile_size(
    operand: OperandShape, pixels: Shape, core: CoreConfig, taps: Shape, depth: int
) -> tuple[int, float, int]:
    """The words, bus beats and chunks of one input tile."""
    shape = compute_input_tile_shape(operand.stencil, operand.grid, pixels, taps)
    chunk = len(get_loaded_words(range(depth), operand.pixel_words, core))
    words, beat = prod(shape) * chunk, core.activations.beat_words
    is_contiguous = chunk == operand.pixel_words
    for axis in reversed(range(len(shape))):
        is_strided = (
            operand.stencil[axis].get_input_range(range(shape[axis]), range(taps[axis])).step > 1
        )
        if not is_contiguous or (is_strided and shape[axis] > 1):
            break
        chunk, is_contiguous = chunk * shape[axis], shape[axis] == operand.grid[axis]
    is_unaligned = chunk % beat or operand.pixel_words % beat
    return words, words / beat + words // chunk * bool(is_unaligned), words // chunk
