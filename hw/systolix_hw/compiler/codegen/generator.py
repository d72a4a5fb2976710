"""Generates a program's commands, by iterating over its cascades, their tiles and their layers.

A cascade is a sequence of lowered layers that run together, one tile at a time.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import product
from math import prod

from systolix_model.support.errors import prefix_layer_errors

from ..arithmetic import find_indices_within
from ..commands import Command, Storage, StorageRegion
from ..lowered_ir import AccumulateOp, LoweredLayer
from ..planning.cascades import Cascade, get_input_tile_start
from ..planning.cost import MachineModel
from ..planning.input_tiles import ResidentRegion
from ..tensor_buffers import Box, TensorBuffer
from .load_emitter import LoadEmitter
from .tile_emitter import AccumulatorAllocator, TileEmitter


class CommandGenerator:
    """`offsets` has the byte offset of each tensor buffer that is in memory."""

    def __init__(self, offsets: Mapping[TensorBuffer, int], machine: MachineModel) -> None:
        regions = {
            buffer: StorageRegion(Storage.MEMORY, offset, offset + buffer.size_bytes)
            for buffer, offset in offsets.items()
        }
        self._machine = machine
        self._load_emitter, self._accumulators = (
            LoadEmitter(machine.core, regions),
            AccumulatorAllocator(machine.core),
        )
        self._on_chip: dict[TensorBuffer, ResidentRegion | None] = {}

    def generate_commands(self, cascades: Sequence[Cascade]) -> Iterator[Command]:
        for cascade in cascades:
            self._load_emitter.input_tiles.reset_start(
                get_input_tile_start(cascade.allocations, self._machine)
            )
            self._on_chip = {buffer: self._on_chip.get(buffer) for buffer in cascade.allocations}
            if cascade.strip_buffers and cascade.lowered_layers[0].buffer.grid[0] > 1:
                # The first bank affects the cycles of every sample, so it must not depend on the
                # sample counts of earlier cascades, which `profiling` truncates.
                self._accumulators = AccumulatorAllocator(self._machine.core)
            get_emitter = cache(partial(self._make_emitter, cascade))
            is_first, is_last = (
                cascade is cascades[end] and not cascade.strip_buffers for end in (0, -1)
            )
            for boxes in cascade.iter_tiles():
                for lowered in cascade.lowered_layers:
                    buffer = lowered.buffer
                    if buffer in cascade.strip_buffers:
                        self._mark_resident(buffer, boxes[buffer], cascade)
                    elif buffer in cascade.allocations and not self._on_chip[buffer]:
                        self._mark_resident(buffer, buffer.box, cascade)
                    yield from self._generate_layer(
                        lowered, boxes[buffer], get_emitter, is_first, is_last
                    )

    def _make_emitter(
        self, cascade: Cascade, op: AccumulateOp, buffer: TensorBuffer, sample: int
    ) -> TileEmitter:
        """`sample` is the index of the sample for a gate's op, and otherwise 0."""
        tiling = cascade.choose_tiling(op, buffer, self._machine)
        op = op.select_sample(sample) if sample else op
        return TileEmitter(
            op, buffer, tiling, self._load_emitter, self._accumulators, self._on_chip
        )

    def _mark_resident(self, buffer: TensorBuffer, box: Box, cascade: Cascade) -> None:
        """Record that the activation buffer now holds `box` of `buffer`."""
        word_bytes = self._machine.core.activation_bytes
        start, pixel_words = (
            cascade.allocations[buffer].start // word_bytes,
            buffer.pixel_bytes // word_bytes,
        )
        region = StorageRegion(
            Storage.ACTIVATIONS, start, start + prod(map(len, box)) * pixel_words
        )
        self._on_chip[buffer] = ResidentRegion(
            box if all(box) else (range(0),) * len(box), range(pixel_words), region
        )

    def _generate_layer(
        self,
        lowered: LoweredLayer,
        box: Box,
        get_emitter: Callable[[AccumulateOp, TensorBuffer, int], TileEmitter],
        is_first: bool,
        is_last: bool,
    ) -> Iterator[Command]:
        with prefix_layer_errors(lowered.layer):
            for sample, op in product(box[0] if lowered.gates else [0], lowered.ops):
                bounds = (range(1), *box[1:]) if lowered.gates else box
                pixels = tuple(map(find_indices_within, op.region, bounds, strict=True))
                if not all(pixels):
                    continue
                emitter = get_emitter(op, lowered.buffer, sample)
                for command in emitter.emit_tiles(pixels, is_first=is_first, is_last=is_last):
                    command.layer = lowered.layer
                    yield command
