"""Decides which tensor buffers stay on the chip: whole if they fit, and otherwise in strips.

A cascade is a sequence of lowered layers that run together, once for each tile of the last one's
output. The other outputs then exist only as the strip that one tile needs, and the halo that two
tiles share is computed twice.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, pairwise, product
from math import prod

from systolix_model.ops.window import Shape

from ..arithmetic import (
    ceil_div,
    find_indices_within,
    intersect_ranges,
    iter_even_sizes,
    merge_ranges,
    split_evenly,
    split_range,
)
from ..lowered_ir import AccumulateOp, LoweredLayer
from ..placement import allocate_buffers, compute_live_ranges, find_first_fit
from ..tensor_buffers import Box, TensorBuffer
from .buffer_budget import get_padding_words, get_scratch_limit
from .cost import ZERO_COST, AnalyticCost, MachineModel, sum_costs
from .op_shapes import get_op_shape
from .tiling import Tiling
from .tiling_search import choose_tiling

_MAX_CASCADE_LENGTH = 6
_MAX_WIDTH_CANDIDATES = 6
_ALIGNMENT = 16
_MIN_TILE_COMMANDS = 6
"""A window, an im2col, a layout and a store, with their waits."""
_RESIDENT_WEIGHT_FRACTION = 0.85
"""A cascade's weights are loaded only once if they fit this fraction of the weight buffer."""

TileRanges = Mapping[TensorBuffer, range]
"""On one axis, the indices of each buffer that one tile needs."""


@dataclass(frozen=True, kw_only=True)
class Cascade:
    """Lowered layers that run together, tile by tile. Most cascades are one layer in one tile."""

    lowered_layers: Sequence[LoweredLayer]
    allocations: Mapping[TensorBuffer, range]
    """The activation buffer's byte range for each buffer that is on the chip during the cascade."""
    axis_tiles: Sequence[Sequence[TileRanges]]
    """For each spatial axis, the ranges of each tile along it."""
    samples: range
    """The samples to compute. With `strip_buffers`, a tile has one of them, and otherwise all."""
    strip_buffers: Collection[TensorBuffer] = ()
    """The buffers of which only one tile's strip exists at a time."""
    cost: AnalyticCost = ZERO_COST
    """For the whole batch."""

    def iter_tiles(self) -> Iterator[dict[TensorBuffer, Box]]:
        """Yield, for each tile, the box of each buffer to compute."""
        for samples in split_range(self.samples, self._tile_sample_count):
            for tile in product(*self.axis_tiles):
                yield {
                    lowered.buffer: (
                        samples,
                        *(tile_ranges[lowered.buffer] for tile_ranges in tile),
                    )
                    for lowered in self.lowered_layers
                }

    def get_max_tile_shape(self, buffer: TensorBuffer) -> Shape:
        spatial = (
            max(len(tile_ranges[buffer]) for tile_ranges in axis) for axis in self.axis_tiles
        )
        return (self._tile_sample_count, *spatial)

    def get_recompute_factor(self, buffer: TensorBuffer) -> float:
        """The pixels of `buffer` that are computed, as a multiple of its size. Halos raise it."""
        pixel_count = prod(
            sum(len(tile_ranges[buffer]) for tile_ranges in axis) for axis in self.axis_tiles
        )
        return pixel_count / prod(buffer.grid[1:])

    def choose_tiling(
        self, op: AccumulateOp, buffer: TensorBuffer, machine: MachineModel
    ) -> Tiling:
        """Choose the tiling of `op`. All tiles share it, and so their weights.

        It does not depend on `samples`.
        """
        sizes = (1 if self.strip_buffers else buffer.grid[0], *self.get_max_tile_shape(buffer)[1:])
        axes = zip(op.region, sizes, strict=True)
        extent = tuple(
            min(len(indices), ceil_div(max_size, indices.step)) or 1 for indices, max_size in axes
        )
        op_shape = get_op_shape(op, buffer, machine.core, self.allocations)._replace(extent=extent)
        input_tile_words = machine.core.activations.words - get_input_tile_start(
            self.allocations, machine
        )
        return choose_tiling(op_shape, machine, input_tile_words)[0]

    def choose_tilings(self, machine: MachineModel) -> list[Tiling]:
        return [
            self.choose_tiling(op, lowered.buffer, machine)
            for lowered in self.lowered_layers
            for op in lowered.ops
        ]

    @property
    def _tile_sample_count(self) -> int:
        return 1 if self.strip_buffers else len(self.samples)


def plan_cascades(
    lowered_layers: Sequence[LoweredLayer], outputs: Collection[TensorBuffer], machine: MachineModel
) -> list[Cascade]:
    """Divide `lowered_layers` into the cascades of least total cost, by dynamic programming."""
    planner = _CascadePlanner(lowered_layers, outputs, machine)
    costs, best_by_stop = [0.0], dict[int, Cascade]()
    for stop in range(1, len(lowered_layers) + 1):
        options = (
            (costs[start] + cost, cascade)
            for start in range(stop - 1, max(stop - _MAX_CASCADE_LENGTH, 0) - 1, -1)
            for cost, cascade in planner.iter_candidates(start, stop)
        )
        cost, best_by_stop[stop] = min(options, key=lambda option: option[0])
        costs.append(cost)
    cascades, stop = [], len(lowered_layers)
    while stop:
        cascades.append(best_by_stop[stop])
        stop -= len(best_by_stop[stop].lowered_layers)
    return cascades[::-1]


def get_input_tile_start(allocations: Mapping[TensorBuffer, range], machine: MachineModel) -> int:
    """The first word of the activation buffer that is free for input tiles."""
    end_words = (
        allocation.stop // machine.core.activation_bytes for allocation in allocations.values()
    )
    return max([get_padding_words(machine.core), *end_words])


class _CascadePlanner:
    """Enumerates and costs the candidate cascades of one program."""

    def __init__(
        self,
        lowered_layers: Sequence[LoweredLayer],
        outputs: Collection[TensorBuffer],
        machine: MachineModel,
    ) -> None:
        self._lowered_layers, self._machine = lowered_layers, machine
        core = machine.core
        self._min_address = get_padding_words(core) * core.activation_bytes
        self._limit = get_scratch_limit(core) * core.activation_bytes
        live_ranges = compute_live_ranges([[lowered] for lowered in lowered_layers])
        # Gates are loaded as weights, which come from memory.
        pinned = {*outputs, *(gate for lowered in lowered_layers for gate in lowered.gates)}
        self._live_ranges = {
            buffer: live_range for buffer, live_range in live_ranges.items() if buffer not in pinned
        }
        self._resident = allocate_buffers(
            self._live_ranges, self._min_address, self._limit, _ALIGNMENT
        )
        self._resident_by_step: list[list[TensorBuffer]] = [[] for _ in lowered_layers]
        for buffer in self._resident:
            for step in self._live_ranges[buffer]:
                self._resident_by_step[step].append(buffer)
        self._get_standalone_costs = cache(self._compute_standalone_costs)

    def iter_candidates(self, start: int, stop: int) -> Iterator[tuple[float, Cascade]]:
        """Yield each candidate cascade of the lowered layers `start:stop`, after its score."""
        lowered_layers = self._lowered_layers[start:stop]
        strip_buffers = [lowered.buffer for lowered in lowered_layers[:-1]]
        live_buffers = (
            buffer for buffers in self._resident_by_step[start:stop] for buffer in buffers
        )
        allocations = {
            buffer: self._resident[buffer] for buffer in live_buffers if buffer not in strip_buffers
        }
        if not strip_buffers:
            buffer, costs = (
                lowered_layers[0].buffer,
                self._get_standalone_costs(start, frozenset(allocations)),
            )
            samples, *spatial = buffer.box
            cascade = Cascade(
                lowered_layers=lowered_layers,
                allocations=allocations,
                axis_tiles=[[{buffer: indices}] for indices in spatial],
                samples=samples,
                cost=sum_costs(costs),
            )
            yield sum(cost.compute_score(self._machine) for cost in costs), cascade
        elif self._is_cascade_useful(strip_buffers, stop) and not _has_overlap(allocations):
            for cascade in self._iter_tiled_cascades(lowered_layers, allocations):
                cost = self._compute_cascade_cost(cascade, start)
                yield cost.compute_score(self._machine), replace(cascade, cost=cost)

    def _is_cascade_useful(self, strip_buffers: list[TensorBuffer], stop: int) -> bool:
        """Whether no later layer reads the strips, and at least one does not fit whole."""
        are_internal = all(
            buffer in self._live_ranges and self._live_ranges[buffer].stop <= stop
            for buffer in strip_buffers
        )
        return (
            are_internal
            and not self._resident.keys() >= set(strip_buffers)
            and self._limit > self._min_address
        )

    def _iter_tiled_cascades(
        self, lowered_layers: Sequence[LoweredLayer], allocations: Mapping[TensorBuffer, range]
    ) -> Iterator[Cascade]:
        """For a few tile widths, yield the cascade with the tallest tiles that fit."""
        *outer, height, width = lowered_layers[-1].buffer.grid[1:]
        get_tile_ranges = cache(
            lambda axis, max_size: _compute_tile_ranges(lowered_layers, axis, max_size)
        )
        live_ranges = compute_live_ranges([[lowered] for lowered in lowered_layers])
        max_rows = 0
        for columns in islice(iter_even_sizes(width, width), _MAX_WIDTH_CANDIDATES):
            fitting_cascade = None
            for rows in reversed(list(iter_even_sizes(height, height))):
                if rows <= max_rows:
                    continue
                axes = [
                    get_tile_ranges(axis, size)
                    for axis, size in enumerate((*[1] * len(outer), rows, columns), 1)
                ]
                if not (
                    cascade := self._allocate_strips(lowered_layers, allocations, axes, live_ranges)
                ):
                    break
                fitting_cascade, fitting_rows = cascade, rows
            if fitting_cascade:
                max_rows = fitting_rows
                yield fitting_cascade

    def _allocate_strips(
        self,
        lowered_layers: Sequence[LoweredLayer],
        resident: Mapping[TensorBuffer, range],
        axes: list[list[TileRanges]],
        live_ranges: Mapping[TensorBuffer, range],
    ) -> Cascade | None:
        """Allocate the strips around the `resident` buffers. Returns None if they do not fit."""
        allocations, strip_buffers = (
            dict(resident),
            [lowered.buffer for lowered in lowered_layers[:-1]],
        )
        samples = lowered_layers[-1].buffer.box[0]
        cascade = Cascade(
            lowered_layers=lowered_layers,
            allocations=allocations,
            axis_tiles=axes,
            samples=samples,
            strip_buffers=strip_buffers,
        )
        for buffer in strip_buffers:
            allocated = [
                allocations[other]
                for other in allocations
                if other in resident or intersect_ranges(live_ranges[other], live_ranges[buffer])
            ]
            size = prod(cascade.get_max_tile_shape(buffer)) * buffer.pixel_bytes
            allocations[buffer] = find_first_fit(size, allocated, self._min_address, _ALIGNMENT)
            if allocations[buffer].stop > self._limit:
                return None
        return cascade

    def _compute_cascade_cost(self, cascade: Cascade, start: int) -> AnalyticCost:
        """Scale each lowered layer's standalone cost, with the cascade's buffers on the chip."""
        tile_count = len(cascade.samples) * prod(map(len, cascade.axis_tiles))
        costs: list[AnalyticCost] = []
        for index, lowered in enumerate(cascade.lowered_layers, start):
            recompute_factor = cascade.get_recompute_factor(lowered.buffer)
            costs += (
                standalone._replace(
                    work_cycles=recompute_factor * standalone.work_cycles,
                    exposed_cycles=tile_count * standalone.exposed_cycles / 2,
                    weight_read_bytes=tile_count * standalone.weight_read_bytes,
                    input_read_bytes=recompute_factor * standalone.input_read_bytes,
                    command_count=max(
                        recompute_factor * standalone.command_count, tile_count * _MIN_TILE_COMMANDS
                    ),
                )
                for standalone in self._get_standalone_costs(index, frozenset(cascade.allocations))
            )
        cost = sum_costs(costs)
        core = self._machine.core
        if (
            cost.weight_bytes
            <= _RESIDENT_WEIGHT_FRACTION * core.weights.rows * core.weight_row_bytes
        ):
            cost = cost._replace(weight_read_bytes=cost.weight_bytes)
        return cost

    def _compute_standalone_costs(
        self, index: int, on_chip: frozenset[TensorBuffer]
    ) -> list[AnalyticCost]:
        lowered, core = self._lowered_layers[index], self._machine.core
        capacity_words = core.activations.words - (
            get_scratch_limit(core) if on_chip else get_padding_words(core)
        )
        op_shapes = (get_op_shape(op, lowered.buffer, core, on_chip) for op in lowered.ops)
        costs = (
            choose_tiling(op_shape, self._machine, capacity_words)[1] for op_shape in op_shapes
        )
        return [cost.scale_costs(lowered.repeat_count) for cost in costs]


def _has_overlap(allocations: Mapping[TensorBuffer, range]) -> bool:
    """Whether any two overlap. All are live throughout a cascade, so they cannot share memory."""
    ordered = sorted(allocations.values(), key=lambda allocation: allocation.start)
    return any(intersect_ranges(*pair) for pair in pairwise(ordered))


def _compute_tile_ranges(
    lowered_layers: Sequence[LoweredLayer], axis: int, max_size: int
) -> list[TileRanges]:
    """Split the last output along `axis` into tiles of at most `max_size`.

    Each tile's range is propagated back to the earlier buffers.
    """
    tiles: list[TileRanges] = []
    for indices in split_evenly(lowered_layers[-1].buffer.box[axis], max_size):
        tile_ranges = {lowered.buffer: range(0) for lowered in lowered_layers} | {
            lowered_layers[-1].buffer: indices
        }
        for lowered in reversed(lowered_layers):
            required_range = tile_ranges[lowered.buffer]
            for op in lowered.ops:
                pixels = find_indices_within(op.region[axis], required_range)
                for operand in op.operands:
                    if pixels and operand.source in tile_ranges:
                        input_range = intersect_ranges(
                            operand.stencil[axis].get_input_range(pixels), operand.source.box[axis]
                        )
                        tile_ranges[operand.source] = merge_ranges(
                            tile_ranges[operand.source], input_range
                        )
        tiles.append(tile_ranges)
    return tiles
