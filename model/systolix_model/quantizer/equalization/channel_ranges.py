"""Selection of each channel's range for one tensor, by leave-one-out validation.

A channel's extremes on a few dozen samples predict the next sample poorly, especially if it is
rarely active. So each range is multiplied by a *margin*, and extended to at least a *floor*: a
multiple of the range at which the channel's error would equal that of the tensor's typical channel.
Each (margin, floor) pair is fitted without the largest sample of each channel, and scored on all
samples.

An *extent* is a distance from the channel's mean. A *grid* is each channel's step and zero point.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...formats import FloatArray, Format
from ...ops import ChannelQuantParams
from .bounds import ValueBounds
from .extremes import ChannelExtremes

_MARGINS = 2 ** np.arange(-1, 2.1, 0.25)
_FLOORS = (1 / 8, 1 / 4, 1 / 2, 0.7, 1, 1.4, 2, 2.8, 4, 5.6)
_MIN_SPAN_FRACTION = 2.0**-16
"""The minimum span of a channel, relative to the widest channel's."""
_MAX_EXTENT_RATIO = 4
"""The largest extent of a channel is limited to this multiple of the second largest."""
_CLIPPED_PIXELS_EXPONENT = 1 / 2
"""A sample's clipped peak counts as `pixel_count ** exponent` equally clipped pixels."""
_MAX_CLIPPING_PENALTY = 300
"""Per sample, relative to the rounding error at 8 bits or fewer, so that no one sample
dominates.
"""
_REFERENCE_BITS = 8
_REQUIRED_MARGIN = 1.1


@dataclass(frozen=True, kw_only=True)
class RangeConstraints:
    """The constraints from the tensor's producer and consumers."""

    tensor_format: Format
    zero_point_limits: tuple[int, int]
    """The minimum and maximum zero point."""
    bounds: ValueBounds
    clip: ValueBounds
    """Saturation implements this clip, so no representable value may lie outside it."""
    min_margin: float
    """The minimum margin and floor. Unless it is 0, the per-tensor format is not a candidate."""


@dataclass(frozen=True, eq=False)
class _ChannelGrid:
    steps: FloatArray
    zero_points: FloatArray


def select_channel_ranges(
    extremes: ChannelExtremes,
    importance: FloatArray,
    limits: RangeConstraints,
    required_ranges: Sequence[FloatArray],
) -> ChannelQuantParams | None:
    """Return the per-channel parameters, or `None` if the per-tensor format has no more error.

    Each of `required_ranges` is `[2, channels]`: minima and maxima that must not be clipped.
    """
    lows, highs, mean = extremes.lows, extremes.highs, extremes.mean
    # Each sample group's extent below and above the mean, in ascending order.
    extents: FloatArray = np.sort(np.stack([mean - lows, highs - mean]).clip(min=0), axis=1)
    spans = extents[:, -1].sum(axis=0)
    if not 0 < spans.max() < np.inf:
        return None
    tensor_format = limits.tensor_format
    max_penalty = _MAX_CLIPPING_PENALTY * _compute_rounding_error(
        spans / 2 ** min(tensor_format.bits, _REFERENCE_BITS), importance
    )
    typical_spans = np.sqrt((spans**2 * importance).mean() / importance)
    # The extremes of a channel that is usually at its minimum are less reliable.
    inactive_fraction = (highs <= lows.min(axis=0)).mean(axis=0)
    side_fractions = extents[:, -1] @ np.sqrt(importance) / (spans @ np.sqrt(importance))
    required = np.zeros((2, len(mean)))
    for span_low, span_high in required_ranges:
        required = np.maximum(required, np.stack([mean - span_low, span_high - mean]))

    def make_grid(
        extent: FloatArray, margin: float, floor: float, min_extent: FloatArray | float = 0
    ) -> _ChannelGrid:
        min_span = np.minimum(
            np.maximum(floor, inactive_fraction) * typical_spans, max(floor, 1) * spans.max()
        )
        extent = np.maximum(margin * extent, min_extent)
        below, above = np.maximum(extent, side_fractions[:, None] * min_span)
        return _fit_grid(
            mean - below, mean + above, _MIN_SPAN_FRACTION * float(spans.max()), limits
        )

    def compute_error(candidate: _ChannelGrid) -> float:
        low = (tensor_format.quant_min - candidate.zero_points) * candidate.steps
        high = (tensor_format.quant_max - candidate.zero_points) * candidate.steps
        excess = np.maximum(low - lows, 0) ** 2 + np.maximum(highs - high, 0) ** 2
        penalty = excess @ importance * extremes.pixel_count ** (_CLIPPED_PIXELS_EXPONENT - 1)
        return float(np.minimum(penalty, max_penalty).mean()) + _compute_rounding_error(
            candidate.steps, importance
        )

    next_largest = extents[:, -2]
    pairs = itertools.product(
        *(np.unique(np.maximum(factors, limits.min_margin)) for factors in (_MARGINS, _FLOORS))
    )
    errors = {pair: compute_error(make_grid(next_largest, *pair)) for pair in pairs}
    best_margin, best_floor = min(errors, key=errors.__getitem__)
    per_tensor_grid = _ChannelGrid(np.full_like(mean, tensor_format.scale), np.zeros_like(mean))
    if not limits.min_margin and compute_error(per_tensor_grid) <= errors[best_margin, best_floor]:
        low, high = (
            tensor_format.min_value - tensor_format.scale,
            tensor_format.max_value + tensor_format.scale,
        )
        if all(low <= span.min() and span.max() <= high for span in required_ranges):
            return None
    # The required ranges derive from all samples, so they would leak the held-out one into the
    # trials.
    extent = np.minimum(extents[:, -1], _MAX_EXTENT_RATIO * next_largest)
    chosen = make_grid(extent, best_margin, best_floor, min_extent=_REQUIRED_MARGIN * required)
    return ChannelQuantParams(
        inverse_scales=tensor_format.scale / chosen.steps,
        zero_points=chosen.zero_points.astype(np.int64),
    )


def _compute_rounding_error(steps: FloatArray, importance: FloatArray) -> float:
    return float(steps**2 @ importance) / 12


def _fit_grid(
    low: FloatArray, high: FloatArray, min_span: float, limits: RangeConstraints
) -> _ChannelGrid:
    """Return the finest grid that covers `low` to `high`, as far as `limits` allow."""
    min_quantized, max_quantized = limits.tensor_format.quant_min, limits.tensor_format.quant_max
    low, high = np.clip([low, high], *limits.bounds)
    steps = np.maximum(high - low, min_span) / (max_quantized - min_quantized)
    ideal_zero_points = np.rint(min_quantized - low / steps)
    zero_points = np.clip(ideal_zero_points, *limits.zero_point_limits)
    below, above = (
        np.maximum(zero_points - min_quantized, 0),
        np.maximum(max_quantized - zero_points, 0),
    )

    def compute_steps_to(
        ends: tuple[FloatArray | float, FloatArray | float], default: float
    ) -> FloatArray:
        """On each side of zero, the step at which the format's limit equals that end."""
        pairs = ((-ends[0], below), (ends[1], above))
        return np.array(
            [
                np.where(step_count > 0, end / np.maximum(step_count, 1), default)
                for end, step_count in pairs
            ]
        )

    steps = np.where(
        zero_points == ideal_zero_points,
        steps,
        np.maximum(steps, compute_steps_to((low, high), 0).max(0)),
    )
    return _ChannelGrid(
        np.minimum(steps, compute_steps_to(limits.clip, np.inf).min(0)), zero_points
    )
