"""Fixed-point number formats (`format`), exact rounding (`rounding`) and the array type aliases."""

from .format import (
    MAX_BITS,
    MAX_FRAC,
    MIN_BITS,
    Array,
    FloatArray,
    Format,
    IntArray,
    IntegralArray,
    Overflow,
    Rounding,
)

__all__ = [
    "MAX_BITS",
    "MAX_FRAC",
    "MIN_BITS",
    "Array",
    "FloatArray",
    "Format",
    "IntArray",
    "IntegralArray",
    "Overflow",
    "Rounding",
]
