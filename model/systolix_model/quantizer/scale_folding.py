"""Folding of per-channel inverse scales into a layer's weights and bias.

A tensor with inverse scales stores each channel multiplied by its own. The layer that reads it
divides its weights by them, and the layer that writes it multiplies its weights and bias.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..formats import FloatArray
from ..ops import Linear, TensorTypes
from ..ops.window import Shape


@dataclass(frozen=True, kw_only=True)
class ScaleFolding:
    """The inverse scale of each input, residual and output (sum) channel. It is hashable."""

    input_shape: Shape
    input: tuple[float, ...]
    residual: tuple[float, ...]
    sums: tuple[float, ...]

    @classmethod
    def from_layer(cls, layer: Linear, types: TensorTypes, sum_inverse_scales: FloatArray) -> Self:
        return cls(
            input_shape=types.shapes[layer.input],
            input=tuple(types.get_inverse_scales(layer.input).tolist()),
            residual=tuple(types.get_inverse_scales(layer.residual).tolist())
            if layer.residual
            else (),
            sums=tuple(sum_inverse_scales.tolist()),
        )

    @property
    def residual_multipliers(self) -> FloatArray:
        """The factor by which each output channel multiplies its residual."""
        return np.divide(self.sums, self.residual)

    def fold_into(self, layer: Linear) -> Linear:
        """Return the layer that maps the scaled input to the scaled sums, ignoring its residual."""
        sums = np.array(self.sums)
        by_kernel = sums.reshape(-1, *(1,) * (layer.weights.ndim - 1))
        weights = layer.weights * (by_kernel / self._get_input_inverse_scales(layer))
        return replace(layer, weights=weights.astype(layer.weights.dtype), bias=layer.bias * sums)

    def get_window_inverse_scales(self, layer: Linear) -> FloatArray:
        """Return `[groups, inputs]`: the inverse scale of each value in an im2col row."""
        inverse_scales = np.broadcast_to(self._get_input_inverse_scales(layer), layer.weights.shape)
        return layer.to_weight_matrices(inverse_scales, np.float64)[:, 0]

    def _get_input_inverse_scales(self, layer: Linear) -> FloatArray:
        return np.asarray(np.array(self.input)[layer.get_weight_channels(self.input_shape)])
