"""Extracts a subgraph as an ONNX model, for a layer range that starts outside any layer."""

from collections.abc import Sequence

from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from ...support.errors import SystolixError, format_option
from .folded_graph import FoldedGraph
from .nodes import find_ancestors, get_node_inputs


def extract_subgraph_before(graph: FoldedGraph, tensor: str) -> ModelProto:
    """Return the model that computes `tensor` from the graph's input."""
    return _make_model(graph, graph.input, find_ancestors(graph.nodes, [tensor]), [tensor])


def extract_subgraph_after(graph: FoldedGraph, tensor: str, ends: Sequence[str]) -> ModelProto:
    """Return the model whose input is `tensor`. Without `ends`, it has the graph's outputs.

    Otherwise it has every node that can be computed from `tensor`, since the layer of a tensor in
    `ends` may include later nodes.
    """
    available, nodes = {tensor, *graph.constants}, []
    for node in graph.nodes:
        if available.issuperset(get_node_inputs(node)):
            available.update(node.output)
            nodes.append(node)
    if missing := [end for end in ends or graph.outputs if end not in available]:
        raise SystolixError(
            f"{missing[0]} cannot be computed from {tensor} alone; "
            f"start the range where its branches begin, as {format_option('layers', 'FIRST..LAST')}"
        )
    consumed = {name for node in nodes for name in get_node_inputs(node)}
    produced = (name for node in nodes for name in node.output if graph.use_counts[name])
    sinks = [name for name in produced if name not in consumed or name in graph.outputs]
    return _make_model(graph, tensor, nodes, sinks if ends else graph.outputs)


def _make_model(
    graph: FoldedGraph, input_name: str, nodes: list[NodeProto], outputs: Sequence[str]
) -> ModelProto:
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    body = helper.make_graph(nodes, "part", [_get_value_info(graph, input_name)], results)
    body.initializer.extend(graph.make_initializers(nodes))
    return helper.make_model(body, opset_imports=graph.model.opset_import)


def _get_value_info(graph: FoldedGraph, tensor: str) -> ValueInfoProto:
    """Return the tensor's inferred type and shape, or if inference failed, the declared ones."""
    if tensor not in graph.dynamic_tensors:
        shape = graph.get_batched_shape(tensor)
        return helper.make_tensor_value_info(tensor, graph.get_element_type(tensor), shape)
    declared = (
        value_info for value_info in graph.model.graph.value_info if value_info.name == tensor
    )
    return next(declared, helper.make_tensor_value_info(tensor, TensorProto.FLOAT, None))
