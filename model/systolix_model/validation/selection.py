"""Subsets of samples. A subset reads its samples only when it is iterated."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..formats import FloatArray
from ..graph.model import compute_fingerprint
from ..load import Dataset
from ..quantizer.outliers import compute_peaks, find_corrupt_samples

LARGE_PEAK_RATIO = 8
"""A large sample's peak is over this multiple of the median peak."""


def select_samples(samples: Dataset, indices: Sequence[int]) -> Dataset:
    def read_samples(start: int, stop: int) -> FloatArray:
        return np.concatenate([samples.read(index, index + 1) for index in indices[start:stop]])

    labels = None if samples.labels is None else samples.labels[list(indices)]
    return replace(samples, sample_count=len(indices), read=read_samples, labels=labels)


def exclude_samples(samples: Dataset, indices: Iterable[int]) -> Dataset:
    remaining = sorted(set(range(samples.sample_count)).difference(indices))
    return samples if len(remaining) == samples.sample_count else select_samples(samples, remaining)


def concatenate_samples(first: Dataset, second: Dataset) -> Dataset:
    """Join two sets that are small enough to hold in memory. The result has no labels."""
    values = np.concatenate([*first, *second])
    return replace(first, sample_count=len(values), read=lambda a, b: values[a:b], labels=None)


def select_evenly(samples: Dataset, max_count: int) -> Dataset:
    """Select at most `max_count` at equal intervals, since samples are often sorted by class."""
    if samples.sample_count <= max_count:
        return samples
    return select_samples(
        samples, [i * samples.sample_count // max_count for i in range(max_count)]
    )


def drop_outliers(samples: Dataset) -> Dataset:
    """Exclude the samples that calibration excludes."""
    return exclude_samples(samples, find_corrupt_samples(samples).tolist())


def find_large_samples(samples: Dataset) -> list[int]:
    """Return the indices of the samples whose power would dominate an SQNR, the largest first."""
    peaks = compute_peaks(samples)
    if not peaks.any():
        return []
    count = np.count_nonzero(peaks / LARGE_PEAK_RATIO > np.median(peaks[peaks > 0]))
    return [int(index) for index in np.argsort(-peaks)[:count]]


def list_fingerprints(samples: Dataset) -> list[str]:
    return [compute_fingerprint(sample) for batch in samples for sample in batch]
