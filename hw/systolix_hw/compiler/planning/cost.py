"""The analytic cost model: approximate cycles and memory traffic of one op's tiling.

It only ranks the planner's candidates. The cycle model predicts a run.
"""

from collections.abc import Iterable
from functools import lru_cache, reduce
from math import prod
from typing import NamedTuple

from ...spec import isa, pipelines, timing, winograd
from ...spec.config import CoreConfig
from ..arithmetic import ceil_div
from .op_shapes import OpShape
from .tiling import Tiling
from .workload import EngineWorkload, MeanTileSize, predict_workload

_IDLE_BUS_WEIGHT, _BUSY_BUS_WEIGHT = 0.005, 0.08
"""Penalties per bus cycle. The second scales with utilization, as stalls become likelier."""
_CONTENTION_FACTOR = 0.002
_COMMANDS_PER_STORE = 4
_USABLE_RING_FRACTION = 0.9
"""The usable fraction of a ring buffer, whose end is wasted when it wraps."""

_get_layer_gap_cycles = lru_cache(maxsize=64)(pipelines.get_layer_gap_cycles)


class MachineModel(NamedTuple):
    """A core, and its memory's bytes a cycle for reads and writes together, or None if
    unlimited.
    """

    core: CoreConfig
    bandwidth: float | None

    def compute_bus_cycles(self, read_bytes: float, written_bytes: float) -> float:
        duplex_cycles = max(read_bytes, written_bytes) / self.core.bus_bytes
        return (
            max(duplex_cycles, (read_bytes + written_bytes) / self.bandwidth)
            if self.bandwidth
            else duplex_cycles
        )


class AnalyticCost(NamedTuple):
    """`work_cycles` are the busiest engine's, and nothing overlaps `exposed_cycles`.

    `weight_bytes` is the size of the weights and constants, and the other byte counts are bus
    traffic. `command_count` is the approximate length of the code.
    """

    work_cycles: float
    exposed_cycles: float
    weight_bytes: float
    weight_read_bytes: float
    input_read_bytes: float
    written_bytes: float
    command_count: float

    def scale_costs(self, factor: float) -> AnalyticCost:
        return AnalyticCost(*(factor * field for field in self))

    def compute_score(self, machine: MachineModel) -> float:
        """Cycles, plus a penalty for bus traffic. Lower is better."""
        bus_cycles = machine.compute_bus_cycles(
            self.weight_read_bytes + self.input_read_bytes, self.written_bytes
        )
        cycles = max(self.work_cycles, bus_cycles)
        return (
            cycles
            + bus_cycles * (_IDLE_BUS_WEIGHT + _BUSY_BUS_WEIGHT * bus_cycles / cycles)
            + self.exposed_cycles
        )


ZERO_COST = AnalyticCost(0, 0, 0, 0, 0, 0, 0)


def sum_costs(costs: Iterable[AnalyticCost]) -> AnalyticCost:
    return AnalyticCost(*map(sum, zip(*costs, strict=True)))


def compute_tiling_cost(
    op_shape: OpShape, tiling: Tiling, machine: MachineModel, capacity_words: int, best_score: float
) -> tuple[Tiling, AnalyticCost] | None:
    """Return `tiling` with its better loop order, and its cost.

    Returns None if it does not fit, or if a lower bound on its score is at least `best_score`.
    """
    core, extent = machine.core, op_shape.extent
    counts = list(map(ceil_div, extent, tiling.pixels, strict=True))
    pixel_tile_count, kernel_tile_count = (
        prod(counts),
        ceil_div(op_shape.kernel_count, tiling.kernel_count),
    )
    rows, columns = tiling.count_positions(tuple(map(range, extent)))
    mean_size = MeanTileSize(
        rows=rows / counts[tiling.row_axis],
        columns=columns / counts[tiling.column_axis],
        column_tiles=ceil_div(op_shape.kernel_count, tiling.tile_width) / kernel_tile_count,
    )
    predictions = (predict_workload(shape, tiling, mean_size, core) for shape in op_shape.operands)
    workloads = list(filter(None, predictions))
    if len(workloads) < len(op_shape.operands):
        return None
    workload = reduce(EngineWorkload.add_workload, [engines for engines, _ in workloads])
    input_tiles = [input_tile for _, input_tile in workloads if input_tile]

    store_count = winograd.OUTPUT_COUNT if tiling.is_winograd else 1
    pixel_count = prod(extent) / pixel_tile_count
    group_count = ceil_div(op_shape.kernel_count, core.lanes) / kernel_tile_count
    command_count = workload.command_count + _COMMANDS_PER_STORE * store_count
    compute_cycles = max(workload.array_cycles, workload.im2col_cycles)
    output_cycles = pixel_count * group_count + store_count * timing.STORE_GAP_CYCLES
    stalled_output_cycles = (
        output_cycles + winograd.BANK_UTILIZATION * workload.array_cycles * tiling.is_winograd
    )
    tile_cycles = max(compute_cycles, stalled_output_cycles, command_count * timing.ISSUE_CYCLES)
    # Engines that are nearly equally busy stall each other.
    tile_cycles += _CONTENTION_FACTOR * (
        workload.array_cycles + workload.im2col_cycles + output_cycles
    )

    tile_count = pixel_tile_count * kernel_tile_count
    weight_bytes = (
        workload.weight_rows * core.weight_row_bytes
        + store_count * group_count * core.constant_group_bytes
    )
    written_bytes = _count_written_bytes(op_shape, tiling, pixel_count, group_count, core)
    first_load = (
        machine.compute_bus_cycles(input_tiles[0].beats * core.bus_bytes, 0) if input_tiles else 0
    )
    last_store = min(
        max(output_cycles, machine.compute_bus_cycles(0, written_bytes)), compute_cycles
    )
    exposed_cycles = first_load + last_store + _get_layer_gap_cycles(core)
    if tile_count * tile_cycles + exposed_cycles >= best_score:
        return None

    def compute_cost(kernels_outermost: bool) -> AnalyticCost:
        """The inner loop's data stays on the chip, or is reloaded in each outer iteration."""
        resident_rows = workload.weight_rows * (1 if kernels_outermost else kernel_tile_count)
        weight_loads = (
            kernel_tile_count
            if resident_rows <= _USABLE_RING_FRACTION * core.weights.rows
            else tile_count
        )
        tile_words = sum(input_tile.tile_count * input_tile.words for input_tile in input_tiles)
        resident_words = tile_words * (pixel_tile_count if kernels_outermost else 1)
        fits = (
            resident_words + max((input_tile.words for input_tile in input_tiles), default=0)
            <= capacity_words
        )
        loads = [
            (
                input_tile,
                input_tile.tile_count
                * (pixel_tile_count if fits and input_tile.has_all_words else tile_count),
            )
            for input_tile in input_tiles
        ]
        load_cycles = sum(
            load_count
            * max(
                input_tile.beats + input_tile.chunks,
                timing.CHUNK_REQUEST_CYCLES * input_tile.chunks,
            )
            for input_tile, load_count in loads
        )
        read_bytes = (
            sum(load_count * input_tile.beats for input_tile, load_count in loads) * core.bus_bytes
        )
        return AnalyticCost(
            work_cycles=max(
                tile_count * tile_cycles, load_cycles + weight_loads * weight_bytes / core.bus_bytes
            ),
            exposed_cycles=exposed_cycles,
            weight_bytes=kernel_tile_count * weight_bytes,
            weight_read_bytes=weight_loads * weight_bytes,
            input_read_bytes=read_bytes + tile_count * command_count * isa.INSTRUCTION_BYTES,
            written_bytes=tile_count * written_bytes,
            command_count=tile_count * command_count,
        )

    cost = compute_cost(False)
    if kernel_tile_count > 1 and pixel_tile_count > 1:
        other = compute_cost(True)
        if other.compute_score(machine) < cost.compute_score(machine):
            return tiling._replace(kernels_outermost=True), other
    return tiling, cost


def _count_written_bytes(
    op_shape: OpShape, tiling: Tiling, pixel_count: float, group_count: float, core: CoreConfig
) -> float:
    """The bytes that one output tile writes to memory, counting whole bus beats."""
    size = group_count * core.lanes * op_shape.value_bytes
    if size < op_shape.pixel_bytes or tiling.is_winograd:
        is_unaligned = op_shape.pixel_bytes % core.bus_bytes != 0
        size += timing.BURST_OVERHEAD_BYTES + is_unaligned * core.bus_bytes / 2
    return 0 if op_shape.on_chip else pixel_count * size
