"""Assigns the operand of a logarithm, root or division to the host, with its epsilon.

These functions need relative precision near zero, which no fixed-point format has: an epsilon of
1e-6 rounds to zero, and so do small squares and their sums.
"""

from collections.abc import Iterator, Mapping

from ...ops import Clip
from ..ir.formulas import has_singularity
from ..ir.operation_graph import Node, OperationGraph, find_consumers_past_layout
from ..ir.operations import (
    LAYOUT_OPERATIONS,
    Activate,
    Add,
    BinaryElementwise,
    Convolve,
    HostOperation,
    MatMul,
    Pool,
    Reduce,
    Scale,
)
from .host_assignment import assign_to_host


def keep_singular_operands_in_float(graph: OperationGraph) -> None:
    producers, consumers = graph.get_producers(), graph.get_consumers()
    hosted: dict[str, tuple[str, str]] = {}  # The origin and the reason, by output tensor.
    for node in graph.nodes:
        if (operand := _get_singular_operand(node)) is None:
            continue
        nodes = list(_trace_operand(operand, producers, consumers))
        if isinstance(node.operation, Activate):  # A product with a reciprocal is a division.
            users = find_consumers_past_layout(node.output, consumers)
            nodes += [user for user in users if user.operation == BinaryElementwise("mul")]
        reason = f"{node.operator} {node.name!r} needs small values that would round to zero"
        hosted |= {member.output: (member.origin, reason) for member in nodes}
    weighted = {
        node.output for node in graph.nodes if isinstance(node.operation, Convolve | MatMul)
    }
    kept = weighted if weighted <= hosted.keys() else set()  # Keep some MACs on the core.
    assign_to_host(graph, dict(entry for name, entry in hosted.items() if name not in kept))


def _get_singular_operand(node: Node) -> str | None:
    match node.operation:
        case Activate(activation) if has_singularity(activation):
            return node.inputs[0]
        case BinaryElementwise("div"):
            return node.inputs[1]
        case BinaryElementwise("pow"):
            return node.inputs[0]
    return None


def _trace_operand(
    operand: str, producers: Mapping[str, Node], consumers: Mapping[str, list[Node]]
) -> Iterator[Node]:
    """Yield the nodes that compute only `operand`, and a last shift or clip even if shared."""
    pending, traced = [operand], set[str]()
    while pending:
        node = producers.get(pending.pop())
        if node is None or node.output in traced or not _is_magnitude_operation(node):
            continue
        is_unshared = all(consumer.output in traced for consumer in consumers[node.output])
        is_last = node.output == operand
        if is_unshared or (
            is_last and (len(consumers[operand]) == 1 or _is_epsilon_addition(node))
        ):
            traced.add(node.output)
            pending += node.inputs
            if not isinstance(node.operation, LAYOUT_OPERATIONS | HostOperation):
                yield node


def _is_epsilon_addition(node: Node) -> bool:
    match node.operation:
        case Scale(_, shift):
            return bool(shift.any())
        case Activate(Clip(low, _)):
            return bool(low)
    return False


def _is_magnitude_operation(node: Node) -> bool:
    """Whether its small results have relative accuracy, which a sum with mixed signs lacks."""
    match node.operation:
        case Convolve(weights=weights) | MatMul(weights=weights):
            return bool(weights.min() >= 0)  # A filter bank.
        case Activate(Clip(low, _)):
            return bool(low)  # ReLU's zeros are exact on the core.
        case HostOperation():
            return len(node.inputs) == 1
    return isinstance(
        node.operation,
        LAYOUT_OPERATIONS | Scale | Activate | Add | BinaryElementwise | Pool | Reduce,
    )
