"""Max pooling, in float and in fixed point."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..formats import FloatArray
from .activation import IDENTITY
from .common import sliding
from .common.pool import Pool
from .common.ranges import SumRange
from .common.sliding import Chunk
from .common.stored import Stored
from .fixed import FixedCoreLayer, SumChunk
from .layer import QuantizationContext
from .tensors import Shapes, Tensors, TensorTypes
from .window import Shape


@dataclass(frozen=True, kw_only=True)
class MaxPool(Pool):
    """Padding is left out of the maximum."""

    kind = "max pool"
    stored: ClassVar[Stored] = Stored("max_pool")

    @property
    def forwarded_inputs(self) -> tuple[str, ...]:
        return self.input_names if self.activation == IDENTITY else ()

    def infer_shape(self, shapes: Shapes) -> Shape:
        return self.infer_pooled_shape(shapes[self.input], count_pad=False)

    def compute_float_sums(
        self, tensors: Mapping[str, FloatArray]
    ) -> Iterator[tuple[Chunk, FloatArray]]:
        x = tensors[self.input]
        return sliding.reduce_windows(x, self.window, np.maximum, x.dtype, -np.inf)

    def to_fixed(self, context: QuantizationContext) -> FixedMaxPool:
        return FixedMaxPool(
            layer=self,
            stage=context.make_output_stage(self, context.types.get_max_magnitude(self.input)),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class FixedMaxPool(FixedCoreLayer):
    """The sum is the window's largest quantized value, at the input's scale."""

    layer: MaxPool

    stored: ClassVar[Stored] = Stored("maximum")
    formula = "max(input over the window), padding left out"

    def accumulate_chunks(self, types: TensorTypes, tensors: Tensors) -> Iterator[SumChunk]:
        pool, fracs = self.layer, self.get_sum_fracs(types)
        x, pad_value = (
            types.subtract_zero_points(pool.input, tensors),
            types.get_operand_range(pool.input).quant_min,
        )
        for chunk, maxima in sliding.reduce_windows(x, pool.window, np.maximum, x.dtype, pad_value):
            yield SumChunk(chunk, maxima.astype(np.float32), fracs)

    def get_sum_range(self, types: TensorTypes) -> SumRange:
        return SumRange.from_multiples(types.get_operand_range(self.layer.input), 1)
