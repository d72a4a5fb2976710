"""Replaces a subgraph that computes a PReLU, such as `relu(x) - slopes * relu(-x)`, by one node.

Scales and ReLUs are linear on each side of zero, so a subgraph of them is determined by its values
at 1 and -1.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from ...formats import FloatArray
from ...ops import RELU, Clip
from ...ops.activation import evaluate_activation
from ..ir.operation_graph import Node, OperationGraph
from ..ir.operations import (
    Activate,
    Add,
    BinaryElementwise,
    Operation,
    PRelu,
    Reshape,
    Scale,
    ThresholdSelect,
)
from .forks import Fork, ForkTracer

_JOIN_FUNCTIONS: Mapping[Operation, Callable[..., FloatArray]] = {
    Add(): np.add,
    BinaryElementwise("max"): np.maximum,
    ThresholdSelect(0.0): lambda tested, above, below: np.choose(tested > 0, (below, above)),
}


def match_prelus(graph: OperationGraph) -> None:
    tracer = ForkTracer(graph.get_producers(), partial(_is_positively_homogeneous, graph))
    for node in graph.nodes:
        join = _JOIN_FUNCTIONS.get(node.operation) if len(node.inputs) > 1 else None
        if join and (fork := tracer.find_fork(node)):
            above, below = (join(*_evaluate_operands(x, fork)) for x in (1.0, -1.0))
            if (above == 1).all() and np.ptp(below):
                node.operation = PRelu(-below)
                node.fuse_producers(fork.nodes, fork.root)
    graph.eliminate_dead_nodes()


def _is_positively_homogeneous(graph: OperationGraph, node: Node) -> bool:
    """Whether `node` is elementwise, with `f(a * x) == a * f(x)` for all `a >= 0`."""
    operation = node.operation
    keeps_zero = isinstance(operation, Scale) and not operation.shift.any()
    is_homogeneous = keeps_zero or operation in (
        Reshape(),
        Activate(RELU),
        Activate(Clip(None, 0.0)),
    )
    return is_homogeneous and graph.shapes[node.inputs[0]] == graph.shapes[node.output]


def _evaluate_operands(x: float, fork: Fork) -> list[FloatArray]:
    operands = []
    for path in fork.paths:
        value: FloatArray = np.array(x)
        for node in reversed(path):
            match node.operation:
                case Scale(factor):
                    value = value * factor
                case Activate(activation):
                    value = evaluate_activation(activation, value)
        operands.append(value)
    return operands
