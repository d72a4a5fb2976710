"""Running per-channel statistics of the error against float, so that no batch has to be kept."""

import math

import numpy as np

from ..formats import FloatArray
from ..ops.common.sliding import to_channels_last
from .results import CHUNK_SIZE, Error, compute_sqnr_db

_FLOAT_NOISE = 8 * float(np.finfo(np.float32).eps)
"""The float32 rounding error, relative to the signal. A 16-bit step is 16 times larger."""


class ErrorStatistics:
    def __init__(self, channel_count: int = 1) -> None:
        self._signal_power, self._noise_power = np.zeros(channel_count), np.zeros(channel_count)
        self._max_error = self._peak_power = self._absolute_error_sum = 0.0
        self._value_count = 0

    def add_batch(self, exact: FloatArray, approximate: FloatArray) -> None:
        """Accumulate the error between two tensors of shape `[batch, *shape]`."""
        channel_count = len(self._signal_power)
        expected, actual = (
            (to_channels_last(tensor) if tensor.ndim > 1 else tensor).reshape(-1, channel_count)
            for tensor in (exact, approximate)
        )
        chunk_size = max(1, CHUNK_SIZE // channel_count)
        ones = np.ones(min(chunk_size, len(expected)))  # A dot product is the fastest sum.
        for start in range(0, len(expected), chunk_size):
            signal = expected[start : start + chunk_size].astype(np.float64)
            noise = actual[start : start + chunk_size].astype(np.float64)
            noise -= signal
            chunk_ones = ones[: len(signal)]
            self._absolute_error_sum += float(chunk_ones.dot(np.abs(noise, out=noise)).sum())
            self._max_error = max(self._max_error, float(noise.max()))
            self._noise_power += chunk_ones.dot(np.square(noise, out=noise))
            self._signal_power += chunk_ones.dot(np.square(signal, out=signal))
            self._peak_power = max(self._peak_power, float(signal.max()))
        self._value_count += exact.size

    def compute_error(self) -> Error:
        """Return the total error, which is zero if no difference exceeds float32 rounding."""
        noise = float(self._noise_power.sum())
        if math.isfinite(noise) and self._max_error <= _FLOAT_NOISE * math.sqrt(self._peak_power):
            return Error(sqnr_db=math.inf, max_error=0.0, mean_error=0.0, rms_error=0.0)
        return Error(
            sqnr_db=compute_sqnr_db(float(self._signal_power.sum()), noise),
            max_error=self._max_error,
            mean_error=self._absolute_error_sum / self._value_count,
            rms_error=math.sqrt(noise / self._value_count),
        )

    def compute_channel_sqnr_db(self) -> FloatArray:
        noise = np.where(
            self._noise_power < _FLOAT_NOISE**2 * self._signal_power, 0, self._noise_power
        )
        return np.array(list(map(compute_sqnr_db, self._signal_power, noise, strict=True)))
