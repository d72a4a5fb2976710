"""Commands: the core's instructions before encoding. `spec.isa` documents each field.

Memory addresses are still symbolic. Each command also lists the storage that it reads and writes,
from which `hazards` derives what it must wait for.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from ..spec import isa
from ..spec.isa import Destination, Engine, Mode, Operation
from .tensor_buffers import Box, TensorBuffer


@dataclass(frozen=True, eq=False)
class DataSegment:
    """Constant data in the program image. `size_bytes` is a whole number of bus beats.

    `make_bytes` is called only by the encoder, since an estimate needs no contents.
    """

    size_bytes: int
    make_bytes: Callable[[], bytes]


class Address(NamedTuple):
    """A byte `offset` into `base` in memory, or into the activation buffer if `base` is None."""

    base: TensorBuffer | DataSegment | None
    offset: int = 0


class Storage(Enum):
    MEMORY = auto()
    ACTIVATIONS = auto()
    WEIGHTS = auto()
    CONSTANTS = auto()
    TABLE = auto()
    SUMS = auto()


@dataclass(frozen=True, eq=False, slots=True)
class StorageRegion:
    """The addresses `start:stop` of a storage, during one allocation. Compared by identity."""

    storage: Storage
    start: int
    stop: int


class Access(NamedTuple):
    """A read or write of `region`: all of it, or only `box` of the tensor that it holds.

    The last axis of `box` is the bytes of a pixel.
    """

    region: StorageRegion
    box: Box | None = None


class OutputTile(NamedTuple):
    """The pixels and channels of a tensor buffer that are accumulated together."""

    box: Box
    kernels: range


@dataclass(kw_only=True, slots=True)
class Command:
    """One instruction of the layer named `layer`."""

    instruction: ClassVar[isa.Instruction]
    layer: str = field(default="", compare=False)
    reads: tuple[Access, ...] = ()
    writes: tuple[Access, ...] = ()

    def get_field_values(self) -> dict[str, Any]:
        return {spec.name: getattr(self, spec.name) for spec in self.instruction.fields}


@dataclass(kw_only=True, slots=True)
class Wait(Command):
    instruction = isa.WAIT
    engine: Engine
    loads: int
    im2col_tiles: int
    stores: int
    acknowledged_stores: int


@dataclass(kw_only=True, slots=True)
class Load(Command):
    instruction = isa.LOAD
    destination: Destination
    target: int
    size: int
    columns: int = 1
    chunks: int = 1
    column_stride: int = 0
    row_stride: int = 0
    address: Address


@dataclass(kw_only=True, slots=True)
class SetWindow(Command):
    instruction = isa.WINDOW
    mode: Mode
    unsigned: bool
    unsigned_weights: bool
    columns: int
    positions: int
    column_stride: int
    row_stride: int
    row_words: int
    slots: int
    weight_tiles: int
    winograd_columns: int
    taps: int
    skip: int
    pooled: bool
    bank: int
    accumulator: int


@dataclass(kw_only=True, slots=True)
class Im2col(Command):
    instruction = isa.IM2COL
    row_address: int
    x: int
    first_row: int
    end_row: int
    padding_address: int
    first_word: int
    last_word: int
    flush: bool
    winograd_row: int
    operation: Operation
    line: int
    line_row: int
    im2col_tile_count: int
    """The number of im2col tiles that it completes. Not encoded."""


@dataclass(kw_only=True, slots=True)
class SetOutput(Command):
    instruction = isa.OUTPUT
    round_up: int
    low: int
    high: int
    clamp_low: bool
    clamp_high: bool
    lookup: bool
    signed_table: bool
    interpolation: int
    linear_below: bool
    linear_above: bool
    negative_only: bool
    minimum: int
    mask: int
    saturate: bool


@dataclass(kw_only=True, slots=True)
class SetLayout(Command):
    instruction = isa.LAYOUT
    on_chip: bool
    wide: bool
    depthwise: bool
    column_stride: int
    row_stride: int


@dataclass(kw_only=True, slots=True)
class Store(Command):
    instruction = isa.STORE
    bank: int
    accumulator: int
    sum_row_stride: int
    sum_tile_stride: int
    constants: int
    groups: int
    columns: int
    pixels: int
    contiguous: bool
    address: Address
    output_tile: OutputTile
    """The output tile that it writes. Not encoded."""


@dataclass(kw_only=True, slots=True)
class End(Command):
    instruction = isa.END
