"""The dimensions that each RTL component needs, which `CoreConfig` derives from its parameters."""

from dataclasses import dataclass

from systolix_model.formats import MAX_BITS
from systolix_model.ops.output_stage import TABLE_INDEX_BITS
from systolix_model.ops.precision import Precision

from . import isa
from .winograd import KERNEL_SIZE

BURST_BEATS = 16
"""Bursts stay within aligned groups of this many beats, so none can cross 4 KB."""
IM2COL_SLOTS = 8
"""The im2col buffer is allocated in this many slots. The largest tile takes half of them."""
COLUMN_GROUP_SIZE = 4
"""Adjacent columns of the array that process the same pixel in the same cycle."""
TABLE_BANKS = 2
"""Even and odd table entries are in separate banks, so interpolation reads both at once."""
MULTIPLIER_SHIFT_BITS = 5


@dataclass(frozen=True)
class Ram:
    """`count` simple dual-port RAMs, whose words are split evenly among `write_enables`."""

    width: int
    depth: int
    count: int = 1
    write_enables: int = 1


@dataclass(frozen=True)
class BusSize:
    bits: int

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @property
    def address_bits(self) -> int:
        """The width of an address in units of beats."""
        return isa.ADDRESS_BITS - (self.bytes - 1).bit_length()

    def count_beats(self, size: int) -> int:
        """Return the number of beats that `size` bytes take, rounded up."""
        return -(-size // self.bytes)


@dataclass(frozen=True, kw_only=True)
class ActivationSize:
    """A buffer of at least `min_words`. A cycle writes `beat_words` and reads `fetch_words`."""

    min_words: int
    word_bits: int
    beat_words: int
    fetch_words: int

    @property
    def banks(self) -> Ram:
        """One bank for each word accessed in a cycle, rounded up to a power of two."""
        count = 1 << (max(self.fetch_words, self.beat_words) - 1).bit_length()
        return Ram(self.word_bits, max(16, -(-self.min_words // count)), count)

    @property
    def words(self) -> int:
        return self.banks.depth * self.banks.count


@dataclass(frozen=True, kw_only=True)
class Im2colTileSize:
    """The largest im2col tile: `words` (`depthwise_words` if depthwise) for each of `positions`."""

    positions: int
    words: int
    depthwise_words: int
    word_bits: int
    has_winograd: bool

    @property
    def slot_positions(self) -> int:
        return 2 * self.positions // IM2COL_SLOTS

    @property
    def ram(self) -> Ram:
        return Ram(self.words * self.word_bits, 2 * self.positions, write_enables=self.words)


@dataclass(frozen=True, kw_only=True)
class ArraySize:
    """The systolic array. `max_activation` and `max_weight` bound its signed operands."""

    rows: int
    columns: int
    paired: bool
    max_activation: int
    max_weight: int
    sum_bits: int

    @property
    def activation_bits(self) -> int:
        return self.max_activation.bit_length() + 1

    @property
    def weight_bits(self) -> int:
        return self.max_weight.bit_length() + 1

    @property
    def cell_rows(self) -> int:
        """Rows that share a multiplier."""
        return 2 if self.paired else 1

    @property
    def cells(self) -> int:
        """Cells, and so multipliers, in each column."""
        return self.rows // self.cell_rows

    @property
    def taps(self) -> int:
        """Number of bottom cells of a column that a depthwise pass can use as kernel taps."""
        return min(self.cells, isa.MAX_DEPTHWISE_TAPS)

    @property
    def skew(self) -> int:
        """Cycles by which the last column lags the first."""
        return (self.columns - 1) // COLUMN_GROUP_SIZE

    @property
    def dot_bits(self) -> int:
        """Width of a column's dot product, including the `w0*w1` terms of paired cells."""
        largest = self.rows * self.max_activation * self.max_weight
        if self.paired:
            largest += self.cells * self.max_weight**2
        return min(largest.bit_length() + 1, self.sum_bits)


@dataclass(frozen=True, kw_only=True)
class WeightSize:
    """The weight buffer: `rows` of weights, each with a word for every column of the array."""

    rows: int
    columns: int
    word_bits: int
    has_winograd: bool

    @property
    def line_rows(self) -> int:
        """Rows in a line, which is read at once: the nine taps of a 3x3 kernel for Winograd."""
        return KERNEL_SIZE**2 if self.has_winograd else 1

    @property
    def lines(self) -> int:
        return -(-self.rows // self.line_rows)

    @property
    def row_bytes(self) -> int:
        """Size of a row in memory, before it is padded to whole beats."""
        return self.columns * get_word_bytes(self.word_bits)

    @property
    def banks(self) -> Ram:
        return Ram(self.columns * self.word_bits, self.lines, self.line_rows)


@dataclass(frozen=True, kw_only=True)
class AccumulatorSize:
    """Each of `columns` has `banks` of `depth` sums, which are read out `lanes` at a time."""

    bits: int
    depth: int
    banks: int
    columns: int
    depthwise_columns: int
    lanes: int
    digit_bits: int
    """The left shift of `Operation.SHIFT_ADD`."""
    compared_bits: int
    """The width that `Operation.MAX` compares."""

    @property
    def ram(self) -> Ram:
        return Ram(self.bits, self.depth, self.banks * self.columns)


@dataclass(frozen=True)
class LaneSize:
    """The widths in one requantize lane."""

    sum_bits: int
    precision: Precision

    @property
    def shift_offset(self) -> int:
        """Bias of a stored right shift, so that left shifts are non-negative too."""
        return self.precision.intermediate_bits - 1

    @property
    def max_shift(self) -> int:
        """The largest useful right shift: any larger one gives the same rounded result."""
        return self.sum_bits + 1

    @property
    def rounding_fields(self) -> dict[str, int]:
        """Widths of the per-channel constants that are used before rounding."""
        return {"bias": self.sum_bits, "shift": (self.max_shift + self.shift_offset).bit_length()}

    @property
    def requantization_fields(self) -> dict[str, int]:
        """Widths of the per-channel constants that are used after the activation function."""
        mantissa, zero = self.precision.mantissa_bits, self.precision.zero_point_bits
        return {"mantissa": mantissa, "multiplier_shift": MULTIPLIER_SHIFT_BITS, "zero_point": zero}

    @property
    def constant_bytes(self) -> int:
        """Size in memory of one channel's constants, concatenated and padded to 64 bits."""
        return 8 * -(-sum((self.rounding_fields | self.requantization_fields).values()) // 64)

    @property
    def table(self) -> Ram:
        return Ram(MAX_BITS, (1 << TABLE_INDEX_BITS) // TABLE_BANKS, TABLE_BANKS)


def get_word_bytes(bits: int) -> int:
    """Words are stored in one byte or two."""
    return -(-bits // 8)
