"""Converters from TFLite's element-wise, reduction and normalization operators to ONNX nodes.

An operator keeps its input's layout, channels-first (NCHW) or channels-last (NHWC), where it can.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from onnx import TensorProto

from ...support.errors import SystolixError
from .model_file import TfliteOperator, TfliteTensor
from .onnx_builder import (
    CLIP_BOUNDS,
    Converter,
    OnnxBuilder,
    Operand,
    UnsupportedOperatorError,
    get_channels_first_order,
    to_int64,
)

NodeEmitter = Callable[..., str]
"""Takes the builder, the operator and its operands, adds nodes, and returns the result's name."""

_UNARY = {
    "ABS": "Abs",
    "CEIL": "Ceil",
    "COS": "Cos",
    "ELU": "Elu",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "HARD_SWISH": "HardSwish",
    "LOG": "Log",
    "LOGISTIC": "Sigmoid",
    "NEG": "Neg",
    "ROUND": "Round",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "TANH": "Tanh",
}
_BINARY = {
    "ADD": "Add",
    "ADD_N": "Add",
    "DIV": "Div",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "MUL": "Mul",
    "POW": "Pow",
    "PRELU": "PRelu",
    "SUB": "Sub",
}
_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "SUM": "ReduceSum",
}


def _add_square(builder: OnnxBuilder, value: Operand) -> str:
    return builder.add_node("Mul", value, value)


_EMITTERS: dict[str, NodeEmitter] = {
    **dict.fromkeys(_UNARY, lambda builder, op, x: builder.add_node(_UNARY[op.kind], x)),
    **dict.fromkeys(
        _BINARY, lambda builder, op, *xs: reduce(partial(builder.add_node, _BINARY[op.kind]), xs)
    ),
    **dict.fromkeys(
        ("RELU", *CLIP_BOUNDS), lambda builder, op, x: builder.add_activation(x, op.kind)
    ),
    "GELU": lambda builder, op, x: builder.add_node(
        "Gelu", x, approximate="tanh" if op.get_option("approximate") else "none"
    ),
    "LEAKY_RELU": lambda builder, op, x: builder.add_node(
        "LeakyRelu", x, alpha=float(op.get_option("alpha"))
    ),
    "RSQRT": lambda builder, op, x: builder.add_node("Reciprocal", builder.add_node("Sqrt", x)),
    "SQUARE": lambda builder, op, x: _add_square(builder, x),
    "SQUARED_DIFFERENCE": lambda builder, op, x, y: _add_square(
        builder, builder.add_node("Sub", x, y)
    ),
}


def _convert_elementwise(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    tensors, rank = [tensor for tensor in operator.inputs if tensor], operator.output.rank
    if operator.kind in _BINARY and len(tensors) < 2:
        raise SystolixError(
            f"the file is corrupt: {operator.name} has {len(tensors)} of its 2 inputs"
        )
    is_channels_first = builder.is_channels_first(
        *(tensor for tensor in tensors if tensor.rank == rank)
    )
    operands = [
        _get_broadcast_operand(builder, tensor, rank)
        if is_channels_first
        else builder.get_operand(tensor)
        for tensor in tensors
    ]
    builder.set_output(
        operator, _EMITTERS[operator.kind](builder, operator, *operands), is_channels_first
    )


def _get_broadcast_operand(builder: OnnxBuilder, tensor: TfliteTensor, rank: int) -> Operand:
    """Return `tensor` in a form that broadcasts against a channels-first tensor of `rank` axes."""
    if tensor.rank == rank and not builder.find_constant(tensor):
        return builder.get_operand(tensor, is_channels_first=True)
    value, shape = builder.get_operand(tensor), (1,) * (rank - tensor.rank) + tensor.shape
    if isinstance(value, str):
        return builder.transpose_operand(
            builder.add_node("Reshape", value, to_int64(shape)), get_channels_first_order(rank)
        )
    return (
        value.reshape(())
        if value.size == 1
        else value.reshape(shape).transpose(get_channels_first_order(rank))
    )


def _convert_cast(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    """Convert `CAST`, `QUANTIZE` or `DEQUANTIZE` to an identity; `set_output` adds any rounding."""
    source = operator.get_input()
    if operator.kind == "CAST" and (source.is_quantized or not operator.output.is_float):
        raise UnsupportedOperatorError(
            f"it casts {source.type} to {operator.output.type}, "
            "and only casts of unquantized values to float are supported"
        )
    if constant := builder.find_constant(source):
        result = operator.output
        builder.set_constant(
            result, result.make_constant(constant.to_float()) if result.is_quantized else constant
        )
    else:
        is_channels_first = builder.is_channels_first(source)
        builder.set_output(
            operator,
            builder.add_node("Identity", builder.get_operand(source, is_channels_first)),
            is_channels_first,
        )


def _convert_reduction(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    source, result = operator.get_input(), operator.output
    axes = sorted(set((builder.get_integers(operator, 1).ravel() % source.rank).tolist()))
    if 0 in axes and source.has_dynamic_batch:
        raise UnsupportedOperatorError(
            f"its axes {axes} include the batch, but Systolix runs samples separately"
        )
    keeps_dims = result.rank == source.rank
    # The two layouts are identical if only the batch and channel axes remain.
    is_channels_first = builder.is_channels_first(source) and (
        keeps_dims or axes == list(range(1, source.rank - 1))
    )
    if is_channels_first:
        axes = sorted(map(get_channels_first_order(source.rank).index, axes))
    value = builder.add_node(
        _REDUCTIONS[operator.kind],
        builder.get_operand(source, is_channels_first),
        to_int64(axes),
        keepdims=int(keeps_dims),
        noop_with_empty_axes=int(not axes),
    )
    builder.set_output(operator, value, is_channels_first and keeps_dims)


def _convert_softmax(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    value, beta = builder.get_operand(operator.get_input()), operator.get_option("beta", 1)
    if beta != 1:
        value = builder.add_node("Mul", value, np.array(beta, np.float32))
    builder.set_output(
        operator, builder.add_node("Softmax" if operator.kind == "SOFTMAX" else "LogSoftmax", value)
    )


def _convert_l2_normalization(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    builder.set_output(
        operator, builder.add_node("LpNormalization", builder.get_operand(operator.get_input()))
    )


def _convert_lrn(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    size = 2 * operator.get_option("radius") + 1
    alpha, beta, bias = (float(operator.get_option(name)) for name in ("alpha", "beta", "bias"))
    value = builder.get_operand(operator.get_input(), is_channels_first=True)
    result = builder.add_node("LRN", value, size=size, alpha=alpha * size, beta=beta, bias=bias)
    builder.set_output(operator, result, is_channels_first=True)


def _convert_arg_min_max(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    op_type, axis = (
        "ArgMax" if operator.kind == "ARG_MAX" else "ArgMin",
        builder.get_integers(operator, 1).item(),
    )
    indices = builder.add_node(
        op_type, builder.get_operand(operator.get_input()), axis=axis, keepdims=0
    )
    builder.set_output(operator, builder.add_node("Cast", indices, to=TensorProto.FLOAT))


INDEX_OPERATORS = ("ARG_MAX", "ARG_MIN")
CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_EMITTERS, _convert_elementwise),
    **dict.fromkeys(_REDUCTIONS, _convert_reduction),
    **dict.fromkeys(("CAST", "DEQUANTIZE", "QUANTIZE"), _convert_cast),
    **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX"), _convert_softmax),
    **dict.fromkeys(INDEX_OPERATORS, _convert_arg_min_max),
    "L2_NORMALIZATION": _convert_l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": _convert_lrn,
}
