"""Elementwise activation functions that the core evaluates by table lookup.

A function is either a name in `ACTIVATION_FUNCTIONS` or a `Formula` expression tree.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ..formats import FloatArray
from ..support.errors import SystolixError

ActivationName = Literal[
    "sigmoid",
    "tanh",
    "hardsigmoid",
    "silu",
    "hardswish",
    "gelu",
    "gelu_tanh",
    "mish",
    "elu",
    "selu",
    "softplus",
]
MAX_FORMULA_TERMS = 256

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_ERF_SCALE = 0.3275911
_ERF_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
"""Abramowitz and Stegun's 7.1.26, good to 1.5e-7. numpy has no erf."""


def _compute_sigmoid(x: FloatArray) -> FloatArray:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-x)))


def _compute_hardsigmoid(x: FloatArray) -> FloatArray:
    return np.clip(x / 6 + 0.5, 0, 1)


def _compute_softplus(x: FloatArray) -> FloatArray:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def _compute_elu(x: FloatArray, alpha: float = 1) -> FloatArray:
    return np.asarray(np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0)))


def _compute_erf(x: FloatArray) -> FloatArray:
    t, tail = 1 / (1 + _ERF_SCALE * np.abs(x)), np.zeros_like(x)
    for coefficient in _ERF_POLYNOMIAL:
        tail = (tail + coefficient) * t
    return np.asarray(np.sign(x) * (1 - tail * np.exp(-x * x)))


def _compute_gelu_tanh(x: FloatArray) -> FloatArray:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))))


ACTIVATION_FUNCTIONS: Mapping[ActivationName, Callable[[FloatArray], FloatArray]] = {
    "sigmoid": _compute_sigmoid,
    "tanh": np.tanh,
    "hardsigmoid": _compute_hardsigmoid,
    "silu": lambda x: x * _compute_sigmoid(x),
    "hardswish": lambda x: x * _compute_hardsigmoid(x),
    "gelu": lambda x: x / 2 * (1 + _compute_erf(x / math.sqrt(2))),
    "gelu_tanh": _compute_gelu_tanh,
    "mish": lambda x: x * np.tanh(_compute_softplus(x)),
    "elu": _compute_elu,
    "selu": lambda x: _SELU_SCALE * _compute_elu(x, _SELU_ALPHA),
    "softplus": _compute_softplus,
}
UNIT_RANGE_ACTIVATIONS: tuple[ActivationName, ...] = ("sigmoid", "tanh", "hardsigmoid")
"""Their range is [0, 1] or [-1, 1], so their output formats need no calibration data."""

_UNARY_OPERATORS: Mapping[str, Callable[[FloatArray], FloatArray]] = {
    **{str(name): function for name, function in ACTIVATION_FUNCTIONS.items()},
    "abs": np.abs,
    "erf": _compute_erf,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
}
_BINARY_OPERATORS: Mapping[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
}
_OPERAND_COUNTS = (
    {"sum": 0} | dict.fromkeys(_UNARY_OPERATORS, 1) | dict.fromkeys(_BINARY_OPERATORS, 2)
)


@dataclass(frozen=True)
class Formula:
    """A custom activation function, as an expression whose variable is `PRE_ACTIVATION`.

    For example, half of ELU is `Formula("mul", (0.5, Formula("elu", (PRE_ACTIVATION,))))`.
    """

    operator: str
    operands: tuple[Formula | float, ...] = ()

    def __post_init__(self) -> None:
        if _OPERAND_COUNTS.get(self.operator) != len(self.operands):
            raise SystolixError(
                f"a formula has no operator {self.operator!r} of {len(self.operands)} operands"
            )
        if self.term_count > MAX_FORMULA_TERMS:
            raise SystolixError(f"a formula has at most {MAX_FORMULA_TERMS} terms")

    @cached_property
    def term_count(self) -> int:
        return 1 + sum(
            operand.term_count for operand in self.operands if isinstance(operand, Formula)
        )

    def __call__(self, x: FloatArray) -> FloatArray:
        if not self.operands:
            return x
        values = [
            operand(x) if isinstance(operand, Formula) else np.full_like(x, operand)
            for operand in self.operands
        ]
        with np.errstate(all="ignore"):
            if self.operator in _UNARY_OPERATORS:
                return _UNARY_OPERATORS[self.operator](*values)
            return np.asarray(_BINARY_OPERATORS[self.operator](*values))


PRE_ACTIVATION = Formula("sum")
ActivationFunction = ActivationName | Formula


def get_activation_callable(function: ActivationFunction) -> Callable[[FloatArray], FloatArray]:
    return function if isinstance(function, Formula) else ACTIVATION_FUNCTIONS[function]
