"""Builds `Formula` expression trees for activation functions, and classifies them by sampling.

`PRE_ACTIVATION` is a formula's variable. The core evaluates a formula with an interpolated lookup
table, which requires a bounded slope.
"""

import numpy as np

from ...ops import RELU, Activation, Clip, Leaky
from ...ops.activation import evaluate_activation
from ...ops.activation_functions import ACTIVATION_FUNCTIONS, PRE_ACTIVATION, Formula

SLOPE_CHECK_LIMIT, MAX_SLOPE = 32, 1000
"""An activation table requires `|slope| <= MAX_SLOPE` wherever `|x| <= SLOPE_CHECK_LIMIT`."""

_POSITIVE_POINTS = np.union1d(
    np.geomspace(1e-8, SLOPE_CHECK_LIMIT, 100), np.arange(1, 64 * SLOPE_CHECK_LIMIT) / 64
)
_NEAR_POINTS = np.concatenate([-_POSITIVE_POINTS[::-1], [0], _POSITIVE_POINTS])
_FAR_POINTS = np.geomspace(SLOPE_CHECK_LIMIT, 1e9, 30)
_TOLERANCE = 1e-5
"""Above the error of float32 constants, and far below the difference between the two GELUs."""


def scale_formula(value: Formula, factor: float, shift: float = 0) -> Formula:
    value = value if factor == 1 else Formula("mul", (value, factor))
    return Formula("add", (value, shift)) if shift else value


def compose_activation(activation: Activation, value: Formula) -> Formula:
    """Return the formula for `activation(value)`."""
    match activation:
        case Clip(low, high):
            value = value if low is None else Formula("max", (value, low))
            return value if high is None else Formula("min", (value, high))
        case Leaky((slope, *_)):
            return Formula("max" if slope < 1 else "min", (value, scale_formula(value, slope)))
        case Formula(operator, operands) if operands:
            inner = (
                compose_activation(x, value) if isinstance(x, Formula) else x for x in operands
            )
            return Formula(operator, tuple(inner))
        case str():
            return Formula(activation, (value,))
    return value


def join_piecewise(threshold: float, above: Formula, below: Formula) -> Formula | None:
    """Return `above` for `x > threshold` and `below` elsewhere; None if discontinuous."""
    upper, lower = (float(formula(np.array([threshold]))[0]) for formula in (above, below))
    if not np.isclose(upper, lower, _TOLERANCE, _TOLERANCE):
        return None
    right = compose_activation(above, compose_activation(Clip(threshold), PRE_ACTIVATION))
    left = compose_activation(below, compose_activation(Clip(None, threshold), PRE_ACTIVATION))
    return scale_formula(Formula("add", (right, left)), 1, -lower)


def simplify_formula(formula: Formula) -> Activation:
    """Return a named activation with the same values as `formula`, or else `formula`."""
    points = np.concatenate([-_FAR_POINTS, _NEAR_POINTS, _FAR_POINTS])
    values, slope = formula(points), -float(formula(np.array([-1.0]))[0])
    # At large |x|, a formula may overflow although the function that it represents is finite.
    is_comparable = np.isfinite(values) | (np.abs(points) <= SLOPE_CHECK_LIMIT)
    candidates: list[Activation] = [RELU, Leaky((slope,)), *ACTIVATION_FUNCTIONS]
    for candidate in candidates:
        if np.allclose(
            values[is_comparable],
            evaluate_activation(candidate, points[is_comparable]),
            _TOLERANCE,
            _TOLERANCE,
        ):
            return candidate
    return formula


def has_bounded_slope(activation: Activation) -> bool:
    if not isinstance(activation, Formula):
        return True
    return bool(
        (np.abs(np.diff(activation(_NEAR_POINTS)) / np.diff(_NEAR_POINTS)) <= MAX_SLOPE).all()
    )


def has_singularity(activation: Activation) -> bool:
    """Whether it is undefined or too steep for `|x| <= 1`, like a logarithm, root or reciprocal."""
    if not isinstance(activation, Formula):
        return False
    points = _NEAR_POINTS[np.abs(_NEAR_POINTS) <= 1]
    return not (np.abs(np.diff(activation(points)) / np.diff(points)) <= MAX_SLOPE).all()
