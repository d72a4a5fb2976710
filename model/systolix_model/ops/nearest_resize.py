"""Nearest-neighbor upsampling by integer factors."""

from dataclasses import dataclass
from operator import mul
from typing import ClassVar

from ..formats import Array
from .common.data_movement import UnaryDataMovementOp
from .common.sliding import to_channels_first, to_channels_last
from .common.stored import Stored
from .shapes import get_spatial_shape
from .tensors import Shapes, Tensors
from .window import Shape


@dataclass(frozen=True, kw_only=True)
class NearestResize(UnaryDataMovementOp):
    """On each spatial axis, output pixel `i` is input pixel `i // factor`."""

    factors: Shape

    kind = "nearest resize"
    stored: ClassVar[Stored] = Stored("nearest_resize", factors="factors")

    def infer_shape(self, shapes: Shapes) -> Shape:
        input_shape = shapes[self.input]
        spatial = get_spatial_shape(input_shape, "factors", self.factors)
        return (input_shape[0], *map(mul, spatial, self.factors, strict=True))

    def run_float(self, shapes: Shapes, tensors: Tensors) -> Array:
        x = to_channels_last(tensors[self.input])
        for axis, factor in enumerate(self.factors, 1):
            x = x.repeat(factor, axis)
        return to_channels_first(x)
