"""The tiling of an accumulate op: the size of its output tiles, and how the array computes them.

An output tile is the pixels and channels that are accumulated together.
"""

from typing import NamedTuple

from systolix_model.ops.window import Shape

from ...spec import winograd
from ...spec.config import CoreConfig
from ..arithmetic import ceil_div
from ..lowered_ir import ConvOperand
from ..tensor_buffers import Box
from .op_shapes import OperandShape


class Tiling(NamedTuple):
    """An output tile is `pixels` on each axis by `kernel_count` channels.

    Only `row_axis` and `column_axis` have more than one pixel.
    """

    pixels: Shape
    kernel_count: int
    row_axis: int
    column_axis: int
    tile_width: int
    """The channels in a column tile, which one pass computes."""
    input_tile_words: int
    """The maximum size of an input tile."""
    is_all_depthwise: bool = False
    """Every operand is depthwise, so a column tile has only a depthwise pass's channels."""
    is_winograd: bool = False
    max_pass_taps: int = 1
    """The most taps in a depthwise pass."""
    taps_as_rows: bool = False
    """An output tile is one pixel, and the rows of each im2col scan are further taps of it."""
    kernels_outermost: bool = False
    """The loop order: channels outside pixels, instead of inside."""

    @property
    def position_shape(self) -> Shape:
        """The pixels of one position on each axis: 2x2 with Winograd, and otherwise one."""
        plane = (self.row_axis, self.column_axis) if self.is_winograd else ()
        return tuple(
            winograd.OUTPUT_SIZE if axis in plane else 1 for axis in range(len(self.pixels))
        )

    def to_text(self) -> str:
        """The output tile's shape, the input tile's words, and each option that is set."""
        options = [
            name if value is True else f"{name}={value}"
            for name, default in self._field_defaults.items()
            if (value := getattr(self, name)) != default
        ]
        shape = [*self.pixels, self.kernel_count]
        return " ".join([f"output_tile={shape} input_words={self.input_tile_words}", *options])

    def count_positions(self, pixels: Box) -> tuple[int, int]:
        """The rows and columns of positions in the output tile `pixels`."""
        side = winograd.OUTPUT_SIZE if self.is_winograd else 1
        rows, columns = pixels[self.row_axis], pixels[self.column_axis]
        return ceil_div(len(rows), side), ceil_div(len(columns), side)

    def is_depthwise(self, operand: ConvOperand | OperandShape, core: CoreConfig) -> bool:
        """Whether `operand` uses depthwise passes. Beside dense operands, it may need dense
        ones.
        """
        return operand.is_depthwise and self.tile_width == core.depthwise_channels
