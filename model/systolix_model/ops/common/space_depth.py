"""The base class of space-to-depth and depth-to-space, which exchange pixel blocks and channels."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from ...support.errors import SystolixError
from ..window import Shape
from .data_movement import UnaryDataMovementOp
from .stored import Stored

BlockOrder = Literal["dcr", "crd"]


@dataclass(frozen=True, kw_only=True, eq=False)
class SpaceDepthOp(UnaryDataMovementOp):
    """`factors` is the block's shape, and `order` the channel order on the depth side.

    Pixel `p` of a block (row-major) in channel `c` maps to channel `p * channels + c` for "dcr", as
    in ONNX and TensorFlow, or to `c * pixels + p` for "crd", as in PyTorch's pixel shuffle.
    """

    factors: Shape
    order: BlockOrder = "dcr"

    stored: ClassVar[Stored] = Stored(factors="factors", order="order")

    def __post_init__(self) -> None:
        if self.order not in ("dcr", "crd"):
            raise SystolixError(f"the order is dcr or crd, not {self.order!r}")

    @property
    def space_to_depth_axes(self) -> list[int]:
        """The permutation from `[batch, channels, blocks, pixels, blocks, pixels, ...]` to the
        depth side.
        """
        end = 2 + 2 * len(self.factors)
        depth = [*range(3, end, 2), 1] if self.order == "dcr" else [1, *range(3, end, 2)]
        return [0, *depth, *range(2, end, 2)]

    def get_split_shape(self, batch_size: int, channels: int, block_counts: Shape) -> Shape:
        pairs = zip(block_counts, self.factors, strict=True)
        return (batch_size, channels, *(size for pair in pairs for size in pair))
