"""Size limits of tensors, and the shape checks that several operators share."""

import math

import numpy as np

from ..formats import FloatArray
from ..support.errors import SystolixError
from .window import Shape, Window

MAX_TENSOR_ELEMENTS = 1 << 28
"""The limit for one sample of a tensor, padding included."""
MAX_WEIGHTS = 1 << 28
"""The limit for one layer."""
MAX_SPATIAL_AXES = 3


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def check_shape(description: str, shape: Shape) -> None:
    if min(shape, default=1) < 1:
        raise SystolixError(f"{description} is empty: its shape is {format_shape(shape)}")
    if math.prod(map(int, shape)) > MAX_TENSOR_ELEMENTS:
        raise SystolixError(
            f"{description} is {format_shape(shape)}, "
            f"past the limit of {MAX_TENSOR_ELEMENTS:,} values per sample"
        )


def check_finite(description: str, values: FloatArray) -> None:
    if not np.isfinite(values).all():
        raise SystolixError(f"{description} holds NaN or infinity")


def get_spatial_shape(
    input_shape: Shape, description: str, per_axis_values: Shape, minimum: int = 1
) -> Shape:
    """Return `input_shape[1:]`, after checking `per_axis_values` against it.

    There must be one value of at least `minimum` per spatial axis. `description` names them in
    errors.
    """
    if not 0 < len(per_axis_values) == len(input_shape) - 1 <= MAX_SPATIAL_AXES:
        raise SystolixError(
            f"its {description} {per_axis_values} must have a number for each of "
            f"1 to {MAX_SPATIAL_AXES} spatial axes, but its input is {format_shape(input_shape)}"
        )
    if min(per_axis_values) < minimum:
        raise SystolixError(
            f"its {description} must be at least {minimum}, not {min(per_axis_values)}"
        )
    return input_shape[1:]


def infer_window_output_shape(window: Window, input_shape: Shape) -> Shape:
    """Return the spatial output shape of `window` on `input_shape`, `[channels, *spatial]`."""
    window.check_fields()
    rank = len(window.kernel)
    if rank > MAX_SPATIAL_AXES:
        raise SystolixError(f"a kernel has at most {MAX_SPATIAL_AXES} spatial axes, not {rank}")
    if len(input_shape) != rank + 1:
        raise SystolixError(
            f"a {rank}-D kernel needs channels and {rank} spatial axes, "
            f"but its input is {format_shape(input_shape)}"
        )
    padded = window.get_padded_shape(input_shape[1:])
    check_shape("its padded input", (input_shape[0], *padded))
    spatial = window.get_output_shape(input_shape[1:])
    if min(spatial, default=1) < 1:
        raise SystolixError(
            f"its kernel spans {format_shape(window.extent)}, "
            f"more than its padded input of {format_shape(padded)}"
        )
    return spatial
