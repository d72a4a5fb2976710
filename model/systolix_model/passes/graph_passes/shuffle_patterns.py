"""Replaces a chain of `Reshape`, `Transpose` and `Take` nodes by one data-movement layer.

It matches channel shuffles, depth-to-space, space-to-depth and nearest-neighbour upsampling.
Exporters write these in many ways, so a chain is run on a tensor of element indices, and the result
is compared with each candidate layer's.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod

import numpy as np

from ...formats import Array
from ...ops import DepthToSpace, NearestResize, Select, SpaceToDepth
from ...ops.common.data_movement import UnaryDataMovementOp
from ...ops.shapes import MAX_SPATIAL_AXES
from ..ir.axis_view import invert_permutation
from ..ir.operation_graph import Node, OperationGraph
from ..ir.operations import LAYOUT_OPERATIONS, LayerOperation, Operation, Take, Transpose

MAX_CHAIN_LENGTH = 8


def match_shuffles(graph: OperationGraph) -> None:
    producers, nodes = graph.get_producers(), []
    for node in graph.nodes:
        found = (_match_chain(graph, chain) for chain in _find_chains(graph, producers, node))
        steps = next(filter(None, found), [node])
        producers |= {step.output: step for step in steps}
        nodes += steps
    graph.nodes = nodes
    graph.eliminate_dead_nodes()


def _find_chains(
    graph: OperationGraph, producers: Mapping[str, Node], last: Node
) -> Iterator[list[Node]]:
    """Yield the chains ending at `last` that split an axis and reorder, between equal ranks."""
    shape = graph.shapes[last.output]
    if (
        last.output != last.origin
        or shape[:1] != (1,)
        or not 0 < len(shape) - 2 <= MAX_SPATIAL_AXES
    ):
        return
    chain: list[Node] = []
    node: Node | None = last
    while (
        node
        and isinstance(node.operation, LAYOUT_OPERATIONS | Take)
        and len(chain) < MAX_CHAIN_LENGTH
    ):
        chain = [node, *chain]
        input_shape, node = graph.shapes[node.inputs[0]], producers.get(node.inputs[0])
        starts_at_origin = node is None or node.output == node.origin
        reorders = any(isinstance(member.operation, Transpose | Take) for member in chain)
        splits = any(len(graph.shapes[member.output]) != len(shape) for member in chain)
        if (
            starts_at_origin
            and reorders
            and splits
            and len(input_shape) == len(shape)
            and input_shape[0] == 1
        ):
            yield chain


def _match_chain(graph: OperationGraph, chain: Sequence[Node]) -> list[Node] | None:
    (start,), last = chain[0].inputs, chain[-1]
    before = after = np.arange(prod(graph.shapes[start]), dtype=np.int32).reshape(
        graph.shapes[start]
    )
    for node in chain:
        after = _apply_operation(node.operation, after).reshape(graph.shapes[node.output])

    rank = before.ndim
    orders = (tuple(range(rank)), (0, rank - 1, *range(1, rank - 1)))  # NCHW or NHWC.
    for input_perm, output_perm in product(orders, repeat=2):
        input_indices, output_indices = before.transpose(input_perm), after.transpose(output_perm)
        if np.array_equal(input_indices, output_indices):
            return None
        layer_input = f"{last.output}:source"
        for layer in _make_candidate_layers(layer_input, input_indices, output_indices):
            shapes = {layer_input: input_indices.shape[1:], layer.name: output_indices.shape[1:]}
            if np.array_equal(
                layer.run_float(shapes, {layer_input: input_indices}), output_indices
            ):
                layer_output = f"{last.output}:moved"
                graph.shapes |= {
                    layer_input: input_indices.shape,
                    layer_output: output_indices.shape,
                }
                return [
                    last.derive_step(Transpose(input_perm), start, layer_input),
                    last.derive_step(LayerOperation(layer), layer_input, layer_output),
                    last.derive_step(
                        Transpose(invert_permutation(output_perm)), layer_output, last.output
                    ),
                ]
    return None


def _apply_operation(operation: Operation, indices: Array) -> Array:
    if isinstance(operation, Take):
        return indices.take(operation.indices, operation.axis)
    return indices.transpose(operation.perm) if isinstance(operation, Transpose) else indices


def _make_candidate_layers(
    source: str, input_indices: Array, output_indices: Array
) -> Iterator[UnaryDataMovementOp]:
    """Yield the layers that map the input's shape to the output's. Both are channels-first."""
    spatial = input_indices.shape[2:], output_indices.shape[2:]
    if spatial[0] == spatial[1]:
        input_starts, output_starts = (
            indices.reshape(indices.shape[1], -1)[:, 0].tolist()
            for indices in (input_indices, output_indices)
        )
        channel_by_index = {index: channel for channel, index in enumerate(input_starts)}
        if channel_by_index.keys() >= set(output_starts):
            channels = tuple(channel_by_index[index] for index in output_starts)
            yield Select(name="", input=source, channels=channels)
    elif input_indices.size == output_indices.size:
        for layer_type, (small, large) in ((DepthToSpace, spatial), (SpaceToDepth, spatial[::-1])):
            factors, remainders = np.divmod(large, small)
            if not remainders.any():
                yield layer_type(
                    name="", input=source, factors=tuple(factors.tolist()), order="dcr"
                )
                yield layer_type(
                    name="", input=source, factors=tuple(factors.tolist()), order="crd"
                )
    elif input_indices.shape[1] == output_indices.shape[1]:
        factors, remainders = np.divmod(spatial[1], spatial[0])
        if not remainders.any():
            yield NearestResize(name="", input=source, factors=tuple(factors.tolist()))
