"""The instruction set, from which the RTL's layouts, the encoder and the manual are derived.

An instruction is 128 bits, little-endian: the opcode in the lowest four, its fields in the order
listed, and `address`, if it has one, in the highest 32.

A word is one activation, and a chunk a run of consecutive words or bytes. A position is one output
pixel, or 2x2 pixels in Winograd mode. An im2col tile has, for each position, one word for each row
of the array. A pass multiplies it by one weight tile. A column tile is the output channels that the
array's columns compute together.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from systolix_model.formats import MAX_BITS
from systolix_model.ops.precision import WIDE

VERSION = 2

INSTRUCTION_BYTES = 16
OPCODE_BITS = 4
ADDRESS_BITS = 32
ADDRESS_OFFSET = 8 * INSTRUCTION_BYTES - ADDRESS_BITS
OFFSET_BITS = 30
"""An address is a byte offset of this width, with its `AddressSpace` in the bits above."""
BUFFER_ADDRESS_BITS = 18
"""Width of a word address in the activation buffer."""
COUNT_BITS = 12

CONSTANT_DEPTH = 512
"""Channels for which each requantize lane stores constants."""
MAX_DEPTHWISE_TAPS = 8
"""Maximum number of kernel taps in one depthwise pass."""


class AddressSpace(IntEnum):
    """Selects the base of an address."""

    IMAGE = 0
    INPUTS = 1
    OUTPUTS = 2
    CHIP = 3


class Engine(IntEnum):
    LOADER = 0
    IM2COL = 1
    OUTPUT = 2


class Destination(IntEnum):
    ACTIVATIONS = 0
    WEIGHTS = 1
    CONSTANTS = 2
    TABLE = 3


class Mode(IntEnum):
    """How the array multiplies an im2col tile."""

    DENSE = 0
    """Every column computes a dot product of all the words."""
    DEPTHWISE = 1
    """Column `n` convolves word `n` along the row of positions."""
    WINOGRAD = 2
    """As `DENSE`, on the transformed inputs and weights of F(2x2, 3x3)."""


class Operation(IntEnum):
    """How a column's dot product updates its accumulator."""

    SET = 0
    ADD = 1
    SHIFT_ADD = 2
    """Shift the accumulator left by a weight's width, then add: the next digit of wider weights."""
    MAX = 3


@dataclass(frozen=True)
class Field:
    """An instruction field, encoded as its value minus `bias`. A count has a `bias` of one."""

    name: str
    bits: int
    doc: str
    bias: int = 0
    signed: bool = False

    @property
    def values(self) -> range:
        lowest = -(1 << self.bits - 1) if self.signed else self.bias
        return range(lowest, lowest + (1 << self.bits))

    @property
    def maximum(self) -> int:
        return self.values[-1]


@dataclass(frozen=True, eq=False)
class Instruction:
    name: str
    opcode: int
    doc: str
    fields: tuple[Field, ...]
    engine: Engine | None = None

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        offsets, offset = [], OPCODE_BITS
        for field in self.fields:
            offsets.append(ADDRESS_OFFSET if field.name == "address" else offset)
            offset += field.bits
        return tuple(offsets)

    def __getitem__(self, name: str) -> Field:
        return self._by_name[name]

    def __call__(self, **values: int) -> int:
        """Encode one instruction."""
        word = self.opcode
        for name, allowed, bias, mask, offset in self._encoding:
            value = int(values[name])
            if value not in allowed:
                limits = f"{allowed[0]} to {allowed[-1]}"
                raise ValueError(f"{self.name}.{name} cannot hold {value}: its range is {limits}")
            word |= (value - bias & mask) << offset
        return word

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    @cached_property
    def _encoding(self) -> list[tuple[str, range, int, int, int]]:
        field_offsets = zip(self.fields, self.offsets, strict=True)
        return [
            (field.name, field.values, field.bias, (1 << field.bits) - 1, offset)
            for field, offset in field_offsets
        ]


def _make_flag(name: str, doc: str) -> Field:
    return Field(name, 1, doc)


def _make_count(name: str, doc: str, bits: int = COUNT_BITS) -> Field:
    return Field(name, bits, doc, bias=1)


def _make_word_field(name: str, doc: str) -> Field:
    return Field(name, BUFFER_ADDRESS_BITS, doc)


def _make_enum_field(name: str, choices: type[IntEnum]) -> Field:
    listed = ", ".join(
        f"{choice.value} {choice.name.lower().replace('_', '-')}" for choice in choices
    )
    return Field(name, max(choices).bit_length(), f"{listed}.")


_ADDRESS = Field("address", ADDRESS_BITS, "Address space and byte offset.")
_BANK = Field("bank", 2, "Accumulator bank.")
_ACCUMULATOR = Field("accumulator", COUNT_BITS, "Address of the first sum in that bank.")

HEADER = Instruction(
    "header",
    1,
    "Starts a program. Invalid anywhere else.",
    (
        Field("fingerprint", 32, "Must equal the FINGERPRINT register."),
        _make_count("instructions", "Number of instructions after the header.", 26),
        Field("inputs", OFFSET_BITS, "Byte offset of the inputs from BASE, if INPUTS is zero."),
        Field("outputs", OFFSET_BITS, "The same for the outputs and OUTPUTS."),
    ),
)
WAIT = Instruction(
    "wait",
    2,
    "Stalls `engine` until each counter of the run has reached the value below.",
    (
        _make_enum_field("engine", Engine),
        Field("loads", 26, "Loads whose data is in the on-chip buffers."),
        Field("im2col_tiles", 32, "Im2col tiles whose products are in the accumulators."),
        Field("stores", 26, "Stores that have left the requantize lanes."),
        Field("acknowledged_stores", 26, "Stores to memory with all their write responses."),
    ),
)
LOAD = Instruction(
    "load",
    3,
    "Copies a 2-D array of chunks from memory to consecutive addresses of a buffer.",
    (
        _make_enum_field("destination", Destination),
        _make_word_field(
            "target", "Buffer address, in words, weight lines or groups of constants."
        ),
        _make_count("size", "Bytes in a chunk.", 13),
        _make_count("columns", "Chunks in a row.", 9),
        _make_count("chunks", "Total number of chunks."),
        Field("column_stride", 17, "Bytes from one chunk to the next in a row."),
        Field("row_stride", 21, "Bytes from one row to the next."),
        _ADDRESS,
    ),
    Engine.LOADER,
)
WINDOW = Instruction(
    "window",
    4,
    "Sets the access pattern and the array's mode for later `im2col` instructions.",
    (
        _make_enum_field("mode", Mode),
        _make_flag("unsigned", "The activations are unsigned."),
        _make_flag("unsigned_weights", "The weights are unsigned."),
        _make_count("columns", "Positions in a row of the output tile."),
        _make_count("positions", "Total number of positions."),
        _make_word_field(
            "column_stride", "Input words from one output pixel to the next in a row."
        ),
        _make_word_field("row_stride", "Input words from one output row to the next."),
        _make_word_field("row_words", "Words in an input row. Offsets outside it read padding."),
        _make_count("slots", "Eighths of the im2col buffer that one im2col tile takes.", 2),
        _make_count(
            "weight_tiles", "Consecutive weight tiles by which each im2col tile is multiplied.", 9
        ),
        _make_count(
            "winograd_columns", "Winograd mode: columns of the transform with nonzero weights.", 2
        ),
        _make_count("taps", "Depthwise mode: rows (kernel taps) in a weight tile.", 3),
        Field("skip", 3, "Positions at the start of each row that produce no sum."),
        _make_flag("pooled", "All positions of a pass accumulate into one sum."),
        _BANK,
        _ACCUMULATOR,
    ),
    Engine.IM2COL,
)
IM2COL = Instruction(
    "im2col",
    5,
    "Copies one chunk of each position's window to im2col tiles, and multiplies each full tile.",
    (
        _make_word_field("row_address", "Buffer address of the first position's input row."),
        Field(
            "x",
            BUFFER_ADDRESS_BITS + 1,
            "Offset from `row_address` to word 0 of the im2col tile.",
            signed=True,
        ),
        Field(
            "first_row",
            COUNT_BITS + 1,
            "One-based index of the first output row whose input row is inside the tensor.",
        ),
        Field("end_row", COUNT_BITS + 1, "One past the last such row. Other rows read padding."),
        Field("padding_address", 12, "Buffer address of the padding values."),
        Field("first_word", 6, "First word of the im2col tile to write. Earlier words are kept."),
        Field(
            "last_word", 10, "Last word to write. A value past one tile continues into the next."
        ),
        _make_flag("flush", "Fill the last im2col tile with zeros, and multiply it too."),
        Field("winograd_row", 2, "Winograd mode: the row of the transform to compute."),
        _make_enum_field("operation", Operation),
        Field("line", 16, "Weight buffer line of the first weight tile. The rest follow it."),
        Field("line_row", 4, "Its first row within that line."),
    ),
    Engine.IM2COL,
)
OUTPUT = Instruction(
    "output",
    6,
    "Sets the requantization and activation function for later stores.",
    (
        Field(
            "round_up",
            16,
            "Truth table for rounding up. Index bits 0 to 3: sticky, half, odd, negative.",
        ),
        Field("low", WIDE.intermediate_bits, "Lower bound of the rounded sum.", signed=True),
        Field("high", WIDE.intermediate_bits, "Upper bound of the rounded sum.", signed=True),
        _make_flag("clamp_low", "Clamp to `low`."),
        _make_flag("clamp_high", "Clamp to `high`."),
        _make_flag("lookup", "Add the activation table's value at the rounded sum."),
        _make_flag("signed_table", "The table's entries are signed."),
        Field("interpolation", 3, "Low bits of the rounded sum that interpolate between entries."),
        _make_flag("linear_below", "Add the rounded sum itself, if it is negative."),
        _make_flag("linear_above", "Add the rounded sum itself, if it is not negative."),
        _make_flag("negative_only", "Apply the multiplier only if the rounded sum is negative."),
        Field("minimum", MAX_BITS, "The output format's minimum integer value.", signed=True),
        Field("mask", MAX_BITS, "The output format's maximum minus its minimum."),
        _make_flag("saturate", "Saturate on overflow. Otherwise wrap."),
    ),
    Engine.OUTPUT,
)
LAYOUT = Instruction(
    "layout",
    7,
    "Sets the destination and memory layout for later stores.",
    (
        _make_flag("on_chip", "Store to the activation buffer."),
        _make_flag("wide", "Two bytes for each value instead of one."),
        _make_flag("depthwise", "Each column tile has only the channels of one depthwise pass."),
        Field("column_stride", OFFSET_BITS, "Bytes from one pixel to the next in a row."),
        Field("row_stride", OFFSET_BITS, "Bytes from one row to the next."),
    ),
    Engine.OUTPUT,
)
STORE = Instruction(
    "store",
    8,
    "Requantizes the sums of an output tile, and writes them.",
    (
        _BANK,
        _ACCUMULATOR,
        Field(
            "sum_row_stride", COUNT_BITS, "Accumulator addresses from one pixel row to the next."
        ),
        Field(
            "sum_tile_stride", COUNT_BITS, "Accumulator addresses from one column tile to the next."
        ),
        Field("constants", 9, "Index of the first group of channel constants."),
        _make_count("groups", "Groups of `lanes` channels in each pixel.", 9),
        _make_count("columns", "Pixels in a row."),
        _make_count("pixels", "Total number of pixels."),
        _make_flag(
            "contiguous",
            "A row's pixels are contiguous, so a burst may span them. The last row must be full.",
        ),
        _ADDRESS,
    ),
    Engine.OUTPUT,
)
END = Instruction("end", 9, "Ends the run and raises the interrupt.", (), Engine.OUTPUT)

INSTRUCTIONS = (HEADER, WAIT, LOAD, WINDOW, IM2COL, OUTPUT, LAYOUT, STORE, END)
COUNTERS = WAIT.fields[1:]
"""The event counters for which an engine can wait."""
