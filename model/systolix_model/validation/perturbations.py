"""Perturbed copies of samples, for validation when there are too few samples to hold any out.

An image is shifted, transposed, rescaled, inverted and given more contrast, all at once. A copy
that is only shifted, flipped or dimmed is too similar: MobileNetV3, calibrated on one scene, keeps
about 16 dB on those, 6 dB on these and 3 dB on other photographs. Other samples are shifted.
"""

from dataclasses import replace

import numpy as np

from ..formats import FloatArray
from ..load import Dataset
from ..ops.window import Shape

_MAX_IMAGE_CHANNELS = 4
_MIN_COLOR_IMAGE_SIZE, _MIN_GRAY_IMAGE_SIZE = 16, 64
"""A smaller array with one channel may be a spectrogram, whose axes cannot be flipped."""
_CONTRAST_GAIN = 2.5


def find_image_axes(shape: Shape) -> tuple[int, ...]:
    """Return the height and width axes of a sample that has an image's shape, or none."""
    if len(shape) != 3 or min(shape[0], shape[2]) > _MAX_IMAGE_CHANNELS:
        return ()
    channel_axis, axes = (0, (1, 2)) if shape[0] <= shape[2] else (2, (0, 1))
    min_size = _MIN_COLOR_IMAGE_SIZE if shape[channel_axis] >= 3 else _MIN_GRAY_IMAGE_SIZE
    return axes if min(shape[axis] for axis in axes) >= min_size else ()


def perturb_samples(samples: Dataset, count: int) -> Dataset:
    """Return `count` seeded copies, each within its original's range. They have no labels."""

    def read_samples(start: int, stop: int) -> FloatArray:
        return np.stack([make_copy(index) for index in range(start, stop)])

    def make_copy(index: int) -> FloatArray:
        source_index, random = index * samples.sample_count // count, np.random.default_rng(index)
        (sample,) = samples.read(source_index, source_index + 1)
        if axes := find_image_axes(sample.shape):
            rescale = _magnify_image if index % 2 else _tile_image
            copy = _invert_and_stretch(_shift_cyclically(sample, axes, random), axes)
            copy = rescale(_reorient_image(copy, axes), axes)
        else:
            longest_axes = (int(np.argmax(sample.shape)),) if sample.ndim else ()
            copy = _shift_cyclically(sample, longest_axes, random)
        is_integral = np.array_equal(np.rint(sample), sample)
        return np.rint(copy) if is_integral else copy

    return replace(samples, sample_count=count, read=read_samples, labels=None)


def _shift_cyclically(
    sample: FloatArray, axes: tuple[int, ...], random: np.random.Generator
) -> FloatArray:
    """Rotate each of `axes` by 20% to 80% of its length."""
    for axis in axes:
        sample = np.roll(sample, round(random.uniform(0.2, 0.8) * sample.shape[axis]), axis)
    return sample


def _reorient_image(image: FloatArray, axes: tuple[int, ...]) -> FloatArray:
    is_square = image.shape[axes[0]] == image.shape[axes[1]]
    return image.swapaxes(*axes) if is_square else np.flip(image, axes)


def _invert_and_stretch(image: FloatArray, axes: tuple[int, ...]) -> FloatArray:
    low, high = image.min(), image.max()
    inverted = low + high - image
    mean = inverted.mean(axes, keepdims=True)
    return np.asarray(np.clip(mean + (inverted - mean) * _CONTRAST_GAIN, low, high))


def _magnify_image(image: FloatArray, axes: tuple[int, ...]) -> FloatArray:
    """Enlarge the first quarter of the image to its whole size."""
    for axis in axes:
        image = image.take(np.arange(image.shape[axis]) // 2, axis)
    return image


def _tile_image(image: FloatArray, axes: tuple[int, ...]) -> FloatArray:
    """Repeat the image at half its size."""
    for axis in axes:
        image = image.take(2 * np.arange(image.shape[axis]), axis, mode="wrap")
    return image
