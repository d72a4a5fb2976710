"""The minimum and maximum of each channel of a tensor in each calibration sample."""

import math

import numpy as np

from ...formats import FloatArray
from ...ops.common.sliding import to_channels_last
from ...ops.window import Shape

_MAX_GROUP_COUNT = 128


class ChannelExtremes:
    """Stores one row per *group*: one sample or, beyond `_MAX_GROUP_COUNT`, several in rotation."""

    def __init__(self, shape: Shape) -> None:
        channel_count, self.pixel_count = math.prod(shape[:1]), math.prod(shape[1:])
        self._lows = np.full((_MAX_GROUP_COUNT, channel_count), np.inf, np.float32)
        self._highs = -self._lows
        self._sums = np.zeros(channel_count)
        self._sample_count = 0

    @property
    def lows(self) -> FloatArray:
        """`[groups, channels]`."""
        return self._lows[: self._sample_count].astype(np.float64)

    @property
    def highs(self) -> FloatArray:
        return self._highs[: self._sample_count].astype(np.float64)

    @property
    def mean(self) -> FloatArray:
        return self._sums / (self._sample_count * self.pixel_count)

    def add_batch(self, batch: FloatArray) -> None:
        values = (to_channels_last(batch) if batch.ndim > 1 else batch).reshape(
            len(batch), self.pixel_count, -1
        )
        groups = (self._sample_count + np.arange(len(batch))) % _MAX_GROUP_COUNT
        with np.errstate(over="ignore"):
            np.minimum.at(self._lows, groups, values.min(axis=1))
            np.maximum.at(self._highs, groups, values.max(axis=1))
        self._sums += values.sum(axis=(0, 1), dtype=np.float64)
        self._sample_count += len(batch)
