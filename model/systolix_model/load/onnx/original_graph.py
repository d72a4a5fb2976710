"""Builds the float reference of an imported model from the file's own nodes.

`compare` runs it under ONNX Runtime. It does not go through the import passes, so an import bug
shows as error.
"""

from collections.abc import Callable, Mapping

import onnx
from onnx import NodeProto, helper

from ...graph.network import Network
from ...passes.ir.axis_view import AxisView
from ...support.errors import SystolixError
from .conv_pool import get_node_window
from .folded_graph import POOL_OPERATORS, FoldedGraph
from .nodes import find_ancestors, get_attribute, get_node_inputs, get_operator_name
from .subgraph_adapter import SubgraphAdapter

PREFIX = "original:"
"""Separates the ONNX tensor names from the layer names, which the reference's outputs use."""


def make_original_serializer(
    graph: FoldedGraph, network: Network, counterparts: Mapping[str, tuple[str, AxisView]]
) -> Callable[[], bytes]:
    """Return a function that serializes the subgraph for `network`, with an output per layer.

    `counterparts` maps the input's and each layer's name to the ONNX tensor with its values, and
    that tensor's layout.
    """
    for end in (*network.input_names, *network.outputs):
        if end not in counterparts:
            raise SystolixError(
                f"layer {end} is part of a larger node, so a layer range cannot start or end there"
            )
    start, _ = counterparts[network.sole_input.name]
    layers = [layer.name for layer in network.layers if layer.name in counterparts]
    tensors = [counterparts[name][0] for name in layers]
    # A `Shape` node may read a tensor before the range, so a range uses the folded constants.
    subgraph = find_ancestors(graph.nodes, tensors, lambda name: name == start)
    starts_after_input = start != graph.input
    if starts_after_input and any(
        graph.input in get_node_inputs(node) or start in node.output for node in subgraph
    ):
        raise SystolixError(
            f"a path in the graph bypasses {network.sole_input.name}; start the layer range earlier"
        )

    def serialize_model() -> bytes:
        nodes, constants = (
            (subgraph, graph.make_initializers(subgraph))
            if starts_after_input
            else graph.extract_unfolded(tensors)
        )
        inputs = [helper.make_empty_tensor_value_info(start)]
        body = helper.make_graph(nodes, "original", inputs, [], constants)
        for node in body.node:
            _make_padding_explicit(graph, node)
        onnx.compose.add_prefix_graph(body, PREFIX, inplace=True)
        adapter = SubgraphAdapter(graph, PREFIX)
        adapter.add_input("given:input", *counterparts[network.sole_input.name])
        for name in layers:
            adapter.add_output(name, *counterparts[name])
        return adapter.serialize_model(body.node, body.initializer)

    return serialize_model


def _make_padding_explicit(graph: FoldedGraph, node: NodeProto) -> None:
    """Replace `auto_pad=SAME_*` by explicit `pads` where ONNX Runtime departs from the standard.

    That is where the kernel is dilated, or smaller than the stride.
    """
    is_same_padding = get_attribute(node, "auto_pad", "").startswith("SAME")
    if (
        not is_same_padding
        or get_operator_name(node) not in ("Conv", *POOL_OPERATORS)
        or node.input[0] in graph.dynamic_tensors
    ):
        return
    window = get_node_window(graph, node)
    has_gaps = any(stride > size for stride, size in zip(window.stride, window.kernel, strict=True))
    if has_gaps or max(window.dilation) > 1:
        other_attributes = [
            entry for entry in node.attribute if entry.name not in ("auto_pad", "ceil_mode")
        ]
        pads = helper.make_attribute("pads", window.pad_before + window.pad_after)
        del node.attribute[:]
        node.attribute.extend([*other_attributes, pads])
