"""The parameters that convert an image file to a model's input tensor."""

from dataclasses import dataclass
from typing import Literal

ChannelOrder = Literal["rgb", "bgr"]
Resize = Literal["crop", "stretch", "letterbox"]


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """An image becomes `(pixel / 255 - mean) / std`, with one value or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    channel_order: ChannelOrder = "rgb"
    resize: Resize | None = None
    """How to fit an image whose aspect ratio differs from the input's. `None` rejects it."""
    least_kept: float = 0.0
    """A crop must keep more than this fraction of the image. Zero if the user chose cropping."""
    background: tuple[int, ...] | None = None
    """RGB from 0 to 255, for transparent pixels and letterbox borders."""
