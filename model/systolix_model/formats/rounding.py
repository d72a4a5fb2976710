"""Exact implementations of the eight rounding modes, for shifted integers and for floats."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .format import FloatArray, IntegralArray, Rounding

_MAX_RESULT_BITS = 62
_LOW_WORD_MASK = (1 << 32) - 1

_NUMPY_ROUNDINGS = {
    Rounding.TRUNC: np.trunc,
    Rounding.FLOOR: np.floor,
    Rounding.CEIL: np.ceil,
    Rounding.AROUND: np.rint,
}


def round_shift(sums: ArrayLike, shift: ArrayLike, rounding: Rounding) -> NDArray[np.int64]:
    """`sums * 2**-shift`, rounded, for any shift and sums below 2**62 in magnitude.

    A result too large for that keeps its sign and its low 32 bits, so that it saturates and
    wraps as the true result would.
    """
    integers, shifts = np.asarray(sums, np.int64), np.asarray(shift, np.int64)
    rounded = _shift_right(integers, np.clip(shifts, 0, _MAX_RESULT_BITS + 1), rounding)
    if (shifts >= 0).all():
        return rounded
    left_shifts = np.clip(-shifts, 0, _MAX_RESULT_BITS)
    shifted = rounded << left_shifts
    is_out_of_range = np.abs(rounded) >= (1 << _MAX_RESULT_BITS) >> left_shifts
    return np.where(
        is_out_of_range,
        (np.sign(rounded) << _MAX_RESULT_BITS) + (shifted & _LOW_WORD_MASK),
        shifted,
    )


def round_floats(
    values: FloatArray, rounding: Rounding, out: FloatArray | None = None
) -> FloatArray:
    """Round to integer values. `out` is a buffer that may be used for the result.

    Every operation is exact, which `floor(x + 0.5)` would not be.
    """
    if rounding in _NUMPY_ROUNDINGS:
        return np.asarray(_NUMPY_ROUNDINGS[rounding](values, out=out))
    nearest = np.rint(values)
    floor_values = np.floor(values)
    is_tie = np.abs(values - nearest) == 0.5
    return np.where(is_tie, floor_values + _is_tie_rounded_up(floor_values, rounding), nearest)


def clip_values(
    values: IntegralArray, low: float | None, high: float | None, out: IntegralArray | None = None
) -> IntegralArray:
    """`np.clip`, which on floats is twice as fast with an infinite bound as with none."""
    if values.dtype.kind == "f":
        low, high = -np.inf if low is None else low, np.inf if high is None else high
    return np.asarray(np.clip(values, low, high, out=out))


def _shift_right(
    integers: NDArray[np.int64], shifts: NDArray[np.int64], rounding: Rounding
) -> NDArray[np.int64]:
    floor_values = integers >> shifts
    remainder = integers - (floor_values << shifts)
    is_inexact = remainder != 0
    half = 1 << np.maximum(shifts - 1, 0)
    match rounding:
        case Rounding.FLOOR:
            return floor_values
        case Rounding.CEIL:
            return np.asarray(floor_values + is_inexact)
        case Rounding.TRUNC:
            return np.asarray(floor_values + (is_inexact & (integers < 0)))
    rounds_up = (remainder > half) | (
        (remainder == half) & _is_tie_rounded_up(floor_values, rounding)
    )
    return np.asarray(floor_values + rounds_up)


def _is_tie_rounded_up(
    floor_values: NDArray[np.int64] | FloatArray, rounding: Rounding
) -> NDArray[np.bool]:
    """Whether `below + 1/2` rounds to `below + 1`."""
    match rounding:
        case Rounding.AROUND:
            return np.asarray(floor_values % 2 == 1)
        case Rounding.NEAREST_AWAY:
            return floor_values >= 0
        case Rounding.NEAREST_ZERO:
            return floor_values < 0
    return np.asarray(rounding == Rounding.NEAREST_POSINF)
