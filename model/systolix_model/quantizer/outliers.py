"""Samples far larger than the rest: rare events, which calibration keeps, and corrupt samples.

A corrupt sample, such as one with a stuck pixel of 65535, would widen every format's range.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..formats import FloatArray, IntArray

OUTLIER_RATIO = 4
"""An outlier's peak is over this multiple of every ordinary peak, so it would cost two bits."""
_MAX_OUTLIER_FRACTION = 0.05
"""Large samples that are more frequent are part of the distribution."""
_MIN_ORDINARY_COUNT = 4
_MAX_EVENT_RATIO = 32
"""A solitary outlier that exceeds the ordinary peak by more is taken for a scaling error."""
_MAX_SPIKE_VALUES = 4
"""One pixel, in every color channel."""


class OutlierReport(NamedTuple):
    """`corrupt` and `rare` index the samples, the largest first."""

    peaks: FloatArray
    corrupt: IntArray
    rare: IntArray


def classify_outliers(batches: Iterable[FloatArray]) -> OutlierReport:
    """Split the outliers into corrupt samples and rare events, in one pass over `batches`.

    Outliers of similar size form a cluster. A cluster is corrupt if it has one peak value, and is
    either made of spikes or one sample of implausible size. Any cluster below a rare one is rare.
    """
    peak_parts, spike_parts = [], []
    for batch in batches:
        magnitudes = np.abs(batch).reshape(len(batch), -1)
        peak = magnitudes.max(axis=1, keepdims=True)
        large_counts = np.count_nonzero(magnitudes > peak / OUTLIER_RATIO, axis=1)
        is_stuck = large_counts == np.count_nonzero(magnitudes == peak, axis=1)
        peak_parts.append(peak[:, 0])
        spike_parts.append(is_stuck | (large_counts <= _MAX_SPIKE_VALUES))
    peaks, is_spike = np.concatenate(peak_parts), np.concatenate(spike_parts)
    indices, corrupt_count = find_outliers(peaks), 0
    if len(indices):
        ordinary_peak = np.delete(peaks, indices).max()
        gaps = np.flatnonzero(peaks[indices[:-1]] / OUTLIER_RATIO > peaks[indices[1:]])
        for cluster in np.split(indices, gaps + 1):
            is_implausible = peaks[cluster[0]] / _MAX_EVENT_RATIO > ordinary_peak
            if np.ptp(peaks[cluster]) or not (is_implausible or is_spike[cluster].all()):
                break
            corrupt_count += len(cluster)
    return OutlierReport(peaks, indices[:corrupt_count], indices[corrupt_count:])


def find_corrupt_samples(batches: Iterable[FloatArray]) -> IntArray:
    """Return the indices of the samples that calibration leaves out, the largest first."""
    return classify_outliers(batches).corrupt


def compute_peaks(batches: Iterable[FloatArray]) -> FloatArray:
    """Return the maximum magnitude in each sample."""
    return np.concatenate([np.abs(batch).reshape(len(batch), -1).max(axis=1) for batch in batches])


def find_outliers(peaks: FloatArray) -> IntArray:
    """Return the indices of the few `peaks` over `OUTLIER_RATIO` times the rest, the largest first.

    Data whose magnitudes spread widely but continuously, as loudness does, have no outliers.
    """
    order = np.argsort(-peaks, kind="stable")[: np.count_nonzero(peaks)]
    max_count = min(
        max(int(_MAX_OUTLIER_FRACTION * len(order)), 1), len(order) - _MIN_ORDINARY_COUNT
    )
    largest = peaks[order[: max(max_count, 0) + 1]]
    gaps = np.flatnonzero(largest[:-1] / OUTLIER_RATIO > largest[1:])
    return order[: gaps.max(initial=-1) + 1]
