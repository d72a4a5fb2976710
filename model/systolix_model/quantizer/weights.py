"""Quantization of one layer's weights and bias, at scales where its sums provably fit.

Each kernel (output channel) has its own count of fraction bits, in `fracs`. It is lowered until the
worst-case sum, with the bias and any residual, fits the accumulator.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..formats import FloatArray, Format, IntArray
from ..ops import Linear
from ..ops.common.fixed_linear import compute_offset_range, compute_product_range
from ..ops.common.ranges import OperandRange, SumRange
from ..recipe import MAX_SUM_BITS, NARROW_WORD_BITS
from ..support.errors import SystolixError
from .compensation import InputMoments
from .ranges import round_rows, select_weight_fracs
from .scale_folding import ScaleFolding

HEADROOM_BITS = 2
"""Accumulator bits left free if only a bias or residual would fill them. A core can use them to run
faster.
"""
MAX_RESIDUAL_WEIGHT = (1 << 15) - 1
"""Applies to narrow operands. The core makes one pass over the residual per 8 bits of its
weights.
"""
_MAX_NARROW_OPERAND_BITS = NARROW_WORD_BITS + 3
"""Subtracting zero points makes an operand wider than its format."""
_BIAS_GUARD_BITS = 8
"""An all-zero kernel stores its bias with this many more fraction bits than the output."""


@dataclass(frozen=True, kw_only=True)
class WeightSpec:
    """Everything that determines a layer's quantized weights, except the float weights and data."""

    operand: OperandRange
    residual: OperandRange | None
    output: Format
    folding: ScaleFolding | None
    word_format: Format
    """The weights' width and sign, and their fraction bits too if `pinned`."""
    pinned: bool
    plain: bool
    accumulator_bits: int

    def fold_scales(self, layer: Linear) -> Linear:
        return self.folding.fold_into(layer) if self.folding else layer

    def get_residual_multipliers(self, fracs: IntArray) -> FloatArray | None:
        """Return the factors from the residual to the sums, or `None` for a plain shift."""
        if self.folding is None or self.residual is None:
            return None
        shifts = self.operand.frac + fracs - self.residual.frac
        return np.asarray(np.ldexp(self.folding.residual_multipliers, shifts))


@dataclass(frozen=True, eq=False)
class QuantizedWeights:
    quantized_values: IntArray
    fracs: IntArray
    bias: IntArray

    def quantize_residual_weights(self, spec: WeightSpec) -> IntArray | None:
        factors = spec.get_residual_multipliers(self.fracs)
        return None if factors is None else _round_to_integers(factors)

    def compute_max_magnitude(self, spec: WeightSpec) -> float:
        """Return the proven magnitude of the sums, as a float value."""
        sums = compute_product_range(self.quantized_values, spec.operand) + self._get_offset_range(
            spec
        )
        magnitudes = np.maximum(-sums.low, sums.high).astype(np.float64)
        return float(np.ldexp(magnitudes, -spec.operand.frac - self.fracs).max())

    def count_excess_bits(self, spec: WeightSpec) -> IntArray:
        """Return by how many bits each kernel's sums, with any headroom, exceed the accumulator."""
        products = compute_product_range(self.quantized_values, spec.operand)
        excess = (products + self._get_offset_range(spec)).widths - spec.accumulator_bits
        if spec.pinned or spec.plain:
            return excess
        has_headroom = products.widths <= spec.accumulator_bits - 2 * HEADROOM_BITS
        return np.asarray(excess + HEADROOM_BITS * has_headroom)

    def _get_offset_range(self, spec: WeightSpec) -> SumRange:
        return compute_offset_range(
            self.bias, self.fracs, spec.operand, spec.residual, self.quantize_residual_weights(spec)
        )


def round_weights(layer: Linear, spec: WeightSpec) -> QuantizedWeights:
    """Round to nearest, lowering the fraction bits of any kernel whose sums might not fit."""
    layer = spec.fold_scales(layer)
    rows = layer.weights.reshape(len(layer.weights), -1)
    fracs = _select_initial_fracs(rows, spec)
    quantized = round_rows(rows, fracs, spec.word_format)
    while True:
        bias = _quantize_bias(layer.bias, fracs, spec)
        weights = QuantizedWeights(quantized.reshape(layer.weights.shape), fracs, bias)
        excess = weights.count_excess_bits(spec)
        if excess.max() <= 0:
            return weights
        if spec.pinned:
            raise SystolixError(
                f"with weights of {spec.word_format} on inputs of {spec.operand} its sums take "
                f"{spec.accumulator_bits + excess.max()} bits or more, and the accumulator has "
                f"{spec.accumulator_bits}: pin fewer fraction bits or raise accumulator_bits"
            )
        if spec.plain:
            excess[:] = excess.max()
        is_lowered = excess > 0
        fracs = fracs - np.where(is_lowered, np.maximum(excess - 1, 1), 0)
        quantized[is_lowered] = round_rows(rows[is_lowered], fracs[is_lowered], spec.word_format)


def compensate_weights(
    layer: Linear, spec: WeightSpec, nearest: QuantizedWeights, moments: InputMoments
) -> QuantizedWeights:
    """Apply error compensation and bias correction to `nearest`.

    A kernel is unchanged if it is exact, or if its sums would no longer fit the accumulator.
    """
    layer, fracs = spec.fold_scales(layer), nearest.fracs
    kernel_shape = (-1, *(1,) * (layer.weights.ndim - 1))
    is_inexact = (
        np.ldexp(nearest.quantized_values.astype(np.float32), -fracs.reshape(kernel_shape))
        != layer.weights
    )
    is_unchanged = ~is_inexact.reshape(len(fracs), -1).any(axis=1)
    if is_unchanged.all():
        return nearest
    inverse_scales = spec.folding.get_window_inverse_scales(layer) if spec.folding else None
    quantized = moments.round_with_compensation(layer, inverse_scales, fracs, spec.word_format)
    bias = _quantize_bias(
        layer.bias + moments.compute_mean_error(layer, inverse_scales, quantized, fracs),
        fracs,
        spec,
    )
    is_unchanged |= QuantizedWeights(quantized, fracs, bias).count_excess_bits(spec) > 0
    quantized[is_unchanged], bias[is_unchanged] = (
        nearest.quantized_values[is_unchanged],
        nearest.bias[is_unchanged],
    )
    return replace(nearest, quantized_values=quantized, bias=bias)


def _select_initial_fracs(rows: FloatArray, spec: WeightSpec) -> IntArray:
    operand, residual = spec.operand, spec.residual
    if spec.pinned:
        return np.full(len(rows), spec.word_format.frac)
    if (
        min_bits := max(operand.bits, residual.bits if residual else 0) + 2
    ) > spec.accumulator_bits:
        raise SystolixError(f"its operands need accumulator_bits of at least {min_bits}")
    fracs = select_weight_fracs(rows, spec.word_format, may_clip=not spec.plain)
    is_nonzero = rows.any(axis=1)
    if spec.plain and is_nonzero.any():
        return np.full_like(fracs, fracs[is_nonzero].min())
    bias_frac = max(spec.output.frac + _BIAS_GUARD_BITS, (residual or spec.output).frac)
    fracs = np.where(is_nonzero, fracs, bias_frac - operand.frac)
    factors = spec.get_residual_multipliers(fracs)
    if factors is None or max(operand.bits, spec.word_format.bits) > _MAX_NARROW_OPERAND_BITS:
        return fracs
    return np.asarray(fracs - np.maximum(np.frexp(factors / MAX_RESIDUAL_WEIGHT)[1], 0))


def _quantize_bias(bias: FloatArray, fracs: IntArray, spec: WeightSpec) -> IntArray:
    """Round once, to the sums' scale. A bias too large for any accumulator stays too large."""
    with np.errstate(over="ignore"):
        return _round_to_integers(np.ldexp(bias.astype(np.float64), spec.operand.frac + fracs))


def _round_to_integers(steps: FloatArray) -> IntArray:
    limit = 2.0**MAX_SUM_BITS
    return np.clip(np.rint(steps), -limit, limit).astype(np.int64)
