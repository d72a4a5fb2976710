"""Transposed convolution, which scatters each input pixel over a window of the output."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import ClassVar

import numpy as np

from ..formats import Array
from ..support.errors import SystolixError
from .common import sliding
from .common.convolution import Convolution
from .common.sliding import Chunk
from .common.stored import Stored
from .shapes import check_shape, get_spatial_shape
from .tensors import Shapes
from .window import Shape


@dataclass(frozen=True, kw_only=True, eq=False)
class ConvTranspose(Convolution):
    """Tap `i` of input pixel `y` adds to output pixel `y * stride + i * dilation - pad_before`.

    The weights are `[kernels, channels / groups, *kernel]`, as a convolution's; ONNX and PyTorch
    swap the first two axes. The window's padding is cropped from the output, and `output_padding`
    then extends the end of each axis.
    """

    output_padding: Shape

    kind = "conv transpose"
    stored: ClassVar[Stored] = Stored("conv_transpose", output_padding="output_padding")
    formula_suffix = "; tap i of input y adds to output y * stride + i * dilation - pad_before"

    @property
    def pads_input(self) -> bool:
        return True

    def infer_spatial_shape(self, input_shape: Shape) -> Shape:
        self.window.check_fields()
        if self.window.ceil_mode:
            raise SystolixError("a transposed convolution has no ceil_mode")
        get_spatial_shape(input_shape, "kernel", self.window.kernel)
        spatial = get_spatial_shape(input_shape, "output padding", self.output_padding, 0)
        uncropped = self._compute_uncropped_shape(spatial)
        check_shape("its output with its padding", (len(self.weights), *uncropped))
        axes = zip(uncropped, self.window.pad_before, self.window.pad_after, strict=True)
        return tuple(size - before - after for size, before, after in axes)

    def count_macs(self, shapes: Shapes) -> int:
        return self.weights.size * prod(shapes[self.input][1:])

    def correlate_input(self, weight_matrices: Array, x: Array) -> Iterator[tuple[Chunk, Array]]:
        """Compute one tap at a time, which avoids multiplying by the zeros that a stride
        inserts.
        """
        window, spatial, (groups, kernels, _) = self.window, x.shape[2:], weight_matrices.shape
        taps = weight_matrices.reshape(groups, kernels, *window.kernel, -1)
        uncropped = self._compute_uncropped_shape(spatial)
        crop = tuple(
            map(slice, window.pad_before, np.subtract(uncropped, window.pad_after), strict=True)
        )
        for sample, pixels in enumerate(sliding.to_channels_last(x)):
            by_group = pixels.reshape(-1, groups, taps.shape[-1]).swapaxes(0, 1)
            by_group = np.ascontiguousarray(by_group, weight_matrices.dtype)
            sums = np.zeros((*uncropped, groups * kernels), weight_matrices.dtype)
            for tap in np.ndindex(window.kernel):
                products = by_group @ taps[(slice(None), slice(None), *tap)].swapaxes(1, 2)
                starts = np.multiply(tap, window.dilation)
                stops = starts + np.multiply(spatial, window.stride)
                output_slices = tuple(map(slice, starts, stops, window.stride, strict=True))
                sums[output_slices] += products.swapaxes(0, 1).reshape(*spatial, -1)
            output = sums[crop][None]
            yield (
                (slice(sample, sample + 1), *(slice(0, size) for size in output.shape[1:-1])),
                output,
            )

    def _compute_uncropped_shape(self, spatial: Shape) -> Shape:
        axes = zip(
            spatial, self.window.stride, self.window.extent, self.output_padding, strict=True
        )
        return tuple(
            (size - 1) * stride + extent + padding for size, stride, extent, padding in axes
        )
