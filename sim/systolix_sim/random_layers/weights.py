"""Draws a linear layer's weights, bias and residual, with sums that just fit the accumulator."""

import math
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from systolix_hw.spec.config import CoreConfig
from systolix_hw.spec.winograd import EXTRA_SUM_BITS
from systolix_model.formats import MAX_BITS, Format, IntArray
from systolix_model.ops import FixedLinear, Linear, TensorTypes
from systolix_model.ops.activation import is_never_negative
from systolix_model.ops.common.ranges import OperandRange, get_signed_width
from systolix_model.ops.tensors import Tensors
from systolix_model.recipe import NARROW_WORD_BITS
from systolix_model.support.errors import SystolixError

from .stages import PLACEHOLDER_STAGE
from .values import ValueGenerator, estimate_exponent


@dataclass(frozen=True)
class WeightGenerator:
    random: Random
    values: ValueGenerator
    core: CoreConfig
    tensors: Tensors
    output: Format
    scaled: bool
    """Whether the output has per-channel zero points, so that sums need not centre on zero."""

    def draw_linear(self, layer: Linear, types: TensorTypes) -> FixedLinear:
        """Only the shape of `layer.weights` is used."""
        random, values, kernel_count = self.random, self.values, len(layer.weights)
        bits = self.core.accumulator_bits
        may_use_winograd = self.core.has_winograd and math.prod(layer.weights.shape[2:]) > 1
        if bits > MAX_BITS and random.random() < (0.7 if may_use_winograd else 0.2):
            # Some sums then just fit with the extra bits that Winograd convolution needs.
            bits -= EXTRA_SUM_BITS
        is_bytewise = self.core.weight_bits == NARROW_WORD_BITS and random.random() < 0.08
        weight_format = values.draw_format(
            MAX_BITS if is_bytewise else self.core.weight_bits, signed_probability=0.85
        )
        operand = types.get_operand_range(layer.input)
        # A residual may take the other half of the accumulator's range.
        product_bits = bits - (layer.residual is not None)
        unbiased = FixedLinear(
            layer=replace(layer, residual=None),
            weights=values.draw_weights(weight_format, layer.weights.shape, operand, product_bits),
            weight_formats=(weight_format,) * kernel_count,
            bias=np.zeros(kernel_count, np.int64),
            stage=PLACEHOLDER_STAGE,
        )
        products = unbiased.compute_sums(types, self.tensors)
        make_positive = not self.output.signed or is_never_negative(layer.activation)
        bias = values.draw_bias(
            products,
            make_positive=make_positive,
            large_offset=self.scaled and random.random() < 0.3,
        )
        exponent = estimate_exponent(np.moveaxis(products, 1, -1) + bias)
        fracs = self._draw_sum_fracs(kernel_count, exponent)
        if layer.residual is not None:
            unbiased, fracs = self._add_residual(
                unbiased, layer, types.get_operand_range(layer.residual), fracs, bits
            )

        def apply_fracs(fixed: FixedLinear) -> FixedLinear:
            formats = tuple(replace(weight_format, frac=int(frac) - operand.frac) for frac in fracs)
            return replace(fixed, weight_formats=formats)

        # Limit the bias to the remaining accumulator range. Some "extreme" kernels use all of it.
        sum_range, half_range = apply_fracs(unbiased).get_sum_range(types), 1 << bits - 1
        min_bias, max_bias = (
            (-half_range - sum_range.low).astype(np.int64),
            (half_range - 1 - sum_range.high).astype(np.int64),
        )
        bias = np.clip(bias, min_bias, max_bias)
        if values.profile == "extreme":
            for kernel in values.draw_indices(kernel_count):
                bias[kernel] = random.choice((min_bias[kernel], max_bias[kernel]))
                fracs[kernel] += 0 if layer.residual else max(0, bits - 2 - exponent)
        return replace(apply_fracs(unbiased), bias=bias)

    def _draw_sum_fracs(self, kernel_count: int, exponent: int) -> IntArray:
        """Draw each kernel's fraction bits, so that sums near `2**exponent` represent about 2."""
        random = self.random
        varied = random.random() < 0.6
        fracs = np.array(
            [exponent - 1 + varied * random.randint(0, 2) for _ in range(kernel_count)]
        )
        if self.values.profile == "far_shifts":
            for kernel in self.values.draw_indices(kernel_count):
                fracs[kernel] += random.choice((-1, 1)) * random.randint(4, 80)
        return fracs

    def _add_residual(
        self,
        unbiased: FixedLinear,
        layer: Linear,
        residual: OperandRange,
        fracs: IntArray,
        bits: int,
    ) -> tuple[FixedLinear, IntArray]:
        """The residual is shifted left to the sums' scale, or weighted by up to that factor."""
        max_shift = bits - 1 - get_signed_width(residual.quant_min, residual.quant_max)
        if max_shift < 0:
            raise SystolixError("the residual exceeds accumulator_bits")
        shifts = np.clip(fracs - residual.frac, 0, max_shift)
        weighted = self.random.random() < 0.5
        factors = [self.random.randint(1 - (1 << shift), 1 << shift) for shift in shifts.tolist()]
        fixed = replace(
            unbiased, layer=layer, residual_weights=np.array(factors) if weighted else None
        )
        return fixed, residual.frac + shifts
