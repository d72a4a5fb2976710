"""The output stage, which requantizes a layer's exact sums to its output format.

The steps are: round, clamp, optional activation table, optional per-channel multiplier, add the
zero point, and saturate or wrap. A *word* is the integer between these steps. docs/arithmetic.md is
the specification.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..formats import FloatArray, Format, IntArray, IntegralArray, Overflow, Rounding
from ..formats.rounding import clip_values, round_floats, round_shift
from ..support.errors import SystolixError
from .common.ranges import get_array_width
from .precision import MAX_MULTIPLIER_SHIFT, WIDE, Precision

TABLE_INDEX_BITS = 11
TABLE_ENTRY_BITS = 16
LINEAR_TERM_SHIFT = 2
"""With `has_linear_term`, table entries have this many more fraction bits than the input word."""

HALF_TABLE_SIZE = 1 << TABLE_INDEX_BITS - 1
FLOAT_SHIFT_RANGE = (-32, 64)
"""Shifts are clamped to this: larger ones change no result, and would overflow float32."""


@dataclass(frozen=True, kw_only=True)
class IntermediateFormat:
    """The signed format of the word that enters a table or a multiplier. It may exceed 16 bits."""

    bits: int
    frac: int

    signed: ClassVar[bool] = True

    @property
    def quant_min(self) -> int:
        return -(1 << self.bits - 1)

    @property
    def quant_max(self) -> int:
        return (1 << self.bits - 1) - 1


@dataclass(frozen=True, kw_only=True, eq=False)
class ActivationTable:
    """A lookup table with linear interpolation.

    `entries` has 2,048 values in ascending order of input, for words `2**interpolation_bits` apart.
    """

    entries: IntArray
    interpolation_bits: int = 0
    has_linear_term: bool = False
    """Whether `entries` hold the function minus `max(word, 0)`, which the lookup adds back."""

    def look_up(self, words: IntArray) -> IntArray:
        """`words` must be int32, which holds every intermediate result."""
        interpolation_bits, entries = self.interpolation_bits, self.entries.astype(np.int32)
        clipped_words = np.clip(
            words, -HALF_TABLE_SIZE << interpolation_bits, HALF_TABLE_SIZE - 1 << interpolation_bits
        )
        index = (clipped_words >> interpolation_bits) + HALF_TABLE_SIZE
        values: IntArray = entries.take(index)
        if interpolation_bits:
            deltas = np.diff(entries, append=entries[-1]).take(index)
            values += deltas * (clipped_words & (1 << interpolation_bits) - 1) >> interpolation_bits
        if self.has_linear_term:
            values += np.maximum(words, 0) << LINEAR_TERM_SHIFT
        return values

    @cached_property
    def interpolated_entries(self) -> FloatArray:
        """The result for every word in the table's span, ascending, without the linear term."""
        half_span = HALF_TABLE_SIZE << self.interpolation_bits
        words = np.arange(-half_span, half_span, dtype=np.int32)
        return replace(self, has_linear_term=False).look_up(words).astype(np.float32)


@dataclass(frozen=True, kw_only=True, eq=False)
class ChannelMultipliers:
    """Per-channel requantize multipliers `mantissas * 2**-shifts`. Products round half up."""

    mantissas: IntArray
    shifts: IntArray
    negative_only: bool = False
    """Whether only negative words are multiplied, as in PRelu."""

    @classmethod
    def from_factors(
        cls,
        factors: FloatArray,
        precision: Precision,
        rounding: Rounding = Rounding.AROUND,
        *,
        negative_only: bool = False,
    ) -> ChannelMultipliers:
        """Round `factors` to `precision.mantissa_bits`. The result's `factors` are the rounded
        values.
        """
        max_mantissa = (1 << precision.mantissa_bits - 1) - 1
        if (largest := np.abs(factors).max()) > max_mantissa:
            raise SystolixError(
                f"a slope or multiplier of {largest:g} exceeds the limit of {max_mantissa}"
            )
        shifts = np.clip(
            precision.mantissa_bits - 1 - np.frexp(factors)[1], 0, MAX_MULTIPLIER_SHIFT
        )
        shifts = shifts - (round_floats(np.ldexp(factors, shifts), rounding) > max_mantissa)
        mantissas = round_floats(np.ldexp(factors, shifts), rounding).astype(np.int64)
        return cls(mantissas=mantissas, shifts=shifts.astype(np.int64), negative_only=negative_only)

    @classmethod
    def from_upper_bounds(cls, factors: FloatArray, precision: Precision) -> ChannelMultipliers:
        """Round positive `factors` down, within the representable range, so that they add no
        saturation.
        """
        max_mantissa = (1 << precision.mantissa_bits - 1) - 1
        return cls.from_factors(
            np.clip(factors, 2.0**-MAX_MULTIPLIER_SHIFT, max_mantissa), precision, Rounding.FLOOR
        )

    @property
    def factors(self) -> FloatArray:
        return np.asarray(np.ldexp(self.mantissas.astype(np.float64), -self.shifts))

    def multiply_words(self, words: IntArray) -> IntArray:
        """`words` is channels-last."""
        # 32 bits are twice as fast, and enough for any narrow stage.
        fits_int32 = (
            get_array_width(words) + get_array_width(self.mantissas) <= MAX_MULTIPLIER_SHIFT + 2
        )
        dtype: type[Any] = np.int32 if fits_int32 else np.int64
        mantissas, shifts = self.mantissas.astype(dtype), self.shifts.astype(dtype)
        selected = np.minimum(words, 0) if self.negative_only else words
        scaled: IntArray = selected * mantissas + (1 << shifts >> 1) >> shifts
        return scaled + (words - selected) if self.negative_only else scaled


@dataclass(frozen=True, kw_only=True, eq=False)
class OutputStage:
    """Rounds a sum once, clamps it to `low` and `high`, and saturates or wraps it to `format`.

    With `intermediate_format`, the sum is rounded, clamped and saturated to that format instead. It
    then passes through `table` and `multipliers`, if present, and always saturates.
    """

    format: Format
    rounding: Rounding = Rounding.AROUND
    overflow: Overflow = Overflow.SATURATE
    low: int | None = None
    high: int | None = None
    intermediate_format: IntermediateFormat | None = None
    table: ActivationTable | None = None
    multipliers: ChannelMultipliers | None = None

    @property
    def rounding_format(self) -> Format | IntermediateFormat:
        return self.intermediate_format or self.format

    @cached_property
    def clamp_range(self) -> tuple[float, float]:
        """The minimum and maximum word: `low` and `high`, limited to any `intermediate_format`."""
        bounds = clip_values(np.array([-np.inf, np.inf]), self.low, self.high)
        if self.intermediate_format:
            bounds = bounds.clip(
                self.intermediate_format.quant_min, self.intermediate_format.quant_max
            )
        return float(bounds[0]), float(bounds[1])

    @property
    def wraps(self) -> bool:
        return self.overflow == Overflow.WRAP and self.intermediate_format is None

    @property
    def is_plain_lookup(self) -> bool:
        """Whether the rounded word directly indexes a table of final output values."""
        table, has_clamp = self.table, (self.low, self.high) != (None, None)
        if (
            table is None
            or table.interpolation_bits
            or table.has_linear_term
            or self.multipliers
            or has_clamp
        ):
            return False
        entries_fit_format = np.array_equal(
            self.format.apply_overflow(table.entries), table.entries
        )
        return entries_fit_format and self.rounding_format.bits == TABLE_INDEX_BITS

    def check_limits(self, channel_count: int, precision: Precision = WIDE) -> None:
        if self.intermediate_format is None and (self.table or self.multipliers):
            raise SystolixError("its table and multipliers need an intermediate format")
        if (
            self.intermediate_format
            and not 2 <= self.intermediate_format.bits <= precision.intermediate_bits
        ):
            raise SystolixError(
                f"its intermediate format must have 2 to {precision.intermediate_bits} bits"
            )
        if table := self.table:
            if table.entries.shape != (1 << TABLE_INDEX_BITS,):
                raise SystolixError("its table needs one entry for each index")
            if get_array_width(table.entries) > TABLE_ENTRY_BITS + (table.entries.min() >= 0):
                raise SystolixError(f"its table's entries must fit {TABLE_ENTRY_BITS} bits")
            if table.interpolation_bits not in precision.interpolation_bits:
                raise SystolixError(f"its table cannot interpolate {table.interpolation_bits} bits")
        if multipliers := self.multipliers:
            if not multipliers.mantissas.shape == multipliers.shifts.shape == (channel_count,):
                raise SystolixError("it needs one multiplier for each channel")
            if get_array_width(multipliers.mantissas) > precision.mantissa_bits:
                raise SystolixError(
                    f"its multipliers' mantissas must fit {precision.mantissa_bits} bits"
                )
            if (
                not 0
                <= multipliers.shifts.min()
                <= multipliers.shifts.max()
                <= MAX_MULTIPLIER_SHIFT
            ):
                raise SystolixError(f"its multipliers' shifts must be 0 to {MAX_MULTIPLIER_SHIFT}")
            if multipliers.negative_only and self.table:
                raise SystolixError("negative_only multipliers cannot follow a table")

    def requantize_sums(self, sums: IntegralArray, fracs: IntArray) -> IntegralArray:
        """Apply every step before `to_output_format` to channels-last `sums` with `fracs` fraction
        bits.
        """
        shifts = fracs - self.rounding_format.frac
        words: IntegralArray
        if sums.dtype.kind == "f":
            factors = np.ldexp(np.ones((), sums.dtype), -np.clip(shifts, *FLOAT_SHIFT_RANGE))
            words = round_floats(sums * factors, self.rounding)
        else:
            words = round_shift(sums, shifts, self.rounding)
        if self.low is not None or self.high is not None:
            words = clip_values(words, self.low, self.high, out=words)
        if self.intermediate_format is None:
            return words
        words = np.clip(
            words, self.intermediate_format.quant_min, self.intermediate_format.quant_max
        ).astype(np.int32)
        if self.table:
            words = self.table.look_up(words)
        return self.multipliers.multiply_words(words) if self.multipliers else words

    def to_output_format(
        self, activated: IntegralArray, zero_points: IntArray | None = None
    ) -> IntArray:
        """Add any `zero_points`, then saturate or wrap to `format`."""
        if zero_points is not None:
            if self.wraps:  # Reduce first: adding the zero point to a large float would be inexact.
                activated = activated % (1 << self.format.bits)
            activated = activated + zero_points.astype(activated.dtype)
        return self.format.apply_overflow(
            activated, Overflow.WRAP if self.wraps else Overflow.SATURATE
        )
