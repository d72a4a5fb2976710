"""Lowers convolutions, transposed convolutions and dense layers.

A residual input becomes one more operand: a depthwise 1x1 convolution.
"""

from collections.abc import Iterator
from math import gcd

import numpy as np

from systolix_model.formats import IntArray
from systolix_model.ops import ConvTranspose, FixedLinear

from ..lowered_ir import AccumulateOp, AxisWindow, Stencil
from ..tensor_buffers import Box, ChannelView, Int64Array
from .builder import LoweringBuilder, sum_weighted_zero_points


def lower_conv(builder: LoweringBuilder, fixed: FixedLinear) -> ChannelView:
    window, _ = fixed.layer.window_and_groups
    assert window is not None
    return _lower_linear(
        builder,
        fixed,
        [(builder.get_output_region(), builder.make_window_stencil(window), fixed.weights)],
    )


def lower_dense(builder: LoweringBuilder, fixed: FixedLinear) -> ChannelView:
    """A dense layer is a convolution whose kernel is as large as its input."""
    source = builder.views[fixed.layer.input]
    stencil = builder.make_stencil(*map(AxisWindow, source.grid[1:]))
    weights = fixed.weights.reshape(len(fixed.weights), source.channel_count, -1)
    return _lower_linear(builder, fixed, [(builder.make_region(()), stencil, weights)])


def lower_conv_transpose(builder: LoweringBuilder, fixed: FixedLinear) -> ChannelView:
    """Outputs that are a stride apart use the same taps, so each phase is a plain convolution."""
    layer = fixed.layer
    assert isinstance(layer, ConvTranspose)
    window, sizes = layer.window, builder.types.shapes[layer.name][1:]
    axes = zip(sizes, window.kernel, window.stride, window.dilation, window.pad_before, strict=True)
    parts = []
    for region, axis_windows, taps in builder.iter_regions(
        *(list(_iter_output_phases(*axis)) for axis in axes)
    ):
        weights = fixed.weights[(..., *np.ix_(*(axis_taps or [0] for axis_taps in taps)))] * all(
            taps
        )
        parts.append((region, builder.make_stencil(*axis_windows), weights))
    return _lower_linear(builder, fixed, parts)


def _iter_output_phases(
    size: int, kernel: int, stride: int, dilation: int, pad: int
) -> Iterator[tuple[range, AxisWindow, list[int]]]:
    """For each phase of one axis, yield its output indices, its window and its kernel taps.

    The taps are in the order of increasing input index.
    """
    for phase in range(min(stride, size)):
        taps = [
            tap for tap in reversed(range(kernel)) if (phase + pad - tap * dilation) % stride == 0
        ]
        origin = (phase + pad - taps[0] * dilation) // stride if taps else 0
        axis_window = AxisWindow(len(taps) or 1, 1, dilation // gcd(stride, dilation), origin)
        yield range(phase, size, stride), axis_window, taps


def _lower_linear(
    builder: LoweringBuilder, fixed: FixedLinear, parts: list[tuple[Box, Stencil, IntArray]]
) -> ChannelView:
    """Each part is a region of the output, with its stencil and weights."""
    layer, types = fixed.layer, builder.types
    source, (_, groups) = builder.views[layer.input], layer.window_and_groups
    kernel_count = len(fixed.weights)

    def make_ops(
        view: ChannelView, kernels: Int64Array, channels: Int64Array | None
    ) -> list[AccumulateOp]:
        accumulate_ops = []
        for region, stencil, all_weights in parts:
            has_all_kernels = np.array_equal(kernels, range(kernel_count))
            weights = all_weights if has_all_kernels else all_weights[kernels]
            operands = builder.make_operands(view, stencil, weights, channels)
            bias = fixed.bias[kernels].astype(np.int64) - sum_weighted_zero_points(
                view, weights, channels
            )
            if layer.residual is not None:
                residual = builder.views[layer.residual].select_channels(kernels)
                factors = fixed.get_residual_factors(types)[kernels].astype(np.int64)
                residual_stencil = tuple(
                    AxisWindow(stride=indices.step, origin=indices.start) for indices in region
                )
                operands += builder.make_operands(residual, residual_stencil, factors)
                bias -= sum_weighted_zero_points(residual, factors)
            fraction_bits = fixed.get_sum_fracs(types).ravel()[kernels]
            accumulate_ops.append(
                builder.make_op(fixed, region, operands, bias, fraction_bits, kernels)
            )
        return accumulate_ops

    if groups == kernel_count == source.channel_count:
        return builder.emit_channelwise(source, lambda view, kernels: make_ops(view, kernels, None))
    channels = np.arange(source.channel_count).reshape(groups, -1)
    channels = channels.repeat(kernel_count // groups, axis=0) if groups > 1 else channels
    order = np.arange(kernel_count)
    if groups == 1 and layer.residual is None:
        order = builder.channel_orders.get(layer.name, order)
    output = builder.emit_layer(
        make_ops(source, order, channels), builder.get_zero_points(layer.name)[order]
    )
    return output.select_channels(np.argsort(order))
