"""Translators from ONNX `MatMul` and `Gemm`, with one constant operand, to graph IR operations."""

from math import prod

import numpy as np

from ...passes.ir.operations import Add, MatMul, Transpose
from .node_context import NodeContext, UnmetRequirementError

MATRIX_REQUIREMENT = "one matrix of weights"


def translate_matmul(context: NodeContext) -> None:
    weights_first = context.is_constant(0)
    x, weights = (
        context.get_variable(int(weights_first)),
        context.get_constant(int(not weights_first), "weights"),
    )
    if prod(weights.shape[:-2]) != 1:
        raise UnmetRequirementError(
            MATRIX_REQUIREMENT, f"its weights have shape {list(weights.shape)}"
        )
    matrix = weights.reshape(weights.shape[-2:])
    last_axis = len(context.get_shape(x)) - 1
    axis = max(last_axis - 1, 0) if weights_first else last_axis
    context.emit_operation(
        MatMul(weights=np.atleast_2d(matrix if weights_first else matrix.T), axis=axis), x
    )


def translate_gemm(context: NodeContext) -> None:
    """Translate `alpha * A * B + beta * C`, where either `A` or `B` is constant."""
    is_transposed = [context.get_attribute("transA", 0), context.get_attribute("transB", 0)]
    variable_index = int(context.is_constant(0))
    x, matrix = (
        context.get_variable(variable_index),
        context.get_constant(1 - variable_index, "weights"),
    )
    if matrix.ndim != 2:
        raise UnmetRequirementError(
            MATRIX_REQUIREMENT, f"its weights have shape {list(matrix.shape)}"
        )
    shape = context.get_shape(x)
    last_axis = len(shape) - 1
    if is_transposed[variable_index] and last_axis:
        perm = (*range(last_axis - 1), last_axis, last_axis - 1)
        x = context.emit_operation(Transpose(perm), x, shape=tuple(shape[axis] for axis in perm))
    matrix = matrix.T if is_transposed[1 - variable_index] else matrix
    axis, weights = (0, matrix) if variable_index else (last_axis, matrix.T)
    product = context.emit_operation(
        MatMul(weights=weights, axis=axis), x, shape=context.get_shape(context.output)
    )

    alpha, beta = context.get_attribute("alpha", 1.0), context.get_attribute("beta", 1.0)
    if context.has_input(2) and not context.is_constant(2):
        context.emit_operation(
            Add(),
            context.emit_scale(product, alpha),
            context.emit_scale(context.get_variable(2), beta),
        )
    else:
        context.emit_scale(
            product, alpha, beta * context.get_constant(2, "bias") if context.has_input(2) else 0
        )
