"""The base class of pooling layers, which reduce a window of each channel to one value."""

from dataclasses import dataclass
from typing import ClassVar

from ...support.errors import SystolixError
from ..layer import CoreLayer
from ..shapes import infer_window_output_shape
from ..window import Shape, Window
from .stored import Stored


@dataclass(frozen=True, kw_only=True, eq=False)
class Pool(CoreLayer):
    window: Window

    stored: ClassVar[Stored] = Stored(window="window")
    preserves_sign = True
    has_scale_equivariant_sums = True

    @property
    def window_and_groups(self) -> tuple[Window, int]:
        return self.window, 1

    def infer_pooled_shape(self, input_shape: Shape, *, count_pad: bool) -> Shape:
        spatial = infer_window_output_shape(self.window, input_shape)
        if not all(
            counts.all()
            for counts in self.window.count_valid_taps(input_shape[1:], count_pad=count_pad)
        ):
            raise SystolixError("one of its windows lies wholly in the padding")
        return (input_shape[0], *spatial)
