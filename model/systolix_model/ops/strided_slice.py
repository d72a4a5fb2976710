"""A strided slice of the spatial axes: a crop, a subsampling, or both."""

from dataclasses import dataclass
from typing import ClassVar

from ..formats import Array
from ..support.errors import SystolixError
from .common.data_movement import UnaryDataMovementOp
from .common.stored import Stored
from .shapes import format_shape, get_spatial_shape
from .tensors import Shapes, Tensors
from .window import Shape


@dataclass(frozen=True, kw_only=True)
class StridedSlice(UnaryDataMovementOp):
    """Selects the indices `range(start, stop, step)` on each spatial axis."""

    starts: Shape
    stops: Shape
    steps: Shape

    kind = "slice"
    stored: ClassVar[Stored] = Stored(
        "strided_slice", starts="starts", stops="stops", steps="steps"
    )

    @property
    def ranges(self) -> tuple[range, ...]:
        return tuple(map(range, self.starts, self.stops, self.steps, strict=True))

    def infer_shape(self, shapes: Shapes) -> Shape:
        input_shape = shapes[self.input]
        get_spatial_shape(input_shape, "starts", self.starts, minimum=0)
        get_spatial_shape(input_shape, "stops", self.stops)
        spatial = get_spatial_shape(input_shape, "steps", self.steps)
        if any(stop > size for stop, size in zip(self.stops, spatial, strict=True)):
            raise SystolixError(
                f"it stops at {self.stops}, beyond its input {format_shape(input_shape)}"
            )
        return (input_shape[0], *map(len, self.ranges))

    def run_float(self, shapes: Shapes, tensors: Tensors) -> Array:
        slices = (
            slice(axis_range.start, axis_range.stop, axis_range.step) for axis_range in self.ranges
        )
        return tensors[self.input][(slice(None), slice(None), *slices)]
