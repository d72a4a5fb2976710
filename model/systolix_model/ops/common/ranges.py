"""Worst-case ranges of accumulator values, and the numpy dtypes that hold them exactly.

The bounds are Python integers, so they cannot overflow.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...formats import Format, IntArray
from ...recipe import MAX_SUM_BITS
from ...support.errors import SystolixError

BigIntArray = NDArray[np.object_]

_FLOAT_TYPES = ((25, np.float32), (54, np.float64))
_EXACT_TYPES = (*_FLOAT_TYPES, (MAX_SUM_BITS, np.int64))
"""The signed width up to which each type holds every integer."""


@dataclass(frozen=True, kw_only=True)
class OperandRange:
    """The range of a tensor's quantized values minus their zero points, with its fraction bits."""

    quant_min: int
    quant_max: int
    frac: int

    @property
    def bits(self) -> int:
        return (self.quant_max - self.quant_min).bit_length()


@dataclass(frozen=True, eq=False)
class SumRange:
    """Inclusive bounds `low[i]` and `high[i]` for each of several sums."""

    low: BigIntArray
    high: BigIntArray

    def __add__(self, other: SumRange) -> SumRange:
        return SumRange(self.low + other.low, self.high + other.high)

    @classmethod
    def from_multiples(cls, operand: Format | OperandRange, factors: Any) -> SumRange:
        """Return the range of `operand` times each of `factors`, which must be non-negative."""
        exact_factors = np.array(factors, object, ndmin=1)
        return cls(exact_factors * operand.quant_min, exact_factors * operand.quant_max)

    @classmethod
    def from_products(cls, first: Format | OperandRange, second: Format | OperandRange) -> SumRange:
        """Return the range of the product of any two values of `first` and `second`."""
        corners = [
            a * b
            for a in (first.quant_min, first.quant_max)
            for b in (second.quant_min, second.quant_max)
        ]
        return cls(np.array([min(corners)], object), np.array([max(corners)], object))

    @property
    def widths(self) -> NDArray[np.int64]:
        """The signed width that holds each sum."""
        return np.array(list(map(get_signed_width, self.low, self.high, strict=True)), np.int64)

    @property
    def bits(self) -> int:
        return get_signed_width(self.low.min(), self.high.max())

    @property
    def magnitude(self) -> int:
        return int(max(-self.low.min(), self.high.max()))


def get_signed_width(low: int, high: int) -> int:
    return max(-low - 1, high, 0).bit_length() + 1


def get_array_width(integers: IntArray) -> int:
    """Return the signed bit width that holds all of `integers`."""
    return get_signed_width(int(integers.min(initial=0)), int(integers.max(initial=0)))


def select_exact_dtype(layer: str, *ranges: SumRange) -> type[Any]:
    """Return the fastest dtype that is exact over `ranges`. Floats multiply forty times faster."""
    bits = max(sum_range.bits for sum_range in ranges)
    for max_bits, dtype in _EXACT_TYPES:
        if bits <= max_bits:
            return dtype
    raise SystolixError(
        f"layer {layer!r}: its sums take {bits} bits, past the limit of {MAX_SUM_BITS}"
    )


def select_float_dtype(magnitude: float) -> type[np.floating] | None:
    """Return the narrowest float dtype that holds every integer up to `magnitude`, or `None`."""
    floats = (dtype for bits, dtype in _FLOAT_TYPES if magnitude < 1 << bits - 1)
    return next(floats, None)
