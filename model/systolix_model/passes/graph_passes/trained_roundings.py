"""Selects the `Round` nodes of a quantized model to keep, and assigns some of them to the host.

A kept rounding is one that the model was trained with. `fuse_roundings` later fuses it into a
layer. A step that is not a power of two needs a gain: a factor by which the core scales the tensor,
so that the step becomes one.
"""

from collections.abc import Mapping

import numpy as np

from ...formats import Format
from ..ir.fixed_point_grid import FixedPointGrid
from ..ir.operation_graph import Node, OperationGraph, find_consumers_past_layout
from ..ir.operations import (
    LAYOUT_OPERATIONS,
    WEIGHTED_OR_POOLING,
    Activate,
    HostOperation,
    Pad,
    Reshape,
    Round,
    Scale,
)
from .host_assignment import assign_to_host

MAX_COARSE_LEVELS = 64
"""A rounding with at most this many levels is part of the model's function, and not noise."""


def select_kept_roundings(graph: OperationGraph) -> set[Node]:
    """Return every `Round` of a binary fixed-point model, and otherwise the coarse or trained ones.

    An affine 8-bit model keeps none, even if some of its scales are powers of two.
    """
    rounds = {node: node.operation for node in graph.nodes if isinstance(node.operation, Round)}
    kept = {
        node
        for node, rounding in rounds.items()
        if rounding.is_trained or rounding.level_count <= MAX_COARSE_LEVELS
    }
    others = [rounding for node, rounding in rounds.items() if node not in kept]
    if all(map(_is_fixed_point, others)):
        kept = set(rounds)
    return {node for node in kept if rounds[node].format}


def _is_unscalable_output(node: Node, rounding: Round, consumers: Mapping[str, list[Node]]) -> bool:
    """Whether a coarse `rounding` needs a gain but leaves the core, whose outputs have none."""
    next_nodes = find_consumers_past_layout(node.output, consumers)
    leaves_core = all(isinstance(consumer.operation, HostOperation) for consumer in next_nodes)
    return (
        leaves_core
        and not rounding.has_power_of_two_step
        and rounding.level_count <= MAX_COARSE_LEVELS
    )


def _is_fixed_point(rounding: Round) -> bool:
    """Whether the step is a power of two, and the range is unsigned or symmetric.

    Any other zero point would need one more bit than the file uses.
    """
    is_centred = rounding.low >= 0 or abs(rounding.low + rounding.high) <= 1
    return rounding.has_power_of_two_step and is_centred


def assign_float_roundings(graph: OperationGraph) -> None:
    """Assign to the host each `Round` of the model's input or of a host result.

    The core's inputs are already quantized, so it would round these twice. A `Round` that equals
    the quantization of the model's input only pins the input format.
    """
    producers, consumers = graph.get_producers(), graph.get_consumers()
    reasons: dict[str, str] = {}
    input_roundings = []
    for node in graph.nodes:
        if not isinstance(rounding := node.operation, Round):
            continue
        path, source = [node], producers.get(node.inputs[0])
        while source and isinstance(source.operation, LAYOUT_OPERATIONS | Scale | Activate):
            path.append(source)
            source = producers.get(source.inputs[0])
        if source is None and rounding.format and _is_input_encoding(rounding, path, graph):
            graph.formats[graph.input] = rounding.format
            input_roundings.append(node)
        elif (
            source is None
            or source.origin in reasons
            or isinstance(source.operation, HostOperation)
        ):
            reason = f"{node.operator} {node.name!r} rounds a tensor that is still in float"
            hosted = (
                path_node
                for path_node in path
                if not isinstance(path_node.operation, LAYOUT_OPERATIONS)
            )
            reasons |= {path_node.origin: reason for path_node in hosted}
        elif _is_unscalable_output(node, rounding, consumers):
            reasons[node.origin] = (
                f"its step is {rounding.step:.3g}, and the core needs a power of two for an output"
            )
    for origin in reasons:
        if tensor_format := _find_result_format(producers[origin], producers):
            graph.formats[origin] = tensor_format
    for node in input_roundings:
        node.operation = Reshape()
    assign_to_host(graph, reasons)


def _is_input_encoding(rounding: Round, path: list[Node], graph: OperationGraph) -> bool:
    """Whether quantizing the input to `rounding.format` is equivalent to the nodes of `path`."""
    consumers = graph.get_consumers()
    next_nodes = find_consumers_past_layout(path[0].output, consumers)
    return (
        rounding.matches_format
        and all(isinstance(node.operation, LAYOUT_OPERATIONS) for node in path[1:])
        and all(
            len(consumers[path_node.inputs[0]]) == 1 and not graph.is_result(path_node.inputs[0])
            for path_node in path
        )
        and any(isinstance(node.operation, WEIGHTED_OR_POOLING | Pad) for node in next_nodes)
    )


def _find_result_format(node: Node, producers: dict[str, Node]) -> Format | None:
    """Return an exact format for the output of a `Round`, or of a `Scale` after one."""
    last = node.operation
    rounding = last if isinstance(last, Round) else producers.get(node.inputs[0], node).operation
    if not isinstance(rounding, Round) or not isinstance(last, Round | Scale):
        return None
    values = np.array([rounding.low, rounding.low + 1, rounding.high]) * rounding.step
    if isinstance(last, Scale):
        values = values * last.factor[..., None] + last.shift[..., None]
    return FixedPointGrid.from_values(values).format
