"""Infers the output shape of an operation, for the operation graph's verifier."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...ops.window import Shape
from . import operations as op


def infer_output_shape(
    operation: op.Operation, inputs: Sequence[str], shapes: Mapping[str, Shape]
) -> Shape | None:
    """Return None for a `HostOperation` or `LayerOperation`, whose shape is not inferred here."""
    if isinstance(operation, op.HostOperation | op.LayerOperation):
        return None
    input_shapes = [shapes[name] for name in inputs]
    shape = list(input_shapes[0])
    match operation:
        case op.Transpose(perm):
            shape = [shape[axis] for axis in perm]
        case op.Convolve(weights=weights, window=window):
            shape[1:] = len(weights), *window.get_output_shape(input_shapes[0][2:])
        case op.Pool(window=window):
            shape[2:] = window.get_output_shape(input_shapes[0][2:])
        case op.MatMul(weights=weights, axis=axis):
            shape[axis] = len(weights)
        case op.Reduce(axes=axes):
            shape = [1 if axis in axes else size for axis, size in enumerate(shape)]
        case op.Pad(before=before, after=after):
            shape = list(map(sum, zip(before, shape, after, strict=True)))
        case op.Take(axis, indices):
            shape[axis] = len(indices)
        case op.Concatenate(axis):
            shape[axis] = sum(input_shape[axis] for input_shape in input_shapes)
        case op.Scale(constant) | op.PRelu(constant):
            return np.broadcast_shapes(*input_shapes, constant.shape)
        case _:
            return np.broadcast_shapes(*input_shapes)
    return tuple(shape)
