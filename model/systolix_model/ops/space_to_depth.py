"""Space-to-depth (pixel unshuffle): each block of pixels becomes one pixel with more channels."""

from dataclasses import dataclass
from math import prod
from typing import ClassVar

from ..formats import Array
from ..support.errors import SystolixError
from .common.space_depth import SpaceDepthOp
from .common.stored import Stored
from .shapes import format_shape, get_spatial_shape
from .tensors import Shapes, Tensors
from .window import Shape


@dataclass(frozen=True, kw_only=True)
class SpaceToDepth(SpaceDepthOp):
    kind = "space to depth"
    stored: ClassVar[Stored] = Stored("space_to_depth")

    def infer_shape(self, shapes: Shapes) -> Shape:
        input_shape = shapes[self.input]
        pairs = list(
            zip(get_spatial_shape(input_shape, "factors", self.factors), self.factors, strict=True)
        )
        if any(size % factor for size, factor in pairs):
            raise SystolixError(
                f"blocks of {format_shape(self.factors)} do not divide "
                f"its input {format_shape(input_shape)}"
            )
        return (input_shape[0] * prod(self.factors), *(size // factor for size, factor in pairs))

    def run_float(self, shapes: Shapes, tensors: Tensors) -> Array:
        x, shape = tensors[self.input], shapes[self.name]
        split = x.reshape(self.get_split_shape(len(x), x.shape[1], shape[1:]))
        return split.transpose(self.space_to_depth_axes).reshape(len(x), *shape)
