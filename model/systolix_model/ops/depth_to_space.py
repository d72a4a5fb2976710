"""Depth-to-space (pixel shuffle): each pixel becomes a block of pixels with fewer channels."""

from dataclasses import dataclass
from math import prod
from operator import mul
from typing import ClassVar

import numpy as np

from ..formats import Array
from ..support.errors import SystolixError
from .common.space_depth import SpaceDepthOp
from .common.stored import Stored
from .shapes import format_shape, get_spatial_shape
from .tensors import Shapes, Tensors
from .window import Shape


@dataclass(frozen=True, kw_only=True)
class DepthToSpace(SpaceDepthOp):
    kind = "depth to space"
    stored: ClassVar[Stored] = Stored("depth_to_space")

    def infer_shape(self, shapes: Shapes) -> Shape:
        input_shape = shapes[self.input]
        spatial = get_spatial_shape(input_shape, "factors", self.factors)
        if input_shape[0] % prod(self.factors):
            raise SystolixError(
                f"blocks of {format_shape(self.factors)} do not divide "
                f"its {input_shape[0]} channels"
            )
        return (input_shape[0] // prod(self.factors), *map(mul, spatial, self.factors, strict=True))

    def run_float(self, shapes: Shapes, tensors: Tensors) -> Array:
        x, shape = tensors[self.input], shapes[self.name]
        split = self.get_split_shape(len(x), shape[0], x.shape[2:])
        split_input = x.reshape([split[axis] for axis in self.space_to_depth_axes])
        return split_input.transpose(np.argsort(self.space_to_depth_axes).tolist()).reshape(
            len(x), *shape
        )
