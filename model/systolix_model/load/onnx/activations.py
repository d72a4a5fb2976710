"""Translators from ONNX activation operators to graph IR operations.

These include the primitives (`Exp`, `Pow`, `Where`) from which exporters compose activation
functions; a later pass fuses a chain of them into one function. In a `Formula`, `PRE_ACTIVATION` is
the function's argument.
"""

from math import inf

import numpy as np

from ...ops import Activation, Clip, Leaky
from ...ops.activation_functions import PRE_ACTIVATION, Formula
from ...passes.ir.clips import make_clip
from ...passes.ir.formulas import compose_activation, scale_formula, simplify_formula
from ...passes.ir.operations import Activate, BinaryElementwise, PRelu, ThresholdSelect
from .node_context import NodeContext, UnmetRequirementError
from .nodes import get_operator_name

SELU_ALPHA, SELU_GAMMA = 1.6732632, 1.050701


def emit_activation(context: NodeContext, activation: Activation, index: int = 0) -> None:
    """Emit `activation` on the node's input `index`."""
    simplified = simplify_formula(activation) if isinstance(activation, Formula) else activation
    context.emit_operation(Activate(simplified), context.get_variable(index))


def translate_named_function(context: NodeContext) -> None:
    """Translate an operator whose lower-case name is a `Formula` function, such as `Tanh`."""
    emit_activation(context, Formula(context.node.op_type.lower(), (PRE_ACTIVATION,)))


def translate_clip(context: NodeContext) -> None:
    emit_activation(
        context, make_clip(context.get_scalar(1, "min", -inf), context.get_scalar(2, "max", inf))
    )


def translate_min_max(context: NodeContext) -> None:
    """Translate `Min` or `Max`. With a constant operand it is a clip, as in Keras' ReLU6."""
    if len(context.node.input) != 2:
        raise UnmetRequirementError("two operands", f"it has {len(context.node.input)} operands")
    is_max, variable_index = context.node.op_type == "Max", int(context.is_constant(0))
    if context.is_constant(1 - variable_index):
        bound = context.get_scalar(1 - variable_index, "bound")
        emit_activation(
            context, make_clip(bound, inf) if is_max else make_clip(-inf, bound), variable_index
        )
    else:
        context.emit_operation(BinaryElementwise("max" if is_max else "min"), *context.node.input)


def translate_hard_sigmoid(context: NodeContext) -> None:
    affine = context.emit_scale(
        context.get_variable(),
        context.get_attribute("alpha", 0.2),
        context.get_attribute("beta", 0.5),
    )
    context.emit_operation(Activate(Clip(0.0, 1.0)), affine)


def translate_prelu(context: NodeContext) -> None:
    slopes = context.get_constant(1, "slope")
    if np.ptp(slopes):
        context.emit_operation(PRelu(slopes), context.get_variable())
    else:
        emit_activation(context, Leaky((float(slopes.flat[0]),)))


def translate_elu(context: NodeContext) -> None:
    """Translate `Elu`, `Selu` or `Celu`."""
    operator_name = context.node.op_type
    alpha = context.get_attribute("alpha", SELU_ALPHA if operator_name == "Selu" else 1.0)
    negative = scale_formula(
        compose_activation(Clip(None, 0.0), PRE_ACTIVATION),
        1 / alpha if operator_name == "Celu" and alpha else 1,
    )
    negative_branch = scale_formula(Formula("exp", (negative,)), alpha, -alpha)
    total = Formula("add", (compose_activation(Clip(0.0), PRE_ACTIVATION), negative_branch))
    emit_activation(
        context,
        scale_formula(
            total, context.get_attribute("gamma", SELU_GAMMA) if operator_name == "Selu" else 1
        ),
    )


def translate_gelu(context: NodeContext) -> None:
    emit_activation(
        context, "gelu_tanh" if context.get_attribute("approximate") == "tanh" else "gelu"
    )


def translate_swish(context: NodeContext) -> None:
    gate = compose_activation(
        "sigmoid", scale_formula(PRE_ACTIVATION, context.get_attribute("alpha", 1.0))
    )
    emit_activation(context, Formula("mul", (PRE_ACTIVATION, gate)))


def translate_softsign(context: NodeContext) -> None:
    emit_activation(
        context,
        Formula("div", (PRE_ACTIVATION, scale_formula(Formula("abs", (PRE_ACTIVATION,)), 1, 1))),
    )


def translate_pow(context: NodeContext) -> None:
    emit_activation(context, Formula("pow", (PRE_ACTIVATION, context.get_scalar(1, "exponent"))))


def translate_where(context: NodeContext) -> None:
    """Translate a `Where` whose condition compares a tensor with a scalar constant."""
    condition = context.get_producer(0)
    operator_name = get_operator_name(condition).removesuffix("OrEqual")
    if operator_name not in ("Greater", "Less"):
        raise UnmetRequirementError(
            "Greater or Less",
            f"its condition comes from {operator_name or 'a constant or the input'}",
        )
    comparison = NodeContext(context.graph, condition, condition.output[0])
    variable_index = int(comparison.is_constant(0))
    x, threshold = (
        comparison.get_variable(variable_index),
        comparison.get_scalar(1 - variable_index, "threshold"),
    )
    if x in context.graph.dynamic_tensors or context.get_shape(x) != context.get_shape(
        context.output
    ):
        raise UnmetRequirementError(
            f"the output's shape {list(context.get_shape(context.output))}",
            f"its condition tests {x!r}, of another shape",
        )
    branches = [
        context.emit_scale(x, 0, context.get_scalar(index, "value"))
        if context.is_constant(index)
        else context.get_variable(index)
        for index in (1, 2)
    ]
    is_first_above = (operator_name == "Greater") != bool(variable_index)
    context.emit_operation(
        ThresholdSelect(threshold), x, *(branches if is_first_above else branches[::-1])
    )
