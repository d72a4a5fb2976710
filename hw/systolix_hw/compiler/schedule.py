"""One program before encoding: its synchronized commands, and the memory map of their addresses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from systolix_model.ops import TensorTypes

from ..spec.config import CoreConfig
from .commands import Command
from .placement import MemoryMap
from .tensor_buffers import TensorBuffer


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """`layers` are in execution order, though the commands of adjacent layers may interleave."""

    core: CoreConfig
    types: TensorTypes
    layers: tuple[str, ...]
    commands: Sequence[Command]
    memory: MemoryMap
    inputs: Mapping[str, TensorBuffer]
    outputs: Mapping[str, TensorBuffer]
