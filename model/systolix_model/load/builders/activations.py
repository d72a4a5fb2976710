"""Parses activation names, and builds PReLU activations."""

from ...ops import (
    IDENTITY,
    RELU,
    Activation,
    Clip,
    Formula,
    Leaky,
)
from ...ops.activation_functions import ACTIVATION_FUNCTIONS
from ...ops.shapes import format_shape
from ...support.errors import SystolixError, suggest_names
from ..arrays import StoredArray, read_weights
from ..options import Source, parse_numbers

ActivationSpec = Activation | str | None

ACTIVATIONS: dict[str, Activation] = {
    "none": IDENTITY,
    "relu": RELU,
    "relu6": Clip(0.0, 6.0),
    **{name: name for name in ACTIVATION_FUNCTIONS},
}
_LEAKY_RELU = "leaky_relu"


def prelu(slopes: Source | StoredArray) -> Leaky:
    """An activation that multiplies negative values by one slope, or by one slope per channel."""
    values = read_weights(slopes, "the slopes")
    if values.squeeze().ndim > 1:
        raise SystolixError(
            f"the slopes have shape {format_shape(values.shape)}; give one, or one for each channel"
        )
    return Leaky(tuple(values.ravel().tolist()))


def parse_activation(activation: ActivationSpec) -> Activation:
    if isinstance(activation, Clip | Leaky | Formula):
        return activation
    name = "none" if activation is None else str(activation).lower()
    if name == _LEAKY_RELU:  # Frameworks disagree on the default.
        raise SystolixError(f"{_LEAKY_RELU} needs its slope, as in {_LEAKY_RELU}:0.1")
    if name.startswith(f"{_LEAKY_RELU}:"):
        return Leaky(parse_numbers("the slope", name.partition(":")[2], float))
    if name not in ACTIVATIONS:
        hint = suggest_names(name, [*ACTIVATIONS, f"{_LEAKY_RELU}:SLOPE"])
        raise SystolixError(f"unknown activation {activation!r}; {hint}")
    return ACTIVATIONS[name]
