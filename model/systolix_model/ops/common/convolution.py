"""The base class of convolution and transposed convolution: grouped kernels with a window."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...formats import IntArray
from ...support.errors import SystolixError
from ..shapes import format_shape
from ..window import Shape, Window
from .linear import Linear
from .stored import Stored


@dataclass(frozen=True, kw_only=True, eq=False)
class Convolution(Linear):
    window: Window
    groups: int = 1

    stored: ClassVar[Stored] = Stored(window="window", groups="groups")

    @abstractmethod
    def infer_spatial_shape(self, input_shape: Shape) -> Shape:
        """Return the output's spatial shape. Raises if the window is invalid for `input_shape`."""

    @property
    def window_and_groups(self) -> tuple[Window, int]:
        return self.window, self.groups

    def infer_product_shape(self, input_shape: Shape) -> Shape:
        kernels, group_channels, *kernel = self.weights.shape
        if tuple(kernel) != self.window.kernel:
            raise SystolixError(
                f"its weights are {format_shape(self.weights.shape)}, "
                f"but its window is {format_shape(self.window.kernel)}"
            )
        spatial = self.infer_spatial_shape(input_shape)
        if self.groups < 1 or kernels % self.groups or input_shape[0] % self.groups:
            raise SystolixError(
                f"{self.groups} groups do not divide its {input_shape[0]} channels "
                f"and {kernels} kernels"
            )
        if group_channels * self.groups != input_shape[0]:
            raise SystolixError(
                f"its weights {format_shape(self.weights.shape)} "
                f"take {group_channels * self.groups} channels, "
                f"but its input {format_shape(input_shape)} has {input_shape[0]}"
            )
        return (kernels, *spatial)

    def get_kernel_shape(self, input_shape: Shape) -> Shape:
        return tuple(self.weights.shape[1:])

    def get_weight_channels(self, input_shape: Shape) -> IntArray:
        kernels, group_channels, *kernel = self.weights.shape
        first_channels = np.arange(kernels) // (kernels // self.groups) * group_channels
        channels: IntArray = first_channels[:, None] + np.arange(group_channels)
        return channels.reshape(kernels, group_channels, *(1,) * len(kernel))
