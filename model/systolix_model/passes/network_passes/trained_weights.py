"""Finds the weight format with which a layer reproduces a fixed-point model's results exactly.

`keep_trained_formats` calls this for each convolution and dense layer whose inputs are exact.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...formats import FloatArray, Format, IntArray, Rounding
from ...ops import Linear
from ...recipe import NARROW_WORD_BITS, LayerRecipe
from ..ir.fixed_point_grid import FixedPointGrid, count_fraction_bits, find_narrowest_format
from ..ir.operations import Round

_TO_NEAREST = (Rounding.AROUND, Rounding.NEAREST_AWAY, Rounding.NEAREST_ZERO)


@dataclass(frozen=True)
class ExactSums:
    layer: Linear
    recipe: LayerRecipe
    sums: FixedPointGrid


def find_exact_sums(
    layer: Linear, operand: FixedPointGrid, residual: FixedPointGrid | None, rounding: Round | None
) -> ExactSums | None:
    """Return the layer, recipe and accumulator grid, or None if no supported format is exact.

    `rounding` is applied to the sums, and may make the low bits of the bias irrelevant.
    """
    rows = layer.weights.reshape(len(layer.weights), -1)
    required_fracs = count_fraction_bits(rows).max(axis=1)
    fracs = np.where(rows.any(axis=1), required_fracs, required_fracs.max() if rows.any() else 0)
    if residual:
        fracs = np.maximum(fracs, residual.frac - operand.frac)
    if (narrowest := _find_weight_format(rows, fracs)) is None:
        return None
    max_bits, bias, mode = max(narrowest.bits, NARROW_WORD_BITS), layer.bias, None

    def is_within_word(fracs: IntArray) -> bool:
        return (word := _find_weight_format(rows, fracs)) is not None and word.bits <= max_bits

    def share_fracs(fracs: IntArray) -> IntArray:
        """Use one fraction bit count for all kernels if it fits, as the trained model does."""
        return uniform if is_within_word(uniform := np.full_like(fracs, fracs.max())) else fracs

    if is_within_word(with_bias := np.maximum(fracs, count_fraction_bits(bias) - operand.frac)):
        fracs = share_fracs(with_bias)
    elif rounding and rounding.has_power_of_two_step:
        fracs = share_fracs(np.maximum(fracs, rounding.frac + 1 - operand.frac))
        bias, extra_bits, mode = _shorten_bias(bias, fracs + operand.frac, rounding.rounding)
        fracs = fracs + extra_bits
    else:
        return None
    if (word := _find_weight_format(rows, fracs)) is None:
        return None
    is_shared = (fracs == word.frac).all()
    recipe = LayerRecipe(weights=word) if is_shared else LayerRecipe(weight_bits=word.bits)
    sums = _compute_sum_grid(rows, bias, operand, residual, operand.frac + word.frac)
    return ExactSums(replace(layer, bias=bias), replace(recipe, rounding=mode), sums)


def _find_weight_format(rows: FloatArray, fracs: IntArray) -> Format | None:
    """Return a format wide enough for each kernel at its `fracs`, with the maximum of those."""
    low, high = (np.ldexp(bounds.astype(float), fracs) for bounds in (rows.min(1), rows.max(1)))
    return find_narrowest_format(int(low.min()), int(high.max()), int(fracs.max()), signed=True)


def _shorten_bias(
    bias: FloatArray, fracs: IntArray, mode: Rounding
) -> tuple[FloatArray, int, Rounding]:
    """Return a bias, its bit count beyond `fracs`, and a mode, with the same rounded results.

    The results change only at multiples of the accumulator's step. So the bias's lower bits matter
    only in whether any is set, which one sticky bit records.
    """
    steps = np.ldexp(bias.astype(float), fracs)
    truncated, extra_bits = np.floor(steps), 0
    if mode in _TO_NEAREST and (truncated != steps).all():
        # An apparent tie was slightly above the tie before truncation.
        mode = Rounding.NEAREST_POSINF
    elif mode == Rounding.CEIL:
        truncated = np.ceil(steps)
    elif mode != Rounding.FLOOR:
        truncated, extra_bits = truncated + (truncated != steps) / 2, 1
    return np.ldexp(truncated, -fracs).astype(bias.dtype), extra_bits, mode


def _compute_sum_grid(
    rows: FloatArray,
    bias: FloatArray,
    operand: FixedPointGrid,
    residual: FixedPointGrid | None,
    frac: int,
) -> FixedPointGrid:
    low, high = min(operand.low, 0), max(operand.high, 0)  # Padding is zero.
    positive_sums, negative_sums = rows.clip(min=0).sum(1, float), rows.clip(max=0).sum(1, float)
    residual_grid = residual or FixedPointGrid(0, 0, 0)
    minimum = (positive_sums * low + negative_sums * high + bias).min() + residual_grid.low
    maximum = (positive_sums * high + negative_sums * low + bias).max() + residual_grid.high
    return FixedPointGrid(float(minimum), float(maximum), frac)
