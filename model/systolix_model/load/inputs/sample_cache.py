"""Caches decoded samples, because calibration reads them many times."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from math import prod
from tempfile import SpooledTemporaryFile
from threading import Lock
from typing import IO

import numpy as np

from ...formats import FloatArray
from ...ops.window import Shape

MAX_MEMORY_BYTES = 1 << 25
MAX_CACHE_BYTES = 1 << 32


class SampleCache:
    """Calls `decode` once for each index. It must return float32 values of `shape`.

    Past `MAX_MEMORY_BYTES` the cache moves to an unnamed temporary file. Samples past
    `MAX_CACHE_BYTES`, or all of them once that file cannot be written, are decoded on each read.
    """

    def __init__(self, decode: Callable[[int], FloatArray], shape: Shape) -> None:
        self._decode, self._shape = decode, shape
        self._sample_bytes = prod(shape) * np.dtype(np.float32).itemsize
        self._capacity = MAX_CACHE_BYTES // self._sample_bytes
        self._offsets: dict[int, int] = {}
        self._lock = Lock()
        self._file = SpooledTemporaryFile(MAX_MEMORY_BYTES)  # noqa: SIM115
        self._close = weakref.finalize(self, _discard_file, self._file)

    def read_batch(self, start: int, stop: int) -> FloatArray:
        with self._lock:
            return np.stack([self._read_sample(index) for index in range(start, stop)])

    def _read_sample(self, index: int) -> FloatArray:
        if index in self._offsets:
            self._file.seek(self._offsets[index])
            data = self._file.read(self._sample_bytes)
            return np.frombuffer(data, np.float32).reshape(self._shape)
        sample = np.ascontiguousarray(self._decode(index))
        if len(self._offsets) < self._capacity:
            try:
                self._offsets[index] = self._file.seek(len(self._offsets) * self._sample_bytes)
                self._file.write(sample.tobytes())
                self._file.flush()
            except OSError:
                self._offsets, self._capacity = {}, 0
                self._close()
        return sample


def _discard_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing retries a write that failed.
        file.close()
