"""Replaces a subgraph that is an elementwise function of one tensor by a single `Activate` node.

For example, `x * sigmoid(x)` becomes "silu". A function with no name becomes a `Formula`, which the
core evaluates with a lookup table.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ...ops import IDENTITY, Activation, Clip, Leaky
from ...ops.activation_functions import PRE_ACTIVATION, UNIT_RANGE_ACTIVATIONS, Formula
from ...support.errors import SystolixError
from ..ir.formulas import compose_activation, join_piecewise, scale_formula, simplify_formula
from ..ir.operation_graph import Node, OperationGraph
from ..ir.operations import Activate, Add, BinaryElementwise, Reshape, Scale, ThresholdSelect
from .forks import ForkTracer


def match_activations(graph: OperationGraph) -> None:
    matcher = _ActivationMatcher(graph)
    for node in graph.nodes:
        if isinstance(node.operation, Add | BinaryElementwise | ThresholdSelect):
            matcher.collapse_fork(node)
        if matcher.is_unary_elementwise(node):
            matcher.collapse_chain(node)
    graph.eliminate_dead_nodes()


class _ActivationMatcher:
    def __init__(self, graph: OperationGraph) -> None:
        self._graph, self._producers = graph, graph.get_producers()
        self._tracer = ForkTracer(self._producers, self.is_unary_elementwise)
        self._use_counts = Counter(name for node in graph.nodes for name in node.inputs)
        self._use_counts.update((*graph.outputs, *graph.frontier_tensors))

    def is_unary_elementwise(self, node: Node) -> bool:
        """Whether `node` applies one function to each element of one tensor, in its shape."""
        shapes, operation = self._graph.shapes, node.operation
        if len(node.inputs) != 1 or shapes[node.inputs[0]] != shapes[node.output]:
            return False
        if isinstance(operation, Scale):
            return not np.ptp(operation.factor) and not np.ptp(operation.shift)
        return isinstance(operation, Activate | Reshape)

    def collapse_fork(self, node: Node) -> None:
        """Collapse `node` if all its operands derive from one tensor, as in `x * sigmoid(x)`."""
        fork = self._tracer.find_fork(node)
        if fork is None:
            return
        is_sum = isinstance(node.operation, Add)
        if is_sum and any(self._use_counts[path_node.output] > 1 for path_node in fork.nodes):
            return
        with suppress(SystolixError):  # The formula would be too long.
            if formula := _make_join_formula(
                node, [_make_path_formula(path) for path in fork.paths]
            ):
                activation = simplify_formula(formula)
                # A sum of static-range nodes can be lowered to a residual, which is exact, unlike a
                # table.
                is_named = not isinstance(activation, Formula) and activation != Leaky((1.0,))
                if not is_sum or is_named or not all(map(_has_static_range, fork.nodes)):
                    self._replace_nodes(node, fork.nodes, fork.root, activation)

    def collapse_chain(self, node: Node) -> None:
        """Collapse two consecutive activations, or a formula and the scale that follows it."""
        path = [node]
        for producer in self._tracer.trace_producers(node.inputs[0]):
            if self._use_counts[producer.output] > 1:
                return
            path.append(producer)
            if isinstance(producer.operation, Activate):
                break
        first, last = path[-1].operation, node.operation
        if path[-1] is node or not isinstance(first, Activate):
            return
        if isinstance(last, Activate):
            can_collapse = not all(map(_has_static_range, path))
        else:
            can_collapse = isinstance(last, Scale) and isinstance(first.activation, Formula)
        if can_collapse:
            with suppress(SystolixError):
                self._replace_nodes(
                    node, path[1:], path[-1].inputs[0], simplify_formula(_make_path_formula(path))
                )

    def _replace_nodes(
        self, node: Node, fused_nodes: list[Node], root: str, activation: Activation
    ) -> None:
        self._use_counts[root] += 1
        self._release_inputs(node)
        node.operation = Activate(activation)
        node.fuse_producers(fused_nodes, root)
        # `root` may be an intermediate tensor of a file's node, whose origin then becomes `node`'s.
        while (step := self._producers.get(root)) and step.origin != step.output:
            step.origin, root = node.origin, step.inputs[0]

    def _release_inputs(self, node: Node) -> None:
        for name in node.inputs:
            self._use_counts[name] -= 1
            if not self._use_counts[name]:
                self._release_inputs(self._producers[name])


def _has_static_range(node: Node) -> bool:
    """Whether `node` is a scale, a clip or a function whose range is known without data."""
    activation = node.operation.activation if isinstance(node.operation, Activate) else IDENTITY
    return isinstance(activation, Clip) or activation in UNIT_RANGE_ACTIVATIONS


def _make_path_formula(path: Sequence[Node]) -> Formula:
    """Return the formula that `path` computes. Its nodes are in reverse order of execution."""
    value = PRE_ACTIVATION
    for node in reversed(path):
        match node.operation:
            case Activate(activation):
                value = compose_activation(activation, value)
            case Scale(factor, shift):
                value = scale_formula(value, float(factor.flat[0]), float(shift.flat[0]))
    return value


def _make_join_formula(node: Node, operands: list[Formula]) -> Formula | None:
    match node.operation:
        case ThresholdSelect(threshold):
            tested, above, below = operands
            return join_piecewise(threshold, above, below) if tested == PRE_ACTIVATION else None
        case BinaryElementwise(operator):
            return Formula(operator, tuple(operands))
    return Formula("add", tuple(operands))
