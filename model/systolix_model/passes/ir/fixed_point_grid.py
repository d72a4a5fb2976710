"""Sets of values that a binary fixed-point format represents exactly.

The trained-format passes propagate these through a network, to prove that its layers are exact.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...formats import MAX_BITS, MAX_FRAC, MIN_BITS, Format, IntArray

_MANTISSA_BITS = 53


def count_fraction_bits(values: ArrayLike) -> IntArray:
    """Return the minimum fraction bit count that represents each value; `-MAX_FRAC` for zero."""
    fractions, exponents = np.frexp(np.asarray(values, np.float64))
    mantissas = np.ldexp(fractions, _MANTISSA_BITS).astype(np.int64)
    _, lowest_bits = np.frexp(mantissas & -mantissas)
    return np.where(mantissas == 0, -MAX_FRAC, _MANTISSA_BITS + 1 - exponents - lowest_bits)


def find_narrowest_format(low: int, high: int, frac: int, *, signed: bool = False) -> Format | None:
    """Return the narrowest supported format for the integers `low` to `high`, if any."""
    signed = signed or low < 0
    bits = max(max(high, 0).bit_length(), max(~low, 0).bit_length()) + signed
    fits = bits <= MAX_BITS and abs(frac) <= MAX_FRAC
    return Format(signed=signed, bits=max(bits, MIN_BITS), frac=frac) if fits else None


@dataclass(frozen=True)
class FixedPointGrid:
    """The multiples of `2**-frac` from `low` to `high`."""

    low: float
    high: float
    frac: int

    @classmethod
    def from_values(cls, values: ArrayLike) -> Self:
        array = np.asarray(values, np.float64)
        frac = int(count_fraction_bits(array).max()) if array.any() else 0
        return cls(float(array.min()), float(array.max()), frac)

    def __or__(self, other: FixedPointGrid) -> FixedPointGrid:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return FixedPointGrid(low, high, max(self.frac, other.frac))

    def clip_to_range(self, low: float, high: float) -> FixedPointGrid:
        bounds = np.clip([self.low, self.high], low, high).tolist()
        return FixedPointGrid(
            bounds[0], bounds[1], max(self.frac, int(count_fraction_bits(bounds).max()))
        )

    @property
    def format(self) -> Format | None:
        low, high = (int(np.ldexp(bound, self.frac)) for bound in (self.low, self.high))
        return find_narrowest_format(low, high, self.frac)
