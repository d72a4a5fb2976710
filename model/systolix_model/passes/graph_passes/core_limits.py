"""The core's limits on each operation, and the pass that assigns a node beyond one to the host.

Each limit's text is used both in the node's reason and in the manual's operator table.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ...ops.shapes import MAX_SPATIAL_AXES
from ...ops.window import Shape
from ..ir.channel_affine import MAX_DIAGONAL_SIZE
from ..ir.formulas import MAX_SLOPE, SLOPE_CHECK_LIMIT, has_bounded_slope
from ..ir.operation_graph import OperationGraph
from ..ir.operations import (
    Activate,
    Add,
    BinaryElementwise,
    Convolve,
    LayerOperation,
    Operation,
    Pad,
    Pool,
    PRelu,
    Quantize,
    Reduce,
    Scale,
    ThresholdSelect,
    get_varying_axes,
)
from .host_assignment import assign_to_host


@dataclass(frozen=True)
class CoreLimit[Kind: Operation]:
    requirement: str
    """A noun phrase that completes "the core needs"."""
    is_met: Callable[[Kind, Sequence[Shape]], bool]
    """Called with the operation and the shapes of its inputs."""


def _is_feature_map(_: Operation, shapes: Sequence[Shape]) -> bool:
    return shapes[0][:1] == (1,) and 1 <= len(shapes[0]) - 2 <= MAX_SPATIAL_AXES


def _is_size_preserving(shapes: Sequence[Shape], *constants: Shape) -> bool:
    return all(prod(shape) == prod(np.broadcast_shapes(*shapes, *constants)) for shape in shapes)


def _is_supported_padding(pad: Pad, _: Sequence[Shape]) -> bool:
    padded = np.add(pad.before, pad.after) > 0
    return not padded[0] and not (padded[1] and padded[-1])


def _is_gate(combine: BinaryElementwise, shapes: Sequence[Shape]) -> bool:
    gate_shape, tensor_shape = sorted(shapes, key=prod)
    fits = prod(np.broadcast_shapes(gate_shape, tensor_shape)) == prod(tensor_shape)
    return combine.operator == "mul" and fits and len(get_varying_axes(gate_shape)) == 1


FEATURE_MAP_LIMIT = CoreLimit("one to three spatial axes", _is_feature_map)

LIMITS: Mapping[type[Operation], tuple[CoreLimit[Any], ...]] = {
    LayerOperation: (FEATURE_MAP_LIMIT,),
    Convolve: (FEATURE_MAP_LIMIT,),
    Pool: (FEATURE_MAP_LIMIT,),
    Reduce: (
        FEATURE_MAP_LIMIT,
        CoreLimit[Reduce](
            "the batch and the channels kept",
            lambda op, shapes: 0 not in op.axes and len(op.axes) < len(shapes[0]) - 1,
        ),
    ),
    Pad: (
        FEATURE_MAP_LIMIT,
        CoreLimit[Pad]("a padding value of zero", lambda op, _: op.fill == 0),
        CoreLimit[Pad](
            "the batch unpadded, and the channels padded alone or not at all", _is_supported_padding
        ),
    ),
    Scale: (
        CoreLimit[Scale](
            "a constant no larger than the tensor",
            lambda op, shapes: _is_size_preserving(shapes, op.factor.shape),
        ),
        CoreLimit[Scale](
            f"a constant that varies along one axis, or at most {MAX_DIAGONAL_SIZE:,} values",
            lambda op, shapes: (
                len(get_varying_axes(op.factor.shape)) <= 1 or prod(shapes[0]) <= MAX_DIAGONAL_SIZE
            ),
        ),
    ),
    Add: (
        CoreLimit[Add](
            "two tensors to have one shape", lambda _, shapes: _is_size_preserving(shapes)
        ),
    ),
    BinaryElementwise: (
        CoreLimit[BinaryElementwise](
            "a function of one tensor, or its product with a per-channel gate", _is_gate
        ),
    ),
    ThresholdSelect: (
        CoreLimit[ThresholdSelect]("a continuous function of one tensor", lambda *_: False),
    ),
    Activate: (
        CoreLimit[Activate](
            "a finite function, "
            f"with slopes below {MAX_SLOPE:,} from -{SLOPE_CHECK_LIMIT} to {SLOPE_CHECK_LIMIT}",
            lambda op, _: has_bounded_slope(op.activation),
        ),
    ),
    PRelu: (
        CoreLimit[PRelu](
            "slopes that vary along one axis",
            lambda op, _: len(get_varying_axes(op.slopes.shape)) <= 1,
        ),
    ),
    Quantize: (CoreLimit[Quantize]("the result to be dequantized directly", lambda *_: False),),
}


def _describe_operands(operation: Operation, shapes: Sequence[Shape]) -> str:
    """Return a clause with the values that the limits of `operation` test."""
    inputs = " and ".join(str(list(shape)) for shape in shapes)
    match operation:
        case Scale(constant) | PRelu(constant):
            return f"its constant has shape {list(constant.shape)} on an input of {inputs}"
        case Reduce(axes=axes):
            return f"it reduces axes {sorted(axes)} of {inputs}"
        case Pad(before=before, after=after, fill=fill):
            value = "copies" if fill is None else f"{fill:g}"
            return f"it pads by {list(before)} and {list(after)} with {value}"
        case Activate():
            return "its function is infinite or too steep"
        case Quantize(low=low, high=high):
            return f"its integers, {low} to {high}, are used directly"
    return f"its inputs have shapes {inputs}" if shapes[1:] else f"its input has shape {inputs}"


def enforce_core_limits(graph: OperationGraph) -> None:
    """Assign to the host each node that exceeds a limit in `LIMITS`."""
    reasons: dict[str, str] = {}
    for node in graph.nodes:
        shapes = [graph.shapes[name] for name in node.inputs]
        for limit in LIMITS.get(type(node.operation), ()):
            if node.origin not in reasons and not limit.is_met(node.operation, shapes):
                actual = _describe_operands(node.operation, shapes)
                reasons[node.origin] = f"{actual}, and the core needs {limit.requirement}"
    assign_to_host(graph, reasons)
