"""The fully connected layer."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from ..formats import Array, IntArray
from ..support.errors import SystolixError
from .common import sliding
from .common.linear import Im2colLinear
from .common.sliding import Chunk, PadValue
from .common.stored import Stored
from .shapes import format_shape
from .window import Shape, Window


@dataclass(frozen=True, kw_only=True, eq=False)
class Dense(Im2colLinear):
    """Weights `[outputs, features]` on an input of any shape, flattened channels first."""

    kind = "dense"
    stored: ClassVar[Stored] = Stored("dense")

    def infer_product_shape(self, input_shape: Shape) -> Shape:
        if self.weights.shape[1:] != (prod(input_shape),):
            raise SystolixError(
                f"its weights are {format_shape(self.weights.shape)}, but its input "
                f"{format_shape(input_shape)} has {prod(input_shape)} features"
            )
        return (len(self.weights),)

    def get_kernel_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_weight_channels(self, input_shape: Shape) -> IntArray:
        return np.arange(prod(input_shape)) // prod(input_shape[1:])

    def extract_windows(
        self, x: Array, dtype: DTypeLike, pad_value: PadValue = 0
    ) -> Iterator[tuple[Chunk, Array]]:
        features = x.reshape(len(x), self.weights.shape[1])
        return sliding.extract_windows(
            features, Window.from_kernel(()), dtype, outputs=len(self.weights)
        )
