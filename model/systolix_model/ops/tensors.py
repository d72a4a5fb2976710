"""The types of a network's tensors: shapes, fixed-point formats and per-channel quantization."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..formats import Array, FloatArray, Format, IntArray
from ..support.errors import SystolixError
from .common.ranges import OperandRange, get_array_width
from .precision import WIDE, Precision
from .window import Shape

Shapes = Mapping[str, Shape]
Tensors = Mapping[str, Array]
"""Arrays `[batch, *shape]` by name: quantized integers if the tensor has a format, else floats."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ChannelQuantParams:
    """Per-channel affine quantization, on top of a tensor's fixed-point format.

    A value `q` of channel `c` represents `(q - zero_points[c]) * 2**-frac / inverse_scales[c]`. The
    inverse scales are folded into the weights of the producer and the consumers, so only the zero
    points enter the integer arithmetic.
    """

    inverse_scales: FloatArray
    zero_points: IntArray

    @classmethod
    def from_inverse_scale(cls, channel_count: int, inverse_scale: float) -> ChannelQuantParams:
        return cls(
            inverse_scales=np.full(channel_count, inverse_scale, np.float64),
            zero_points=np.zeros(channel_count, np.int64),
        )

    def check_limits(self, channel_count: int, precision: Precision = WIDE) -> None:
        if not self.inverse_scales.shape == self.zero_points.shape == (channel_count,):
            raise SystolixError("it needs one inverse scale and one zero point for each channel")
        if not (np.isfinite(self.inverse_scales) & (self.inverse_scales > 0)).all():
            raise SystolixError("its inverse scales must be positive")
        if (
            self.zero_points.dtype.kind != "i"
            or get_array_width(self.zero_points) > precision.zero_point_bits
        ):
            raise SystolixError(
                f"its zero points must be integers of {precision.zero_point_bits} bits"
            )


@dataclass(frozen=True, eq=False)
class TensorTypes:
    """By tensor name: every shape, each quantized tensor's format, and any per-channel
    parameters.
    """

    shapes: Shapes
    formats: Mapping[str, Format]
    channel_params: Mapping[str, ChannelQuantParams] = field(default_factory=dict)

    def get_channel_count(self, name: str) -> int:
        return self.shapes[name][0] if self.shapes[name] else 1

    def get_inverse_scales(self, name: str) -> FloatArray:
        """Return one per channel. They are all 1 for a tensor without `channel_params`."""
        return (
            self.channel_params[name].inverse_scales
            if name in self.channel_params
            else np.ones(self.get_channel_count(name))
        )

    def get_zero_points(self, name: str) -> IntArray:
        """Return one per channel. They are all 0 for a tensor without `channel_params`."""
        if name in self.channel_params:
            return self.channel_params[name].zero_points
        return np.zeros(self.get_channel_count(name), np.int64)

    def get_operand_range(self, name: str) -> OperandRange:
        """Return the range of `subtract_zero_points` over all channels, including 0 for padding."""
        tensor_format, zero_points = self.formats[name], self.get_zero_points(name)
        low, high = (
            tensor_format.quant_min - int(zero_points.max()),
            tensor_format.quant_max - int(zero_points.min()),
        )
        return OperandRange(quant_min=min(low, 0), quant_max=max(high, 0), frac=tensor_format.frac)

    def get_max_magnitude(self, name: str) -> float:
        """Return the largest magnitude in `get_operand_range`, times `2**-frac`."""
        operand = self.get_operand_range(name)
        return max(-operand.quant_min, operand.quant_max) * 2.0**-operand.frac

    def subtract_zero_points(self, name: str, tensors: Tensors) -> IntArray:
        """Return the tensor `name` minus its zero points: the operand of every operator."""
        if name not in self.channel_params or not self.get_zero_points(name).any():
            return tensors[name]
        return tensors[name] - self.reshape_per_channel(
            name, self.get_zero_points(name).astype(np.int32)
        )

    def quantize_tensor(self, name: str, values: FloatArray) -> Array:
        """Quantize `values` as the tensor `name`. They are unchanged if it has no format."""
        if name not in self.channel_params:
            return self.formats[name].encode(values) if name in self.formats else values
        scaled_values = np.rint(values / self._get_scales(name))
        return self.formats[name].apply_overflow(
            scaled_values + self.reshape_per_channel(name, self.get_zero_points(name))
        )

    def dequantize_tensor(self, name: str, tensor: Array) -> FloatArray:
        """Return the float values of the tensor `name`."""
        if name not in self.channel_params:
            return self.formats[name].decode(tensor) if name in self.formats else tensor
        centered = self.subtract_zero_points(name, {name: tensor})
        return np.multiply(
            centered, self._get_scales(name), out=np.empty_like(centered, np.float32)
        )

    def reshape_per_channel(self, name: str, values: Array) -> Array:
        """Reshape one value per channel so that it broadcasts to a batch of the tensor `name`."""
        return values.reshape(-1, *(1,) * (len(self.shapes[name]) - 1))

    def _get_scales(self, name: str) -> FloatArray:
        return self.reshape_per_channel(
            name, self.formats[name].scale / self.get_inverse_scales(name)
        )
