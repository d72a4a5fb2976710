"""Static bounds on each tensor's values, from the activations. No range need exceed them."""

import math
from typing import NamedTuple

import numpy as np

from ...graph.network import Network
from ...ops import Activation, Clip, CoreLayer, Formula, Leaky
from ...ops.activation_functions import get_activation_callable

_PROBES = np.concatenate([np.linspace(-8, 8, 4097), [-1e6, 1e6]])
"""Every named activation function that has a minimum or maximum attains it at one of these."""


class ValueBounds(NamedTuple):
    low: float = -math.inf
    high: float = math.inf


def compute_value_bounds(network: Network) -> dict[str, ValueBounds]:
    """Return the bounds by tensor name. All of them include zero."""
    bounds = {name: ValueBounds() for name in network.input_names}
    for layer in network.layers:
        input_bounds = [bounds[name] for name in layer.input_names]
        output_bounds = ValueBounds()
        if layer.forwarded_inputs:
            output_bounds = ValueBounds(
                min(interval.low for interval in input_bounds),
                max(interval.high for interval in input_bounds),
            )
        elif isinstance(layer, CoreLayer):
            has_unit_factors = all(
                0 <= interval.low <= interval.high <= 1 for interval in input_bounds[1:]
            )
            sums = (
                input_bounds[0]
                if layer.has_scale_equivariant_sums and has_unit_factors
                else ValueBounds()
            )
            output_bounds = _apply_activation(layer.activation, sums)
        bounds[layer.name] = ValueBounds(min(output_bounds.low, 0), max(output_bounds.high, 0))
    return bounds


def _apply_activation(activation: Activation, sums: ValueBounds) -> ValueBounds:
    if isinstance(activation, Leaky | Formula):
        return ValueBounds()
    if isinstance(activation, Clip):
        low, high = activation.low, activation.high
        return ValueBounds(
            sums.low if low is None else max(low, min(sums.low, high or 0)),
            sums.high if high is None else min(high, max(sums.high, low or 0)),
        )
    values = get_activation_callable(activation)(_PROBES)
    return ValueBounds(float(values.min()), float(values.max()))
