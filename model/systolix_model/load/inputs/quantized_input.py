"""Checks and preprocessing for a pre-quantized model, whose file fixes its input's quantization."""

import numpy as np

from ...formats import Array, FloatArray
from ...formats.affine import AffineQuantParams
from ...graph.model import Model
from ...graph.preprocessing import Preprocessing
from ...support.errors import SystolixError, format_option
from .preprocessing import WHITE

COMMON_PIXEL_RANGES = ((0, 1), (-1, 1), (0, WHITE), (-128, 127))
"""Common ranges of image values. An 8-bit input that spans one is assumed to hold pixels."""
_DTYPE_BY_RANGE: dict[object, str] = {(-128, 127): "int8", (0, WHITE): "uint8"}
_MAX_PIXEL_ERROR, _MAX_SAMPLE_ERROR = 0.1, 0.75
"""Relative error power. That of samples is looser: they may exceed the calibrated range."""


def make_pixel_preprocessing(model: Model) -> Preprocessing | None:
    """Map black to the minimum quantized value and white to the maximum; `None` unless 8-bit."""
    quantization = model.input_quant_params
    if quantization is None and model.input_range in _DTYPE_BY_RANGE:
        quantization = AffineQuantParams(dtype=_DTYPE_BY_RANGE[model.input_range])
    if quantization is None or quantization.quantized_range not in _DTYPE_BY_RANGE:
        return None
    mean, std = (
        (quantization.zero_point - quantization.quantized_range[0]) / WHITE,
        1 / (WHITE * quantization.scale),
    )
    return Preprocessing(mean=(mean,), std=(std,))


def has_pixel_range(quantization: AffineQuantParams) -> bool:
    """Whether the input's range is a common pixel range, so each quantized value is a pixel."""
    float_range = quantization.dequantize_values(np.array(quantization.quantized_range))
    return any(
        np.allclose(float_range, pixel_range, rtol=0, atol=2 * quantization.scale)
        for pixel_range in COMMON_PIXEL_RANGES
    )


def check_sample_range(
    samples: FloatArray, quantization: AffineQuantParams, description: str
) -> FloatArray:
    """Return `samples`, or raise if quantizing them would lose most of their power."""
    if _compute_relative_error(samples, quantization) > _MAX_SAMPLE_ERROR:
        raise SystolixError(
            f"{description} spans {samples.min():.3g} to {samples.max():.3g}, "
            f"but {_describe_input_range(quantization)}; "
            f"give float values, or quantized values as an array of {quantization.dtype}"
        )
    return samples


def check_preprocessing(preprocessing: Preprocessing, quantization: AffineQuantParams) -> None:
    levels = np.linspace(0, 1, WHITE + 1)[:, None]
    values = (levels - preprocessing.mean) / preprocessing.std
    if _compute_relative_error(values, quantization) > _MAX_PIXEL_ERROR:
        raise SystolixError(
            f"the preprocessing gives {values.min():.3g} to {values.max():.3g}, but "
            f"{_describe_input_range(quantization)}; "
            f"{format_option('preprocess', 'codes')} uses the pixels as quantized values"
        )


def _compute_relative_error(values: Array, quantization: AffineQuantParams) -> float:
    """Return the power of the quantization error as a fraction of the power of `values`."""
    float_values = np.asarray(values, np.float64)
    errors = float_values - quantization.dequantize_values(
        quantization.quantize_values(float_values)
    )
    return float(np.vdot(errors, errors) / (np.vdot(float_values, float_values) or 1))


def _describe_input_range(quantization: AffineQuantParams) -> str:
    low, high = quantization.dequantize_values(np.array(quantization.quantized_range))
    return f"the model's input holds {low:.3g} to {high:.3g} in steps of {quantization.scale:.3g}"
