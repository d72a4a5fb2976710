"""Attribution of a core layer's own error to its input, weights and output.

The own error excludes upstream error: the layer reads the float network's tensors. It is run once
fully quantized, and once for each source with only that source quantized.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ..formats import Array, FloatArray, IntArray
from ..ops import IDENTITY, FixedCoreLayer, TensorTypes
from ..ops.activation import evaluate_activation
from ..ops.common import sliding
from .error_statistics import ErrorStatistics
from .results import OwnError


class OwnErrorStatistics:
    def __init__(self, types: TensorTypes, fixed: FixedCoreLayer) -> None:
        self._types, self._fixed = types, fixed
        self._statistics: dict[str, ErrorStatistics] = defaultdict(ErrorStatistics)
        self._without_activation = replace(fixed.layer, activation=IDENTITY)
        self._with_rounded_constants = fixed.make_rounded_constants_model(types)

    def add_batch(self, float_tensors: Mapping[str, FloatArray]) -> None:
        types, layer, stage = self._types, self._fixed.layer, self._fixed.stage
        inverse_scales, zero_points = (
            self._fixed.get_sum_inverse_scales(types),
            types.get_zero_points(layer.name),
        )

        def activate_sums(sums: FloatArray) -> Array:
            if layer.activation == IDENTITY:
                return sums
            return _apply_in_chunks(
                partial(evaluate_activation, layer.activation), sums, sums.dtype
            )

        def requantize_sums(sums: FloatArray) -> IntArray:
            return stage.to_output_format(
                stage.requantize_sums(sums * inverse_scales.astype(sums.dtype), np.asarray(0)),
                zero_points,
            )

        quantized_inputs = {
            name: types.quantize_tensor(name, float_tensors[name]) for name in layer.input_names
        }
        dequantized_inputs = {
            name: types.dequantize_tensor(name, values) for name, values in quantized_inputs.items()
        }
        sums = self._without_activation.run_float(types.shapes, float_tensors)
        exact = activate_sums(sums)

        def record_error(source: str, approximate: FloatArray) -> None:
            self._statistics[source].add_batch(exact, approximate)

        record_error(
            "total",
            types.dequantize_tensor(layer.name, self._fixed.run_fixed(types, quantized_inputs)),
        )
        record_error("input", layer.run_float(types.shapes, dequantized_inputs))
        record_error("weights", activate_sums(self._with_rounded_constants(float_tensors, sums)))
        record_error(
            "output",
            types.dequantize_tensor(
                layer.name, _apply_in_chunks(requantize_sums, sums, stage.format.dtype)
            ),
        )

    def compute_own_error(self) -> OwnError:
        return OwnError(
            **{
                source: statistics.compute_error()
                for source, statistics in self._statistics.items()
            }
        )


def _apply_in_chunks(
    function: Callable[[FloatArray], Array], x: FloatArray, dtype: DTypeLike
) -> Array:
    """Apply `function` to channels-last chunks of `x`, so that its temporaries stay small."""
    chunks = ((chunk, function(values)) for chunk, values in sliding.copy_chunks(x, x.dtype))
    return sliding.assemble_chunks(chunks, len(x), x.shape[1:], dtype)
