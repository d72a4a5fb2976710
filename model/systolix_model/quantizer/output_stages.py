"""Conversion of a layer's activation function to an output stage, which requantizes its sums.

A clip becomes two integer clamp bounds, a leaky ReLU a multiplier for negative sums, and any other
function a lookup table. `output_stage_builder` adds per-channel scales.
"""

import math
from dataclasses import replace

import numpy as np

from ..formats import MAX_BITS, Format, Overflow, Rounding
from ..formats.rounding import round_floats
from ..ops import Activation, ChannelMultipliers, Clip, IntermediateFormat, Leaky, OutputStage
from ..ops.precision import NARROW, Precision
from .activation_tables import make_table_stage

_CLAMP_LIMIT = 1 << MAX_BITS + 1
"""The exclusive limit on the magnitude of a clamp bound in the core."""


def make_output_stage(
    activation: Activation,
    output: Format,
    rounding: Rounding,
    overflow: Overflow,
    max_magnitude: float,
    *,
    channels: int = 1,
    precision: Precision = NARROW,
    observed_range: tuple[float, float] | None = None,
) -> OutputStage:
    """`max_magnitude` is the sums' worst case, and `observed_range` their range on the data."""
    base_stage = OutputStage(format=output, rounding=rounding, overflow=overflow)
    if isinstance(activation, Clip):
        return _make_clamp_stage(base_stage, activation)
    if isinstance(activation, Leaky):
        slopes = np.broadcast_to(np.array(activation.slopes, np.float64), channels)
        multipliers = ChannelMultipliers.from_factors(slopes, precision, negative_only=True)
        return replace(
            base_stage,
            intermediate_format=IntermediateFormat(
                bits=precision.intermediate_bits, frac=output.frac
            ),
            multipliers=multipliers,
        )
    return make_table_stage(
        base_stage, activation, precision, channels, max_magnitude, observed_range
    )


def _make_clamp_stage(base_stage: OutputStage, activation: Clip) -> OutputStage:
    output, rounding = base_stage.format, base_stage.rounding
    low, high = (
        _quantize_bound(bound, output, rounding) for bound in (activation.low, activation.high)
    )
    # A bound outside the format's range is redundant with saturation.
    saturates = base_stage.overflow == Overflow.SATURATE
    minimum = output.quant_min if saturates else -_CLAMP_LIMIT
    maximum = output.quant_max if saturates else _CLAMP_LIMIT - 1
    return replace(
        base_stage,
        low=None if low is None or low < minimum else int(min(low, maximum)),
        high=None if high is None or high > maximum else int(max(high, minimum)),
    )


def _quantize_bound(value: float | None, output: Format, rounding: Rounding) -> float | None:
    """Round as the sums are rounded, so that clamping after rounding equals clamping before it."""
    if value is None:
        return None
    steps = np.clip(float(value) * 2.0**output.frac, -2 * _CLAMP_LIMIT, 2 * _CLAMP_LIMIT)
    # An inverse scale can leave a bound slightly off an integer.
    if math.isclose(steps, round(steps)):
        return float(round(steps))
    return float(round_floats(np.asarray(steps), rounding))
