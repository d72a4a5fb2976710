"""Translators from ONNX element-wise arithmetic and `BatchNormalization` to graph IR operations.

A constant operand becomes a `Scale` (factor and shift), which later passes fold into a layer.
"""

import numpy as np

from ...ops.activation_functions import PRE_ACTIVATION, Formula
from ...passes.ir.operations import Activate, Add, BinaryElementwise
from .node_context import INFERENCE_REQUIREMENT, NodeContext, UnmetRequirementError
from .nodes import get_operator_name, is_training


def translate_sum(context: NodeContext) -> None:
    """Translate `Add`, `Sub`, `Sum` or `Neg`."""
    signs = {"Sub": [1, -1], "Neg": [-1]}.get(context.node.op_type, [1] * len(context.node.input))
    constant_indices = [index for index in range(len(signs)) if context.is_constant(index)]
    first, *others = (index for index in range(len(signs)) if index not in constant_indices)
    shift = sum(signs[index] * context.get_constant(index, "term") for index in constant_indices)
    total = context.emit_scale(context.get_variable(first), signs[first], shift)
    for index in others:
        total = context.emit_operation(
            Add(), total, context.emit_scale(context.get_variable(index), signs[index])
        )


def translate_mul(context: NodeContext) -> None:
    variable_index = int(context.is_constant(0))
    if context.is_constant(1 - variable_index):
        context.emit_scale(
            context.get_variable(variable_index), context.get_constant(1 - variable_index, "factor")
        )
    else:
        context.emit_operation(BinaryElementwise("mul"), *_get_unexpanded_operands(context))


def _get_unexpanded_operands(context: NodeContext) -> list[str]:
    """Return the operands without a redundant `Expand`, as from PyTorch's `expand_as`."""
    operands = list(context.node.input)
    for index in (0, 1):
        producer, other_shape = context.get_producer(index), context.get_shape(operands[1 - index])
        if get_operator_name(producer) == "Expand" and other_shape == context.get_shape(
            context.output
        ):
            operands[index] = producer.input[0]
    return operands


def translate_div(context: NodeContext) -> None:
    if context.is_constant(0):
        context.emit_operation(
            Activate(Formula("div", (context.get_scalar(0, "dividend"), PRE_ACTIVATION))),
            context.get_variable(1),
        )
    elif context.is_constant(1):
        context.emit_scale(
            context.get_variable(0), 1 / context.get_constant(1, "divisor").astype(float)
        )
    else:
        context.emit_operation(
            BinaryElementwise("div"), context.get_variable(0), context.get_variable(1)
        )


def translate_batch_norm(context: NodeContext) -> None:
    if is_training(context.node):
        raise UnmetRequirementError(INFERENCE_REQUIREMENT, "it is in training mode")
    x = context.get_variable()
    gamma, beta, mean, variance = (
        context.get_constant(i, "statistics").astype(float) for i in range(1, 5)
    )
    factor = gamma / np.sqrt(variance + context.get_attribute("epsilon", 1e-5))
    # One value per channel, or per element with `spatial=0` in opsets 7 and 8.
    shape = factor.shape + (1,) * (len(context.get_shape(x)) - 1 - factor.ndim)
    context.emit_scale(x, factor.reshape(shape), (beta - mean * factor).reshape(shape))
