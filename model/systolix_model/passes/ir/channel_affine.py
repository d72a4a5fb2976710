"""The layer to which an elementwise or padding node is first lowered.

A `ChannelAffine` pads, scales and shifts each channel, adds an optional residual and applies an
activation. The layer passes fuse most of them into a neighbour, and `lower_affines` converts the
rest to ordinary layers.
"""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...formats import FloatArray
from ...ops import IDENTITY, Conv
from ...ops.window import Shape, Window

MAX_DIAGONAL_SIZE = 2048
"""The longest vector whose affine is lowered to a diagonal `Dense`, with no reshape."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ChannelAffine(Conv):
    """A depthwise 1x1 convolution on a tensor of any rank, with constants in float64."""

    @classmethod
    def from_shape(
        cls, source: str, shape: Shape, factor: ArrayLike = 1, shift: ArrayLike = 0
    ) -> Self:
        channels, kernel = prod(shape[:1]), (1,) * len(shape[1:])
        return cls(
            name="",
            input=source,
            weights=np.full(channels, factor, float).reshape(channels, 1, *kernel),
            bias=np.full(channels, shift, float),
            window=Window.from_kernel(kernel),
            groups=channels,
        )

    @property
    def factors(self) -> FloatArray:
        return self.weights.ravel()

    @property
    def has_scale(self) -> bool:
        return bool((self.factors != 1).any())

    @property
    def has_shift(self) -> bool:
        return bool(self.bias.any())

    @property
    def has_padding(self) -> bool:
        return self.window.is_padded

    @property
    def is_linear(self) -> bool:
        """Whether it only pads, scales and shifts: it has no residual and no activation."""
        return self.residual is None and self.activation == IDENTITY

    @property
    def is_activation_only(self) -> bool:
        has_other_effect = (
            self.has_scale or self.has_shift or self.has_padding or self.residual is not None
        )
        return self.activation != IDENTITY and not has_other_effect
