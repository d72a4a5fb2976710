"""Helpers for ONNX protobufs: node accessors, dependency search, and serialization of subgraphs."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any

import onnx
from onnx import NodeProto, helper

from .quantized.qonnx import expand_qonnx_nodes

DEFAULT_DOMAINS = ("", "ai.onnx")
MIN_OPSET = 7
MAX_RUNTIME_OPSETS = {"Gemm": 28, "Cast": 27, "QuantizeLinear": 27, "DequantizeLinear": 27}
"""The last opset in which ONNX Runtime has each operator. Later ones only add ranks or types."""
MIN_IR_VERSION = 4
"""The first IR version in which initializers need not be listed as graph inputs."""


def get_default_opset(model: onnx.ModelProto) -> int | None:
    """Return the opset version of the standard domain, if the model imports it."""
    versions = (opset.version for opset in model.opset_import if opset.domain in DEFAULT_DOMAINS)
    return next(versions, None)


def get_operator_name(node: NodeProto) -> str:
    """Return `op_type`, prefixed with the domain unless that is the standard one."""
    return node.op_type if node.domain in DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"


def get_node_name(node: NodeProto) -> str:
    """Return the node's name, or else its first output's, or else its `op_type`."""
    return node.name or next(iter(node.output), node.op_type)


def get_attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    for entry in node.attribute:
        if entry.name == name:
            value = helper.get_attribute_value(entry)
            return value.decode() if isinstance(value, bytes) else value
    return default


def get_optional_input(node: NodeProto, index: int) -> str:
    """Return the name of input `index`, or an empty string if it is omitted."""
    return node.input[index] if index < len(node.input) else ""


def is_training(node: NodeProto) -> bool:
    """Whether it is a `BatchNormalization` in training mode.

    Before opset 14, extra outputs select that mode.
    """
    flagged = get_attribute(node, "training_mode") or any(node.output[1:])
    return node.op_type == "BatchNormalization" and bool(flagged)


def get_node_inputs(node: NodeProto) -> list[str]:
    """Return the node's inputs, and the outer-scope tensors that its subgraphs read."""
    names = [name for name in node.input if name]
    for body in (entry.g for entry in node.attribute if entry.HasField("g")):
        local = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
        local.update(name for inner in body.node for name in inner.output)
        names += [
            name for inner in body.node for name in get_node_inputs(inner) if name not in local
        ]
    return names


def find_ancestors(
    nodes: Sequence[NodeProto],
    outputs: Iterable[str],
    is_boundary: Callable[[str], bool] = lambda _: False,
) -> list[NodeProto]:
    """Return the nodes that `outputs` depend on, in execution order.

    The search stops at tensors for which `is_boundary` is true.
    """
    required, ancestors = set(outputs), []
    for node in reversed(nodes):
        if not required.isdisjoint(node.output):
            required.update(name for name in get_node_inputs(node) if not is_boundary(name))
            ancestors.append(node)
    return ancestors[::-1]


def serialize_subgraph(
    source_model: onnx.ModelProto,
    nodes: Sequence[NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[str],
    constants: Sequence[onnx.TensorProto],
) -> bytes:
    """Serialize `nodes` for ONNX Runtime, with the semantics of `source_model`'s opsets."""
    nodes = expand_qonnx_nodes(nodes)
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(_copy_running_statistics(nodes), "part", inputs, results, constants)
    opsets = [opset for opset in source_model.opset_import if opset.domain not in DEFAULT_DOMAINS]
    opsets.append(
        helper.make_opsetid(
            "", _find_min_equivalent_opset(nodes, get_default_opset(source_model) or 0)
        )
    )
    version = max(MIN_IR_VERSION, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    return bytes(
        helper.make_model(graph, opset_imports=opsets, ir_version=version).SerializeToString()
    )


def _copy_running_statistics(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Give each training-mode `BatchNormalization` copies of its running mean and variance.

    ONNX Runtime overwrites those inputs. Exporters deduplicate equal constants, so the variance may
    also be the scale.
    """
    rewritten = []
    for node in nodes:
        if not is_training(node):
            rewritten.append(node)
            continue
        copies = {f"{node.output[0]}/copy{index}": node.input[index] for index in (3, 4)}
        rewritten += [
            helper.make_node("Concat", [old], [new], axis=0) for new, old in copies.items()
        ]
        rewritten.append(deepcopy(node))
        rewritten[-1].input[3:] = list(copies)
    return rewritten


def _find_min_equivalent_opset(nodes: Iterable[NodeProto], opset: int) -> int:
    """Return the oldest opset in which `nodes` mean the same as in `opset`.

    ONNX Runtime does not support the newest opsets.
    """
    versions = [MIN_OPSET]
    for node in nodes:
        bodies = (entry.g for entry in node.attribute if entry.HasField("g"))
        versions += [_find_min_equivalent_opset(body.node, opset) for body in bodies]
        if node.domain in DEFAULT_DOMAINS and onnx.defs.has(node.op_type, opset):
            supported_opset = min(opset, MAX_RUNTIME_OPSETS.get(node.op_type, opset))
            versions.append(onnx.defs.get_schema(node.op_type, supported_opset).since_version)
        elif node.domain in DEFAULT_DOMAINS:
            versions.append(opset)
    return max(versions)
