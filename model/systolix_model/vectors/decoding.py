"""Decodes a parsed dump to quantized values: infers its base and its two's complement width."""

from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from ..formats import FloatArray, IntArray
from ..support.errors import SystolixError, format_option
from . import Base
from .dump import Dump, Indices, Number
from .precision import compute_printing_errors, get_minimum_widths

MISSING = -1
INVALID_VALUE = np.iinfo(np.int64).min
"""Marks x or z digits, an integer above 63 bits, or a float between two quantized values."""

_HEX_SUFFIXES = (".hex", ".memh")
_MIN_MATCH_COUNT = 8
"""This many words that differ between two bases cannot all match in the wrong one by chance."""
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 5e-6, 5e-7
"""The relative and the absolute error of a float as C and C++ print it by default."""
_TIE_MARGIN = 1 + 1e-6
"""A tie is exactly half a unit from its printed value, plus floating-point error."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ExpectedTensor:
    """The expected tensor, in the dump's axis order."""

    quantized_values: IntArray
    scales: FloatArray
    zero_points: IntArray
    """A quantized value `q` means `(q - zero_point) * scale`. Both arrays are flat."""
    axes: tuple[str, ...]
    signed: bool
    bits: int


@dataclass(frozen=True, kw_only=True, eq=False)
class DecodedDump:
    """A dump decoded in one base, as flat arrays that align with the expected tensor."""

    base: Base
    word_indices: Indices
    """The index into `Dump.words` for each element, or `MISSING`."""
    quantized_values: IntArray
    surplus_count: int
    """Values past the tensor's end. Words with x or z digits are unused memory, and are
    excluded.
    """
    ambiguous_count: int
    """Words that match, but have too few digits to exclude the adjacent quantized values."""


def decode_dump(dump: Dump, expected: ExpectedTensor, word_bits: int | None) -> DecodedDump:
    """Decode `dump` in the only plausible base, or raise if several remain."""
    is_in_range = dump.addresses < expected.quantized_values.size
    word_indices = np.full(expected.quantized_values.size, MISSING, dump.word_indices.dtype)
    word_indices[dump.addresses[is_in_range]] = dump.word_indices[is_in_range]
    candidates = []
    for base, values in dump.values_by_base.items():
        is_known = np.array([value is not None for value in values])
        if base == "real":
            quantized_values = _decode_floats(values, word_indices, expected)
        else:
            quantized_values = _decode_integers(dump, base, word_indices, expected, word_bits)
        is_match, ambiguous_count = _match_within_printing_error(
            dump, base, word_indices, expected, quantized_values
        )
        quantized_values = np.where(is_match, expected.quantized_values.ravel(), quantized_values)
        quantized_values[word_indices == MISSING] = INVALID_VALUE
        surplus_count = int(is_known[dump.word_indices[~is_in_range]].sum())
        candidates.append(
            DecodedDump(
                base=base,
                word_indices=word_indices,
                quantized_values=quantized_values,
                surplus_count=surplus_count,
                ambiguous_count=ambiguous_count,
            )
        )
    return _select_candidate(dump, candidates, expected.quantized_values.ravel())


def _select_candidate(dump: Dump, candidates: list[DecodedDump], expected: IntArray) -> DecodedDump:
    for candidate in candidates:
        if all(_is_preferred(candidate, other, expected) for other in candidates):
            return candidate
    has_points = any("." in word for word in dump.words)
    bases = [candidate.base for candidate in candidates if candidate.base != "real" or has_points]
    has_hex_suffix = PurePath(dump.name).suffix.lower() in _HEX_SUFFIXES
    if len(bases) == 1 or (has_hex_suffix and bases[0] == "hex"):
        return candidates[0]
    raise SystolixError(
        f"the values in {dump.name} could be {' or '.join(bases)}; "
        f"select one with {format_option('base')}"
    )


def _is_preferred(candidate: DecodedDump, other: DecodedDump, expected: IntArray) -> bool:
    """Whether `other` decodes identically, or the words on which the two differ rule it out."""
    is_different = candidate.quantized_values != other.quantized_values
    match_count, other_match_count = (
        np.count_nonzero(decoded.quantized_values[is_different] == expected[is_different])
        for decoded in (candidate, other)
    )
    has_evidence = match_count >= _MIN_MATCH_COUNT and (
        2 * match_count > is_different.sum() or not other_match_count
    )
    return bool(has_evidence or not is_different.any())


def _decode_floats(
    values: list[Number], word_indices: Indices, expected: ExpectedTensor
) -> IntArray:
    float_values = np.array(values, np.float64)[word_indices]
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = np.rint(float_values / expected.scales)
        is_representable = np.isclose(
            float_values, nearest * expected.scales, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE
        )
        nearest += expected.zero_points
        return np.where(
            is_representable & (abs(nearest) < 2.0**63), nearest.astype(np.int64), INVALID_VALUE
        )


def _match_within_printing_error(
    dump: Dump,
    base: Base,
    word_indices: Indices,
    expected: ExpectedTensor,
    quantized_values: IntArray,
) -> tuple[NDArray[np.bool_], int]:
    """Return which words match within printing error, and how many also match an adjacent value."""
    expected_values = expected.quantized_values.ravel()
    errors = compute_printing_errors(dump, base)
    if errors is None:
        return quantized_values == expected_values, 0
    scales, zero_points = (expected.scales, expected.zero_points) if base == "real" else (1, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        distance = abs(
            np.array(dump.values_by_base[base], np.float64)[word_indices] / scales
            + zero_points
            - expected_values
        )
        tolerance = errors[word_indices] / scales * _TIE_MARGIN
    is_match = (distance <= tolerance) & np.isfinite(tolerance) & (word_indices != MISSING)
    is_rounded = distance[is_match].any()
    return is_match, int(
        np.count_nonzero(is_match & (1 - distance <= tolerance))
    ) if is_rounded else 0


def _decode_integers(
    dump: Dump, base: Base, word_indices: Indices, expected: ExpectedTensor, word_bits: int | None
) -> IntArray:
    words = [None if value is None else int(value) for value in dump.values_by_base[base]]
    # Decimal text shows no width: 244 may be -12 in 8 bits, or a wider word's missing sign.
    has_width = word_bits or base != "dec" or dump.dtype is not None
    if has_width and expected.signed and all(word is None or word >= 0 for word in words):
        width = word_bits or _infer_word_width(
            get_minimum_widths(dump, base), word_indices, expected
        )
        words = [
            unsigned - (1 << width) if unsigned and unsigned.bit_length() == width else unsigned
            for unsigned in words
        ]
    quantized_values = [
        INVALID_VALUE if word is None or word.bit_length() > 63 else word for word in words
    ]
    return np.array(quantized_values, np.int64)[word_indices]


def _infer_word_width(
    minimum_widths: list[int], word_indices: Indices, expected: ExpectedTensor
) -> int:
    """Infer the register width, which may exceed the tensor's, from the words that should be
    negative.
    """
    widths = np.array(minimum_widths)
    negatives = widths[
        word_indices[(expected.quantized_values.ravel() < 0) & (word_indices != MISSING)]
    ]
    wide_enough = negatives[negatives >= expected.bits]
    if wide_enough.size:
        return int(np.bincount(wide_enough).argmax())
    return max(expected.bits, int(widths.max()))
