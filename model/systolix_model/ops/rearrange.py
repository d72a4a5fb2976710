"""A layout change: a transpose followed by a reshape."""

from dataclasses import dataclass
from math import prod
from typing import ClassVar

from ..formats import Array
from ..support.errors import SystolixError
from .common.data_movement import UnaryDataMovementOp
from .common.stored import Stored
from .shapes import format_shape
from .tensors import Shapes, Tensors
from .window import Shape


@dataclass(frozen=True, kw_only=True)
class Rearrange(UnaryDataMovementOp):
    """Transpose a sample by `axes`, then reshape it. Every value keeps its format."""

    axes: Shape
    shape: Shape

    kind = "rearrange"
    stored: ClassVar[Stored] = Stored("rearrange", axes="axes", shape="shape")

    @property
    def operation(self) -> str:
        """A description of the computation, for whoever implements it on the host."""
        return f"transpose by {list(self.axes)}, then reshape to {list(self.shape)}"

    def infer_shape(self, shapes: Shapes) -> Shape:
        input_shape = shapes[self.input]
        if sorted(self.axes) != list(range(len(input_shape))):
            raise SystolixError(
                f"{self.axes} is not a permutation of the axes of {format_shape(input_shape)}"
            )
        if prod(self.shape) != prod(input_shape):
            raise SystolixError(
                f"cannot reshape {format_shape(input_shape)} to {format_shape(self.shape)}"
            )
        return self.shape

    def run_float(self, shapes: Shapes, tensors: Tensors) -> Array:
        x = tensors[self.input]
        return x.transpose(0, *(axis + 1 for axis in self.axes)).reshape(len(x), *self.shape)
