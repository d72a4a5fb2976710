"""The quantized form of convolution, transposed convolution and dense layers.

A *kernel* is the weights of one output channel. Its *sum* is the exact accumulator value: the
products, plus the bias and any residual.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from ...compute.layer_cache import cache_per_layer
from ...formats import FloatArray, Format, IntArray, IntegralArray
from ...support.errors import SystolixError
from ..activation import IDENTITY
from ..fixed import FixedCoreLayer, SumChunk
from ..tensors import Tensors, TensorTypes
from . import sliding
from .fast_requantizer import FastRequantizer
from .linear import Im2colLinear, Linear
from .ranges import BigIntArray, OperandRange, SumRange, select_exact_dtype
from .sliding import Chunk
from .stored import Stored
from .vector import KERNEL_AXES, Vector, get_axis_names, make_zero_point_vectors


@dataclass(frozen=True, kw_only=True, eq=False)
class FixedLinear(FixedCoreLayer):
    """`weights` has the shape of the float weights.

    The sum of kernel `n` has the input's fraction bits plus `weight_formats[n].frac`, and so does
    `bias[n]`. The residual is multiplied by `residual_weights` or, if that is `None`, shifted left
    to the same scale.
    """

    layer: Linear
    weights: IntArray
    weight_formats: tuple[Format, ...]
    bias: IntArray
    residual_weights: IntArray | None = None

    stored: ClassVar[Stored] = Stored(
        "linear",
        weights="weights",
        weight_formats="weight_formats",
        bias="bias",
        residual_weights="residual_weights",
    )

    @cached_property
    def weight_fracs(self) -> IntArray:
        return np.array([weight_format.frac for weight_format in self.weight_formats], np.int64)

    @property
    def kernel_formats(self) -> tuple[Format, ...]:
        return self.weight_formats

    @property
    def formula(self) -> str:
        terms = ["bias", "sum(weights * input)"]
        if self.residual_weights is not None:
            terms.append("residual * residual_weight")
        elif self.layer.residual is not None:
            terms.append("(residual << residual_shift)")
        return " + ".join(terms) + self.layer.formula_suffix

    def get_residual_factors(self, types: TensorTypes) -> BigIntArray:
        """Return each kernel's residual multiplier, as arbitrary-precision Python integers."""
        if self.residual_weights is not None:
            return self.residual_weights.astype(object)
        return np.asarray(1 << self._get_residual_shifts(types).astype(object))

    def check_consistency(self, types: TensorTypes) -> None:
        super().check_consistency(types)
        kernel_count = len(self.layer.weights)
        sizes = (self.weights.shape, self.bias.shape, len(self.weight_formats))
        if sizes != (self.layer.weights.shape, (kernel_count,), kernel_count):
            raise SystolixError("its weights, bias or formats do not have the float layer's shape")
        weight_matrices = self.weights.reshape(kernel_count, -1)
        lows, highs = weight_matrices.min(axis=1).tolist(), weight_matrices.max(axis=1).tolist()
        for weight_format, low, high in zip(self.weight_formats, lows, highs, strict=True):
            if low < weight_format.quant_min or high > weight_format.quant_max:
                raise SystolixError(f"a weight is outside the range of {weight_format}")
        if self.residual_weights is not None:
            if self.layer.residual is None or self.residual_weights.shape != (kernel_count,):
                raise SystolixError("its residual weights need a residual, and one for each kernel")
        elif self.layer.residual is not None and self._get_residual_shifts(types).min() < 0:
            raise SystolixError("its residual has more fraction bits than its sums")

    def accumulate_chunks(self, types: TensorTypes, tensors: Tensors) -> Iterator[SumChunk]:
        weight_matrices, bias = _get_exact_constants(self, *self._get_operand_ranges(types))
        layer, fracs = self.layer, self.get_sum_fracs(types).ravel()
        if layer.residual is not None:
            residual = sliding.to_channels_last(types.subtract_zero_points(layer.residual, tensors))
            factors = self.get_residual_factors(types).astype(bias.dtype)
        for chunk, products in layer.correlate_input(
            weight_matrices, types.subtract_zero_points(layer.input, tensors)
        ):
            sums = products.astype(bias.dtype, copy=False)
            if layer.residual is not None:
                sums += residual[chunk].astype(sums.dtype) * factors
            sums += bias
            yield SumChunk(chunk, sums, fracs)

    def split_bias(self, types: TensorTypes) -> tuple[SumRange, BigIntArray]:
        """The products use raw quantized inputs, so the zero points' contribution joins the
        bias.
        """
        layer = self.layer
        if not isinstance(layer, Im2colLinear):
            return super().split_bias(types)
        unbiased, bias = _compute_raw_product_range(self, types), self.bias.astype(object)
        if (zero_points := types.get_zero_points(layer.input).astype(np.int64)).any():
            weight_zero_points = zero_points[layer.get_weight_channels(types.shapes[layer.input])]
            bias -= (self.weights * weight_zero_points).reshape(len(bias), -1).sum(axis=1)
        if layer.residual is not None:
            factors = self.get_residual_factors(types)
            bound = np.asarray(abs(factors) << types.formats[layer.residual].bits, object)
            unbiased += SumRange(-bound, bound)
            bias -= factors * types.get_zero_points(layer.residual)
        return unbiased, bias

    def compute_scaled_sums(
        self, types: TensorTypes, tensors: Tensors, requantizer: FastRequantizer
    ) -> Iterator[tuple[Chunk, FloatArray]]:
        layer = self.layer
        if not isinstance(layer, Im2colLinear):
            yield from super().compute_scaled_sums(types, tensors, requantizer)
            return
        weight_matrices, factors = _get_scaled_constants(self, types, requantizer)
        padding = types.get_zero_points(layer.input)
        for chunk, products in layer.correlate_input(
            weight_matrices, tensors[layer.input], padding
        ):
            sums = products.astype(requantizer.dtype, copy=False)
            if layer.residual is not None:
                residual = sliding.to_channels_last(tensors[layer.residual])[chunk]
                sums += np.multiply(residual, factors, dtype=sums.dtype)
            yield chunk, sums

    def get_sum_range(self, types: TensorTypes) -> SumRange:
        return _compute_sum_ranges(self, *self._get_operand_ranges(types))[1]

    def get_sum_fracs(self, types: TensorTypes) -> IntArray:
        spatial_axes = len(types.shapes[self.layer.name]) - 1
        return super().get_sum_fracs(types) + self.weight_fracs.reshape(-1, *(1,) * spatial_axes)

    def make_vectors(self, types: TensorTypes, tensors: Tensors) -> dict[str, Vector]:
        fracs, formats = self.get_sum_fracs(types).ravel(), self.weight_formats
        # With the input's axes, the weights follow the input into either order.
        quantized_values = self.weights.reshape(
            -1, *self.layer.get_kernel_shape(types.shapes[self.layer.input])
        )
        signed = any(weight_format.signed for weight_format in formats)
        vectors = {
            "weights": Vector(
                meaning="the weights",
                quantized_values=quantized_values,
                axes=get_axis_names("kernel", quantized_values.ndim),
                signed=signed,
                bits=max(
                    weight_format.bits + (signed and not weight_format.signed)
                    for weight_format in formats
                ),
                fracs=self.weight_fracs,
            ),
            "bias": Vector(
                meaning="the bias, at the scale of the sums",
                quantized_values=self.bias,
                axes=KERNEL_AXES,
                signed=True,
                bits=self.get_sum_range(types).bits,
                fracs=fracs,
            ),
        }
        if (name := self.layer.residual) is not None:
            meaning = "the tensor that is added to the sums"
            vectors["residual"] = Vector.from_tensor(meaning, types, name, tensors[name])
            if self.residual_weights is None:
                meaning, shifts = (
                    "bits to shift left, from residual to sums",
                    self._get_residual_shifts(types),
                )
                vectors["residual_shift"] = Vector.from_integers(meaning, shifts, KERNEL_AXES)
            else:
                meaning, factors = "the factor from residual to sums", self.residual_weights
                vectors["residual_weight"] = Vector.from_integers(meaning, factors, KERNEL_AXES)
            vectors |= make_zero_point_vectors(types, "residual", name)
        return vectors

    def make_rounded_constants_model(
        self, types: TensorTypes
    ) -> Callable[[Tensors, FloatArray], FloatArray]:
        weights = self.dequantize_weights(types)
        bias = (
            self.bias
            * 2.0 ** -self.get_sum_fracs(types).ravel()
            / self.get_sum_inverse_scales(types)
        )
        rounded = replace(self.layer, weights=weights, bias=bias, activation=IDENTITY)
        return lambda float_tensors, sums: rounded.run_float(types.shapes, float_tensors)

    def dequantize_weights(self, types: TensorTypes) -> FloatArray:
        """Return the rounded weights at the float layer's scale, with the inverse scales
        removed.
        """
        layer, per_kernel_shape = self.layer, (-1, *(1,) * (self.weights.ndim - 1))
        weights = np.ldexp(
            self.weights.astype(np.float32), -self.weight_fracs.reshape(per_kernel_shape)
        )
        weights *= types.get_inverse_scales(layer.input)[
            layer.get_weight_channels(types.shapes[layer.input])
        ]
        weights /= self.get_sum_inverse_scales(types).reshape(per_kernel_shape)
        return np.asarray(weights)

    def _get_residual_shifts(self, types: TensorTypes) -> IntArray:
        assert self.layer.residual is not None
        return self.get_sum_fracs(types).ravel() - types.formats[self.layer.residual].frac

    def _get_operand_ranges(self, types: TensorTypes) -> tuple[OperandRange, OperandRange | None]:
        operand, residual = types.get_operand_range(self.layer.input), self.layer.residual
        return operand, None if residual is None else types.get_operand_range(residual)


def compute_product_range(weights: IntArray, operand: Format | OperandRange) -> SumRange:
    """Return the range of each kernel's sum of products, which also bounds every partial sum."""
    weight_matrices = weights.reshape(len(weights), -1)
    positive = np.maximum(weight_matrices, 0).sum(axis=1, dtype=np.int64)
    negative = positive - weight_matrices.sum(axis=1, dtype=np.int64)
    subtracted = SumRange.from_multiples(operand, negative)
    return SumRange.from_multiples(operand, positive) + SumRange(-subtracted.high, -subtracted.low)


def compute_offset_range(
    bias: IntArray,
    weight_fracs: IntArray,
    operand: Format | OperandRange,
    residual: Format | OperandRange | None,
    residual_weights: IntArray | None = None,
) -> SumRange:
    """Return the range of each kernel's bias plus its residual, at the scale of the sum."""
    offsets = SumRange(bias.astype(object), bias.astype(object))
    if residual is None:
        return offsets
    if residual_weights is not None:
        return offsets + compute_product_range(residual_weights[:, None], residual)
    shifts = np.maximum(operand.frac + weight_fracs - residual.frac, 0)
    return offsets + SumRange.from_multiples(residual, 1 << shifts.astype(object))


@cache_per_layer
def _compute_sum_ranges(
    fixed: FixedLinear, operand: OperandRange, residual: OperandRange | None
) -> tuple[SumRange, SumRange]:
    """Return the ranges of each kernel's sum of products and of its final sum."""
    products = compute_product_range(fixed.weights, operand)
    offsets = compute_offset_range(
        fixed.bias, fixed.weight_fracs, operand, residual, fixed.residual_weights
    )
    return products, products + offsets


@cache_per_layer
def _get_exact_constants(
    fixed: FixedLinear, operand: OperandRange, residual: OperandRange | None
) -> tuple[IntegralArray, IntegralArray]:
    """Return the weights in a dtype exact for sums of products, and the bias in one for
    final sums.
    """
    layer, (products, final_range) = fixed.layer, _compute_sum_ranges(fixed, operand, residual)
    bias = fixed.bias.astype(object)
    unbiased = final_range + SumRange(-bias, -bias)
    weight_matrices = layer.to_weight_matrices(
        fixed.weights, select_exact_dtype(layer.name, products)
    )
    return weight_matrices, fixed.bias.astype(select_exact_dtype(layer.name, unbiased, final_range))


@cache_per_layer
def _compute_raw_product_range(fixed: FixedLinear, types: TensorTypes) -> SumRange:
    return compute_product_range(fixed.weights, types.formats[fixed.layer.input])


@cache_per_layer
def _get_scaled_constants(
    fixed: FixedLinear, types: TensorTypes, requantizer: FastRequantizer
) -> tuple[FloatArray, FloatArray]:
    """Return the weights and residual factors times `requantizer.scales`, exact powers of two."""
    layer, scales = fixed.layer, requantizer.scales
    weight_matrices = layer.to_weight_matrices(
        fixed.weights, select_exact_dtype(layer.name, _compute_raw_product_range(fixed, types))
    )
    weight_matrices *= scales.reshape(len(weight_matrices), -1, 1).astype(weight_matrices.dtype)
    factors = 0 if layer.residual is None else fixed.get_residual_factors(types)
    return weight_matrices, np.asarray(factors, requantizer.dtype) * scales
