"""Counts the bus beats and bursts of each load and store, and models the memory's bandwidth."""

from functools import lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np

from ...spec.config import CoreConfig
from ...spec.sizes import BURST_BEATS
from ..commands import Load, SetLayout, Store
from .events import Suspendable

TIME_SLICE_BEATS = 32
"""Reads and writes really interleave by the beat. Time slices this long are faster to simulate."""


class BusTraffic(NamedTuple):
    beats: int
    bursts: int
    chunks: int


def count_load_traffic(load: Load, address: int, core: CoreConfig) -> BusTraffic:
    rows = load.chunks // load.columns
    return _count_traffic(
        address, load.size, (load.columns, load.column_stride), (rows, load.row_stride), core
    )


def count_store_traffic(
    store: Store, layout: SetLayout, address: int, core: CoreConfig
) -> BusTraffic:
    size, columns = store.groups * core.lanes << layout.wide, (store.columns, layout.column_stride)
    if store.contiguous:
        size, columns = size * store.columns, (1, 0)
    return _count_traffic(
        address, size, columns, (store.pixels // store.columns, layout.row_stride), core
    )


def _count_traffic(
    address: int, size: int, columns: tuple[int, int], rows: tuple[int, int], core: CoreConfig
) -> BusTraffic:
    beat_bytes = core.bus_bytes
    return _count_beats_and_bursts(
        address % (beat_bytes * BURST_BEATS), size, columns, rows, beat_bytes
    )


@lru_cache(maxsize=1 << 14)
def _count_beats_and_bursts(
    address: int, size: int, columns: tuple[int, int], rows: tuple[int, int], beat_bytes: int
) -> BusTraffic:
    starts = address + np.add.outer(*(np.arange(count) * step for count, step in (rows, columns)))
    first, last = starts // beat_bytes, (starts + size - 1) // beat_bytes
    beats, bursts = last - first + 1, last // BURST_BEATS - first // BURST_BEATS + 1
    return BusTraffic(int(beats.sum()), int(bursts.sum()), starts.size)


class MemoryModel:
    """A memory that takes `beat_cycles` for each beat, or zero if `bandwidth` is unlimited.

    Reads and writes share a limited bandwidth. With `sticky_arbitration`, one direction keeps the
    memory until it has no more requests, as on a board's DRAM port.
    """

    def __init__(
        self,
        latency: int,
        bandwidth: float | None,
        core: CoreConfig,
        sticky_arbitration: bool = False,
    ) -> None:
        self.latency = latency
        self.beat_cycles = core.bus_bytes / bandwidth if bandwidth else 0.0
        self._sticky_arbitration, self._is_write, self._free_time = sticky_arbitration, False, 0.0

    def count_time_slices(self, beats: int) -> int:
        return ceil(beats / TIME_SLICE_BEATS) if self.beat_cycles else 1

    def schedule_transfer(
        self, beats: float, start_time: float, end_time: float, *, is_write: bool = False
    ) -> Suspendable[float]:
        """The time at which a transfer ends, if alone it would run from `start_time` to
        `end_time`.
        """
        if not self.beat_cycles:
            return end_time
        yield start_time, None  # so that the earliest requester is served first
        while (
            self._sticky_arbitration
            and is_write != self._is_write
            and start_time <= self._free_time
        ):
            start_time = self._free_time + 1
            yield start_time, None
        self._is_write = is_write
        self._free_time = max(self._free_time, start_time) + beats * self.beat_cycles
        return max(self._free_time, end_time)
