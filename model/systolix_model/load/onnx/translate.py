"""Translates a folded ONNX graph, node by node, to the graph IR that `passes` lowers to layers.

A node that the core cannot run becomes a `Foreign` operation, which runs on the host and records
the reason.
"""

from collections.abc import Iterable
from functools import partial
from math import inf

import numpy as np
from onnx import NodeProto, TensorProto

from ...passes.ir.operation_graph import OperationGraph
from ...passes.ir.operations import HostOperation
from ...support.errors import SystolixError, prefix_errors
from .folded_graph import FoldedGraph
from .host_nodes import make_host_node
from .model_file import get_integer_range
from .node_context import NodeContext, UnmetRequirementError
from .nodes import find_ancestors, get_node_inputs, get_node_name, get_operator_name
from .operators import TRANSLATORS


def translate_graph(
    folded: FoldedGraph, host_tensors: Iterable[str] = (), extra_outputs: Iterable[str] = ()
) -> OperationGraph:
    """Return the graph IR, with `extra_outputs` as further outputs. Dynamic outputs are dropped.

    `host_tensors` are the outputs of the nodes that must run on the host.
    """
    requested = dict.fromkeys((*folded.outputs, *extra_outputs))
    outputs = tuple(name for name in requested if name not in folded.dynamic_tensors)
    low, high = get_integer_range(folded.get_element_type(folded.input)) or (-inf, inf)
    graph = OperationGraph(
        input=folded.input,
        outputs=outputs,
        nodes=[],
        shapes={folded.input: folded.get_shape(folded.input)},
        make_host_node=partial(make_host_node, folded),
        frontier_tensors=_find_static_frontier(folded) if len(outputs) < len(requested) else (),
        has_8bit_input=high - low < 1 << 8,
        requested_host_origins=frozenset(host_tensors),
    )
    if not graph.outputs and not graph.frontier_tensors:
        raise SystolixError(folded.dynamic_tensors[folded.outputs[0]])
    for node in folded.nodes:
        for output in node.output:
            if folded.use_counts[output] and output not in folded.dynamic_tensors:
                with prefix_errors(f"node {get_node_name(node)}"), np.errstate(all="ignore"):
                    context = _translate_node(folded, node, output)
                context.nodes[-1].output = output
                graph.nodes += context.nodes
                graph.shapes |= context.shapes | {output: folded.get_shape(output)}
                graph.notes += context.notes
    graph.eliminate_dead_nodes()
    return graph


def _find_static_frontier(folded: FoldedGraph) -> tuple[str, ...]:
    """Return the static tensors that feed nodes with dynamic outputs, except the model's input."""
    dynamic_nodes = [
        node for node in folded.nodes if not folded.dynamic_tensors.keys().isdisjoint(node.output)
    ]
    return tuple(name for name in _get_static_inputs(folded, dynamic_nodes) if name != folded.input)


def _translate_node(folded: FoldedGraph, node: NodeProto, output: str) -> NodeContext:
    if dynamic := [name for name in get_node_inputs(node) if name in folded.dynamic_tensors]:
        reason = f"its input {dynamic[0]!r} has a dynamic shape, and the core needs static shapes"
        return _translate_to_host(folded, node, output, reason)
    if get_operator_name(node) not in TRANSLATORS:
        return _translate_to_host(folded, node, output, "the core has no such operator")
    group, translator = TRANSLATORS[get_operator_name(node)]
    context = NodeContext(folded, node, output)
    try:
        if not group.allows_any_type and not folded.is_float(output):
            type_name = TensorProto.DataType.Name(folded.get_element_type(output))
            raise UnmetRequirementError("a float output", f"its output is {type_name}")
        if node.op_type != "Split" and any(folded.use_counts[name] for name in node.output[1:]):
            raise UnmetRequirementError(
                "only the first output to be used", f"it has the outputs {list(node.output)}"
            )
        translator(context)
    except UnmetRequirementError as error:
        return _translate_to_host(folded, node, output, str(error))
    return context


def _translate_to_host(
    folded: FoldedGraph, node: NodeProto, output: str, reason: str
) -> NodeContext:
    """Emit the node as a host operation, merged with the producers of its dynamic inputs."""
    nodes = [node]
    if any(name in folded.dynamic_tensors for name in get_node_inputs(node)):
        nodes = find_ancestors(
            folded.nodes, [output], lambda name: name not in folded.dynamic_tensors
        )
    context = NodeContext(folded, node, output)
    context.emit_operation(
        HostOperation(reason), *_get_static_inputs(folded, nodes), shape=folded.get_shape(output)
    )
    return context


def _get_static_inputs(folded: FoldedGraph, nodes: list[NodeProto]) -> list[str]:
    """Return the variable inputs of `nodes` that have static shapes."""
    inputs = dict.fromkeys(name for node in nodes for name in get_node_inputs(node))
    return [
        name
        for name in inputs
        if name not in folded.constants and name not in folded.dynamic_tensors
    ]
