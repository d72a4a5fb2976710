"""Lowering rules for products: with a constant matrix, and with a gate.

A gate is a tensor of one factor per channel, as in a squeeze-and-excitation block.
"""

from math import prod

import numpy as np

from ...ops import Conv, Dense, Gate
from ...ops.shapes import MAX_SPATIAL_AXES
from ...ops.window import Window
from ...support.errors import SystolixError
from ..ir.axis_view import AxisView
from ..ir.operations import BinaryElementwise, MatMul, get_varying_axes
from .layer_builder import LayerBuilder


def lower_matmul(builder: LayerBuilder, operation: MatMul, view: AxisView) -> AxisView:
    weights, axis = operation.weights, operation.axis
    output_count, feature_count = weights.shape
    if view.shape[axis] != feature_count:
        raise SystolixError(
            f"its weights expect {feature_count} features, but axis {axis} has {view.shape[axis]}"
        )
    bias = np.zeros(output_count, weights.dtype)
    if prod(view.shape) == feature_count:
        weights = np.ascontiguousarray(weights)
        dense = Dense(name="", input=builder.materialize_view(view), weights=weights, bias=bias)
        return builder.add_layer(dense, (output_count,))

    # Several rows share the weights, which is a 1x1 convolution.
    moved, restore = builder.move_axis_to_channels(view, axis)
    if len(moved.source_shape) > 1 + MAX_SPATIAL_AXES:
        moved = builder.rearrange_source(moved, (feature_count, prod(view.shape) // feature_count))
    spatial = moved.source_shape[1:]
    kernel = (1,) * len(spatial)
    conv = Conv(
        name="",
        input=moved.source,
        weights=weights.reshape(output_count, feature_count, *kernel),
        bias=bias,
        window=Window.from_kernel(kernel),
    )
    return restore(builder.add_layer(conv, (output_count, *spatial)))


def lower_gate(builder: LayerBuilder, _: BinaryElementwise, *views: AxisView) -> AxisView:
    """The smaller input is the gate. If their sizes are equal, the second is."""
    tensor_view, gate_view = sorted(views, key=lambda view: -prod(view.shape))
    (axis,) = get_varying_axes(gate_view.shape)
    moved, restore = builder.move_axis_to_channels(tensor_view, axis % len(tensor_view.shape))
    gates, _restore = builder.move_axis_to_channels(gate_view, axis % len(gate_view.shape))
    layer = Gate(name="", input=moved.source, gate=gates.source)
    return restore(builder.add_layer(layer, moved.source_shape))
