"""Infers the bit width and the printing precision of a dump's words from their text."""

from decimal import Decimal

import numpy as np

from ..formats import FloatArray
from . import Base
from .dump import RADIX, Dump

_MIN_SIGNIFICANT_DIGITS = 2
"""With fewer, a word such as `0.0` from a stuck output would match as a rounded value."""


def get_minimum_widths(dump: Dump, base: Base) -> list[int]:
    """Return the minimum register width that prints each word: 13 bits for `00f4`, 8 for `f4`."""
    if dump.dtype is not None:
        return [8 * dump.dtype.itemsize] * len(dump.words)
    widths = []
    for word, value in zip(dump.words, dump.values_by_base[base], strict=True):
        digits = word.removeprefix("0x").replace("_", "")
        is_padded = digits.startswith("0") and digits.isalnum()
        minimum = RADIX[base] ** (len(digits) - 1) if is_padded else int(value or 0)
        widths.append(0 if value is None else minimum.bit_length())
    return widths


def compute_printing_errors(dump: Dump, base: Base) -> FloatArray | None:
    """Return each word's maximum rounding error from printing, or `None` if all are exact.

    `%g` drops trailing zeros, so the precision is that of the dump's longest word, both in
    significant digits and in decimals.
    """
    if base not in ("dec", "real") or not any("." in word or "e" in word for word in dump.words):
        return None
    values = dump.values_by_base[base]
    numbers = [
        Decimal(0 if value is None else word)
        for word, value in zip(dump.words, values, strict=True)
    ]
    parts = [number.as_tuple() for number in numbers]
    digits = max(len(part.digits) for part in parts)
    if digits < _MIN_SIGNIFICANT_DIGITS:
        return None
    min_exponent = min(int(part.exponent) for part in parts)
    last_digit_exponents = [
        max(min_exponent, decimal.adjusted() + 1 - digits) if decimal else min_exponent
        for decimal in numbers
    ]
    with np.errstate(over="ignore", invalid="ignore"):
        units: FloatArray = 10.0 ** np.array(last_digit_exponents, np.float64)
        if dump.dtype is not None:
            stored: FloatArray = abs(np.array(values, np.float64)).astype(dump.dtype)
            units = np.fmax(units, np.spacing(stored))
    return units / 2
