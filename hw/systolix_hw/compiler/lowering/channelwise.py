"""Lowers average pools, bilinear resizes and gates to depthwise convolutions.

A gate multiplies each channel by a value that is computed at run time, as in squeeze-and-excite.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import groupby
from math import prod

import numpy as np

from systolix_model.ops import FixedAveragePool, FixedBilinearResize, FixedGate
from systolix_model.ops.bilinear_resize import AxisInterpolation

from ...spec.config import CoreConfig
from ..arithmetic import ceil_div, split_range
from ..lowered_ir import (
    AccumulateOp,
    AxisWindow,
    ConvOperand,
    GateWeights,
    LoweredLayer,
    split_into_digits,
)
from ..tensor_buffers import ChannelView, Int64Array, TensorBuffer
from .builder import LoweringBuilder, make_uniform_weights, sum_weighted_zero_points


def lower_average_pool(builder: LoweringBuilder, fixed: FixedAveragePool) -> ChannelView:
    """The weights are the divisor's reciprocal, with one op for each region of equal divisors."""
    layer, stencil = fixed.layer, builder.make_window_stencil(fixed.layer.window)
    spatial = builder.types.shapes[layer.input][1:]
    counts = layer.window.count_valid_taps(spatial, count_pad=layer.count_pad)
    regions = list(
        builder.iter_regions(*(list(_find_equal_runs(axis.tolist())) for axis in counts))
    )

    def make_ops(view: ChannelView, kernels: Int64Array) -> list[AccumulateOp]:
        accumulate_ops = []
        for region, tap_counts in regions:
            reciprocal = fixed.reciprocals[prod(tap_counts)]
            weights = make_uniform_weights(view, stencil, reciprocal.multiplier)
            shifted_stencil = tuple(
                window._replace(origin=window.origin + pixels.start * window.stride)
                for window, pixels in zip(stencil, region, strict=True)
            )
            operands, bias = (
                builder.make_operands(view, shifted_stencil, weights),
                -sum_weighted_zero_points(view, weights),
            )
            fraction_bits = view.format.frac + reciprocal.frac
            accumulate_ops.append(
                builder.make_op(fixed, region, operands, bias, fraction_bits, kernels)
            )
        return accumulate_ops

    return builder.emit_channelwise(builder.views[layer.input], make_ops)


def lower_bilinear_resize(builder: LoweringBuilder, fixed: FixedBilinearResize) -> ChannelView:
    """One op for each phase of the output. Edge outputs have their own weights and ops."""
    blends = zip(fixed.compute_interpolations(builder.types), fixed.layer.factors, strict=True)
    regions = list(
        builder.iter_regions(*(list(_group_equal_interpolations(*axis)) for axis in blends))
    )

    def make_ops(view: ChannelView, kernels: Int64Array) -> list[AccumulateOp]:
        accumulate_ops = []
        for region, windows, axis_weights in regions:
            kernel = reduce(np.multiply.outer, map(np.array, axis_weights))
            weights = np.broadcast_to(kernel, (view.channel_count, *kernel.shape))
            operands = builder.make_operands(view, builder.make_stencil(*windows), weights)
            bias, fraction_bits = (
                -sum_weighted_zero_points(view, weights),
                fixed.get_sum_fracs(builder.types),
            )
            accumulate_ops.append(
                builder.make_op(fixed, region, operands, bias, fraction_bits, kernels)
            )
        return accumulate_ops

    return builder.emit_channelwise(builder.views[fixed.layer.input], make_ops)


def lower_gate(builder: LoweringBuilder, fixed: FixedGate) -> ChannelView:
    """The gate values are loaded as weights, one sample at a time.

    To subtract the input's zero points, the same weights also multiply constant padding.
    """
    gates = builder.views[fixed.layer.gate]

    def make_ops(view: ChannelView, kernels: Int64Array) -> list[AccumulateOp]:
        gate_buffer = _emit_gate_weights(builder, gates.select_channels(kernels))
        (operand,) = builder.make_operands(
            view, builder.make_stencil(), np.ones(view.channel_count, np.int8)
        )
        operand = replace(operand, gate=GateWeights(gate_buffer, 0, not gates.format.signed))
        operands = [operand, *_make_constant_operands(operand, -view.zero_points, builder.core)]
        region, fraction_bits = (
            (range(1), *map(range, view.grid[1:])),
            fixed.get_sum_fracs(builder.types),
        )
        return [
            builder.make_op(fixed, region, operands, 0 * view.zero_points, fraction_bits, kernels)
        ]

    return builder.emit_channelwise(builder.views[fixed.layer.input], make_ops)


def _emit_gate_weights(builder: LoweringBuilder, gates: ChannelView) -> TensorBuffer:
    """Copy `gates` to a buffer in which each depthwise tile is padded to one weight row."""
    core = builder.core
    tile_width, row_length = core.depthwise_channels, core.weight_row_bytes // core.weight_bytes
    tiles = split_range(
        range(gates.channel_count), gates.channel_count if tile_width == row_length else tile_width
    )
    buffer = TensorBuffer(
        name=builder.layer,
        grid=(*gates.grid[:-1], len(tiles)),
        channel_count=len(tiles[0]),
        pitch=ceil_div(len(tiles[0]), tile_width) * row_length,
        value_bytes=core.weight_bytes,
    )
    copy_ops = [
        builder.make_copy_op(
            gates.select_channels(np.array(tile)),
            builder.make_region([range(index, index + 1)]),
            builder.make_stencil(),
            gates.format,
        )
        for index, tile in enumerate(tiles)
    ]
    builder.lowered_layers.append(LoweredLayer(builder.layer, buffer, tuple(copy_ops)))
    return buffer


def _make_constant_operands(
    operand: ConvOperand, values: Int64Array, core: CoreConfig
) -> Iterator[ConvOperand]:
    """Yield operands that read only padding, and whose padding values sum to `values`."""
    padding_stencil, half = (
        (AxisWindow(origin=-1), *operand.stencil[1:]),
        1 << core.activation_bits - 1,
    )
    for digit_index, digit in enumerate(split_into_digits(values, core.weight_bits)):
        while digit.any():
            part = np.clip(digit, -half, half - 1)
            padding = np.zeros_like(operand.padding)
            padding[operand.first_words] = part
            yield replace(
                operand,
                stencil=padding_stencil,
                unsigned=False,
                padding=padding,
                digit_index=digit_index,
            )
            digit = digit - part


def _find_equal_runs(values: list[int]) -> Iterator[tuple[range, int]]:
    """Yield the indices and the value of each run of equal `values`."""
    for value, group in groupby(range(len(values)), values.__getitem__):
        indices = list(group)
        yield range(indices[0], indices[-1] + 1), value


def _group_equal_interpolations(
    blend: AxisInterpolation, factor: int
) -> Iterator[tuple[range, AxisWindow, tuple[int, ...]]]:
    """Yield the indices, window and weights of outputs that interpolate alike on one axis."""
    first_inputs, weights = blend.first_indices.tolist(), blend.weights.tolist()

    def get_pattern(output: int) -> tuple[int, ...]:
        return first_inputs[output] - output // factor, *weights[output]

    for phase in range(factor):
        for (_, near, far), group in groupby(range(phase, len(first_inputs), factor), get_pattern):
            indices = list(group)
            axis_weights = (near, far) if far else (near,)
            window = AxisWindow(len(axis_weights), origin=first_inputs[indices[0]])
            yield range(indices[0], indices[-1] + 1, factor), window, axis_weights
