"""Allocates on-chip storage as a ring buffer, and reuses data that has not been overwritten."""

from collections import OrderedDict
from collections.abc import Hashable

from ..commands import Storage, StorageRegion


class RingAllocator:
    """Allocates from `start:stop` of `storage`, and evicts in FIFO order.

    A working set that fits is loaded once, however often it is requested.
    """

    def __init__(self, storage: Storage, start: int, stop: int) -> None:
        self._storage, self._start, self._stop = storage, start, stop
        self._head = start
        self._regions: OrderedDict[Hashable, StorageRegion] = OrderedDict()

    @property
    def size(self) -> int:
        return self._stop - self._start

    def reset_start(self, start: int) -> None:
        """Evict everything, and from now on allocate only at or above `start`."""
        self._start, self._head = start, max(self._head, start)
        self._regions.clear()

    def find_or_allocate(self, key: Hashable, size: int) -> tuple[StorageRegion, bool]:
        """Return the region for `key`, and whether it is newly allocated and so must be loaded."""
        regions = self._regions
        if key in regions:
            return regions[key], False
        if self._head + size > self._stop:
            self._evict_regions(self._head, self._stop)
            self._head = self._start
        region = StorageRegion(self._storage, self._head, self._head + size)
        assert region.stop <= self._stop, "the tiling limits each allocation to the ring's size"
        self._evict_regions(region.start, region.stop)
        self._head, regions[key] = region.stop, region
        return region, True

    def _evict_regions(self, start: int, stop: int) -> None:
        """Evict the regions that begin in `start:stop`. The oldest is just past the head."""
        while self._regions and start <= next(iter(self._regions.values())).start < stop:
            self._regions.popitem(last=False)
