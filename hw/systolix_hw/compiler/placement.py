"""Allocates tensor buffers by live range, in memory or on the chip, and maps a program's memory."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ..spec import isa
from ..spec.isa import AddressSpace
from .arithmetic import round_up
from .commands import Address, Command, DataSegment, Load
from .lowered_ir import LoweredLayer
from .tensor_buffers import TensorBuffer

ALIGNMENT = 64
"""Of buffers in memory, in bytes. At least one guard byte separates them, to detect overruns."""


def compute_live_ranges(steps: Sequence[Sequence[LoweredLayer]]) -> dict[TensorBuffer, range]:
    """For each buffer, the indices of `steps` from its producer to its last consumer."""
    live_ranges: dict[TensorBuffer, range] = {}
    for index, lowered_layers in enumerate(steps):
        for lowered in lowered_layers:
            live_ranges[lowered.buffer] = range(index, index + 1)
            for buffer in live_ranges.keys() & {*lowered.sources, *lowered.gates}:
                live_ranges[buffer] = range(live_ranges[buffer].start, index + 1)
    return live_ranges


def find_first_fit(
    size: int, allocated: Iterable[range], min_address: int, alignment: int
) -> range:
    """The lowest aligned range of `size`, at or above `min_address`, that is not `allocated`."""
    start = min_address
    for other in sorted(allocated, key=lambda allocation: allocation.start):
        if start + size <= other.start:
            break
        start = max(start, round_up(other.stop, alignment))
    return range(start, start + size)


def allocate_buffers(
    live_ranges: Mapping[TensorBuffer, range],
    min_address: int,
    limit: int | None,
    alignment: int,
    guard_bytes: int = 0,
) -> dict[TensorBuffer, range]:
    """Allocate a byte range for each buffer, first fit, in the order of `live_ranges`.

    A buffer that would end above `limit` is omitted. Each range includes `guard_bytes`.
    """
    allocations: dict[TensorBuffer, range] = {}
    live_buffers: list[TensorBuffer] = []
    for buffer, live_range in live_ranges.items():
        live_buffers = [
            other for other in live_buffers if live_ranges[other].stop > live_range.start
        ]
        allocation = find_first_fit(
            buffer.size_bytes + guard_bytes,
            map(allocations.__getitem__, live_buffers),
            min_address,
            alignment,
        )
        if limit is None or allocation.stop <= limit:
            allocations[buffer] = allocation
            live_buffers.append(buffer)
    return allocations


@dataclass(frozen=True)
class BufferPlacement:
    """The offsets of buffers in the `size_bytes` after the image: inputs, outputs, then scratch.

    `spaces` has only the inputs and outputs.
    """

    offsets: Mapping[TensorBuffer, int]
    spaces: Mapping[TensorBuffer, AddressSpace]
    size_bytes: int

    def get_space_offset(self, space: AddressSpace) -> int:
        return min(self.offsets[buffer] for buffer in self.spaces if self.spaces[buffer] is space)


def allocate_in_memory(
    inputs: Collection[TensorBuffer],
    outputs: Collection[TensorBuffer],
    live_ranges: Mapping[TensorBuffer, range],
) -> BufferPlacement:
    spaces = dict.fromkeys(inputs, AddressSpace.INPUTS) | dict.fromkeys(
        outputs, AddressSpace.OUTPUTS
    )
    offsets, min_address = {}, ALIGNMENT
    for buffer in spaces:
        offsets[buffer], min_address = (
            min_address,
            round_up(min_address + buffer.size_bytes + 1, ALIGNMENT),
        )
    scratch = {
        buffer: live_range for buffer, live_range in live_ranges.items() if buffer not in spaces
    }
    allocations = allocate_buffers(scratch, min_address, None, ALIGNMENT, guard_bytes=1)
    size = round_up(
        max([min_address, *(allocation.stop for allocation in allocations.values())]), ALIGNMENT
    )
    return BufferPlacement(
        offsets | {buffer: allocation.start for buffer, allocation in allocations.items()},
        spaces,
        size,
    )


def lay_out_segments(commands: Iterable[Command]) -> dict[DataSegment, int]:
    """The byte offset of each data segment, in the order in which they are first loaded."""
    bases = dict.fromkeys(load.address.base for load in commands if isinstance(load, Load))
    segments = [base for base in bases if isinstance(base, DataSegment)]
    offsets = accumulate((segment.size_bytes for segment in segments), initial=0)
    return dict(zip(segments, offsets, strict=False))


@dataclass(frozen=True, kw_only=True)
class MemoryMap:
    """A program's memory: the image (header, instructions, data segments), then the buffers."""

    command_count: int
    segment_offsets: Mapping[DataSegment, int]
    data_bytes: int
    placement: BufferPlacement

    @property
    def data_offset(self) -> int:
        return round_up((1 + self.command_count) * isa.INSTRUCTION_BYTES, ALIGNMENT)

    @property
    def image_bytes(self) -> int:
        return self.data_offset + round_up(self.data_bytes, ALIGNMENT)

    @property
    def size_bytes(self) -> int:
        return self.image_bytes + self.placement.size_bytes

    def get_space_offset(self, space: AddressSpace) -> int:
        """The offset of `space` from the BASE register in bytes, unless the host relocates it."""
        is_movable = space in (AddressSpace.INPUTS, AddressSpace.OUTPUTS)
        return self.image_bytes + self.placement.get_space_offset(space) if is_movable else 0

    def resolve_address(self, address: Address) -> int:
        """The byte offset from the BASE register, or into the activation buffer."""
        base, offset = address
        if isinstance(base, TensorBuffer):
            return self.image_bytes + self.placement.offsets[base] + offset
        return offset if base is None else self.data_offset + self.segment_offsets[base] + offset

    def get_address_space(self, address: Address) -> AddressSpace:
        base = address.base
        if isinstance(base, TensorBuffer):
            return self.placement.spaces.get(base, AddressSpace.IMAGE)
        return AddressSpace.CHIP if base is None else AddressSpace.IMAGE
