"""Channel selection by index, which covers channel split, slice, gather and shuffle."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..formats import Array
from ..support.errors import SystolixError
from .common.data_movement import UnaryDataMovementOp
from .common.sliding import to_channels_first, to_channels_last
from .common.stored import Stored
from .shapes import format_shape
from .tensors import Shapes, Tensors
from .window import Shape


@dataclass(frozen=True, kw_only=True)
class Select(UnaryDataMovementOp):
    """Output channel `n` is the input's `channels[n]`. A channel may be taken more than once."""

    channels: tuple[int, ...]

    kind = "select"
    stored: ClassVar[Stored] = Stored("select", channels="channels")

    def infer_shape(self, shapes: Shapes) -> Shape:
        input_shape = shapes[self.input]
        for channel in self.channels:
            if not input_shape or not 0 <= channel < input_shape[0]:
                raise SystolixError(
                    f"its input {format_shape(input_shape)} has no channel {channel}"
                )
        return (len(self.channels), *input_shape[1:])

    def run_float(self, shapes: Shapes, tensors: Tensors) -> Array:
        return to_channels_first(
            np.take(to_channels_last(tensors[self.input]), self.channels, axis=-1)
        )
