"""Searches the candidate tilings of one accumulate op for the lowest analytic cost."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from math import inf, prod

from ...spec import winograd
from ...spec.config import CoreConfig
from ..arithmetic import ceil_div, iter_even_sizes
from .buffer_budget import get_max_column_tiles
from .cost import AnalyticCost, MachineModel, compute_tiling_cost
from .op_shapes import OpShape
from .polyphase import group_depthwise_taps
from .tiling import Tiling

_MAX_WIDTH_CANDIDATES = 4
_MAX_HEIGHT_CANDIDATES = 3
_INPUT_SIZE_CANDIDATES = 4
_INPUT_TILES_PER_RING = 3
"""With capacity for three, one can load while another is read, wherever the ring buffer wraps."""


@lru_cache(maxsize=4096)
def choose_tiling(
    op_shape: OpShape, machine: MachineModel, capacity_words: int
) -> tuple[Tiling, AnalyticCost]:
    """The best tiling and its cost, with a ring buffer of `capacity_words` for input tiles."""

    def select_best(tilings: Iterable[Tiling]) -> tuple[Tiling, AnalyticCost]:
        best, best_score = None, inf
        for tiling in tilings:
            result = compute_tiling_cost(op_shape, tiling, machine, capacity_words, best_score)
            if result and (score := result[1].compute_score(machine)) < best_score:
                best, best_score = result, score
        assert best, "one pixel of one tile always fits"
        return best

    tiling, _ = select_best(_iter_candidates(op_shape, machine.core, capacity_words))
    # Nothing overlaps the load of a layer's first input tile, so smaller ones may be faster.
    sizes = (tiling.input_tile_words >> halvings for halvings in range(_INPUT_SIZE_CANDIDATES))
    return select_best(
        tiling._replace(input_tile_words=words, kernels_outermost=False) for words in sizes
    )


def _iter_candidates(op_shape: OpShape, core: CoreConfig, capacity_words: int) -> Iterator[Tiling]:
    is_all_depthwise = all(operand.is_depthwise for operand in op_shape.operands)
    width = core.depthwise_channels if is_all_depthwise else core.columns
    row_axes = _list_row_axes(op_shape)
    minimal = Tiling(
        pixels=(1,) * len(op_shape.extent),
        kernel_count=width,
        row_axis=row_axes[0],
        column_axis=op_shape.column_axis,
        tile_width=width,
        input_tile_words=capacity_words // _INPUT_TILES_PER_RING,
        is_all_depthwise=is_all_depthwise,
    )
    yield minimal
    max_pass_taps = _get_max_pass_taps(op_shape, core) if is_all_depthwise else 1
    for row_axis in row_axes:
        direct = minimal._replace(row_axis=row_axis)
        for tap_count in {1, max_pass_taps}:
            yield from _iter_tile_sizes(op_shape, direct._replace(max_pass_taps=tap_count), core)
        if not is_all_depthwise and _can_use_winograd(op_shape, row_axis):
            yield from _iter_tile_sizes(op_shape, direct._replace(is_winograd=True), core)
    if is_all_depthwise and op_shape.allows_taps_as_rows:
        for tile_count in _list_column_tile_counts(op_shape, minimal, core):
            yield minimal._replace(
                kernel_count=tile_count * width, max_pass_taps=max_pass_taps, taps_as_rows=True
            )


def _iter_tile_sizes(op_shape: OpShape, template: Tiling, core: CoreConfig) -> Iterator[Tiling]:
    """Yield `template` with each candidate output tile size that fits the core's buffers."""
    side = winograd.OUTPUT_SIZE if template.is_winograd else 1
    height, length = (
        ceil_div(op_shape.extent[axis], side) for axis in (template.row_axis, template.column_axis)
    )
    max_positions = core.patch_pixels // side**2
    # Winograd output tiles alternate between the two halves of every bank.
    depth = core.accumulator_depth // side
    for tile_count in _list_column_tile_counts(op_shape, template, core):
        max_columns = min(max_positions - template.max_pass_taps + 1, depth // tile_count)
        for columns in islice(iter_even_sizes(length, max_columns), _MAX_WIDTH_CANDIDATES):
            max_rows = min(
                max_positions // (columns + template.max_pass_taps - 1),
                depth // tile_count // columns,
            )
            for rows in islice(iter_even_sizes(height, max_rows), _MAX_HEIGHT_CANDIDATES):
                pixels = list(template.pixels)
                pixels[template.row_axis], pixels[template.column_axis] = (
                    rows * side,
                    columns * side,
                )
                yield template._replace(
                    pixels=tuple(pixels), kernel_count=tile_count * template.tile_width
                )


def _list_column_tile_counts(op_shape: OpShape, template: Tiling, core: CoreConfig) -> list[int]:
    """The candidate numbers of column tiles in an output tile."""
    max_count = get_max_column_tiles(core, is_winograd=template.is_winograd)
    total_count = ceil_div(op_shape.kernel_count, template.tile_width)
    counts, tiles_per_group = (
        set(iter_even_sizes(total_count, max_count)),
        op_shape.operands[0].tiles_per_group,
    )
    if 1 < tiles_per_group < total_count:
        # An output tile should not straddle two groups of a grouped convolution.
        counts |= set(iter_even_sizes(tiles_per_group, max_count))
        counts = {
            count
            for count in counts
            if tiles_per_group % count == 0 or count % tiles_per_group == 0
        }
    return sorted(counts)


def _list_row_axes(op_shape: OpShape) -> list[int]:
    """The candidate row axes: the nearest with several pixels, and the longest.

    The longest, such as the batch, suits small feature maps.
    """
    outer = range(op_shape.column_axis - 1, -1, -1)
    if not outer:
        return [1]
    nearest = next((axis for axis in outer if op_shape.extent[axis] > 1), outer[0])
    return list(dict.fromkeys((nearest, max(outer, key=op_shape.extent.__getitem__))))


def _get_max_pass_taps(op_shape: OpShape, core: CoreConfig) -> int:
    max_taps = 1 if op_shape.is_maximum else min(core.array.taps, core.patch_pixels)
    windows = (operand.stencil[op_shape.column_axis] for operand in op_shape.operands)
    return max(
        len(tap_group.taps)
        for window in windows
        for tap_group in group_depthwise_taps(window, range(window.tap_count), max_taps)
    )


def _can_use_winograd(op_shape: OpShape, row_axis: int) -> bool:
    planes = [
        [operand.stencil[axis] for axis in (row_axis, op_shape.column_axis)]
        for operand in op_shape.operands
    ]
    is_dilated = any(
        window.tap_count > 1 and window.dilation > 1 for plane in planes for window in plane
    )
    has_window = any(prod(window.tap_count for window in plane) > 1 for plane in planes)
    return (
        op_shape.allows_winograd
        and has_window
        and not is_dilated
        and row_axis < op_shape.column_axis
    )
