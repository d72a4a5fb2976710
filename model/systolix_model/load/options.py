"""The options that control how a model is loaded, and the parser of their numeric values."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from ..support.errors import SystolixError

Source = str | os.PathLike[str] | ArrayLike
"""A file, `FILE:KEY`, a directory or an array."""

Sizes = int | Sequence[int] | str
"""One integer for all axes or one per axis, also as command-line text such as `"2,1"`."""

DEFAULT_ACTIVATION = "default"
"""Selects the activation by layer type: ReLU for a convolution, and none for a dense layer."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelOptions:
    # These build one layer from a weights file, and are an error with any other model.
    key: str | None = None
    bias: Source | None = None
    """A file, a key of the weights file, a number or an array."""
    stride: Sizes | None = None
    pad: Sizes | None = None
    dilation: Sizes | None = None
    groups: int | None = None
    activation: str | None = DEFAULT_ACTIVATION
    """`None` means no activation."""
    layout: str | None = None

    input_shape: Sizes | None = None
    """The shape of one sample, for a model that does not fix it."""
    layers: str | None = None
    """Selects the layer `NAME`, or the range `FIRST..LAST`; either end may be omitted."""
    host: str | Sequence[str] | None = None
    """Nodes of an imported model, by name or as ranges, that must run on the host."""

    preprocess: str | None = None
    mean: float | Sequence[float] | str | None = None
    std: float | Sequence[float] | str | None = None
    channel_order: str | None = None
    resize: str | None = None
    background: int | Sequence[int] | str | None = None
    raw_pixels: bool | None = None
    """Uses the pixels as the quantized input, and folds the preprocessing into the first layer."""

    def get_layer_option_names(self) -> list[str]:
        """Return the names of the `LAYER_OPTIONS` that differ from their defaults."""
        defaults = ModelOptions()
        return [
            name for name in LAYER_OPTIONS if getattr(self, name) is not getattr(defaults, name)
        ]


LAYER_OPTIONS = ("key", "bias", "stride", "pad", "dilation", "groups", "activation", "layout")
IMAGE_OPTIONS = ("preprocess", "mean", "std", "channel_order", "resize", "background")


def parse_numbers[Number: (int, float)](
    description: str, value: float | Sequence[float] | str, number_type: Callable[[str], Number]
) -> tuple[Number, ...]:
    """Parse one number, a sequence, or text such as `2,1` or `3x224x224`."""
    if isinstance(value, str):
        parts: Sequence[object] = value.strip("()[] ").replace("x", ",").split(",")
    else:
        parts = list(value) if isinstance(value, Iterable) else [value]
    try:
        return tuple(number_type(str(part)) for part in parts)
    except ValueError:
        expected = "integers" if number_type is int else "numbers"
        raise SystolixError(
            f"{description} takes {expected} separated by commas, not {value!r}"
        ) from None
