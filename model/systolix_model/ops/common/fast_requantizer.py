"""A fast, bit-exact equivalent of one layer's `OutputStage`, for the golden model.

`OutputStage` defines how sums are requantized. This gives the same results several times faster,
with a few in-place passes in a float dtype that exactly holds every value that does not saturate.
"""

from dataclasses import dataclass

import numpy as np

from ...formats import Array, FloatArray, IntArray, Rounding
from ...formats.rounding import round_floats
from ..output_stage import FLOAT_SHIFT_RANGE, LINEAR_TERM_SHIFT, ActivationTable, OutputStage
from ..window import Shape
from .ranges import BigIntArray, SumRange, select_float_dtype

_SATURATING_SUM = 2.0**64
_LARGE_BIAS = 1 << 22
"""Dead channels have biases this large, which leave float32 too few bits for the products."""
_MAX_ROW_ELEMENTS = 1 << 15
_SIGN_INDEPENDENT_ROUNDINGS = {*Rounding} - {
    Rounding.TRUNC,
    Rounding.NEAREST_AWAY,
    Rounding.NEAREST_ZERO,
}
"""For these modes, adding an even integer commutes with rounding."""


@dataclass(frozen=True, kw_only=True, eq=False)
class FastRequantizer:
    """Array constants are `[pixels, channels]`, or `None` where the step would have no effect.

    They are repeated for a row of pixels because numpy is slow to broadcast a short vector.
    """

    dtype: type[np.floating]
    scales: FloatArray
    """Per channel, the power of two that converts sums to the stage's `rounding_format`."""
    bias: FloatArray | None
    rounding: Rounding
    post_rounding_bias: FloatArray | None
    clamp_range: tuple[float, float] | None
    table: ActivationTable | None
    multipliers: FloatArray | None
    offsets: FloatArray | None
    output_range: tuple[int, int]

    def requantize_chunk(self, scaled_sums: FloatArray, quantized_values: IntArray) -> None:
        """Requantize into `quantized_values`, overwriting `scaled_sums` (unbiased sums times
        `scales`).
        """
        words, row = scaled_sums.astype(self.dtype, copy=False), slice(scaled_sums.shape[-2])
        if self.bias is not None:
            words += self.bias[row]
        words = round_floats(words, self.rounding, out=words)
        if self.post_rounding_bias is not None:
            words += self.post_rounding_bias[row]
        if self.clamp_range:
            words.clip(*self.clamp_range, out=words)
        if self.table:
            words = _look_up_floats(self.table, words)
        if self.multipliers is not None:
            words *= self.multipliers[row]
        if self.offsets is not None:
            words += self.offsets[row]
        words.clip(*self.output_range, out=words)
        if (
            self.multipliers is not None and self.output_range[0] < 0
        ):  # Otherwise the cast rounds down too.
            np.floor(words, out=words)
        quantized_values[...] = words


def make_fast_requantizer(
    stage: OutputStage,
    shape: Shape,
    zero_points: IntArray,
    fracs: IntArray,
    unbiased_range: SumRange,
    bias: BigIntArray,
) -> FastRequantizer | None:
    """Build one for sums in `unbiased_range` plus `bias`, or return `None` if it cannot be
    exact.
    """
    multipliers = stage.multipliers
    if (
        stage.wraps
        or (multipliers and multipliers.negative_only)
        or not select_float_dtype(np.abs(bias).max())
    ):
        return None
    shifts = np.clip(fracs - stage.rounding_format.frac, *FLOAT_SHIFT_RANGE)
    scales = np.ldexp(1.0, -shifts)
    early_bias, deferred_bias = _split_large_bias(bias.astype(np.int64), shifts, stage.rounding)
    late_bias = np.asarray(scales * deferred_bias, float)
    factors = multipliers.factors if multipliers else np.ones(1)
    offsets = zero_points + (0.5 if multipliers else 0.0)

    if output_range := _find_common_output_range(stage, zero_points):
        # The final clip also clamps, so the post-rounding bias can be folded into the offsets.
        offsets, late_bias = offsets + late_bias * factors, np.zeros(1)

    # With this dtype, any product that is too large to be exact saturates anyway.
    frac_bits = np.maximum(multipliers.shifts, 1) if multipliers else 0
    outputs = np.ldexp(np.abs(offsets) + (1 << stage.format.bits), frac_bits)
    sums = unbiased_range.magnitude + int(np.abs(early_bias).max())
    if not (dtype := select_float_dtype(max(sums, np.abs(late_bias).max(), outputs.max()))):
        return None

    def repeat_for_row(values: Array) -> FloatArray:
        pixels = shape[-1] if len(shape) > 1 and shape[0] * shape[-1] <= _MAX_ROW_ELEMENTS else 1
        return np.full((pixels, shape[0]), values, dtype)

    return FastRequantizer(
        dtype=dtype,
        scales=scales.astype(dtype),
        bias=repeat_for_row(early_bias * scales) if early_bias.any() else None,
        rounding=stage.rounding,
        post_rounding_bias=repeat_for_row(late_bias) if late_bias.any() else None,
        clamp_range=None if output_range else stage.clamp_range,
        table=stage.table,
        multipliers=repeat_for_row(factors) if multipliers else None,
        offsets=repeat_for_row(offsets) if offsets.any() else None,
        output_range=output_range or (stage.format.quant_min, stage.format.quant_max),
    )


def _split_large_bias(
    bias: IntArray, shifts: IntArray, rounding: Rounding
) -> tuple[IntArray, IntArray]:
    """Split `bias` into the parts to add before and after rounding.

    The second is nonzero only for a large bias, and is an even integer after the shift.
    """
    frac_bits = np.maximum(shifts + 1, 0)
    is_large = (
        (np.abs(bias) >= _LARGE_BIAS) & (shifts < 32) & (rounding in _SIGN_INDEPENDENT_ROUNDINGS)
    )
    deferred_bias = np.where(is_large, bias >> frac_bits << frac_bits, 0)
    return bias - deferred_bias, deferred_bias


def _find_common_output_range(stage: OutputStage, zero_points: IntArray) -> tuple[int, int] | None:
    """Return the minimum and maximum output, if there is no table and all channels share them."""
    if stage.table:
        return None
    extremes = np.full((2, len(zero_points)), [[-_SATURATING_SUM], [_SATURATING_SUM]])
    quantized_values = stage.to_output_format(
        stage.requantize_sums(extremes, np.asarray(stage.rounding_format.frac)), zero_points
    )
    low, high = quantized_values.min(axis=0), quantized_values.max(axis=0)
    are_common = (low == low[0]).all() and (high == high[0]).all()
    return (int(low[0]), int(high[0])) if are_common else None


def _look_up_floats(table: ActivationTable, words: FloatArray) -> FloatArray:
    values = table.interpolated_entries
    entries = values.take((words + len(values) // 2).astype(np.intp), mode="clip")
    if not table.has_linear_term:
        return entries.astype(words.dtype, copy=False)
    words.clip(0, np.inf, out=words)
    words *= 1 << LINEAR_TERM_SHIFT
    words += entries
    return words
