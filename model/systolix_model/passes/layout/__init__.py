"""Lowers the operation graph to the layer graph, whose layers are all channels-first (NCHW).

The file's reshapes and transposes are tracked in an `AxisView` for each tensor. They become a
`Rearrange` layer only where a consumer requires a different element order.
"""

from collections.abc import Callable, Mapping

from ...ops import Rearrange
from ...support.errors import SystolixError, prefix_errors
from ..ir import operations as op
from ..ir.axis_view import AxisView
from ..ir.layer_graph import LayerGraph
from ..ir.operation_graph import OperationGraph
from . import elementwise, matmul_gate, sliding_windows, take_concat
from .input_layout import make_input_view
from .layer_builder import LayerBuilder

LOWERING_RULES: Mapping[type[op.Operation], Callable[..., AxisView]] = {
    op.HostOperation: LayerBuilder.lower_host_operation,
    op.LayerOperation: LayerBuilder.lower_layer_operation,
    op.Reshape: lambda builder, _, view: view,
    op.Transpose: lambda builder, transpose, view: builder.transpose_view(view, transpose.perm),
    op.Convolve: sliding_windows.lower_convolve,
    op.Pool: sliding_windows.lower_pool,
    op.Reduce: sliding_windows.lower_reduce,
    op.Pad: sliding_windows.lower_pad,
    op.MatMul: matmul_gate.lower_matmul,
    op.Scale: elementwise.lower_scale,
    op.Add: elementwise.lower_add,
    op.Activate: elementwise.lower_activate,
    op.PRelu: elementwise.lower_prelu,
    op.BinaryElementwise: matmul_gate.lower_gate,
    op.Take: take_concat.lower_take,
    op.Concatenate: take_concat.lower_concatenate,
    op.Round: elementwise.lower_round,
}
"""A rule takes the builder, the operation and each input's view, and returns the output's view."""


def lower_to_layers(graph: OperationGraph) -> LayerGraph:
    layer_graph = LayerGraph(graph)
    builder = LayerBuilder(layer_graph)
    layer_graph.views[graph.input] = make_input_view(builder, graph)
    for node in graph.nodes:
        builder.node = node
        views = (layer_graph.views[name] for name in node.inputs)
        with prefix_errors(f"node {node.name}"):
            result = LOWERING_RULES[type(node.operation)](builder, node.operation, *views)
        layer_graph.views[node.output] = result.reshape_view(graph.shapes[node.output])
    for output in graph.outputs:
        layer_graph.results[output] = _get_output_layer(builder, output)
    for frontier_tensor in graph.frontier_tensors:
        layer_graph.results.setdefault(frontier_tensor, layer_graph.views[frontier_tensor].source)
    layer_graph.eliminate_dead_layers()
    return layer_graph


def _get_output_layer(builder: LayerBuilder, output: str) -> str:
    """Return the key of a layer with `output`'s layout, adding a copy if that layer is shared."""
    layer_graph = builder.layer_graph
    if output == layer_graph.graph.input:
        raise SystolixError(f"the output {output!r} is the input itself")
    key = builder.materialize_view(layer_graph.views[output])
    if key != layer_graph.graph.input and key not in layer_graph.results.values():
        return key
    shape = layer_graph.shapes[key]
    copy = Rearrange(name="", input=key, axes=tuple(range(len(shape))), shape=shape)
    return layer_graph.add_layer(copy, shape).source
