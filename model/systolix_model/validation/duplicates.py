"""Groups of near-duplicate samples, such as the frames of one scene.

A sample is not held out from a model that was calibrated on another sample of its group.
"""

import numpy as np

from ..formats import FloatArray
from ..load import Dataset
from .perturbations import find_image_axes
from .selection import select_evenly

_THUMBNAIL_SIZE = 8
_MAX_DESCRIPTOR_LENGTH = 1024
_MIN_DESCRIPTOR_LENGTH = 8
"""Shorter samples are often close by chance, so only equal ones are duplicates."""
_IMAGE_DISTANCE = 0.45
"""Between thumbnails of unit norm. It is a correlation of 0.9, which survives a small shift."""
_ARRAY_DISTANCE = 0.1
"""Relative to the sample's norm."""
_MAX_PROBE_COUNT, _MAX_SCENES = 16, 64
_DUPLICATE_FRACTION = 0.5


def group_duplicates(*sample_sets: Dataset) -> list[int]:
    """Return each sample's group index, for the sets in sequence. Indices count up from 0."""
    batches = (batch for samples in sample_sets for batch in samples)
    descriptors = np.array([_compute_descriptor(sample) for batch in batches for sample in batch])
    shape = sample_sets[0].read(0, 1).shape[1:]
    tolerance = _IMAGE_DISTANCE if find_image_axes(shape) else _ARRAY_DISTANCE
    if descriptors.shape[1] < _MIN_DESCRIPTOR_LENGTH:
        tolerance = 0
    if np.count_nonzero(np.greater(shape, 1)) <= 1:  # Features may have different units.
        scales = np.sqrt(np.square(descriptors).mean(axis=0))
        descriptors /= np.where(scales > 0, scales, 1)

    representatives: list[int] = []
    group_indices = []
    for index, descriptor in enumerate(descriptors):
        distances = np.linalg.norm(descriptors[representatives] - descriptor, axis=1)
        if representatives and distances.min() <= tolerance * np.linalg.norm(descriptor):
            group_indices.append(int(distances.argmin()))
        else:
            group_indices.append(len(representatives))
            representatives.append(index)
    return group_indices


def are_near_duplicates(samples: Dataset, others: Dataset) -> bool:
    """Return whether most of `samples` are images of the same scenes as `others`."""
    if not find_image_axes(samples.read(0, 1).shape[1:]):
        return False
    samples, others = select_evenly(samples, _MAX_PROBE_COUNT), select_evenly(others, _MAX_SCENES)
    group_indices = group_duplicates(others, samples)
    is_shared = np.isin(group_indices[others.sample_count :], group_indices[: others.sample_count])
    return bool(is_shared.mean() > _DUPLICATE_FRACTION)


def _compute_descriptor(sample: FloatArray) -> FloatArray:
    """Return a short vector that ignores an image's noise, brightness and contrast."""
    values = sample.astype(np.float64)
    if axes := find_image_axes(sample.shape):
        for axis in axes:
            blocks = np.array_split(values, _THUMBNAIL_SIZE, axis)
            values = np.stack([block.mean(axis) for block in blocks], axis)
        values -= values.mean(axes, keepdims=True)
        return values.ravel() / (np.linalg.norm(values) or 1)
    if (values := values.squeeze()).ndim > 1:
        values -= values.mean(int(np.argmax(values.shape)), keepdims=True)
    count = min(values.size, _MAX_DESCRIPTOR_LENGTH)
    return values.ravel()[np.arange(count) * values.size // count]
