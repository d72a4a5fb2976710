"""Convolution (grouped, strided, dilated), with fast paths for depthwise and one-channel layers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from ..formats import Array
from .common import sliding
from .common.convolution import Convolution
from .common.linear import Im2colLinear
from .common.sliding import Chunk, PadValue
from .common.stored import Stored
from .shapes import infer_window_output_shape
from .window import Shape

_MAX_MERGED_CHANNELS = 512
"""From this channel count, merging the pixel and channel axes no longer speeds up depthwise
layers.
"""
_MAX_MERGED_STRIDED_CHANNELS = 64
"""The same limit for strided layers, where merging needs a copy."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Conv(Convolution, Im2colLinear):
    """Cross-correlation with weights `[kernels, channels / groups, *kernel]`."""

    kind = "conv"
    stored: ClassVar[Stored] = Stored("conv")
    formula_suffix = "; the kernel is not flipped, and padding is zero"

    @property
    def pads_input(self) -> bool:
        return self.window.is_padded

    def infer_spatial_shape(self, input_shape: Shape) -> Shape:
        return infer_window_output_shape(self.window, input_shape)

    def extract_windows(
        self, x: Array, dtype: DTypeLike, pad_value: PadValue = 0
    ) -> Iterator[tuple[Chunk, Array]]:
        return sliding.extract_windows(
            x, self.window, dtype, pad_value=pad_value, outputs=len(self.weights)
        )

    def correlate_input(
        self, weight_matrices: Array, x: Array, pad_value: PadValue = 0
    ) -> Iterator[tuple[Chunk, Array]]:
        if (
            self.groups >= sliding.MIN_VECTORIZED_CHANNELS
            and self.weights.shape[1] == weight_matrices.shape[1] == 1
        ):
            weights = np.ascontiguousarray(weight_matrices[:, 0].T).reshape(*self.window.kernel, -1)
            windows = self.extract_windows(x, weight_matrices.dtype, pad_value)
            return ((chunk, _convolve_depthwise(taps, weights)) for chunk, taps in windows)
        if x.shape[1] == 1:
            windows = self.extract_windows(x, weight_matrices.dtype, pad_value)
            return (
                (chunk, _convolve_single_channel(taps, weight_matrices[0], len(chunk)))
                for chunk, taps in windows
            )
        return super().correlate_input(weight_matrices, x, pad_value)


def _convolve_single_channel(taps: Array, kernels: Array, pixel_axes: int) -> Array:
    """Build the im2col matrix tap by tap, since a window's rows are too short to copy quickly."""
    by_tap = np.moveaxis(taps, range(pixel_axes), range(-pixel_axes, 0))
    sums: Array = np.ascontiguousarray(by_tap).reshape(kernels.shape[1], -1).T @ kernels.T
    return sums.reshape(*taps.shape[:pixel_axes], -1)


def _convolve_depthwise(taps: Array, weights: Array) -> Array:
    """Use einsum: no window is shared between kernels, so a matrix product would be no faster."""
    rank, pixels = weights.ndim - 1, taps.shape[: -weights.ndim]
    channels, axes = weights.shape[-1], "ijk"[:rank]
    are_adjacent = taps.strides[rank] == channels * taps.itemsize
    if channels < (_MAX_MERGED_CHANNELS if are_adjacent else _MAX_MERGED_STRIDED_CHANNELS):
        # einsum's inner loop is over channels, so merge a row's pixels into that axis.
        order = (*range(rank), *range(rank + 1, 2 * rank + 1), rank, -1)
        taps = taps.transpose(order).reshape(*pixels[:-1], *weights.shape[:-1], -1)
        weights = weights[..., None, :].repeat(pixels[-1], -2).reshape(taps.shape[rank:])
    sums: Array = np.einsum(f"...{axes}c,{axes}c->...c", taps, weights)
    return sums.reshape(*pixels, channels)
