"""Weak inputs: blank and attenuated copies of the calibration samples.

They lie within the input's range, but a network's response to them can lie far outside the range
that each hidden channel has on ordinary samples.
"""

import numpy as np

from ..formats import FloatArray
from ..ops.window import Shape

_ATTENUATIONS = (0.1, 0.3, 0.03, 0.1, 0.5, 0.2)
_MIN_COPIES, _MAX_COPIES, _SAMPLES_PER_COPY = 6, 24, 8
"""For the first baseline. The others get one, since copies dilute the samples in refitting."""
_MAX_COLOR_CHANNELS = 4
_FLOOR_TOLERANCE, _MIN_FLOOR_FRACTION, _MIN_FLOOR_SAMPLES = 0.01, 0.1, 3
"""A minimum is a sensor's floor if enough samples come within this fraction of the span of it."""
_BASELINE_TOLERANCE = 0.05
"""Baselines that differ by less than this fraction of the span are duplicates."""


def make_weak_inputs(samples: FloatArray, black_level: FloatArray | None) -> FloatArray:
    """Return, for each baseline, a blank input followed by samples attenuated towards it.

    `black_level` is the input for a black image, if the preprocessing is known.
    """
    copy_count = min(max(len(samples) // _SAMPLES_PER_COPY, _MIN_COPIES), _MAX_COPIES)
    factors = np.resize(_ATTENUATIONS, copy_count)
    indices = np.arange(copy_count) * len(samples) // copy_count
    copies = []
    for baseline in _find_baselines(samples, black_level):
        copies.append(np.broadcast_to(baseline, samples.shape[1:]))
        for factor, index in zip(factors, indices, strict=True):
            copies.append(baseline + factor * (samples[index] - baseline))
        factors, indices = factors[:1], indices[-1:]
    weak_inputs = np.array(copies, samples.dtype)
    return np.rint(weak_inputs) if np.array_equal(np.rint(samples), samples) else weak_inputs


def _find_baselines(samples: FloatArray, black_level: FloatArray | None) -> list[FloatArray]:
    """Return the levels of no signal: an image's black, zero, and a sensor's mean at rest."""
    axes = _get_spatial_axes(samples.shape[1:])
    mean = samples.mean(axis=(0, *axes), keepdims=True, dtype=np.float64)[0]
    span = np.ptp(samples, axis=(0, *axes), keepdims=True)[0]
    if black_level is None:
        # A vector may be a flattened image, whose values share one floor.
        black_level = _find_floor(samples, axes or tuple(range(1, samples.ndim)))
    baselines = [] if black_level is None else [black_level]
    for level in (np.zeros_like(mean), mean):
        if all((np.abs(level - other) > _BASELINE_TOLERANCE * span).any() for other in baselines):
            baselines.append(level)
    return baselines


def _get_spatial_axes(shape: Shape) -> tuple[int, ...]:
    """Return the axes of a batch other than its first and its channels."""
    is_channels_last = len(shape) > 1 and shape[-1] <= _MAX_COLOR_CHANNELS < shape[0]
    return tuple(range(1, len(shape)) if is_channels_last else range(2, len(shape) + 1))


def _find_floor(samples: FloatArray, axes: tuple[int, ...]) -> FloatArray | None:
    """Return each channel's minimum if it is a hard limit, as black is in a normalized image."""
    minima = samples.min(axis=axes, keepdims=True)
    floor: FloatArray = minima.min(axis=0)
    span = samples.max(axis=axes, keepdims=True).max(axis=0) - floor
    counts = (minima <= floor + _FLOOR_TOLERANCE * span).sum(axis=0)
    return (
        floor
        if counts.min() >= max(_MIN_FLOOR_FRACTION * len(samples), _MIN_FLOOR_SAMPLES)
        else None
    )
