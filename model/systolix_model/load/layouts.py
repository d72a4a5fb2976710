"""Converts weights from PyTorch's (OIHW) or Keras' (HWIO) axis order to PyTorch's.

A candidate is the weights as one layout would interpret them. The user names the layout, or else it
is inferred if only one candidate fits the input's shape.
"""

from collections.abc import Callable, Mapping
from math import prod

import numpy as np

from ..formats import FloatArray
from ..ops import Linear
from ..ops.shapes import format_shape
from ..ops.window import Shape
from ..support.errors import SystolixError, format_option, suggest_names

LAYOUTS = {"pytorch": "pytorch", "oihw": "pytorch", "keras": "keras", "hwio": "keras"}


def get_conv_candidates(
    weights: FloatArray, input_shape: Shape, groups: int
) -> dict[str, FloatArray]:
    """Return `[kernels, channels / groups, *kernel]` for each layout that fits the input."""
    channels, *spatial = input_shape
    if weights.ndim == len(spatial):
        # A kernel with no channel axes is the same in both layouts.
        pytorch = keras = weights[None, None]
    elif weights.ndim == len(spatial) + 2:
        pytorch, keras = weights, np.moveaxis(weights, (-1, -2), (0, 1))
    else:
        raise _make_shape_error(weights, input_shape)
    if groups == channels == keras.shape[1]:
        # Keras stores a depthwise kernel as [*kernel, channels, multiplier].
        keras = keras.swapaxes(0, 1).reshape(-1, 1, *keras.shape[2:])
    weights_by_layout = {"pytorch": pytorch, "keras": keras}
    candidates = {
        name: array
        for name, array in weights_by_layout.items()
        if array.shape[1] * groups == channels
    }
    if not candidates:
        raise _make_shape_error(weights, input_shape)
    return candidates


def get_conv_transpose_candidates(
    weights: FloatArray, input_shape: Shape, groups: int
) -> dict[str, FloatArray]:
    """Interpret PyTorch's `[in, out / groups, *kernel]` and Keras' `[*kernel, out, in]`."""
    channels, candidates = input_shape[0], {}
    if weights.ndim == len(input_shape) + 1 and channels % groups == 0:
        weights_by_layout = {"pytorch": weights, "keras": np.moveaxis(weights, (-1, -2), (0, 1))}
        for name, array in weights_by_layout.items():
            if len(array) == channels:
                by_group = array.reshape(groups, -1, *array.shape[1:]).swapaxes(1, 2)
                candidates[name] = by_group.reshape(-1, *by_group.shape[2:])
    if not candidates:
        raise _make_shape_error(weights, input_shape)
    return candidates


def get_dense_candidates(weights: FloatArray, input_shape: Shape) -> dict[str, FloatArray]:
    """Return `[outputs, features]` by layout. Keras flattens NHWC, so its features are
    reordered.
    """
    feature_count = prod(input_shape)
    if weights.ndim != 2 or feature_count not in weights.shape:
        raise _make_shape_error(weights, input_shape)
    candidates = {}
    if weights.shape[1] == feature_count:
        candidates["pytorch"] = weights
    if weights.shape[0] == feature_count:
        by_position = weights.reshape(-1, input_shape[0], weights.shape[1])
        candidates["keras"] = by_position.transpose().reshape(-1, feature_count)
    return candidates


def build_with_layout[Weighted: Linear](
    candidates: Mapping[str, FloatArray],
    layout: str | None,
    make_layer: Callable[[FloatArray], Weighted],
) -> Weighted:
    """Build the layer in `layout` or, if that is `None`, in the only one that `make_layer`
    accepts.
    """
    if layout is not None:
        if (name := parse_layout(layout)) not in candidates:
            raise SystolixError(
                f"the weights do not fit the input in layout {name}, "
                f"though they do in {next(iter(candidates))}"
            )
        return make_layer(np.ascontiguousarray(candidates[name]))
    layers, errors = [], []
    for weights in candidates.values():
        try:
            layers.append(make_layer(np.ascontiguousarray(weights)))
        except SystolixError as error:
            errors.append(error)
    if not layers:
        raise errors[0]
    if len(layers) > 1 and not np.array_equal(layers[0].weights, layers[1].weights):
        raise SystolixError(
            "the weights fit both PyTorch's layout and Keras'; "
            f"select one with {format_option('layout')} pytorch or keras"
        )
    return layers[0]


def parse_layout(layout: str) -> str:
    if layout.lower() not in LAYOUTS:
        raise SystolixError(f"unknown layout {layout!r}; {suggest_names(layout, LAYOUTS)}")
    return LAYOUTS[layout.lower()]


def _make_shape_error(weights: FloatArray, input_shape: Shape) -> SystolixError:
    return SystolixError(
        f"weights of shape {format_shape(weights.shape)} do not fit an input of shape "
        f"{format_shape(input_shape)} (channels first), in PyTorch's layout or in Keras'"
    )
