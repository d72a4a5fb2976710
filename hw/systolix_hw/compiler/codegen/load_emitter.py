"""Emits the loads of inputs, weights, constants and tables, unless they are still on the chip."""

from collections.abc import Generator, Mapping
from math import prod

from systolix_model.ops import ActivationTable

from ...spec import isa
from ...spec.config import CoreConfig
from ...spec.isa import Destination
from ..arithmetic import ceil_div, round_up
from ..commands import Access, Address, Command, DataSegment, Load, Storage, StorageRegion
from ..lowered_ir import ConvOperand
from ..planning.buffer_budget import get_max_reduction_words, get_padding_words
from ..planning.input_tiles import (
    ReductionSlice,
    ResidentRegion,
    compute_input_tile_box,
    generate_input_loads,
    get_loaded_words,
)
from ..tensor_buffers import Box, TensorBuffer
from .output_config import pack_table
from .reduction_tiles import ReductionTile
from .ring_allocator import RingAllocator

LoadGenerator = Generator[Command, None, StorageRegion]
"""Yields the loads that are needed, if any, and returns the region that then holds the data."""


class LoadEmitter:
    """Has a ring allocator for each on-chip buffer. `in_memory` maps tensor buffers to their
    regions.
    """

    def __init__(self, core: CoreConfig, in_memory: Mapping[TensorBuffer, StorageRegion]) -> None:
        self.core, self.in_memory = core, in_memory
        self.input_tiles = RingAllocator(
            Storage.ACTIVATIONS, get_padding_words(core), core.activations.words
        )
        self._padding = RingAllocator(Storage.ACTIVATIONS, 0, get_padding_words(core))
        self._weights = RingAllocator(Storage.WEIGHTS, 0, core.weights.lines)
        self._constants = RingAllocator(Storage.CONSTANTS, 0, isa.CONSTANT_DEPTH)
        self._table = RingAllocator(Storage.TABLE, 0, 1)
        self._segments_by_content: dict[bytes, DataSegment] = {}
        self._padding_segments: dict[ReductionTile, DataSegment] = {}

    def load_weights(self, address: Address, row_count: int) -> LoadGenerator:
        line_count, size = (
            ceil_div(row_count, self.core.weights.line_rows),
            row_count * self.core.weight_row_bytes,
        )
        return self._load_segment(self._weights, line_count, Destination.WEIGHTS, address, size)

    def load_constants(self, segment: DataSegment) -> LoadGenerator:
        group_count = segment.size_bytes // self.core.constant_group_bytes
        return self._load_segment(
            self._constants,
            group_count,
            Destination.CONSTANTS,
            Address(segment),
            segment.size_bytes,
        )

    def load_table(self, table: ActivationTable) -> LoadGenerator:
        segment = self._intern_segment(pack_table(table))
        return self._load_segment(
            self._table, 1, Destination.TABLE, Address(segment), segment.size_bytes
        )

    def load_padding(self, tile: ReductionTile) -> LoadGenerator:
        segment = self._padding_segments.get(tile) or self._make_padding_segment(tile)
        word_count = segment.size_bytes // self.core.activation_bytes
        return self._load_segment(
            self._padding, word_count, Destination.ACTIVATIONS, Address(segment), segment.size_bytes
        )

    def load_input_tile(
        self, operand: ConvOperand, reduction_slice: ReductionSlice, pixels: Box
    ) -> Generator[Command, None, ResidentRegion]:
        buffer, word_bytes = operand.source, self.core.activation_bytes
        box = compute_input_tile_box(operand.stencil, buffer.grid, pixels, reduction_slice.taps)
        if not all(box):
            return ResidentRegion(
                (range(0),) * len(box),
                reduction_slice.words,
                StorageRegion(Storage.ACTIVATIONS, 0, 0),
            )
        pixel_count = prod(map(len, box))
        words = get_loaded_words(reduction_slice.words, buffer.pixel_bytes // word_bytes, self.core)
        if pixel_count * len(words) > self.input_tiles.size // 2:
            words = reduction_slice.words
        region, is_new = self.input_tiles.find_or_allocate(
            (buffer, box, words), pixel_count * len(words)
        )
        input_tile = ResidentRegion(box, words, region)
        if is_new:
            read = Access(
                self.in_memory[buffer],
                (*box, range(words.start * word_bytes, words.stop * word_bytes)),
            )
            for load in generate_input_loads(buffer, input_tile, word_bytes):
                load.reads, load.writes = (read,), (Access(region),)
                yield load
        return input_tile

    def _make_padding_segment(self, tile: ReductionTile) -> DataSegment:
        """Uniform padding is rounded up to a power of two, so that reduction tiles share it."""
        core, words = self.core, tile.padding
        if (words == words[0]).all():
            words = words[:1].repeat(
                min(1 << (len(words) - 1).bit_length(), get_max_reduction_words(core))
            )
        stored = words.astype(f"<i{core.activation_bytes}").tobytes()
        segment = self._intern_segment(stored.ljust(round_up(len(stored), core.bus_bytes), b"\0"))
        self._padding_segments[tile] = segment
        return segment

    def _intern_segment(self, content: bytes) -> DataSegment:
        """Return the one data segment that has `content`."""
        return self._segments_by_content.setdefault(
            content, DataSegment(len(content), lambda: content)
        )

    def _load_segment(
        self,
        ring: RingAllocator,
        entry_count: int,
        destination: Destination,
        address: Address,
        size: int,
    ) -> LoadGenerator:
        """Load `size` bytes from `address` into `entry_count` entries of `ring`, unless it has
        them.
        """
        region, is_new = ring.find_or_allocate((address, size), entry_count)
        if is_new:
            beats, beat_bytes = size // self.core.bus_bytes, self.core.bus_bytes
            min_chunks = ceil_div(size, isa.LOAD["size"].maximum)
            chunks = next(count for count in range(min_chunks, beats + 1) if beats % count == 0)
            base = address.base
            yield Load(
                destination=destination,
                target=region.start,
                size=beats // chunks * beat_bytes,
                chunks=chunks,
                row_stride=beats // chunks * beat_bytes * (chunks > 1),
                address=address,
                reads=(Access(self.in_memory[base]),) if isinstance(base, TensorBuffer) else (),
                writes=(Access(region),),
            )
        return region
