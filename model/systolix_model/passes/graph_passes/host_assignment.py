"""Assigns nodes of the operation graph to the host, each with a reason that the user is shown."""

from collections import defaultdict
from collections.abc import Mapping

from ..ir.operation_graph import Node, OperationGraph
from ..ir.operations import LAYOUT_OPERATIONS, HostOperation


def assign_requested_host_nodes(graph: OperationGraph) -> None:
    """Apply the `host` option. Reshapes and transposes are skipped: they join their consumer."""
    eligible_origins = (
        node.origin
        for node in graph.nodes
        if not isinstance(node.operation, LAYOUT_OPERATIONS | HostOperation)
    )
    assign_to_host(
        graph,
        dict.fromkeys(
            graph.requested_host_origins.intersection(eligible_origins),
            "the host option selects it",
        ),
    )


def assign_to_host(graph: OperationGraph, reasons: Mapping[str, str]) -> None:
    """Replace the nodes of each origin in `reasons` by one `HostOperation` with that reason."""
    groups: dict[str, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.origin in reasons:
            groups[node.origin].append(node)
    for origin, group in groups.items():
        internal_tensors = {node.output for node in group}
        inputs = (name for node in group for name in node.inputs if name not in internal_tensors)
        last = group[-1]
        last.inputs = tuple(dict.fromkeys(inputs))
        last.operation = HostOperation(reasons[origin])
    graph.nodes = [
        node for node in graph.nodes if node.origin not in reasons or node.output == node.origin
    ]
