"""Per-tensor affine quantization, as ONNX and TFLite files use for an integer input."""

from dataclasses import dataclass

import numpy as np

from .format import Array, FloatArray


@dataclass(frozen=True, kw_only=True)
class AffineQuantParams:
    """An integer `q` of type `dtype` represents the value `(q - zero_point) * scale`."""

    dtype: str
    scale: float = 1.0
    zero_point: int = 0

    @property
    def quantized_range(self) -> tuple[int, int]:
        type_info = np.iinfo(self.dtype)
        return int(type_info.min), int(type_info.max)

    def dequantize_values(self, quantized_values: Array) -> FloatArray:
        return (quantized_values.astype(np.float32) - self.zero_point) * np.float32(self.scale)

    def quantize_values(self, float_values: FloatArray) -> Array:
        nearest: FloatArray = np.rint(float_values / self.scale) + self.zero_point
        return nearest.clip(*self.quantized_range).astype(self.dtype)
