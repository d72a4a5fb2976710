"""Average pooling. In fixed point, each window's exact sum is multiplied by a reciprocal."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..compute.layer_cache import cache_per_layer
from ..formats import FloatArray, Format, IntArray
from ..support.errors import SystolixError
from .common import sliding
from .common.pool import Pool
from .common.ranges import OperandRange, SumRange, select_exact_dtype
from .common.sliding import Chunk
from .common.stored import Stored
from .common.vector import Vector, get_spatial_axis_names
from .fixed import FixedCoreLayer, SumChunk
from .layer import QuantizationContext
from .tensors import Shapes, Tensors, TensorTypes
from .window import Shape

RECIPROCAL_BITS = 16

_MIN_PRECISION_BITS = 8


@dataclass(frozen=True, kw_only=True)
class AveragePool(Pool):
    """Global when the window covers the input. `count_pad` counts padding in the divisor."""

    count_pad: bool = False

    kind = "average pool"
    stored: ClassVar[Stored] = Stored("average_pool", count_pad="count_pad")

    @property
    def pads_input(self) -> bool:
        return self.window.is_padded

    def compute_divisors(self, input_shape: Shape) -> IntArray:
        """Return the number of elements that each output pixel averages."""
        return self.window.compute_divisors(input_shape[1:], count_pad=self.count_pad)

    def infer_shape(self, shapes: Shapes) -> Shape:
        return self.infer_pooled_shape(shapes[self.input], count_pad=self.count_pad)

    def compute_float_sums(
        self, tensors: Mapping[str, FloatArray]
    ) -> Iterator[tuple[Chunk, FloatArray]]:
        x = tensors[self.input]
        divisors = self.compute_divisors(x.shape[1:])[..., None]
        for chunk, sums in sliding.reduce_windows(x, self.window, np.add, np.float64, 0):
            yield chunk, sums / divisors[chunk[1:]]

    def to_fixed(self, context: QuantizationContext) -> FixedAveragePool:
        types, accumulator_bits = context.types, context.accumulator_bits
        reciprocals = self._find_shift_reciprocal(types) or self.compute_reciprocals(
            types.shapes[self.input], types.get_operand_range(self.input), accumulator_bits
        )
        stage = context.make_output_stage(self, types.get_max_magnitude(self.input))
        return FixedAveragePool(layer=self, reciprocals=reciprocals, stage=stage)

    def get_deferred_scale(self, types: TensorTypes) -> float:
        return next(
            (
                divisor / (1 << reciprocal.frac)
                for divisor, reciprocal in self._find_shift_reciprocal(types).items()
            ),
            1,
        )

    def _find_shift_reciprocal(self, types: TensorTypes) -> dict[int, Reciprocal]:
        """Return a power-of-two reciprocal by divisor, or `{}` if none can be used.

        All windows must have one divisor, and the output's inverse scales must be able to absorb
        the remaining factor.
        """
        divisor, *other_divisors = np.unique(
            self.compute_divisors(types.shapes[self.input])
        ).tolist()
        if other_divisors or self.name not in types.channel_params or not self.propagates_scales:
            return {}
        return {divisor: Reciprocal(1, (divisor - 1).bit_length())}

    def compute_reciprocals(
        self, input_shape: Shape, operand: Format | OperandRange, accumulator_bits: int
    ) -> dict[int, Reciprocal]:
        """Map each divisor to the most precise reciprocal whose sums fit `accumulator_bits`."""
        counts = np.unique(self.compute_divisors(input_shape)).tolist()
        return {
            divisor: _compute_reciprocal(divisor, operand, accumulator_bits) for divisor in counts
        }


@dataclass(frozen=True)
class Reciprocal:
    """The value `multiplier * 2**-frac`. `multiplier` is unsigned, with at most 16 bits."""

    multiplier: int
    frac: int

    stored: ClassVar[Stored] = Stored(multiplier="code", frac="frac")


@dataclass(frozen=True, kw_only=True, eq=False)
class FixedAveragePool(FixedCoreLayer):
    """Multiplies each window's exact sum by `reciprocals[divisor]`."""

    layer: AveragePool
    reciprocals: Mapping[int, Reciprocal]

    stored: ClassVar[Stored] = Stored("average", reciprocals="reciprocals")
    has_per_pixel_fracs = True
    formula = "sum(input over the window) * reciprocal"

    def accumulate_chunks(self, types: TensorTypes, tensors: Tensors) -> Iterator[SumChunk]:
        pool = self.layer
        dtype = select_exact_dtype(pool.name, self.get_sum_range(types))
        multipliers, fracs = (
            self._get_pixel_reciprocals(types)[0][..., None],
            self.get_sum_fracs(types)[..., None],
        )
        x = types.subtract_zero_points(pool.input, tensors)
        for chunk, sums in sliding.reduce_windows(x, pool.window, np.add, dtype, 0):
            pixels = chunk[1:]
            yield SumChunk(chunk, sums * multipliers[pixels].astype(dtype), fracs[pixels])

    def get_sum_range(self, types: TensorTypes) -> SumRange:
        factors = [
            int(divisor) * int(reciprocal.multiplier)
            for divisor, reciprocal in self.reciprocals.items()
        ]
        return SumRange.from_multiples(types.get_operand_range(self.layer.input), factors)

    def get_sum_fracs(self, types: TensorTypes) -> IntArray:
        return np.asarray(super().get_sum_fracs(types) + self._get_pixel_reciprocals(types)[1])

    def make_vectors(self, types: TensorTypes, tensors: Tensors) -> dict[str, Vector]:
        multipliers, fracs = self._get_pixel_reciprocals(types)
        reciprocal = Vector(
            meaning="one over the number of cells in each window, but for what any gains make up",
            quantized_values=multipliers,
            axes=get_spatial_axis_names(multipliers.ndim),
            signed=False,
            bits=RECIPROCAL_BITS,
            fracs=fracs.ravel(),
        )
        return {"reciprocal": reciprocal}

    def make_rounded_constants_model(
        self, types: TensorTypes
    ) -> Callable[[Tensors, FloatArray], FloatArray]:
        multipliers, fracs = self._get_pixel_reciprocals(types)
        reciprocal_ratio = (
            multipliers * self.layer.compute_divisors(types.shapes[self.layer.input]) * 2.0**-fracs
        )
        deferred_scale = types.get_inverse_scales(self.layer.input) / self.get_sum_inverse_scales(
            types
        )
        return lambda float_tensors, sums: (
            sums * reciprocal_ratio * types.reshape_per_channel(self.layer.name, deferred_scale)
        )

    @cache_per_layer
    def _get_pixel_reciprocals(self, types: TensorTypes) -> tuple[IntArray, IntArray]:
        """Return the reciprocal's multiplier and fraction bits at each output pixel."""
        divisors = self.layer.compute_divisors(types.shapes[self.layer.input])
        multipliers, fracs = np.zeros_like(divisors), np.zeros_like(divisors)
        for divisor, reciprocal in self.reciprocals.items():
            mask = divisors == divisor
            multipliers[mask], fracs[mask] = reciprocal.multiplier, reciprocal.frac
        return multipliers, fracs


def _compute_reciprocal(
    divisor: int, operand: Format | OperandRange, accumulator_bits: int
) -> Reciprocal:
    bits = operand.bits
    tolerance = 2.0 ** -min(bits, _MIN_PRECISION_BITS)
    for frac in range(RECIPROCAL_BITS - 1 + (divisor - 1).bit_length(), -1, -1):
        multiplier = round((1 << frac) / divisor)
        if abs(multiplier * divisor / (1 << frac) - 1) > tolerance:
            break
        # An even multiplier equals the next iteration's, which is one bit narrower.
        if (
            multiplier % 2
            and SumRange.from_multiples(operand, divisor * multiplier).bits <= accumulator_bits
        ):
            return Reciprocal(multiplier, frac)
    raise SystolixError(
        f"the average of {divisor:,} values of {bits} bits does not fit {accumulator_bits} bits: "
        "raise accumulator_bits"
    )
