"""Assigns a model's input normalization to the host, if quantizing before it would lose accuracy.

For example, inputs of 1013 +- 5 use eight bits on the offset alone. There are no data at import, so
the input range is derived from the constants, assuming that normalized values lie within
`NORMALIZED_LIMIT` of zero.
"""

from dataclasses import dataclass

import numpy as np

from ...formats import FloatArray
from ...ops.window import Shape
from ..ir.operation_graph import Node, OperationGraph
from ..ir.operations import LAYOUT_OPERATIONS, Scale, Transpose
from .host_assignment import assign_to_host

NORMALIZED_LIMIT = 3
MAX_RANGE_RATIO = 3
"""The limit on the input format's range, as a multiple of the range of its narrowest channel."""
MEAN_PIXEL_RANGE = (90, 140)


@dataclass(frozen=True)
class _AffineOfInput:
    """A tensor that equals `input * factor + shift`, element by element."""

    factor: FloatArray
    shift: FloatArray
    origins: tuple[str, ...] = ()
    """The origins of the `Scale` nodes between the input and this tensor."""

    def apply_node(self, node: Node, shape: Shape) -> _AffineOfInput:
        factor, shift, origins = self.factor, self.shift, self.origins
        match node.operation:
            case Scale(node_factor, node_shift):
                factor, shift, origins = (
                    factor * node_factor,
                    shift * node_factor + node_shift,
                    (*origins, node.origin),
                )
            case Transpose(perm):
                factor, shift = factor.transpose(perm), shift.transpose(perm)
        return _AffineOfInput(factor.reshape(shape), shift.reshape(shape), origins)


def keep_normalization_in_float(graph: OperationGraph) -> None:
    if graph.has_8bit_input:
        return
    shape = graph.shapes[graph.input]
    affines = {
        graph.input: _AffineOfInput(np.broadcast_to(1.0, shape), np.broadcast_to(0.0, shape))
    }
    reasons: dict[str, str] = {}
    for node in graph.nodes:
        for affine in filter(None, map(affines.get, node.inputs)):
            if isinstance(node.operation, LAYOUT_OPERATIONS | Scale):
                affines[node.output] = affine.apply_node(node, graph.shapes[node.output])
            elif affine.origins:
                ratio = _compute_range_ratio(affine.factor, affine.shift)
                reason = (
                    f"the raw input spans {ratio:.3g} times its narrowest channel, "
                    f"and the limit for one format is {MAX_RANGE_RATIO}"
                )
                if ratio > MAX_RANGE_RATIO:
                    reasons |= dict.fromkeys(affine.origins, reason)
    assign_to_host(graph, reasons)


def _compute_range_ratio(factor: FloatArray, shift: FloatArray) -> float:
    low, high = MEAN_PIXEL_RANGE
    is_image = factor.ndim == 4 and bool(np.isin(factor, (1, 255)).all())
    if is_image and ((low < -shift) & (-shift < high)).all():
        return 1  # Caffe's networks subtract the mean pixel, and do not normalize the variance.
    abs_factors, abs_shifts = np.abs(factor[factor != 0]), np.abs(shift[factor != 0])
    max_input = ((abs_shifts + NORMALIZED_LIMIT) / abs_factors).max(initial=0)
    return float(max_input * abs_factors.max(initial=0)) / NORMALIZED_LIMIT
