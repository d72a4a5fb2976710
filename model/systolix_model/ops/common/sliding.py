"""Sliding-window kernels in numpy, which process a cache-sized chunk of output pixels at a time.

The golden model, the float reference and the quantizer all use them. Tensors are indexed
channels-first, `[batch, channels, *spatial]` (NCHW), but chunks and the memory layout of results
are channels-last (NHWC). A window is then a few contiguous runs, and a convolution one im2col
matrix product.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import mul
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...formats import Array
from ..window import Shape, Window

Chunk = tuple[slice, ...]
"""Indexes `[batch, *output spatial]`."""
PadValue = float | Array
"""One value, or one per channel."""

_CACHE_ELEMENTS = 1 << 19
_MIN_MATMUL_PIXELS = 512
"""A matrix product with fewer rows spends too long reading the weights."""
_MAX_CHUNK_ELEMENTS = 1 << 23
_LAYOUT_CACHE_SIZE = 512
MIN_VECTORIZED_CHANNELS = 8
"""With fewer channels, a numpy loop along them is too short to be fast."""


class _ChunkLayout(NamedTuple):
    """How to copy one chunk's input region into a padded buffer, and view that as windows."""

    chunk: Chunk
    source_slices: tuple[slice, ...]
    """The region of the input that the windows read."""
    buffer_shape: Shape
    """The shape of that region with its padding."""
    buffer_slices: tuple[slice, ...]
    """The position of that region in the buffer."""
    view_shape: Shape
    view_strides: Shape
    """In buffer elements, for each axis of `view_shape`."""


def to_channels_last(x: Array) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1)


def to_channels_first(x: Array) -> Array:
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


def to_channels_last_memory(x: Array) -> Array:
    """Return `x`, still indexed channels-first, but channels-last in memory like a layer's
    output.
    """
    return to_channels_first(np.ascontiguousarray(to_channels_last(x))) if x.ndim > 2 else x


def assemble_chunks(
    chunks: Iterable[tuple[Chunk, Array]], batch_size: int, shape: Shape, dtype: DTypeLike
) -> Array:
    """Join chunks into a tensor `[batch, *shape]`."""
    tensor = np.empty((batch_size, *shape[1:], shape[0]), dtype)
    for chunk, values in chunks:
        tensor[chunk] = values
    return to_channels_first(tensor)


def extract_windows(
    x: Array, window: Window, dtype: DTypeLike, *, pad_value: PadValue = 0, outputs: int = 0
) -> Iterator[tuple[Chunk, Array]]:
    """Yield each chunk with a view `[*pixels, *kernel, channels]`, padded with `pad_value`.

    `outputs` is the number of results per pixel, which counts toward the chunk size.
    """
    source = to_channels_last(x)
    for layout in _plan_chunks(source.shape, window, outputs):
        buffer = _make_padded_buffer(source[layout.source_slices], layout, dtype, pad_value)
        strides = [step * buffer.itemsize for step in layout.view_strides]
        yield layout.chunk, np.ndarray(layout.view_shape, dtype, buffer, strides=strides)


def copy_chunks(x: Array, dtype: DTypeLike) -> Iterator[tuple[Chunk, Array]]:
    """Yield each chunk with a copy of its values `[*pixels, channels]`."""
    source = to_channels_last(x)
    for chunk in _split_into_chunks(source.shape[:-1], _CACHE_ELEMENTS // x.shape[1]):
        yield chunk, source[chunk].astype(dtype)


def reduce_windows(
    x: Array, window: Window, combine: np.ufunc, dtype: DTypeLike, pad_value: float
) -> Iterator[tuple[Chunk, Array]]:
    """Reduce each window, channel by channel, to `[*pixels, channels]`."""
    for chunk, taps in extract_windows(x, window, dtype, pad_value=pad_value):
        if math.prod(window.kernel) > math.prod(taps.shape[1 : len(chunk)]):
            for _ in window.kernel:  # The outer axes first, along which whole rows combine.
                taps = combine.reduce(taps, axis=len(chunk))
            yield chunk, taps
            continue
        # With few taps, whole-chunk operations are several times faster than `reduce`.
        first, *other_taps = (taps[(..., *tap, slice(None))] for tap in np.ndindex(window.kernel))
        pooled = first.copy()
        for tap in other_taps:
            combine(pooled, tap, out=pooled)
        yield chunk, pooled


def _split_into_chunks(shape: Shape, pixels: int) -> Iterator[Chunk]:
    """Split `shape` into near-equal chunks of at most `pixels` positions, outer axes first."""
    axis_slices = []
    for size in reversed(shape):
        count = -(-size // max(pixels, 1))
        axis_slices.append(
            [slice(size * index // count, size * (index + 1) // count) for index in range(count)]
        )
        pixels //= max(size, 1)
    return itertools.product(*reversed(axis_slices))


@lru_cache(_LAYOUT_CACHE_SIZE)
def _plan_chunks(shape: Shape, window: Window, outputs: int) -> tuple[_ChunkLayout, ...]:
    """`shape` is the input's, channels-last with the batch axis."""
    samples, *spatial, channels = shape
    elements_per_pixel = math.prod(window.kernel) * channels + outputs
    max_pixels = max(
        _CACHE_ELEMENTS // elements_per_pixel,
        min(_MIN_MATMUL_PIXELS, _MAX_CHUNK_ELEMENTS // elements_per_pixel),
        1,
    )
    chunks = _split_into_chunks((samples, *window.get_output_shape(tuple(spatial))), max_pixels)
    return tuple(_make_chunk_layout(shape, window, chunk) for chunk in chunks)


def _make_chunk_layout(shape: Shape, window: Window, chunk: Chunk) -> _ChunkLayout:
    pixels = [axis.stop - axis.start for axis in chunk]
    sizes, source_slices, buffer_slices = [], [], []
    for axis, extent in enumerate(window.extent):
        start = chunk[axis + 1].start * window.stride[axis] - window.pad_before[axis]
        size = (pixels[axis + 1] - 1) * window.stride[axis] + extent
        low = max(start, 0)
        high = max(min(start + size, shape[axis + 1]), low)
        sizes.append(size)
        source_slices.append(slice(low, high))
        buffer_slices.append(slice(low - start, high - start))
    buffer_shape = (pixels[0], *sizes, shape[-1])
    sample_stride, *strides = (
        math.prod(buffer_shape[axis:]) for axis in range(1, len(buffer_shape))
    )
    return _ChunkLayout(
        chunk=chunk,
        source_slices=(chunk[0], *source_slices),
        buffer_shape=buffer_shape,
        buffer_slices=(slice(0, pixels[0]), *buffer_slices),
        view_shape=(*pixels, *window.kernel, shape[-1]),
        view_strides=(
            sample_stride,
            *map(mul, strides, window.stride, strict=True),
            *map(mul, strides, window.dilation, strict=True),
            1,
        ),
    )


def _make_padded_buffer(
    source_region: Array, layout: _ChunkLayout, dtype: DTypeLike, pad_value: PadValue
) -> Array:
    """Copy `source_region` into a new buffer of `dtype`, surrounded by `pad_value`."""
    buffer = np.empty(layout.buffer_shape, dtype)
    if buffer.shape != source_region.shape:
        pad_value = np.asarray(pad_value, dtype)
        for axis, interior in enumerate(layout.buffer_slices[1:], 1):
            axis_first = buffer.swapaxes(0, axis)
            axis_first[: interior.start] = axis_first[interior.stop :] = pad_value
    target = buffer[layout.buffer_slices]
    if (
        source_region.strides[-1] > source_region.itemsize
        and buffer.shape[-1] < MIN_VECTORIZED_CHANNELS
    ):
        for channel in range(buffer.shape[-1]):
            target[..., channel] = source_region[..., channel]
    else:
        target[...] = source_region
    return buffer
