"""Range calibration: the fraction bits that clip nothing, or that give the least squared error.

`word_format` gives the width and sign of the format. Its own fraction bits are ignored.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..formats import MAX_FRAC, FloatArray, Format, IntArray

UNCLIPPED_BITS = 12
"""From this width up nothing is clipped: one clipped value would dominate the rounding error."""
_CLIPPING_STEPS = 6
"""How many halvings of a tensor's range are tried."""
_WEIGHT_CLIPPING_STEPS = 2
_UNIFORM_ROUNDING_POWER = 1 / 12
_CHUNK_SIZE = 1 << 17
_DROPPED_BITS = 16
"""Without these low bits, a float32's sign, exponent and 7 mantissa bits index a
logarithmic bin.
"""
_DROPPED_MASK = (1 << _DROPPED_BITS) - 1


def compute_unclipped_fracs(low: ArrayLike, high: ArrayLike, word_format: Format) -> IntArray:
    """Return the maximum fraction bits that hold each range. An empty range has magnitude one."""
    minimum, maximum = np.asarray(low, np.float64), np.asarray(high, np.float64)
    minimum = minimum if word_format.signed else np.zeros_like(minimum)
    _, exponents = np.frexp(np.maximum(np.maximum(-minimum, maximum), 0))
    fracs = (
        word_format.bits
        - word_format.signed
        - exponents.astype(np.int64)
        + ((minimum < 0) | (maximum > 0))
    )
    for _ in range(2):
        overflows = np.rint(np.ldexp(maximum, fracs)) > word_format.quant_max
        underflows = np.rint(np.ldexp(minimum, fracs)) < word_format.quant_min
        fracs = fracs - (overflows | underflows)
    return np.asarray(np.clip(fracs, -MAX_FRAC, MAX_FRAC - _CLIPPING_STEPS))


def round_rows(rows: FloatArray, fracs: IntArray, word_format: Format) -> IntArray:
    """Round each row to its own fraction bits."""
    quantized = np.empty(rows.shape, word_format.dtype)
    for chunk in _split_rows(rows):
        quantized[chunk] = word_format.apply_overflow(
            np.rint(rows[chunk] * 2.0 ** fracs[chunk, None])
        )
    return quantized


def select_weight_fracs(rows: FloatArray, word_format: Format, *, may_clip: bool) -> IntArray:
    """Return, for each kernel, the fraction bits that give its weights the least squared error."""
    unclipped = compute_unclipped_fracs(rows.min(axis=1), rows.max(axis=1), word_format)
    if not may_clip or word_format.bits >= UNCLIPPED_BITS:
        return unclipped
    errors = np.empty((_WEIGHT_CLIPPING_STEPS + 1, len(rows)))
    for chunk in _split_rows(rows):
        steps = (rows[chunk] * 2.0 ** unclipped[chunk, None]).astype(np.float32)
        for extra_frac in range(len(errors)):
            step_errors = (
                np.clip(np.rint(steps), word_format.quant_min, word_format.quant_max) - steps
            )
            errors[extra_frac, chunk] = (
                np.einsum("nk,nk->n", step_errors, step_errors) / 4**extra_frac
            )
            steps *= 2
    return np.asarray(unclipped + errors.argmin(axis=0))


class ValueHistogram:
    """A histogram of a tensor's values, in bins 1% wide, on which any format can be evaluated."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self._is_exact = True
        """Every value is a bin's inner edge, as pixels and other short integers are."""
        self._counts: NDArray[np.int64] = np.zeros(1 << 32 - _DROPPED_BITS, np.int64)

    @property
    def count(self) -> int:
        return int(self._counts.sum())

    def add_values(self, values: FloatArray) -> None:
        self.low = min(self.low, float(values.min()))
        self.high = max(self.high, float(values.max()))
        flat = values.ravel(order="K")
        for start in range(0, len(flat), 8 * _CHUNK_SIZE):
            with np.errstate(over="ignore"):
                patterns = flat[start : start + 8 * _CHUNK_SIZE].astype(np.float32).view(np.uint32)
            self._is_exact = self._is_exact and not (patterns & _DROPPED_MASK).any()
            self._counts += np.bincount(patterns >> _DROPPED_BITS, minlength=len(self._counts))

    @classmethod
    def merge_all(cls, parts: Iterable[ValueHistogram]) -> ValueHistogram:
        merged = cls()
        for part in parts:
            merged.low, merged.high = min(merged.low, part.low), max(merged.high, part.high)
            merged._is_exact = merged._is_exact and part._is_exact
            merged._counts += part._counts
        return merged

    def compute_unclipped_frac(self, word_format: Format, margin: float = 1) -> int:
        return int(compute_unclipped_fracs(self.low * margin, self.high * margin, word_format))

    def compute_min_error_frac(self, word_format: Format) -> int:
        """Return the fraction bits that minimize the sum of the rounding and clipping errors."""
        (bins,) = self._counts.nonzero()
        patterns = bins.astype(np.uint32) << _DROPPED_BITS
        if not self._is_exact:
            patterns |= _DROPPED_MASK  # The outer edge, so that clipping is never underestimated.
        edges = np.nan_to_num(patterns.view(np.float32))
        values = np.clip(edges, self.low, self.high, dtype=np.float64)
        fracs = self.compute_unclipped_frac(word_format) + np.arange(_CLIPPING_STEPS + 1)
        steps = values * 2.0 ** fracs[:, None]
        clipping = (steps - np.clip(steps, word_format.quant_min, word_format.quant_max)) ** 2
        is_known = self._is_exact | (np.abs(steps) < 0.5)
        rounding = np.where(is_known, (steps - np.rint(steps)) ** 2, _UNIFORM_ROUNDING_POWER)
        errors = np.maximum(clipping, rounding) @ self._counts[bins] / 4.0 ** (fracs - fracs[0])
        return int(fracs[errors.argmin()] if self.low or self.high else fracs[0])


def _split_rows(rows: FloatArray) -> list[slice]:
    row_count = max(1, _CHUNK_SIZE // rows.shape[1])
    return [slice(start, start + row_count) for start in range(0, len(rows), row_count)]
