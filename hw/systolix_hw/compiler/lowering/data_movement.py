"""Lowers data movement layers. Channel selections become views, and spatial moves become copies."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from math import prod

import numpy as np

from systolix_model import ops
from systolix_model.ops.common.space_depth import SpaceDepthOp

from ..lowered_ir import AccumulateOp, AxisWindow
from ..tensor_buffers import ChannelView, Int64Array
from .builder import LoweringBuilder


def lower_select(builder: LoweringBuilder, layer: ops.Select) -> ChannelView:
    return _to_output_format(
        builder, builder.views[layer.input].select_channels(np.array(layer.channels))
    )


def lower_concat(builder: LoweringBuilder, layer: ops.Concat) -> ChannelView:
    return ChannelView.concatenate_views(
        [_to_output_format(builder, builder.views[name]) for name in layer.inputs]
    )


def lower_strided_slice(builder: LoweringBuilder, layer: ops.StridedSlice) -> ChannelView:
    axis_windows = [
        AxisWindow(stride=indices.step, origin=indices.start) for indices in layer.ranges
    ]

    def make_ops(view: ChannelView, _: Int64Array) -> list[AccumulateOp]:
        return [
            builder.make_copy_op(
                view,
                builder.get_output_region(),
                builder.make_stencil(*axis_windows),
                builder.format,
            )
        ]

    return builder.emit_channelwise(builder.views[layer.input], make_ops)


def lower_nearest_resize(builder: LoweringBuilder, layer: ops.NearestResize) -> ChannelView:
    def make_ops(view: ChannelView, _: Int64Array) -> list[AccumulateOp]:
        return _make_interleave_ops(builder, [view] * prod(layer.factors), layer.factors)

    return builder.emit_channelwise(builder.views[layer.input], make_ops)


def lower_depth_to_space(builder: LoweringBuilder, layer: ops.DepthToSpace) -> ChannelView:
    source = builder.views[layer.input]
    views = [
        source.select_channels(channels)
        for channels in _get_depth_channels(layer, source.channel_count)
    ]
    return builder.emit_layer(
        _make_interleave_ops(builder, views, layer.factors), builder.get_zero_points(layer.name)
    )


def find_preferred_channel_orders(
    layers: Sequence[ops.Layer], types: ops.TensorTypes
) -> dict[str, Int64Array]:
    """The preferred channel order of each tensor whose only consumer is a `DepthToSpace`.

    It makes the channels of each output pixel contiguous.
    """
    consumer_counts = Counter(name for layer in layers for name in layer.input_names)
    return {
        layer.input: _get_depth_channels(layer, types.get_channel_count(layer.input)).ravel()
        for layer in layers
        if isinstance(layer, ops.DepthToSpace) and consumer_counts[layer.input] == 1
    }


def lower_space_to_depth(builder: LoweringBuilder, layer: ops.SpaceToDepth) -> ChannelView:
    source, parts = builder.views[layer.input], []
    for pixel in product(*map(range, layer.factors)):
        axis_windows = (
            AxisWindow(stride=factor, origin=phase)
            for factor, phase in zip(layer.factors, pixel, strict=True)
        )
        copy_op = builder.make_copy_op(
            source, builder.get_output_region(), builder.make_stencil(*axis_windows), builder.format
        )
        parts.append(builder.emit_layer([copy_op], source.zero_points))
    depth_channels = _get_depth_channels(layer, builder.types.get_channel_count(layer.name))
    return ChannelView.concatenate_views(parts).select_channels(np.argsort(depth_channels.ravel()))


def _to_output_format(builder: LoweringBuilder, view: ChannelView) -> ChannelView:
    return view if view.format == builder.format else builder.emit_copy(view, builder.format)


def _make_interleave_ops(
    builder: LoweringBuilder, views: list[ChannelView], factors: tuple[int, ...]
) -> list[AccumulateOp]:
    """Make copy ops in which view `i` fills phase `i` of the output, upsampled by `factors`."""
    sizes = builder.types.shapes[builder.layer][1:]
    phases = (
        [range(phase, size, factor) for phase in range(factor)]
        for size, factor in zip(sizes, factors, strict=True)
    )
    return [
        builder.make_copy_op(
            view, builder.make_region(indices), builder.make_stencil(), builder.format
        )
        for view, indices in zip(views, product(*phases), strict=True)
    ]


def _get_depth_channels(layer: SpaceDepthOp, channel_count: int) -> Int64Array:
    """The channel of the deeper tensor, for each `[spatial phase, shallower tensor's channel]`."""
    phase_count, channels = prod(layer.factors), np.arange(channel_count)
    return (
        channels.reshape(phase_count, -1)
        if layer.order == "dcr"
        else channels.reshape(-1, phase_count).T
    )
