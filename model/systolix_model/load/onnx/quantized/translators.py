"""Translators from ONNX's and QONNX's quantizer nodes to graph IR operations.

QuantizeLinear and DequantizeLinear become `Quantize` and `Dequantize`. A QONNX quantizer maps
floats to floats, and becomes a `Round`.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ....formats import Rounding
from ....passes.ir.operations import AffineQuantParams, Dequantize, Quantize, Round
from ..model_file import get_integer_range
from ..node_context import NodeContext, UnmetRequirementError
from .qonnx import TRUNC_V2_INPUT_COUNT, get_qonnx_attributes

ROUNDINGS: Mapping[str | int, Rounding] = {
    "ROUND": Rounding.AROUND,
    "CEIL": Rounding.CEIL,
    "FLOOR": Rounding.FLOOR,
    "DOWN": Rounding.TRUNC,
    "HALF_UP": Rounding.NEAREST_AWAY,
    "HALF_DOWN": Rounding.NEAREST_ZERO,
}
MAX_BITS = 64


def translate_quantize(context: NodeContext) -> None:
    limits = get_integer_range(context.graph.get_element_type(context.output))
    if limits is None:
        raise UnmetRequirementError("an integer type", "it quantizes to a float type")
    context.emit_operation(
        Quantize(params=_get_quantization_parameters(context), low=limits[0], high=limits[1]),
        context.get_variable(),
    )


def translate_dequantize(context: NodeContext) -> None:
    context.emit_operation(
        Dequantize(_get_quantization_parameters(context)), context.get_variable()
    )


def _get_quantization_parameters(context: NodeContext) -> AffineQuantParams:
    scale = context.get_scalar(1, "scale")
    _check_scales(scale)
    return AffineQuantParams(scale, context.get_scalar(2, "zero point"))


def _check_scales(scales: ArrayLike) -> None:
    scales = np.asarray(scales)
    if (invalid := scales[~(np.isfinite(scales) & (scales > 0))]).size:
        raise UnmetRequirementError("a finite, positive scale", f"its scale is {invalid[0]:g}")


def translate_quant(context: NodeContext) -> None:
    scale, zero_point, bits = (
        context.get_constant(1, "scale"),
        context.get_constant(2, "zero point"),
        _get_bit_width(context, 3),
    )
    if bits == 1 and get_qonnx_attributes(context.node)["signed"]:
        _emit_bipolar(
            context,
            context.emit_scale(context.get_variable(), 1 / scale, zero_point)
            if zero_point.any()
            else context.get_variable(),
            zero_point,
        )
    else:
        _emit_round(
            context,
            context.get_variable(),
            scale,
            zero_point,
            _compute_range(context, bits),
            _get_rounding(context),
        )


def translate_bipolar_quant(context: NodeContext) -> None:
    _emit_bipolar(context, context.get_variable(), 0)


def translate_trunc(context: NodeContext) -> None:
    """Translate `Trunc`: round to the input's quantized values, then drop their low bits."""
    scale, zero_point, input_bits = (
        context.get_scalar(1, "scale"),
        context.get_scalar(2, "zero point"),
        _get_bit_width(context, 3),
    )
    bits = _get_bit_width(context, len(context.node.input) - 1)
    # The node does not declare its input's signedness, so these ranges cover both.
    x = _emit_round(
        context,
        context.get_variable(),
        scale,
        zero_point,
        _compute_union_range(input_bits),
        Rounding.AROUND,
    )
    if len(context.node.input) == TRUNC_V2_INPUT_COUNT:
        new_scale = context.get_scalar(4, "scale")
        divisor = 2.0 ** float(np.rint(np.log2(new_scale / scale)))
        x = _emit_round(
            context,
            x,
            scale * divisor,
            zero_point / divisor,
            _compute_range(context, bits),
            _get_rounding(context),
        )
        if new_scale != scale * divisor:
            context.emit_scale(x, new_scale / (scale * divisor))
    else:
        divisor = 2.0 ** (input_bits - bits)
        x = context.emit_scale(x, 1 / divisor, scale * zero_point * (1 / divisor - 1))
        _emit_round(
            context, x, scale, zero_point, (-(2**bits) // 2, 2**bits), _get_rounding(context)
        )


def _emit_bipolar(context: NodeContext, x: str, zero_point: ArrayLike) -> None:
    """Emit a 1-bit quantizer. Flooring to -1 or 0 gives the sign, with zero counted as positive."""
    scale = context.get_constant(1, "scale")
    _check_scales(scale)
    sign = context.emit_operation(
        Round(step=1, low=-1, high=0, rounding=Rounding.FLOOR, is_trained=True), x
    )
    context.emit_scale(sign, 2 * scale, (1 - np.asarray(zero_point)) * scale)


def _emit_round(
    context: NodeContext,
    x: str,
    scale: ArrayLike,
    zero_point: ArrayLike,
    limits: tuple[int, int],
    mode: Rounding,
) -> str:
    """Emit `(clip(round(x / scale + zero_point), *limits) - zero_point) * scale`."""
    scales, zero_points = np.asarray(scale, float), np.asarray(zero_point, float)
    _check_scales(scales)
    step, offset = float(scales.flat[0]), float(zero_points.flat[0])
    period = {Rounding.FLOOR: 1, Rounding.CEIL: 1, Rounding.AROUND: 2}.get(mode, np.inf)
    if (scales == step).all() and (zero_points == offset).all():
        # Add and subtract the zero point only if it can change the rounding.
        shift, offset = (offset * step, 0) if offset and offset % period else (0, offset)
        low, high = (limit - int(offset) for limit in limits)
        rounding = Round(step=step, low=low, high=high, rounding=mode, is_trained=True)
        if not shift:
            return context.emit_operation(rounding, x)
        return context.emit_scale(
            context.emit_operation(rounding, context.emit_scale(x, 1, shift)), 1, -shift
        )
    integer_rounding = Round(step=1, low=limits[0], high=limits[1], rounding=mode, is_trained=True)
    return context.emit_scale(
        context.emit_operation(integer_rounding, context.emit_scale(x, 1 / scales, zero_points)),
        scales,
        -zero_points * scales,
    )


def _get_bit_width(context: NodeContext, index: int) -> int:
    bits = context.get_scalar(index, "width")
    if not (bits.is_integer() and 1 <= bits <= MAX_BITS):
        raise UnmetRequirementError(
            f"an integer from 1 to {MAX_BITS}", f"its bit width is {bits:g}"
        )
    return int(bits)


def _compute_range(context: NodeContext, bits: int) -> tuple[int, int]:
    """Return the minimum and maximum quantized value, by the node's `signed` and `narrow`."""
    signed, narrow = (
        bool(get_qonnx_attributes(context.node)[name]) for name in ("signed", "narrow")
    )
    level_count = 1 << bits - signed
    return (narrow - level_count, level_count - 1) if signed else (0, level_count - 1 - narrow)


def _compute_union_range(bits: int) -> tuple[int, int]:
    """Return the union of the signed and unsigned ranges of `bits` bits."""
    return -(1 << bits - 1), (1 << bits) - 1


def _get_rounding(context: NodeContext) -> Rounding:
    if (mode := get_qonnx_attributes(context.node)["rounding_mode"]) not in ROUNDINGS:
        raise UnmetRequirementError(
            f"one of {', '.join(map(str, ROUNDINGS))}", f"its rounding_mode is {mode}"
        )
    return ROUNDINGS[mode]
