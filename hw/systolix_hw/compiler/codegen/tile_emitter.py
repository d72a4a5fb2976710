"""Emits the commands that accumulate and store each output tile of one accumulate op.

The commands are correct if executed one at a time. Later passes make them concurrent.
"""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import product
from math import prod

from ...spec import winograd
from ...spec.config import CoreConfig
from ..arithmetic import ceil_div, compute_strides, dot_product, split_evenly, split_range, to_slice
from ..commands import (
    Access,
    Address,
    Command,
    DataSegment,
    OutputTile,
    SetLayout,
    Storage,
    StorageRegion,
    Store,
)
from ..limits import check_instruction_count
from ..lowered_ir import AccumulateOp
from ..planning.input_tiles import ResidentRegion
from ..planning.tiling import Tiling
from ..tensor_buffers import Box, TensorBuffer
from .access_pattern import AccessPattern
from .load_emitter import LoadEmitter
from .output_config import count_constant_bytes, make_output_command, pack_constants
from .reduction import Reduction, split_operands_by_digit
from .reduction_tiles import ReductionTile

_MIN_TILES_FOR_PEELING = 12
"""An op with fewer output tiles cannot hide the cost of one more."""


class AccumulatorAllocator:
    """Allocates an output tile's accumulators: one bank, or with Winograd the same half of all
    four.
    """

    def __init__(self, core: CoreConfig) -> None:
        self._size = core.accumulators
        self._bank = self._half = 0

    def allocate_banks(
        self, sum_count: int, *, is_winograd: bool
    ) -> tuple[range, int, tuple[Access, ...]]:
        """Return the banks, the first address in each, and an access to each bank's region."""
        depth, start = self._size.depth, 0
        banks = range(self._bank, self._bank + 1)
        self._bank = (self._bank + 1) % self._size.banks
        if is_winograd:
            banks, self._half = range(self._size.banks), (1 - self._half) * (2 * sum_count <= depth)
            start = self._half * depth // 2
        regions = (
            StorageRegion(Storage.SUMS, bank * depth + start, bank * depth + start + sum_count)
            for bank in banks
        )
        return banks, start, tuple(map(Access, regions))


class TileEmitter:
    """Emits one op, which writes to `target`. `on_chip` has each resident buffer's current
    region.
    """

    def __init__(
        self,
        op: AccumulateOp,
        target: TensorBuffer,
        tiling: Tiling,
        load_emitter: LoadEmitter,
        accumulators: AccumulatorAllocator,
        on_chip: Mapping[TensorBuffer, ResidentRegion | None],
    ) -> None:
        self._op, self._target, self._tiling = op, target, tiling
        self._load_emitter, self._accumulators, self._on_chip = load_emitter, accumulators, on_chip
        self._core = core = load_emitter.core
        digit_operands = split_operands_by_digit(op, tiling, core)
        self._reductions = [
            Reduction(op, digit_operands, kernels, tiling, core, on_chip)
            for kernels in split_range(range(op.kernel_count), tiling.kernel_count)
        ]
        self._get_constants = cache(self._make_constants)
        # Refuse an oversized program before spending time and memory on its commands.
        pixel_tile_count = prod(map(ceil_div, op.extent, tiling.pixels, strict=True))
        check_instruction_count(
            pixel_tile_count
            * sum(len(reduction.reduction_tiles) + 1 for reduction in self._reductions)
        )
        self._tile_count = pixel_tile_count * len(self._reductions)

    def emit_tiles(self, pixels: Box, *, is_first: bool, is_last: bool) -> Iterator[Command]:
        """Yield the commands for the op's `pixels`.

        `is_first` and `is_last` mark the ends of the program. Nothing overlaps its first load or
        its last store, so a small output tile is peeled off there.
        """
        tiling = self._tiling
        boxes = list(
            product(*map(split_evenly, pixels, tiling.pixels, tiling.position_shape, strict=True))
        )
        output_tiles = list(product(boxes, self._reductions))
        if tiling.kernels_outermost:
            output_tiles = [(box, reduction) for reduction, box in product(self._reductions, boxes)]
        # Counted over the whole batch, so that a truncated run is peeled as the full one is.
        if self._tile_count >= _MIN_TILES_FOR_PEELING:
            if is_first:
                output_tiles[:1] = self._peel_rows(*output_tiles[0], from_top=True)
            if is_last:
                output_tiles[-1:] = self._peel_rows(*output_tiles[-1], from_top=False)
        output_config = make_output_command(self._op.stage, self._core.lane)
        for box, reduction in output_tiles:
            sum_count = prod(tiling.count_positions(box)) * ceil_div(
                len(reduction.kernels), tiling.tile_width
            )
            banks, start, regions = self._accumulators.allocate_banks(
                sum_count, is_winograd=tiling.is_winograd
            )
            for reduction_tile in reduction.reduction_tiles:
                yield from self._emit_accumulation(reduction_tile, box, banks.start, start, regions)
            yield output_config
            for winograd_output, bank in enumerate(banks):
                yield from self._emit_store(
                    box, reduction, winograd_output, bank, start, regions[winograd_output]
                )

    def _peel_rows(
        self, box: Box, reduction: Reduction, *, from_top: bool
    ) -> list[tuple[Box, Reduction]]:
        """Split a few rows off one end of `box`, if computing them can hide their weight load."""
        axis, core = self._tiling.row_axis, self._core
        rows, columns = self._tiling.count_positions(box)
        peeled_rows = ceil_div(core.rows * core.weight_row_bytes // core.bus_bytes, columns) + 1
        if 2 * peeled_rows > rows:
            return [(box, reduction)]
        split_index = (
            peeled_rows if from_top else rows - peeled_rows
        ) * self._tiling.position_shape[axis]
        parts = box[axis][:split_index], box[axis][split_index:]
        return [((*box[:axis], part, *box[axis + 1 :]), reduction) for part in parts]

    def _emit_accumulation(
        self, tile: ReductionTile, pixels: Box, bank: int, start: int, sums: tuple[Access, ...]
    ) -> Iterator[Command]:
        load_emitter, word_bytes = self._load_emitter, self._core.activation_bytes
        weights = yield from load_emitter.load_weights(tile.weights, tile.weight_rows)
        resident = self._on_chip.get(tile.operand.source)
        source = resident or (
            yield from load_emitter.load_input_tile(tile.operand, tile.reduction_slice, pixels)
        )
        pattern = AccessPattern(tile, pixels, source, self._tiling, self._core)
        byte_range = range(tile.words.start * word_bytes, tile.words.stop * word_bytes)
        reads = [
            Access(weights),
            Access(source.region, (*pattern.input_box, byte_range) if resident else None),
        ]
        if pattern.has_padding:
            reads.append(Access((yield from load_emitter.load_padding(tile))))
        yield pattern.make_window_command(bank, start)
        padding = reads[-1].region.start if pattern.has_padding else 0
        yield from pattern.generate_im2col_commands(weights.start, padding, tuple(reads), sums)

    def _emit_store(
        self,
        pixels: Box,
        reduction: Reduction,
        winograd_output: int,
        bank: int,
        start: int,
        sums: Access,
    ) -> Iterator[Command]:
        tiling, target, core, kernels = self._tiling, self._target, self._core, reduction.kernels
        row_axis, column_axis = tiling.row_axis, tiling.column_axis
        box = [
            indices[to_slice(part)] for indices, part in zip(self._op.region, pixels, strict=True)
        ]
        if tiling.is_winograd:
            for axis, first in zip(
                (row_axis, column_axis), divmod(winograd_output, winograd.OUTPUT_SIZE), strict=True
            ):
                box[axis] = box[axis][first :: winograd.OUTPUT_SIZE]
        if not all(box):
            return

        constants = yield from self._load_emitter.load_constants(
            self._get_constants(reduction, winograd_output)
        )
        reads = [sums, Access(constants)]
        if table := self._op.stage.table:
            reads.append(Access((yield from self._load_emitter.load_table(table))))
        resident = self._on_chip.get(target)
        frame_box = resident.box if resident else target.box
        strides = [
            target.pixel_bytes * stride for stride in compute_strides(tuple(map(len, frame_box)))
        ]
        byte_range = range(kernels.start * target.value_bytes, kernels.stop * target.value_bytes)
        offset = dot_product(
            (
                indices.start - frame_indices.start
                for indices, frame_indices in zip(box, frame_box, strict=True)
            ),
            strides,
        )
        offset += byte_range.start + (
            resident.region.start * core.activation_bytes if resident else 0
        )
        column_stride, row_stride = (
            box[axis].step * strides[axis] * (len(box[axis]) > 1)
            for axis in (column_axis, row_axis)
        )
        yield SetLayout(
            on_chip=resident is not None,
            wide=target.value_bytes == 2,
            depthwise=tiling.tile_width != core.columns,
            column_stride=column_stride,
            row_stride=row_stride,
        )
        groups, (rows, columns) = ceil_div(len(kernels), core.lanes), tiling.count_positions(pixels)
        yield Store(
            bank=bank,
            accumulator=start,
            sum_row_stride=columns % core.accumulator_depth,
            sum_tile_stride=rows * columns % core.accumulator_depth,
            constants=constants.start,
            groups=groups,
            columns=len(box[column_axis]),
            pixels=prod(map(len, box)),
            contiguous=groups * core.lanes * target.value_bytes == column_stride,
            address=Address(None if resident else target, offset),
            output_tile=OutputTile(tuple(box), kernels),
            reads=tuple(reads),
            writes=(
                Access(
                    resident.region if resident else self._load_emitter.in_memory[target],
                    (*box, byte_range),
                ),
            ),
        )

    def _make_constants(self, reduction: Reduction, winograd_output: int) -> DataSegment:
        extra_bits = winograd.EXTRA_SUM_BITS * self._tiling.is_winograd
        encode = partial(pack_constants, self._op, reduction.kernels, core=self._core)
        return DataSegment(
            count_constant_bytes(reduction.kernels, self._core),
            lambda: encode(reduction.pairing_offset[winograd_output], extra_bits),
        )
