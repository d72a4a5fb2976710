"""The activation types of a core layer, and their evaluation in float."""

import math
from dataclasses import dataclass

import numpy as np

from ..formats import FloatArray
from ..formats.rounding import clip_values
from ..support.errors import SystolixError
from .activation_functions import (
    ACTIVATION_FUNCTIONS,
    ActivationName,
    Formula,
    get_activation_callable,
)


@dataclass(frozen=True)
class Clip:
    """Clamps to `[low, high]`; `None` is unbounded. Covers identity, ReLU and ReLU6."""

    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Leaky:
    """Multiplies negative values by a slope: one for LeakyReLU, or one per channel for PRelu."""

    slopes: tuple[float, ...]


Activation = Clip | Leaky | ActivationName | Formula
IDENTITY = Clip()
RELU = Clip(0.0)


def evaluate_activation(activation: Activation, sums: FloatArray) -> FloatArray:
    """`sums` is channels-last."""
    with np.errstate(over="ignore"):
        if isinstance(activation, Clip):
            return (
                sums
                if activation == IDENTITY
                else clip_values(sums, activation.low, activation.high)
            )
        if isinstance(activation, Leaky):
            return np.asarray(
                np.maximum(sums, 0) + np.minimum(sums, 0) * np.array(activation.slopes, sums.dtype)
            )
        return get_activation_callable(activation)(sums)


def is_scale_equivariant(activation: Activation) -> bool:
    """Whether it is a clip with `f(a * x) == a * f(x)` for `a > 0`: true of ReLU, not of ReLU6."""
    return isinstance(activation, Clip) and not activation.low and not activation.high


def is_never_negative(activation: Activation) -> bool:
    if isinstance(activation, Clip):
        return activation.low is not None and activation.low >= 0
    if isinstance(activation, Leaky):
        return max(activation.slopes) <= 0
    return activation in ("sigmoid", "hardsigmoid", "softplus")


def check_activation(activation: Activation, channels: int) -> None:
    if isinstance(activation, Clip):
        low = -math.inf if activation.low is None else activation.low
        high = math.inf if activation.high is None else activation.high
        if not low <= high:
            raise SystolixError(f"it cannot clip to between {low} and {high}")
    elif isinstance(activation, Leaky):
        if len(activation.slopes) not in (1, channels) or not np.isfinite(activation.slopes).all():
            raise SystolixError(
                f"its activation needs one finite slope, or one for each of {channels} channels"
            )
    elif not isinstance(activation, Formula) and activation not in ACTIVATION_FUNCTIONS:
        raise SystolixError(
            f"{activation!r} is not a Clip, a Leaky, a Formula "
            f"or one of {', '.join(ACTIVATION_FUNCTIONS)}"
        )
