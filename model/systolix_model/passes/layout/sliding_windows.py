"""Lowering rules for sliding-window operations: convolutions, pools, reductions and padding.

A reduction becomes a pool over the whole axis. Spatial padding becomes a `ChannelAffine`, which
`fold_into_consumers` later folds into the next layer.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ...ops import AveragePool, Conv, Dense, MaxPool
from ...ops.shapes import MAX_SPATIAL_AXES
from ...ops.window import PER_AXIS_FIELDS, Shape, Window
from ..ir.axis_view import AxisView, invert_permutation
from ..ir.channel_affine import ChannelAffine
from ..ir.operations import Convolve, Pad, Pool, Reduce, Scale, Take
from .elementwise import lower_scale
from .layer_builder import LayerBuilder
from .take_concat import lower_take


def lower_convolve(builder: LayerBuilder, operation: Convolve, view: AxisView) -> AxisView:
    view, window = _map_window_to_source(view, operation.window)
    weights = operation.weights
    if len(view.source_shape) == 1 and weights[0].size == prod(view.shape) and not window.is_padded:
        # One window covers a vector, which a dense layer reads without a change of layout.
        rows = weights.reshape(len(weights), -1)
        dense = Dense(name="", input=view.source, weights=rows, bias=operation.bias)
        return builder.add_layer(dense, (len(weights),))
    layer = Conv(
        name="",
        input=builder.materialize_view(view),
        weights=weights.reshape(*weights.shape[:2], *window.kernel),
        bias=operation.bias,
        window=window,
        groups=operation.groups,
    )
    return builder.add_layer(layer, (len(weights), *window.get_output_shape(view.shape[2:])))


def lower_pool(builder: LayerBuilder, operation: Pool, view: AxisView) -> AxisView:
    view, window = _map_window_to_source(view, operation.window)
    source = builder.materialize_view(view)
    layer = (
        MaxPool(name="", input=source, window=window)
        if operation.is_max
        else AveragePool(name="", input=source, window=window, count_pad=operation.count_pad)
    )
    return builder.add_layer(layer, (view.shape[1], *window.get_output_shape(view.shape[2:])))


def lower_reduce(builder: LayerBuilder, operation: Reduce, view: AxisView) -> AxisView:
    kept = [axis for axis in range(1, len(view.shape)) if axis not in operation.axes]
    perm = _choose_channels_first_order(view, kept)
    kernel = tuple(view.shape[axis] if axis in operation.axes else 1 for axis in perm[2:])
    pooling = Pool(is_max=operation.is_max, window=Window.from_kernel(kernel))
    pooled = lower_pool(builder, pooling, builder.transpose_view(view, perm))
    shape = tuple(1 if axis in operation.axes else view.shape[axis] for axis in perm)
    return builder.transpose_view(pooled.reshape_view(shape), invert_permutation(perm))


def lower_pad(builder: LayerBuilder, operation: Pad, view: AxisView) -> AxisView:
    before, after = operation.before, operation.after
    axis, *others = np.flatnonzero(np.add(before, after)).tolist()
    if (
        not others
        and view.find_source_axis(axis) == 0
        and view.source != builder.layer_graph.graph.input
    ):
        return _pad_channels(builder, view, axis, (before[axis], after[axis]))
    outer_axes = (1, len(view.shape) - 1)
    perm = _choose_channels_first_order(
        view, [axis for axis in outer_axes if not before[axis] and not after[axis]]
    )
    moved = builder.transpose_view(view, perm)
    affine = ChannelAffine.from_shape(builder.materialize_view(moved), moved.shape[1:])
    window = replace(
        affine.window,
        pad_before=tuple(before[axis] for axis in perm[2:]),
        pad_after=tuple(after[axis] for axis in perm[2:]),
    )
    shape = (moved.shape[1], *window.get_output_shape(moved.shape[2:]))
    return builder.transpose_view(
        builder.add_layer(replace(affine, window=window), shape), invert_permutation(perm)
    )


def _pad_channels(
    builder: LayerBuilder, view: AxisView, axis: int, widths: tuple[int, int]
) -> AxisView:
    """Pad the channel axis with copies of channel 0, multiplied by zero."""
    mask = np.pad(np.ones(view.shape[axis]), widths)
    channels = np.pad(np.arange(view.shape[axis]), widths)
    padded = lower_take(builder, Take(axis, tuple(channels.tolist())), view)
    factor = mask.reshape(-1, *[1] * (len(view.shape) - 1 - axis))
    return lower_scale(builder, Scale(factor, np.zeros_like(factor)), padded)


def _choose_channels_first_order(view: AxisView, candidates: Sequence[int]) -> Shape:
    """Return a permutation with one of `candidates` on axis 1, preferring the source's channels."""
    matching_axes = (axis for axis in candidates if view.shape[axis] == view.source_shape[0])
    channel = next(matching_axes, candidates[0])
    return (0, channel, *(axis for axis in range(1, len(view.shape)) if axis != channel))


def _map_window_to_source(view: AxisView, window: Window) -> tuple[AxisView, Window]:
    """Express `window` on the view's source, if the two differ only in spatial axes of size one.

    Exporters write a 1-D layer as a 2-D one between `Unsqueeze` and `Squeeze`. Lowering those
    literally would put layout conversions, which run on the host, between the layers.
    """
    spatial, source_spatial = view.shape[2:], view.source_shape[1:]
    long_axes, source_long_axes = (
        [index for index, size in enumerate(sizes) if size > 1]
        for sizes in (spatial, source_spatial)
    )
    ignores_unit_axes = all(
        (window.kernel[axis], window.pad_before[axis], window.pad_after[axis]) == (1, 0, 0)
        for axis in range(len(spatial))
        if axis not in long_axes
    )
    has_same_sizes = [spatial[axis] for axis in long_axes] == [
        source_spatial[axis] for axis in source_long_axes
    ]
    if not (
        ignores_unit_axes
        and has_same_sizes
        and view.preserves_order
        and 1 <= len(source_spatial) <= MAX_SPATIAL_AXES
    ):
        return view, window
    axis_map, default_window = (
        dict(zip(source_long_axes, long_axes, strict=True)),
        Window.from_kernel((1,) * len(source_spatial)),
    )

    def map_field(field: str) -> Shape:
        values, defaults = getattr(window, field), getattr(default_window, field)
        return tuple(
            values[axis_map[index]] if index in axis_map else defaults[index]
            for index in range(len(source_spatial))
        )

    fields: dict[str, Any] = {field: map_field(field) for field in PER_AXIS_FIELDS}
    return view.reshape_view((1, *view.source_shape)), replace(window, **fields)
