"""Bilinear (N-linear) upsampling by integer factors, in float and in fixed point."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import mul
from typing import ClassVar

import numpy as np

from ..formats import Array, FloatArray, IntArray
from ..support.errors import SystolixError
from .common import sliding
from .common.ranges import SumRange, select_exact_dtype
from .common.sliding import Chunk
from .common.stored import Stored
from .common.vector import Vector, get_spatial_axis_names
from .fixed import FixedCoreLayer, SumChunk
from .layer import CoreLayer, QuantizationContext
from .precision import WIDE
from .shapes import get_spatial_shape
from .tensors import Shapes, Tensors, TensorTypes
from .window import Shape


@dataclass(frozen=True, eq=False)
class AxisInterpolation:
    """Along one axis, output `i` is `weights[i]` dotted with the two inputs from
    `first_indices[i]`.
    """

    first_indices: IntArray
    weights: Array
    """`[outputs, 2]`. The second weight is zero at an edge, where that input may not exist."""


@dataclass(frozen=True, kw_only=True)
class BilinearResize(CoreLayer):
    """Output `i` samples position `(i + 1/2) / factor - 1/2`, or `i / factor` if not `half_pixel`.

    Positions outside the input are clamped to its edge.
    """

    factors: Shape
    half_pixel: bool = True

    kind = "bilinear resize"
    stored: ClassVar[Stored] = Stored("bilinear_resize", factors="factors", half_pixel="half_pixel")
    preserves_sign = True
    has_scale_equivariant_sums = True

    def compute_interpolations(self, spatial: Shape) -> list[AxisInterpolation]:
        """Return one per spatial axis, with float weights."""
        interpolations = []
        for size, factor in zip(spatial, self.factors, strict=True):
            # In whole units of 1 / (2 * factor), so that the pattern repeats exactly.
            positions = 2 * np.arange(size * factor) + (1 - factor if self.half_pixel else 0)
            first, remainder = np.divmod(np.clip(positions, 0, 2 * factor * (size - 1)), 2 * factor)
            interpolations.append(
                AxisInterpolation(
                    first, np.stack([2 * factor - remainder, remainder], 1) / (2 * factor)
                )
            )
        return interpolations

    def infer_shape(self, shapes: Shapes) -> Shape:
        input_shape = shapes[self.input]
        spatial = get_spatial_shape(input_shape, "factors", self.factors)
        return (input_shape[0], *map(mul, spatial, self.factors, strict=True))

    def compute_float_sums(
        self, tensors: Mapping[str, FloatArray]
    ) -> Iterator[tuple[Chunk, FloatArray]]:
        x = tensors[self.input]
        return _interpolate_tensor(x, self.compute_interpolations(x.shape[2:]))

    def to_fixed(self, context: QuantizationContext) -> FixedBilinearResize:
        fracs = tuple(
            _find_min_exact_frac(interpolation.weights, context.precision.resize_weight_frac)
            for interpolation in self.compute_interpolations(context.types.shapes[self.input][1:])
        )
        stage = context.make_output_stage(self, context.types.get_max_magnitude(self.input))
        return FixedBilinearResize(layer=self, weight_fracs=fracs, stage=stage)


@dataclass(frozen=True, kw_only=True, eq=False)
class FixedBilinearResize(FixedCoreLayer):
    """Interpolates axis by axis. Each pair of integer weights adds up to
    `2**weight_fracs[axis]`.
    """

    layer: BilinearResize
    weight_fracs: tuple[int, ...]
    """One for each spatial axis."""

    stored: ClassVar[Stored] = Stored("blend", weight_fracs="weight_fracs")
    formula = (
        "the input blended along each axis in turn: "
        "AXIS_weights[i, 0] * x[AXIS_first[i]] + AXIS_weights[i, 1] * x[AXIS_first[i] + 1]"
    )

    def compute_interpolations(self, types: TensorTypes) -> list[AxisInterpolation]:
        """Return one per spatial axis, with integer weights."""
        float_interpolations, interpolations = (
            self.layer.compute_interpolations(types.shapes[self.layer.input][1:]),
            [],
        )
        for interpolation, frac in zip(float_interpolations, self.weight_fracs, strict=True):
            second_weights = np.rint(np.ldexp(interpolation.weights[:, 1], frac)).astype(np.int64)
            interpolations.append(
                AxisInterpolation(
                    interpolation.first_indices,
                    np.stack([(1 << frac) - second_weights, second_weights], 1),
                )
            )
        return interpolations

    def check_consistency(self, types: TensorTypes) -> None:
        super().check_consistency(types)
        fracs, max_frac = self.weight_fracs, WIDE.resize_weight_frac
        if len(fracs) != len(self.layer.factors) or not all(
            0 <= frac <= max_frac for frac in fracs
        ):
            raise SystolixError(f"its weights need 0 to {max_frac} fraction bits on each axis")

    def accumulate_chunks(self, types: TensorTypes, tensors: Tensors) -> Iterator[SumChunk]:
        dtype = select_exact_dtype(self.layer.name, self.get_sum_range(types))
        x = types.subtract_zero_points(self.layer.input, tensors).astype(dtype)
        for chunk, sums in _interpolate_tensor(x, self.compute_interpolations(types)):
            yield SumChunk(chunk, sums, self.get_sum_fracs(types))

    def get_sum_range(self, types: TensorTypes) -> SumRange:
        return SumRange.from_multiples(
            types.get_operand_range(self.layer.input), 1 << sum(self.weight_fracs)
        )

    def get_sum_fracs(self, types: TensorTypes) -> IntArray:
        return np.asarray(super().get_sum_fracs(types) + sum(self.weight_fracs))

    def make_vectors(self, types: TensorTypes, tensors: Tensors) -> dict[str, Vector]:
        vectors, axes = {}, get_spatial_axis_names(len(self.weight_fracs))
        for axis, interpolation, frac in zip(
            axes, self.compute_interpolations(types), self.weight_fracs, strict=True
        ):
            meaning = f"the first of the two input cells that each output {axis} blends"
            vectors[f"{axis}_first"] = Vector.from_integers(
                meaning, interpolation.first_indices, (axis,)
            )
            vectors[f"{axis}_weights"] = Vector(
                meaning="the weights of those two cells",
                quantized_values=interpolation.weights,
                axes=(axis, "neighbour"),
                signed=False,
                bits=frac + 1,
                fracs=np.array(frac),
            )
        return vectors

    def make_rounded_constants_model(
        self, types: TensorTypes
    ) -> Callable[[Tensors, FloatArray], FloatArray]:
        def compute_rounded_sums(float_tensors: Tensors, sums: FloatArray) -> FloatArray:
            chunks = _interpolate_tensor(
                float_tensors[self.layer.input], self.compute_interpolations(types)
            )
            scaled = sliding.assemble_chunks(chunks, len(sums), sums.shape[1:], sums.dtype)
            return np.asarray(np.ldexp(scaled, -sum(self.weight_fracs)))

        return compute_rounded_sums


def _find_min_exact_frac(weights: FloatArray, max_frac: int) -> int:
    return next(
        (frac for frac in range(max_frac) if not (np.ldexp(weights, frac) % 1).any()), max_frac
    )


def _interpolate_tensor(
    x: Array, interpolations: Iterable[AxisInterpolation]
) -> Iterator[tuple[Chunk, Array]]:
    """Yield the whole result as one chunk, in the dtype of `x`."""
    values = sliding.to_channels_last(x)
    for axis, interpolation in enumerate(interpolations, 1):
        weights = interpolation.weights.T.astype(x.dtype).reshape(
            2, -1, *(1,) * (x.ndim - 1 - axis)
        )
        first_values, second_values = (
            values.take(interpolation.first_indices + offset, axis, mode="clip")
            for offset in (0, 1)
        )
        values = first_values * weights[0] + second_values * weights[1]
    yield tuple(slice(0, size) for size in values.shape[:-1]), values
