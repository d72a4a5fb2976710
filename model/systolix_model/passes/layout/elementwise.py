"""Lowering rules for elementwise operations: each becomes a `ChannelAffine` layer.

The input keeps its layout, unless a constant varies along an axis other than its channels.
"""

from dataclasses import replace
from math import prod

import numpy as np

from ...ops import IDENTITY, Leaky, Linear
from ..ir.axis_view import AxisView
from ..ir.channel_affine import ChannelAffine
from ..ir.clips import RoundedClip
from ..ir.operations import Activate, Add, PRelu, Round, Scale, get_varying_axes
from .layer_builder import LayerBuilder


def lower_scale(builder: LayerBuilder, operation: Scale, view: AxisView) -> AxisView:
    factor, shift = operation.factor, operation.shift
    varying_axes = get_varying_axes(factor.shape)
    if (factor == 1).all() and not shift.any():
        return view
    if len(varying_axes) > 1:
        broadcast_shape = np.broadcast_shapes(factor.shape, view.shape)
        flat = Scale(
            *(np.broadcast_to(constant, broadcast_shape).ravel() for constant in (factor, shift))
        )
        return lower_scale(builder, flat, view.reshape_view((prod(view.shape),)))

    def add_scale_layer(source: AxisView) -> AxisView:
        affine = ChannelAffine.from_shape(
            source.source, source.source_shape, factor.ravel(), shift.ravel()
        )
        return _add_affine(builder, affine, source)

    if not varying_axes:
        return add_scale_layer(view)
    moved, restore = builder.move_axis_to_channels(view, varying_axes[0] % len(view.shape))
    return restore(add_scale_layer(moved))


def lower_add(builder: LayerBuilder, _: Add, first: AxisView, second: AxisView) -> AxisView:
    def is_fusable_linear(view: AxisView) -> bool:
        layer = builder.layer_graph.layers.get(view.source)
        return isinstance(layer, Linear) and layer.activation == IDENTITY

    # Keep the layout of the operand that can take the other as a residual.
    if is_fusable_linear(second) and not is_fusable_linear(first):
        first, second = second, first
    affine = ChannelAffine.from_shape(first.source, first.source_shape)
    return _add_affine(
        builder, replace(affine, residual=builder.match_layout(second, first).source), first
    )


def lower_activate(builder: LayerBuilder, operation: Activate, view: AxisView) -> AxisView:
    affine = ChannelAffine.from_shape(view.source, view.source_shape)
    return _add_affine(builder, replace(affine, activation=operation.activation), view)


def lower_prelu(builder: LayerBuilder, operation: PRelu, view: AxisView) -> AxisView:
    (axis,) = get_varying_axes(operation.slopes.shape)
    moved, restore = builder.move_axis_to_channels(view, axis % len(view.shape))
    leaky = Leaky(tuple(operation.slopes.ravel().tolist()))
    return restore(lower_activate(builder, Activate(leaky), moved))


def lower_round(builder: LayerBuilder, operation: Round, view: AxisView) -> AxisView:
    return lower_activate(
        builder, Activate(RoundedClip(*operation.value_range, round_op=operation)), view
    )


def _add_affine(builder: LayerBuilder, affine: ChannelAffine, view: AxisView) -> AxisView:
    return replace(view, source=builder.add_layer(affine, view.source_shape).source)
