"""The base classes of float layers with weights: convolutions and dense layers.

Each output channel is the sum of one kernel's products, a bias and an optional residual.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from ...compute.layer_cache import cache_per_layer
from ...formats import Array, FloatArray, IntArray
from ...support.errors import SystolixError
from ..layer import CoreLayer, QuantizationContext
from ..shapes import MAX_WEIGHTS, format_shape
from ..tensors import Shapes
from ..window import Shape
from . import sliding
from .sliding import Chunk, PadValue
from .stored import Stored

if TYPE_CHECKING:
    from .fixed_linear import FixedLinear


@dataclass(frozen=True, kw_only=True, eq=False)
class Linear(CoreLayer):
    """`weights` has a kernel for each output channel along its first axis.

    The tensor `residual`, of the output's shape, is added before the activation.
    """

    weights: FloatArray
    bias: FloatArray
    residual: str | None = None

    stored: ClassVar[Stored] = Stored(weights="weights", bias="bias", residual="residual")
    formula_suffix: ClassVar[str] = ""
    """Conventions appended to the formula in test vector files."""

    @abstractmethod
    def infer_product_shape(self, input_shape: Shape) -> Shape:
        """Return the output shape. Raises if the weights do not match `input_shape`."""

    @abstractmethod
    def correlate_input(self, weight_matrices: Array, x: Array) -> Iterator[tuple[Chunk, Array]]:
        """Yield each chunk's sums of products `[*pixels, kernels]`, in the dtype of
        `weight_matrices`.
        """

    @abstractmethod
    def get_kernel_shape(self, input_shape: Shape) -> Shape:
        """Return one kernel's shape as `[channels, *spatial]`, for an input of `input_shape`."""

    @abstractmethod
    def get_weight_channels(self, input_shape: Shape) -> IntArray:
        """Return the input channel that each weight multiplies, in a shape that broadcasts to
        `weights`.
        """

    @property
    def input_names(self) -> tuple[str, ...]:
        return (self.input,) if self.residual is None else (self.input, self.residual)

    def rename_tensors(self, rename: Callable[[str], str]) -> Self:
        residual = None if self.residual is None else rename(self.residual)
        return replace(super().rename_tensors(rename), residual=residual)

    def infer_shape(self, shapes: Shapes) -> Shape:
        if self.weights.ndim < 2 or not 0 < self.weights.size <= MAX_WEIGHTS:
            raise SystolixError(
                f"its weights are {format_shape(self.weights.shape)}, but need at least two axes "
                f"and 1 to {MAX_WEIGHTS:,} values"
            )
        shape = self.infer_product_shape(shapes[self.input])
        if self.bias.shape != shape[:1]:
            raise SystolixError(
                f"its bias is {format_shape(self.bias.shape)}, "
                f"but it has {shape[0]} output channels"
            )
        for subject, values in (("weights hold", self.weights), ("bias holds", self.bias)):
            if not np.isfinite([values.min(), values.max()]).all():
                raise SystolixError(f"its {subject} NaN or infinity")
        if self.residual is not None and shapes[self.residual] != shape:
            raise SystolixError(
                f"its residual {self.residual!r} is {format_shape(shapes[self.residual])}, "
                f"but its output is {format_shape(shape)}"
            )
        return shape

    def count_macs(self, shapes: Shapes) -> int:
        return self.weights.size * prod(shapes[self.name][1:])

    def compute_float_sums(
        self, tensors: Mapping[str, FloatArray]
    ) -> Iterator[tuple[Chunk, FloatArray]]:
        x = tensors[self.input]
        bias = self.bias.astype(x.dtype)
        for chunk, sums in self.correlate_input(_get_float_weight_matrices(self, x.dtype), x):
            sums += bias
            if self.residual is not None:
                sums += sliding.to_channels_last(tensors[self.residual])[chunk]
            yield chunk, sums

    def to_fixed(self, context: QuantizationContext) -> FixedLinear:
        return context.quantize_linear(self)

    def to_weight_matrices(self, weights: Array, dtype: DTypeLike) -> Array:
        """Reshape `weights` to `[groups, kernels, reduction]`, with the reduction channels-last."""
        _, groups = self.window_and_groups
        weight_matrices = np.ascontiguousarray(sliding.to_channels_last(weights), dtype)
        return weight_matrices.reshape(groups, len(weights) // groups, -1)

    def from_weight_matrices(self, weight_matrices: Array) -> Array:
        """The inverse of `to_weight_matrices`."""
        shape = sliding.to_channels_last(self.weights).shape
        return np.ascontiguousarray(sliding.to_channels_first(weight_matrices.reshape(shape)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Im2colLinear(Linear):
    """A layer computed by im2col: each output pixel is the kernels times one input window."""

    @abstractmethod
    def extract_windows(
        self, x: Array, dtype: DTypeLike, pad_value: PadValue = 0
    ) -> Iterator[tuple[Chunk, Array]]:
        """Yield each chunk with its input windows, as `sliding.extract_windows` does."""

    def to_im2col_matrices(self, taps: Array) -> Array:
        """Reshape windows to `[groups, pixels, reduction]`, in the order of
        `to_weight_matrices`.
        """
        _, groups = self.window_and_groups
        by_group = taps.reshape(*taps.shape[:-1], groups, -1)
        ordered = by_group.transpose(-2, *range(taps.ndim - 1), -1)
        return np.ascontiguousarray(ordered).reshape(groups, -1, self.weights[0].size)

    def correlate_input(
        self, weight_matrices: Array, x: Array, pad_value: PadValue = 0
    ) -> Iterator[tuple[Chunk, Array]]:
        for chunk, taps in self.extract_windows(x, weight_matrices.dtype, pad_value):
            # As a temporary, the im2col matrix is freed at once, so the next reuses cached memory.
            sums = np.matmul(
                self.to_im2col_matrices(taps), weight_matrices.swapaxes(1, 2)
            ).swapaxes(0, 1)
            yield chunk, sums.reshape(*(axis.stop - axis.start for axis in chunk), -1)


@cache_per_layer
def _get_float_weight_matrices(layer: Linear, dtype: np.dtype[np.floating]) -> FloatArray:
    return layer.to_weight_matrices(layer.weights, dtype)
