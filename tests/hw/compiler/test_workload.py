"""The planner's predicted workload agrees with the commands that code generation emits."""

from collections import Counter
from math import prod

import pytest

from support.cores import DEFAULT, TINY
from support.networks import make_normal_array
from support.programs import iter_output_tiles
from systolix_hw.compiler import plan_network
from systolix_hw.compiler.arithmetic import ceil_div
from systolix_hw.compiler.commands import Load
from systolix_hw.compiler.planning.op_shapes import get_op_shape
from systolix_hw.compiler.planning.workload import MeanTileSize, predict_workload
from systolix_hw.spec import timing, winograd
from systolix_hw.spec.isa import Destination, Mode
from systolix_model.load.builders import conv, global_average_pool, max_pool, network
from systolix_model.quantizer import quantize


def make_conv(*weight_shape, **options):
    return conv(make_normal_array(*weight_shape) / 8, layout="pytorch", **options)


LAYERS = {
    "1x1": ((64, 14, 14), make_conv(48, 64, 1, 1)),
    "3x3": ((32, 14, 14), make_conv(32, 32, 3, 3, pad=1)),
    "7x7 stride 2": ((3, 32, 32), make_conv(16, 3, 7, 7, stride=2, pad=3)),
    "dilated": ((16, 12, 12), make_conv(16, 16, 3, 3, dilation=2, pad=2)),
    "grouped": ((64, 8, 8), make_conv(64, 32, 3, 3, groups=2, pad=1)),
    "residual": ((32, 12, 12), make_conv(32, 32, 1, 1, residual="input")),
    "depthwise": ((32, 14, 14), make_conv(32, 1, 3, 3, groups=32, pad=1)),
    "max pool": ((32, 12, 12), max_pool(2)),
    "global pool": ((64, 7, 7), global_average_pool()),
}


def predict_totals(plan):
    """Sum `predict_workload` over all output tiles, as the analytic cost does."""
    totals, core = Counter(), plan.machine.core
    for cascade in plan.cascades:
        (lowered,) = cascade.lowered_layers
        for op in lowered.ops:
            tiling = cascade.choose_tiling(op, lowered.buffer, plan.machine)
            counts = list(map(ceil_div, op.extent, tiling.pixels, strict=True))
            kernel_tile_count = ceil_div(op.kernel_count, tiling.kernel_count)
            rows, columns = tiling.count_positions(op.region)
            mean_size = MeanTileSize(
                rows / counts[tiling.row_axis],
                columns / counts[tiling.column_axis],
                ceil_div(op.kernel_count, tiling.tile_width) / kernel_tile_count,
            )
            for operand in get_op_shape(op, lowered.buffer, core, cascade.allocations).operands:
                workload, _ = predict_workload(operand, tiling, mean_size, core)
                totals["array"] += prod(counts) * kernel_tile_count * workload.array_cycles
                totals["im2col"] += prod(counts) * kernel_tile_count * workload.im2col_cycles
                totals["weight rows"] += kernel_tile_count * workload.weight_rows
    return totals


def count_totals(schedule):
    totals, core = Counter(), schedule.core
    for output_tile in iter_output_tiles(schedule):
        for window, im2col in output_tile:
            pass_count = im2col.im2col_tile_count * window.weight_tiles * window.winograd_columns
            totals["array"] += pass_count * max(window.positions, core.rows, timing.MIN_PASS_CYCLES)
            read_count = winograd.READS_PER_ROW if window.mode is Mode.WINOGRAD else 1
            scan_count = im2col.im2col_tile_count + (not im2col.flush)
            totals["im2col"] += scan_count * (read_count * window.positions + 1)
    segments = {
        command.address.base
        for command in schedule.commands
        if isinstance(command, Load) and command.destination is Destination.WEIGHTS
    }
    totals["weight rows"] = sum(segment.size_bytes for segment in segments) / core.weight_row_bytes
    return totals


@pytest.mark.parametrize("core", [DEFAULT, TINY], ids=["default", "tiny"])
@pytest.mark.parametrize("name", LAYERS)
def test_predicted_workload_matches_generated_commands(name, core):
    shape, layer = LAYERS[name]
    (profiler,) = plan_network(quantize(network(shape, layer), make_normal_array(1, *shape)), core)
    predicted, expected = predict_totals(profiler.plan), count_totals(profiler.plan.schedule)
    if "pool" in name:
        # A pool's equal taps share their weight rows, which the prediction counts separately.
        assert predicted.pop("weight rows") >= expected.pop("weight rows")
    assert dict(predicted) == pytest.approx(dict(expected), rel=0.02)
