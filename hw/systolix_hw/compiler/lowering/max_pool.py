"""Lowers max pools. One pass of the array compares one tap, so large windows are separated
by axis.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from systolix_model.ops import FixedMaxPool
from systolix_model.ops.window import Shape

from ...spec.timing import MIN_PASS_CYCLES
from ..arithmetic import ceil_div
from ..lowered_ir import AccumulateOp, AxisWindow, Stencil
from ..tensor_buffers import ChannelView, Int64Array
from .builder import LoweringBuilder, make_uniform_weights

PoolStep = tuple[Stencil, Shape]
"""A window, and the grid of its output."""


def lower_max_pool(builder: LoweringBuilder, fixed: FixedMaxPool) -> ChannelView:
    """The weights are one. Padding is the format's minimum, so it never changes a maximum."""
    source, output_grid = builder.views[fixed.layer.input], builder.get_grid(builder.layer)
    *partial_steps, (last_stencil, _) = _split_pool(
        builder.make_window_stencil(fixed.layer.window), source.grid, output_grid, builder.core.rows
    )

    def make_ops(view: ChannelView, kernels: Int64Array) -> list[AccumulateOp]:
        zero_points, minimums = (
            view.zero_points,
            np.full_like(view.zero_points, view.format.quant_min),
        )
        view = replace(view, zero_points=minimums)
        for stencil, grid in partial_steps:
            partial_op = builder.make_copy_op(view, tuple(map(range, grid)), stencil, view.format)
            view = builder.emit_layer([replace(partial_op, is_maximum=True)], minimums, grid)
        operands = builder.make_operands(
            view, last_stencil, make_uniform_weights(view, last_stencil, 1)
        )
        final_op = builder.make_op(
            fixed, builder.get_output_region(), operands, -zero_points, view.format.frac, kernels
        )
        return [replace(final_op, is_maximum=True)]

    return builder.emit_channelwise(source, make_ops)


def _split_pool(
    stencil: Stencil, grid: Shape, output_grid: Shape, full_pass_pixels: int
) -> Iterator[PoolStep]:
    """Split the window into successive pools, separating an axis wherever that saves cycles.

    A pass of fewer than `full_pass_pixels` pixels stalls while the next weights load.
    """

    def estimate_cycles(window: Stencil, pixels: Shape) -> int:
        tap_count, pixel_count = prod(axis_window.tap_count for axis_window in window), prod(pixels)
        return (
            min(
                tap_count * max(pixel_count, full_pass_pixels),
                tap_count * pixel_count * MIN_PASS_CYCLES,
            )
            + pixel_count
        )

    for axis, axis_window in enumerate(stencil):
        first_window, second_window, size = axis_window, AxisWindow(), output_grid[axis]
        is_last = all(inner.tap_count == 1 for inner in stencil[axis + 1 :])
        if (
            is_last
            and axis_window == AxisWindow(tap_count=grid[axis], stride=axis_window.stride)
            and size == 1
        ):
            # A global pool of one long row: strided partial maxima give enough pixels for full
            # passes.
            first_window, second_window = (
                AxisWindow(ceil_div(axis_window.tap_count, full_pass_pixels), 1, full_pass_pixels),
                AxisWindow(full_pass_pixels),
            )
            size = full_pass_pixels
        axis_stencil = tuple(
            first_window if index == axis else AxisWindow() for index in range(len(grid))
        )
        remaining_stencil = (*stencil[:axis], second_window, *stencil[axis + 1 :])
        partial_grid = (*grid[:axis], size, *grid[axis + 1 :])
        if estimate_cycles(axis_stencil, partial_grid) + estimate_cycles(
            remaining_stencil, output_grid
        ) < estimate_cycles(stencil, output_grid):
            yield axis_stencil, partial_grid
            stencil, grid = remaining_stencil, partial_grid
    yield stencil, output_grid
