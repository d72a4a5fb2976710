"""Channel-wise multiplication of one tensor by another, as in squeeze-and-excitation."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from ..formats import Array, FloatArray, IntArray
from ..support.errors import SystolixError
from .common import sliding
from .common.ranges import SumRange, select_exact_dtype
from .common.sliding import Chunk
from .common.stored import Stored
from .common.vector import Vector
from .fixed import FixedCoreLayer, SumChunk
from .layer import CoreLayer, QuantizationContext
from .shapes import format_shape
from .tensors import Shapes, Tensors, TensorTypes
from .window import Shape


@dataclass(frozen=True, kw_only=True)
class Gate(CoreLayer):
    """`input * gate`. The tensor `gate` has the input's channel count, and any other axes are 1."""

    gate: str

    kind = "gate"
    stored: ClassVar[Stored] = Stored("gate", gate="gate")
    preserves_sign = True
    has_scale_equivariant_sums = True

    @property
    def input_names(self) -> tuple[str, ...]:
        return (self.input, self.gate)

    def rename_tensors(self, rename: Callable[[str], str]) -> Self:
        return replace(super().rename_tensors(rename), gate=rename(self.gate))

    def infer_shape(self, shapes: Shapes) -> Shape:
        input_shape, gate = shapes[self.input], shapes[self.gate]
        if not input_shape or gate[:1] != input_shape[:1] or prod(gate) != input_shape[0]:
            raise SystolixError(
                f"its gate {self.gate!r} is {format_shape(gate)}, but must have one value for each "
                f"channel of its input {format_shape(input_shape)}"
            )
        return input_shape

    def compute_float_sums(
        self, tensors: Mapping[str, FloatArray]
    ) -> Iterator[tuple[Chunk, FloatArray]]:
        return _multiply_by_gate(tensors[self.input], tensors[self.gate], tensors[self.input].dtype)

    def to_fixed(self, context: QuantizationContext) -> FixedGate:
        max_magnitude = prod(map(context.types.get_max_magnitude, self.input_names))
        return FixedGate(layer=self, stage=context.make_output_stage(self, max_magnitude))


@dataclass(frozen=True, kw_only=True, eq=False)
class FixedGate(FixedCoreLayer):
    """The sum is the exact product of the two quantized values."""

    layer: Gate

    stored: ClassVar[Stored] = Stored("gated")
    formula = "input * gate, which has one value for each sample and channel"

    def check_consistency(self, types: TensorTypes) -> None:
        super().check_consistency(types)
        if types.get_zero_points(self.layer.gate).any():
            raise SystolixError(f"the zero points of its gate {self.layer.gate!r} must be 0")

    def accumulate_chunks(self, types: TensorTypes, tensors: Tensors) -> Iterator[SumChunk]:
        layer, fracs = self.layer, self.get_sum_fracs(types)
        dtype = select_exact_dtype(layer.name, self.get_sum_range(types))
        for chunk, sums in _multiply_by_gate(
            types.subtract_zero_points(layer.input, tensors), tensors[layer.gate], dtype
        ):
            yield SumChunk(chunk, sums, fracs)

    def get_sum_range(self, types: TensorTypes) -> SumRange:
        return SumRange.from_products(*map(types.get_operand_range, self.layer.input_names))

    def get_sum_fracs(self, types: TensorTypes) -> IntArray:
        return np.asarray(super().get_sum_fracs(types) + types.formats[self.layer.gate].frac)

    def make_vectors(self, types: TensorTypes, tensors: Tensors) -> dict[str, Vector]:
        name = self.layer.gate
        gate_values = tensors[name].reshape(len(tensors[name]), -1)
        return {"gate": Vector.from_tensor("the factor of each channel", types, name, gate_values)}


def _multiply_by_gate(x: Array, gate: Array, dtype: DTypeLike) -> Iterator[tuple[Chunk, Array]]:
    factors = gate.astype(dtype).reshape(len(x), *(1,) * (x.ndim - 2), x.shape[1])
    for chunk, values in sliding.copy_chunks(x, dtype):
        values *= factors[chunk[0]]
        yield chunk, values
