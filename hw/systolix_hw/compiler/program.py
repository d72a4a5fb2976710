"""A compiled program: its memory image, and the layout of its input and output tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np

from systolix_model.formats import Format, IntArray
from systolix_model.ops.window import Shape

from ..spec.config import CoreConfig
from ..spec.isa import INSTRUCTION_BYTES
from .commands import Address, Command
from .placement import MemoryMap


@dataclass(frozen=True, kw_only=True)
class HostBuffer:
    """An input or output tensor in memory, as `[batch, *spatial, pitch]` (NHWC) words.

    Words are little-endian and sign-extended. `shape` is the model's: batch, channels, then the
    spatial axes. `pitch` is the channel count for an input, and that count rounded up to a multiple
    of the core's `lanes` for an output.
    """

    offset: int
    shape: Shape
    pitch: int
    word_bytes: int
    format: Format

    @property
    def stored_shape(self) -> Shape:
        return (self.shape[0], *self.shape[2:], self.pitch)

    @property
    def size(self) -> int:
        """In bytes."""
        return prod(self.stored_shape) * self.word_bytes

    def pack_values(self, quantized_values: IntArray) -> bytes:
        stored = np.zeros(self.stored_shape, self._dtype)
        stored[..., : self.shape[1]] = np.moveaxis(quantized_values.reshape(self.shape), 1, -1)
        return stored.tobytes()

    def unpack_values(self, data: bytes) -> IntArray:
        stored = np.frombuffer(data, self._dtype).reshape(self.stored_shape)
        return np.moveaxis(stored[..., : self.shape[1]], -1, 1).astype(np.int32)

    @property
    def _dtype(self) -> str:
        return f"<{'i' if self.format.signed else 'u'}{self.word_bytes}"


@dataclass(frozen=True, kw_only=True)
class Program:
    """Runs from one start to one interrupt. Offsets count from the BASE register.

    The host copies `image` (instructions, weights, constants) to offset zero once, and `inputs`
    before each run. The core reads nothing past `memory_bytes`, and writes only to `outputs` and
    `scratch`.
    """

    core: CoreConfig
    image: bytes
    inputs: Mapping[str, HostBuffer]
    outputs: Mapping[str, HostBuffer]
    layers: tuple[str, ...]
    commands: Sequence[Command]
    """The commands from which the instructions were encoded."""
    memory: MemoryMap
    cycle_limit: int
    """A run on the benchmark memory that takes longer has hung."""

    def strip_commands(self) -> Self:
        """A copy with only what a run needs. The commands are many times the size of the image."""
        return replace(self, commands=(), memory=replace(self.memory, segment_offsets={}))

    @property
    def memory_bytes(self) -> int:
        return self.memory.size_bytes

    @property
    def scratch(self) -> list[tuple[str, range]]:
        """The layer name and byte range of each intermediate tensor buffer in memory."""
        placement = self.memory.placement
        buffers = (buffer for buffer in placement.offsets if buffer not in placement.spaces)
        starts = ((buffer, self.memory.resolve_address(Address(buffer))) for buffer in buffers)
        return [(buffer.name, range(start, start + buffer.size_bytes)) for buffer, start in starts]

    @property
    def code(self) -> bytes:
        """The instructions, header first."""
        return self.image[: (1 + self.memory.command_count) * INSTRUCTION_BYTES]
