"""Builds a `HostNode`: ONNX nodes that the core cannot run, serialized for ONNX Runtime."""

from collections.abc import Mapping

from ...ops import HostNode
from ...passes.ir.axis_view import AxisView, drop_batch_axis
from .folded_graph import FoldedGraph
from .macs import count_node_macs
from .nodes import get_node_inputs, get_operator_name
from .subgraph_adapter import SubgraphAdapter


def make_host_node(
    graph: FoldedGraph, output: str, input_views: Mapping[str, AxisView]
) -> HostNode:
    """Return the host node that computes `output` from the tensors in `input_views`.

    Each view gives the network tensor that holds an ONNX tensor's values, and its axis order.
    """
    nodes = graph.find_nodes_between(input_views, output)
    produced = {name for node in nodes for name in node.output}
    consumed = {name for node in nodes for name in get_node_inputs(node)}
    used_views = {
        tensor: view for tensor, view in input_views.items() if tensor in consumed - produced
    }
    adapter = SubgraphAdapter(graph)
    for tensor, view in used_views.items():
        adapter.add_input(f"{tensor}:input", tensor, view)
    shape = drop_batch_axis(graph.get_shape(output))
    adapter.add_output(f"{output}:output", output, AxisView.from_source(output, shape, shape))
    return HostNode(
        name=output,
        operator="+".join(map(get_operator_name, nodes)),
        inputs=tuple(view.source for view in used_views.values()),
        shape=shape,
        onnx=adapter.serialize_model(nodes, graph.make_initializers(nodes)),
        macs=sum(count_node_macs(graph, node) for node in nodes),
    )
