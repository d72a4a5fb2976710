"""Converters from TFLite's convolutions, matrix products and pools to ONNX nodes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...ops.window import Shape, Window
from .model_file import TfliteOperator, get_enum_name
from .onnx_builder import Converter, OnnxBuilder, Operand, UnsupportedOperatorError, to_int64

CENTERED_INT2_SPEC = "cint2_fp32_int4_e8m0_drq"
"""A weight is `(value + 0.5) * scale`. LiteRT also rounds the input to 4 bits at run time."""


def _convert_conv(order: Shape, builder: OnnxBuilder, operator: TfliteOperator) -> None:
    """`order` permutes the weights to `[output_channels, input_channels / groups, *kernel]`."""
    source = operator.get_input()
    _, group_channels, *kernel = (operator.get_input(1).shape[axis] for axis in order)
    result = builder.add_node(
        "Conv",
        builder.get_operand(source, is_channels_first=True),
        builder.transpose_operand(_get_weights(builder, operator), order),
        *_get_bias(builder, operator, 2),
        group=source.shape[-1] // group_channels,
        **_make_window_attributes(operator, tuple(kernel), source.shape[1:-1]),
    )
    builder.set_output(operator, result, is_channels_first=True)


def _convert_transpose_conv(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    source, kernel = operator.get_input(2), operator.get_input(1).shape[1:3]
    sizes = operator.output.shape[1:3]
    # The padding is that of the forward convolution from the output to the input.
    window = _make_window_attributes(operator, kernel, sizes)
    pad_before = window["pads"][:2]
    full_size = (np.array(source.shape[1:3]) - 1) * window["strides"] + kernel
    pad_after = full_size - pad_before - sizes
    result = builder.add_node(
        "ConvTranspose",
        builder.get_operand(source, is_channels_first=True),
        builder.transpose_operand(builder.get_operand(operator.get_input(1)), (3, 0, 1, 2)),
        *_get_bias(builder, operator, 3, input_index=2),
        **window | {"pads": [*pad_before, *pad_after.clip(0).tolist()]},
        output_padding=(-pad_after).clip(0).tolist(),
    )
    builder.set_output(operator, result, is_channels_first=True)


def _convert_fully_connected(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    if operator.get_option("weightsFormat"):
        raise UnsupportedOperatorError(
            f"its weights_format is {operator.get_option('weightsFormat')} (shuffled), not 0"
        )
    source, feature_count = operator.get_input(), operator.get_input(1).shape[1]
    rows, shape = builder.get_operand(source), (*operator.output.shape[:-1], feature_count)
    if source.shape != shape:
        rows = builder.add_node("Reshape", rows, to_int64(shape))
    result = builder.add_node(
        "MatMul", rows, builder.transpose_operand(_get_weights(builder, operator), (1, 0))
    )
    for bias in _get_bias(builder, operator, 2):
        result = builder.add_node("Add", result, bias)
    builder.set_output(operator, result)


def _convert_batch_matmul(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    operands = []
    for index, flag in enumerate(("adjX", "adjY")):
        value, rank = builder.get_operand(operator.get_input(index)), operator.get_input(index).rank
        swapped = (*range(rank - 2), rank - 1, rank - 2)
        operands.append(
            builder.transpose_operand(value, swapped) if operator.get_option(flag) else value
        )
    builder.set_output(operator, builder.add_node("MatMul", *operands))


def _convert_pool(op_type: str, builder: OnnxBuilder, operator: TfliteOperator) -> None:
    source = operator.get_input()
    kernel = (operator.get_option("filterHeight"), operator.get_option("filterWidth"))
    window = _make_window_attributes(operator, kernel, source.shape[1:-1])
    builder.set_output(
        operator,
        builder.add_node(op_type, builder.get_operand(source, is_channels_first=True), **window),
        is_channels_first=True,
    )


def _make_window_attributes(
    operator: TfliteOperator, kernel: Shape, sizes: Shape
) -> dict[str, Any]:
    """Return the ONNX window attributes, with explicit padding for the spatial `sizes`."""
    axes = "DHW"[-len(kernel) :]
    window = Window.from_options(
        kernel,
        stride=tuple(operator.get_option(f"stride{axis}") for axis in axes),
        dilation=tuple(operator.get_option(f"dilation{axis}Factor", 1) for axis in axes),
        pad=get_enum_name("Padding", operator.get_option("padding")).lower(),
        spatial=sizes,
    )
    return {
        "kernel_shape": kernel,
        "strides": window.stride,
        "dilations": window.dilation,
        "pads": window.pad_before + window.pad_after,
    }


def _get_quant_spec(operator: TfliteOperator) -> str | None:
    """Return the name of the scheme that overrides the tensors' own quantization, if any."""
    from flatbuffers import flexbuffers

    data = operator.get_option("quantSpec", None)
    if data is None or not len(data):
        return None
    try:
        return str(flexbuffers.Loads(bytes(data))["spec"])
    except Exception as error:  # The parser has no error type of its own.
        raise UnsupportedOperatorError(
            "its quant_spec is not a FlexBuffers map with a 'spec'"
        ) from error


def _get_weights(builder: OnnxBuilder, operator: TfliteOperator) -> Operand:
    weights = operator.get_input(1)
    if (spec := _get_quant_spec(operator)) is not None:
        is_valid = weights.type == "INT2" and weights.is_quantized and not weights.zero_points.any()
        if spec != CENTERED_INT2_SPEC or not is_valid or weights.raw_data is None:
            raise UnsupportedOperatorError(
                f"its quant_spec {spec!r} is unknown for {weights.type} weights"
            )
        return replace(weights, zero_points=np.array([-0.5])).to_float()
    if weights.type == "UINT8" and weights.is_quantized and operator.get_input().is_float:
        # The first dynamic-range models stored signed weights under this type.
        return np.asarray(weights.unpack_values().view(np.int8) * weights.scales)
    return builder.get_operand(weights)


def _get_bias(
    builder: OnnxBuilder, operator: TfliteOperator, index: int, input_index: int = 0
) -> list[Operand]:
    """Return the bias at input `index` in a list, which is empty if there is none.

    LiteRT adds an integer bias directly to the accumulators, so its scale is the product of the
    input's and the weights', whatever the file declares.
    """
    if (bias := operator.get_optional_input(index)) is None:
        return []
    if bias.is_float or bias.raw_data is None:
        return [builder.get_operand(bias)]
    scales = operator.get_input(input_index).scales * operator.get_input(1).scales
    return [(bias.unpack_values() * scales).astype(np.float32)]


CONVERTERS: dict[str, Converter] = {
    "CONV_2D": partial(_convert_conv, (0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": partial(_convert_conv, (3, 0, 1, 2)),
    "CONV_3D": partial(_convert_conv, (4, 3, 0, 1, 2)),
    "TRANSPOSE_CONV": _convert_transpose_conv,
    "FULLY_CONNECTED": _convert_fully_connected,
    "BATCH_MATMUL": _convert_batch_matmul,
    "AVERAGE_POOL_2D": partial(_convert_pool, "AveragePool"),
    "MAX_POOL_2D": partial(_convert_pool, "MaxPool"),
}
WEIGHTED_OPERATORS = frozenset(kind for kind in CONVERTERS if "POOL" not in kind)
