"""Hoists each DequantizeLinear up to its QuantizeLinear, so that the nodes between work on floats.

Reshaping, selecting or clipping quantized values and then dequantizing gives bit-identical results
to dequantizing first. So each quantized tensor gets a dequantized copy, and its consumers are
duplicated to read that. This runs before constant folding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onnx import ModelProto, NodeProto, helper

from ....support.errors import wrap_read_errors
from ..nodes import get_attribute, get_node_name, get_operator_name, get_optional_input
from .constants import LiteralConstants
from .qoperator import convert_qoperators

QUANTIZE = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
DEQUANTIZE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
_DATA_MOVEMENT_NAMES = """
    Concat DepthToSpace Flatten Gather Identity MaxPool Reshape Resize Slice SpaceToDepth Split
    Squeeze Transpose Unsqueeze
"""
DATA_MOVEMENT_OPERATORS = frozenset(_DATA_MOVEMENT_NAMES.split())
_CROP_MODE = "tf_crop_and_resize"
_QUANTIZED_INPUTS = {"Clip": (1, 2), "Pad": (2,), "Relu": ()}
"""The indices of the inputs, other than the first, that hold quantized values."""


@dataclass(frozen=True)
class _DequantizedTensor:
    """The float tensor that holds a quantized tensor's values."""

    name: str
    parameters: tuple[float, float]
    """The values of the scale and the zero point."""
    quantize_node: NodeProto
    """The QuantizeLinear node, whose inputs name the scale and the zero point."""


def hoist_dequantize_nodes(model: ModelProto) -> None:
    """Rewrite `model` in place, QOperator nodes included. Dead nodes are not removed."""
    if not any("Linear" in node.op_type or node.op_type == "QGemm" for node in model.graph.node):
        return
    with wrap_read_errors("its quantized nodes", "ONNX Runtime defines them"):
        constants = LiteralConstants(model.graph)
        nodes = convert_qoperators(model, constants)
        rewritten = list(_rewrite_nodes(nodes, constants))
    del model.graph.node[:]
    model.graph.node.extend(rewritten)


def _rewrite_nodes(nodes: Sequence[NodeProto], constants: LiteralConstants) -> Iterator[NodeProto]:
    float_tensors: dict[str, _DequantizedTensor] = {}
    for node in nodes:
        operator_name = get_operator_name(node)
        parameters = (
            _get_quantization_parameters(node, constants)
            if operator_name in QUANTIZE + DEQUANTIZE
            else None
        )
        float_tensor = float_tensors.get(get_optional_input(node, 0))
        if operator_name in DEQUANTIZE and float_tensor and float_tensor.parameters == parameters:
            yield helper.make_node("Identity", [float_tensor.name], node.output, node.name)
        elif operator_name in QUANTIZE and parameters and node.input[0] not in constants:
            float_tensors[node.output[0]] = float_tensor = _DequantizedTensor(
                _make_float_name(node.output[0]), parameters, node
            )
            yield node
            yield _make_dequantize_node(node.output[0], float_tensor.name, node)
        elif float_tensor and (float_nodes := _make_float_nodes(node, float_tensors)):
            for output in node.output:
                float_tensors[output] = replace(float_tensor, name=_make_float_name(output))
            yield from float_nodes
            node.name = f"{get_node_name(node)}:codes"
            yield node
        else:
            yield node


def _get_quantization_parameters(
    node: NodeProto, constants: LiteralConstants
) -> tuple[float, float] | None:
    """Return the scale and zero point, if they are scalar constants with a positive scale."""
    scale, zero_point = (constants.get_scalar(get_optional_input(node, index)) for index in (1, 2))
    return None if scale is None or zero_point is None or scale <= 0 else (scale, zero_point)


def _make_float_nodes(
    node: NodeProto, float_tensors: dict[str, _DequantizedTensor]
) -> list[NodeProto]:
    """Return nodes that apply `node` to dequantized inputs, or none if the result could differ."""
    operator_name, first = get_operator_name(node), float_tensors[node.input[0]]
    interpolates = operator_name == "Resize" and get_attribute(node, "mode", "nearest") != "nearest"
    extrapolates = (
        operator_name == "Resize"
        and get_attribute(node, "coordinate_transformation_mode") == _CROP_MODE
    )
    outputs_indices = operator_name == "MaxPool" and len(node.output) > 1
    uses_quantized_zero = operator_name == "Relu" or (
        operator_name == "Pad" and not get_optional_input(node, 2)
    )
    if (
        operator_name not in DATA_MOVEMENT_OPERATORS | _QUANTIZED_INPUTS.keys()
        or interpolates
        or extrapolates
        or outputs_indices
    ):
        return []
    if uses_quantized_zero and first.parameters[1]:
        return []
    copy, dequantize_nodes = NodeProto(), []
    copy.CopyFrom(node)
    copy.name, copy.output[:] = get_node_name(node), list(map(_make_float_name, node.output))
    for index in range(len(node.input) if operator_name == "Concat" else 1):
        float_tensor = float_tensors.get(node.input[index])
        if float_tensor is None or float_tensor.parameters != first.parameters:
            return []
        copy.input[index] = float_tensor.name
    for index in _QUANTIZED_INPUTS.get(operator_name, ()):
        if quantized_name := get_optional_input(node, index):
            copy.input[index] = f"{copy.output[0]}:{index}"
            dequantize_nodes.append(
                _make_dequantize_node(quantized_name, copy.input[index], first.quantize_node)
            )
    return [*dequantize_nodes, copy]


def _make_dequantize_node(quantized_name: str, result: str, quantize_node: NodeProto) -> NodeProto:
    inputs = [quantized_name, *quantize_node.input[1:]]
    return helper.make_node("DequantizeLinear", inputs, [result], domain=quantize_node.domain)


def _make_float_name(quantized_name: str) -> str:
    return f"{quantized_name}:real"
