"""Expands QONNX's quantizers (`Quant`, `IntQuant`, `BipolarQuant`, `Trunc`) to standard ONNX nodes.

ONNX Runtime lacks these operators. The expansions do the same arithmetic, in the same order, as the
`qonnx` package.
"""

from collections.abc import Callable, Iterable, Mapping
from math import log
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from ....support.errors import SystolixError
from .node_writer import NodeWriter

DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")
TRUNC_V2_INPUT_COUNT = 6
"""The input count of version 2 of `Trunc`. Version 1 has five inputs."""

_ROUNDING_CONSTANT = np.array(1.5 * 2.0**52)
"""Adding this to a double rounds it to an integer, ties to even. `Round` needs opset 11."""


def is_qonnx(node: NodeProto) -> bool:
    return node.domain in DOMAINS and node.op_type in _EXPANSIONS


def expand_qonnx_nodes(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Return `nodes` with each QONNX node replaced by its expansion."""
    expanded = []
    for node in nodes:
        if is_qonnx(node):
            expand, input_counts = _EXPANSIONS[node.op_type]
            if len(node.input) not in input_counts:
                raise SystolixError(
                    f"{node.op_type} has {len(node.input)} inputs; "
                    f"expected {' or '.join(map(str, input_counts))}"
                )
            expand(write := NodeWriter(node), get_qonnx_attributes(node), *node.input)
            expanded += write.finish_nodes()
        else:
            expanded.append(node)
    return expanded


QonnxAttributes = Mapping[str, str | int]


def get_qonnx_attributes(node: NodeProto) -> QonnxAttributes:
    """Return the attributes `signed`, `narrow` and `rounding_mode`, with defaults applied."""
    is_trunc = node.op_type == "Trunc"
    defaults: dict[str, Any] = {
        "signed": 1,
        "narrow": int(not is_trunc),
        "rounding_mode": b"FLOOR" if is_trunc else b"ROUND",
    }
    attributes = defaults | {
        entry.name: helper.get_attribute_value(entry) for entry in node.attribute
    }
    for name, default in defaults.items():
        if type(attributes[name]) is not type(default):
            raise SystolixError(
                f"{node.op_type} has an attribute {name!r} of the wrong type: {attributes[name]!r}"
            )
    mode = attributes["rounding_mode"].decode(errors="replace").upper()
    return attributes | {"rounding_mode": "ROUND" if mode == "HALF_EVEN" else mode}


def _expand_quant(
    write: NodeWriter, attributes: QonnxAttributes, x: str, scale: str, zero_point: str, bits: str
) -> str:
    scale, zero_point, bits = (
        _emit_float_cast(write, operand) for operand in (scale, zero_point, bits)
    )
    scaled = write("Add", write("Div", x, scale), zero_point)
    quantized = _emit_round(
        write, _emit_clamp(write, attributes, scaled, bits), attributes["rounding_mode"]
    )
    if attributes["signed"]:  # One signed bit is bipolar.
        quantized = write("Where", write("Less", bits, 2), _emit_sign(write, scaled), quantized)
    return write("Mul", write("Sub", quantized, zero_point), scale)


def _expand_bipolar_quant(
    write: NodeWriter, attributes: QonnxAttributes, x: str, scale: str
) -> str:
    return write("Mul", _emit_sign(write, x), _emit_float_cast(write, scale))


def _expand_trunc(write: NodeWriter, attributes: QonnxAttributes, x: str, *operands: str) -> str:
    scale, zero_point, input_bits, *new_scale, bits = (
        _emit_float_cast(write, operand) for operand in operands
    )
    quantized = _emit_round(write, write("Add", write("Div", x, scale), zero_point), "ROUND")
    if new_scale:
        shift = write("Div", write("Log", write("Div", *new_scale, scale)), log(2))
        divisor = write("Pow", 2, _emit_round(write, shift, "ROUND"))
        scaled = _emit_clamp(write, attributes, write("Div", quantized, divisor), bits)
        zero_point, (scale,) = write("Div", zero_point, divisor), new_scale
    else:
        scaled = write("Div", quantized, write("Pow", 2, write("Sub", input_bits, bits)))
    quantized = _emit_round(write, scaled, attributes["rounding_mode"])
    return write("Mul", write("Sub", quantized, zero_point), scale)


def _emit_float_cast(write: NodeWriter, value: str) -> str:
    return write("Cast", value, to=TensorProto.FLOAT)


def _emit_sign(write: NodeWriter, value: str) -> str:
    """Emit -1 for negative values, and otherwise 1."""
    return write("Where", write("Less", value, 0), -1, 1)


def _emit_clamp(write: NodeWriter, attributes: QonnxAttributes, scaled: str, bits: str) -> str:
    signed, narrow = bool(attributes["signed"]), bool(attributes["narrow"])
    level_count = write("Pow", 2, write("Sub", bits, signed))
    low = write("Sub", narrow, level_count) if signed else 0
    high = write("Sub", level_count, 1 + (narrow and not signed))
    return write("Max", write("Min", scaled, high), low)


def _emit_round(write: NodeWriter, value: str, mode: str | int) -> str:
    if mode == "ROUND":
        shifted = write("Add", write("Cast", value, to=TensorProto.DOUBLE), _ROUNDING_CONSTANT)
        return _emit_float_cast(write, write("Sub", shifted, _ROUNDING_CONSTANT))
    if mode in ("CEIL", "FLOOR"):
        return write(str(mode).title(), value)
    if mode not in _SYMMETRIC_ROUNDINGS:
        raise SystolixError(f"QONNX has no rounding mode {mode!r}")
    operator_name, offset = _SYMMETRIC_ROUNDINGS[mode]
    return write(
        "Mul", write("Sign", value), write(operator_name, write("Add", write("Abs", value), offset))
    )


_SYMMETRIC_ROUNDINGS: Mapping[str | int, tuple[str, float]] = {
    "UP": ("Ceil", 0),
    "DOWN": ("Floor", 0),
    "HALF_UP": ("Floor", 0.5),
    "HALF_DOWN": ("Ceil", -0.5),
}
"""Each mode's operator on the magnitude, and the offset that is added before it."""
_EXPANSIONS: Mapping[str, tuple[Callable[..., str], tuple[int, ...]]] = {
    "Quant": (_expand_quant, (4,)),
    "IntQuant": (_expand_quant, (4,)),
    "BipolarQuant": (_expand_bipolar_quant, (2,)),
    "Trunc": (_expand_trunc, (TRUNC_V2_INPUT_COUNT - 1, TRUNC_V2_INPUT_COUNT)),
}
"""Each operator's expansion, and its valid input counts."""
