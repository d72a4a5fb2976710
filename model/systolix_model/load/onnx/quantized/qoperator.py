"""Converts QOperator nodes (`QLinearConv`, `QGemm` and so on) to QDQ form.

Each becomes DequantizeLinear, the float operator, and QuantizeLinear. Constant operands are
dequantized at once. This runs before constant folding.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper

from ....formats import Array
from ..nodes import get_attribute, get_default_opset, get_operator_name, get_optional_input
from .constants import LiteralConstants
from .node_writer import NodeWriter

SINGLE_AXIS_SOFTMAX_OPSET = 13
"""The first opset in which `Softmax` normalizes one axis instead of all from `axis` on."""


class _NotConvertibleError(Exception):
    """The node cannot be converted, so it is left unchanged and runs on the host."""


class _NodeConverter:
    """A node being converted. Each operand is three inputs: values, scale and zero point."""

    def __init__(self, node: NodeProto, constants: LiteralConstants, opset: int) -> None:
        self.node, self.opset, self.write, self._constants = (
            node,
            opset,
            NodeWriter(node),
            constants,
        )

    def get_attributes(self, *excluded: str) -> dict[str, Any]:
        entries = (entry for entry in self.node.attribute if entry.name not in excluded)
        return {entry.name: helper.get_attribute_value(entry) for entry in entries}

    def dequantize_operand(self, index: int, axis: int = -1) -> str | Array:
        """Dequantize the operand at input `index`. `axis` is a constant's per-channel axis."""
        values_name, scale, zero_point = (
            get_optional_input(self.node, index + i) for i in range(3)
        )
        if values_name not in self._constants:
            return self.write("DequantizeLinear", values_name, *self.get_parameter_names(index + 1))
        values = self._constants[values_name].astype(np.float32)
        broadcast_shape = [-1 if i == axis % values.ndim else 1 for i in range(values.ndim)]
        zero_points = self._get_constant(zero_point).reshape(broadcast_shape) if zero_point else 0
        return np.asarray(
            (values - zero_points) * self._get_constant(scale).reshape(broadcast_shape), np.float32
        )

    def dequantize_bias(self, index: int) -> list[Array]:
        """Return a list of the bias, if any. Its scale is the product of the operands' scales."""
        if not (name := get_optional_input(self.node, index)):
            return []
        scales = (
            self._get_constant(self.node.input[1]).ravel()
            * self._get_constant(self.node.input[4]).ravel()
        )
        return [(self._get_constant(name) * scales).astype(np.float32)]

    def get_parameter_names(self, index: int) -> list[str]:
        """Return the names of the per-tensor scale and zero point at input `index`."""
        names = [name for name in self.node.input[index : index + 2] if name]
        if None in map(self._constants.get_scalar, names):
            raise _NotConvertibleError
        return names

    def quantize_output(self, value: str, index: int) -> None:
        """Quantize `value` with the scale and zero point at input `index`, if they are present."""
        if parameters := self.get_parameter_names(index):
            if len(parameters) == 1:  # Without a zero point, the output type is unknown here.
                raise _NotConvertibleError
            self.write("QuantizeLinear", value, *parameters)

    def _get_constant(self, name: str) -> Array:
        if name not in self._constants:
            raise _NotConvertibleError
        return self._constants[name]


def _convert_conv(converter: _NodeConverter) -> None:
    if get_attribute(converter.node, "channels_last"):
        raise _NotConvertibleError
    operands = (
        converter.dequantize_operand(0),
        converter.dequantize_operand(3, axis=0),
        *converter.dequantize_bias(8),
    )
    converter.quantize_output(
        converter.write("Conv", *operands, **converter.get_attributes("channels_last")), 6
    )


def _convert_gemm(converter: _NodeConverter) -> None:
    output_axis = 0 if get_attribute(converter.node, "transB") else 1
    operands = [
        converter.dequantize_operand(0),
        converter.dequantize_operand(3, output_axis),
        *(converter.dequantize_bias(6) or [np.zeros(1, "f4")]),
    ]
    alpha = get_attribute(converter.node, "alpha", 1.0)
    converter.quantize_output(
        converter.write("Gemm", *operands, beta=alpha, **converter.get_attributes()), 7
    )


def _convert_binary(converter: _NodeConverter) -> None:
    converter.quantize_output(
        converter.write(
            _get_float_operator(converter),
            converter.dequantize_operand(0),
            converter.dequantize_operand(3),
        ),
        6,
    )


def _convert_unary(converter: _NodeConverter) -> None:
    value = converter.dequantize_operand(0)
    if channels_last := get_attribute(converter.node, "channels_last"):
        value = converter.write("Transpose", value, perm=(0, 3, 1, 2))
    value = converter.write(
        _get_float_operator(converter), value, **converter.get_attributes("channels_last", "opset")
    )
    converter.quantize_output(
        converter.write("Transpose", value, perm=(0, 2, 3, 1)) if channels_last else value, 3
    )


def _convert_softmax(converter: _NodeConverter) -> None:
    softmax_opset = get_attribute(converter.node, "opset", converter.opset)
    if (softmax_opset < SINGLE_AXIS_SOFTMAX_OPSET) != (converter.opset < SINGLE_AXIS_SOFTMAX_OPSET):
        raise _NotConvertibleError
    converter.quantize_output(
        converter.write(
            "Softmax",
            converter.dequantize_operand(0),
            axis=get_attribute(converter.node, "axis", -1),
        ),
        3,
    )


def _convert_concat(converter: _NodeConverter) -> None:
    operands = map(converter.dequantize_operand, range(2, len(converter.node.input), 3))
    converter.quantize_output(converter.write("Concat", *operands, **converter.get_attributes()), 0)


def _get_float_operator(converter: _NodeConverter) -> str:
    return str(converter.node.op_type.removeprefix("QLinear"))


_CONVERSIONS: Mapping[str, Callable[[_NodeConverter], None]] = {
    "QLinearConv": _convert_conv,
    "QLinearMatMul": _convert_binary,
    "com.microsoft.QLinearConv": _convert_conv,
    "com.microsoft.QGemm": _convert_gemm,
    "com.microsoft.QLinearAdd": _convert_binary,
    "com.microsoft.QLinearMul": _convert_binary,
    "com.microsoft.QLinearAveragePool": _convert_unary,
    "com.microsoft.QLinearGlobalAveragePool": _convert_unary,
    "com.microsoft.QLinearLeakyRelu": _convert_unary,
    "com.microsoft.QLinearSigmoid": _convert_unary,
    "com.microsoft.QLinearSoftmax": _convert_softmax,
    "com.microsoft.QLinearConcat": _convert_concat,
}


def convert_qoperators(model: ModelProto, constants: LiteralConstants) -> list[NodeProto]:
    """Return the model's nodes, with each convertible QOperator node replaced."""
    nodes = []
    for node in model.graph.node:
        replacement = [node]
        if convert := _CONVERSIONS.get(get_operator_name(node)):
            with suppress(_NotConvertibleError):
                convert(converter := _NodeConverter(node, constants, get_default_opset(model) or 0))
                replacement = converter.write.finish_nodes()
        nodes += replacement
    return nodes
