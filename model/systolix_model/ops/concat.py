"""Concatenation along the channel axis."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..formats import Array
from ..support.errors import SystolixError
from .common.data_movement import DataMovementOp
from .common.stored import Stored
from .layer import VariadicLayer
from .shapes import format_shape
from .tensors import Shapes, Tensors
from .window import Shape


@dataclass(frozen=True, kw_only=True)
class Concat(DataMovementOp, VariadicLayer):
    kind = "concat"
    stored: ClassVar[Stored] = Stored("concat", inputs="inputs")

    def infer_shape(self, shapes: Shapes) -> Shape:
        input_shapes = [shapes[name] for name in self.inputs]
        if not all(input_shapes) or len({shape[1:] for shape in input_shapes}) != 1:
            shapes_text = " and ".join(dict.fromkeys(map(format_shape, input_shapes))) or "nothing"
            raise SystolixError(f"it joins tensors that differ only in channels, not {shapes_text}")
        return (sum(shape[0] for shape in input_shapes), *input_shapes[0][1:])

    def run_float(self, shapes: Shapes, tensors: Tensors) -> Array:
        return np.concatenate([tensors[name] for name in self.inputs], axis=1)
