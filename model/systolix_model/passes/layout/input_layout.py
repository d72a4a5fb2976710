"""Chooses the layout in which the core receives the model's input.

A channels-last (NHWC) graph may scale or slice its input before its first transpose. Hoisting the
transpose above those nodes lets them fuse into the layers that follow.
"""

from collections.abc import Iterator
from itertools import dropwhile, takewhile

from ..ir.axis_view import AxisView, drop_batch_axis, invert_permutation
from ..ir.operation_graph import Node, OperationGraph
from ..ir.operations import (
    LAYOUT_OPERATIONS,
    Activate,
    Concatenate,
    Reshape,
    Scale,
    Take,
    Transpose,
)
from .layer_builder import LayerBuilder


def make_input_view(builder: LayerBuilder, graph: OperationGraph) -> AxisView:
    shape = graph.shapes[graph.input]
    moved = view = AxisView.from_source(graph.input, drop_batch_axis(shape), shape)

    def is_layout_preserving(node: Node) -> bool:
        input_shape, output_shape = graph.shapes[node.inputs[0]], graph.shapes[node.output]
        if isinstance(node.operation, Take | Concatenate):
            return len(output_shape) == len(input_shape)
        return output_shape == input_shape and isinstance(
            node.operation, Reshape | Scale | Activate
        )

    remaining_nodes = dropwhile(is_layout_preserving, _find_leading_nodes(graph))
    for node in takewhile(
        lambda node: isinstance(node.operation, LAYOUT_OPERATIONS), remaining_nodes
    ):
        if isinstance(node.operation, Transpose):
            moved = moved.transpose_view(node.operation.perm) or view
            break
        if graph.shapes[node.inputs[0]] != moved.shape:
            break
        moved = moved.reshape_view(graph.shapes[node.output])
    if moved == view:
        return view
    hoisted = builder.rearrange_source(moved, drop_batch_axis(moved.shape)).reshape_view(
        moved.transposed_shape
    )
    return builder.transpose_view(hoisted, invert_permutation(moved.axes)).reshape_view(shape)


def _find_leading_nodes(graph: OperationGraph) -> Iterator[Node]:
    """Yield a path from the input, until a tensor has several consumers that are not all slices."""
    consumers, tensor = graph.get_consumers(), graph.input
    while nodes := consumers[tensor]:
        if len(nodes) > 1 and not all(isinstance(node.operation, Take) for node in nodes):
            return
        yield nodes[0]
        tensor = nodes[0].output
