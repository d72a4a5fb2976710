"""Sizes input tiles, and generates the loads that copy them to the activation buffer.

An input tile is the box of a tensor buffer in memory that one output tile reads. If it is too
large, the reduction is sliced by words (channels) and by kernel taps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from systolix_model.ops.window import Shape

from ...spec import isa
from ...spec.config import CoreConfig
from ..arithmetic import (
    ceil_div,
    compute_strides,
    dot_product,
    find_indices_within,
    round_up,
    split_range,
    to_slice,
)
from ..commands import Address, Load, StorageRegion
from ..lowered_ir import Stencil
from ..tensor_buffers import Box, TensorBuffer
from .tiling import Tiling

_LOAD_FIELD_LIMITS = {field.name: field.maximum for field in isa.LOAD.fields}


@dataclass(frozen=True)
class ResidentRegion:
    """The `words` of each pixel in `box` of a tensor, stored densely in an on-chip `region`."""

    box: Box
    words: range
    region: StorageRegion

    @cached_property
    def strides(self) -> Shape:
        return compute_strides((*map(len, self.box), len(self.words)))[:-1]


class ReductionSlice(NamedTuple):
    """The taps and words of an operand that one input tile serves."""

    taps: Box
    words: range


def get_loaded_words(words: range, pixel_words: int, core: CoreConfig) -> range:
    """The words to load: the whole pixel if `words` omit less than a beat, for longer chunks."""
    return range(pixel_words) if pixel_words - len(words) < core.activations.beat_words else words


@lru_cache(maxsize=4096)
def compute_input_tile_shape(
    stencil: Stencil, grid: Shape, tile_shape: Shape, taps: Shape
) -> Shape:
    """The most input indices that an output tile of `tile_shape` reads on each axis."""
    input_ranges = map(
        lambda window, size, tap_count: window.get_input_range(range(size), range(tap_count)),
        stencil,
        tile_shape,
        taps,
        strict=True,
    )
    return tuple(
        min(len(indices), ceil_div(size, indices.step))
        for indices, size in zip(input_ranges, grid, strict=True)
    )


def find_largest_slice(
    stencil: Stencil, grid: Shape, tiling: Tiling, word_count: int, unit: int
) -> tuple[Shape, int] | None:
    """The tap counts and word count of the largest reduction slice that fits an input tile.

    Words are split first, in multiples of `unit`, and then taps. With `taps_as_rows` the taps are
    split first, since they share no inputs and that keeps chunks long. Returns None if one tap of
    `unit` words does not fit.
    """
    taps = [window.tap_count for window in stencil]
    while True:
        capacity_words = tiling.input_tile_words // prod(
            compute_input_tile_shape(stencil, grid, tiling.pixels, tuple(taps))
        )
        if capacity_words >= word_count:
            return tuple(taps), word_count
        if capacity_words >= unit and not (tiling.taps_as_rows and prod(taps) > 1):
            slice_count = ceil_div(word_count, capacity_words // unit * unit)
            return tuple(taps), round_up(ceil_div(word_count, slice_count), unit)
        if prod(taps) == 1:
            return None
        axis = next(axis for axis, count in enumerate(taps) if count > 1)
        taps[axis] = ceil_div(taps[axis], 2)


def iter_reduction_slices(
    stencil: Stencil, taps: Shape, words: range, word_count: int
) -> Iterator[ReductionSlice]:
    """Yield the slices of at most `taps` and `word_count` that cover the reduction."""
    boxes = [
        split_range(range(window.tap_count), tap_count)
        for window, tap_count in zip(stencil, taps, strict=True)
    ]
    return (
        ReductionSlice(box, part)
        for part in split_range(words, word_count)
        for box in product(*boxes)
    )


@lru_cache(maxsize=4096)
def compute_input_tile_box(stencil: Stencil, grid: Shape, pixels: Box, taps: Box) -> Box:
    """The input indices that `pixels` read with `taps`, excluding padding."""
    input_ranges = map(
        lambda window, *ranges: window.get_input_range(*ranges), stencil, pixels, taps, strict=True
    )
    return tuple(
        indices[to_slice(find_indices_within(indices, range(size)))]
        for indices, size in zip(input_ranges, grid, strict=True)
    )


class _CopyAxis(NamedTuple):
    """One axis of a strided copy. `step` is in bytes."""

    length: int
    step: int


def generate_input_loads(
    buffer: TensorBuffer, input_tile: ResidentRegion, word_bytes: int
) -> Iterator[Load]:
    strides = [stride * buffer.pixel_bytes for stride in compute_strides(buffer.grid)]
    start = (
        dot_product((indices.start for indices in input_tile.box), strides)
        + input_tile.words.start * word_bytes
    )
    axes = [
        _CopyAxis(len(indices), indices.step * stride)
        for indices, stride in zip(input_tile.box, strides, strict=True)
    ]
    target = input_tile.region.start
    for offset, size, columns, rows in _split_copy(start, len(input_tile.words) * word_bytes, axes):
        yield Load(
            destination=isa.Destination.ACTIVATIONS,
            target=target,
            size=size,
            columns=columns.length,
            chunks=columns.length * rows.length,
            column_stride=columns.step,
            row_stride=rows.step,
            address=Address(buffer, offset),
        )
        target += size * columns.length * rows.length // word_bytes


def _split_copy(
    start: int, size: int, axes: Sequence[_CopyAxis]
) -> Iterator[tuple[int, int, _CopyAxis, _CopyAxis]]:
    """Yield the offset, chunk size, columns and rows of each load of a strided copy.

    Contiguous axes are merged. A load iterates over the innermost two, and the rest are unrolled.
    """
    merged = [_CopyAxis(size, 1)]
    for axis in reversed([axis for axis in axes if axis.length > 1]):
        if axis.step == prod(merged[0]):
            merged[0] = _CopyAxis(axis.length * merged[0].length, merged[0].step)
        else:
            merged.insert(0, axis)
    *outer, (size, _) = merged
    unit_axis, limits = _CopyAxis(1, 0), _LOAD_FIELD_LIMITS
    if not outer:
        for chunks in split_range(range(size // limits["size"]), limits["chunks"]):
            rows = _CopyAxis(len(chunks), limits["size"])
            yield start + chunks.start * limits["size"], limits["size"], unit_axis, rows
        if remainder := size % limits["size"]:
            yield start + size - remainder, remainder, unit_axis, unit_axis
        return

    rows, columns = outer[0], outer[-1] if len(outer) > 1 else unit_axis
    fits = columns.length <= limits["columns"] and columns.step <= limits["column_stride"]
    if len(outer) <= 2 and fits and size <= limits["size"] and rows.step <= limits["row_stride"]:
        for part in split_range(range(rows.length), limits["chunks"] // columns.length):
            yield start + part.start * rows.step, size, columns, _CopyAxis(len(part), rows.step)
    else:
        for row in range(rows.length):
            yield from _split_copy(start + row * rows.step, size, outer[1:])
