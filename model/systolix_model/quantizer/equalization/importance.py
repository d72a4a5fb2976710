"""The importance of each channel: the relative sensitivity of the outputs to its error.

It is the sum, over all paths to the outputs, of the product of the squared weights. Activation
functions are ignored, so that a channel that was inactive on the calibration data still counts.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from ...formats import FloatArray
from ...graph.network import Network
from ...ops import CoreLayer, DataMovementOp, Layer, Linear
from ...ops.tensors import Shapes
from .extremes import ChannelExtremes

_MIN_IMPORTANCE = 1e-24
"""Relative to the tensor's maximum."""


def compute_importances(
    network: Network, extremes: Mapping[str, ChannelExtremes]
) -> dict[str, FloatArray]:
    """Return each tensor's channel importances, normalized to a maximum of one."""
    totals = {name: np.zeros(math.prod(shape[:1])) for name, shape in network.shapes.items()}
    for name in network.outputs:
        totals[name] += 1
    with np.errstate(all="ignore"):
        for layer in reversed(network.layers):
            for name, contribution in _propagate_backward(
                layer, totals[layer.name], network.shapes, extremes
            ):
                totals[name] += contribution
        return {
            name: np.maximum(np.nan_to_num(total / total.max(), nan=1), _MIN_IMPORTANCE)
            for name, total in totals.items()
        }


def _propagate_backward(
    layer: Layer,
    output_importance: FloatArray,
    shapes: Shapes,
    extremes: Mapping[str, ChannelExtremes],
) -> Iterator[tuple[str, FloatArray]]:
    if isinstance(layer, Linear):
        yield layer.input, _propagate_through_weights(layer, output_importance, shapes)
        if layer.residual is not None:
            yield layer.residual, output_importance
    elif isinstance(layer, CoreLayer) and layer.has_scale_equivariant_sums:
        averaging_factor = min(
            extremes[layer.name].pixel_count / extremes[layer.input].pixel_count, 1
        )
        for name in layer.input_names:
            others = (
                _estimate_power(extremes[other]) for other in layer.input_names if other != name
            )
            yield name, math.prod(others, start=output_importance * averaging_factor)
    elif (
        isinstance(layer, DataMovementOp)
        and (sources := layer.find_source_channels(shapes)) is not None
    ):
        channel_counts = [math.prod(shapes[name][:1]) for name in layer.input_names]
        joined = np.bincount(sources, output_importance, sum(channel_counts)).astype(np.float64)
        yield from zip(
            layer.input_names, np.split(joined, np.cumsum(channel_counts)[:-1]), strict=True
        )
    else:
        yield from ((name, np.asarray(output_importance.mean())) for name in layer.input_names)


def _propagate_through_weights(
    layer: Linear, output_importance: FloatArray, shapes: Shapes
) -> FloatArray:
    squares = np.square(layer.weights, dtype=np.float64)
    squares *= output_importance.reshape(-1, *(1,) * (squares.ndim - 1))
    channels = np.broadcast_to(layer.get_weight_channels(shapes[layer.input]), squares.shape)
    return np.asarray(np.bincount(channels.ravel(), squares.ravel()), np.float64)


def _estimate_power(extremes: ChannelExtremes) -> FloatArray:
    """Assume that a channel's range spans eight standard deviations."""
    spans = extremes.highs.max(axis=0) - extremes.lows.min(axis=0)
    return np.asarray(extremes.mean**2 + (spans / 8) ** 2)
