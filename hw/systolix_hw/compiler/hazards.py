"""Dependency analysis: finds the read-after-write and write-after-read hazards between commands.

The core counts finished loads, im2col tiles, stores and acknowledged stores. A command's
dependencies are expressed as the values that those counters must reach before it starts.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..spec import isa
from .commands import Access, Command, Im2col, Load, Storage, StorageRegion, Store
from .tensor_buffers import Box

CounterValues = list[int]
"""A value for each of `isa.COUNTERS`."""
LOADS, IM2COL_TILES, STORES, ACKNOWLEDGED_STORES = range(len(isa.COUNTERS))

_MAX_RECENT_WRITES = 12
"""Writes to a region that are tracked by box. A read waits for all older ones, whether they overlap
it or not, since they have long finished.
"""


def advance_counters(counts: CounterValues, command: Command) -> None:
    """Add the events that `command` causes to `counts`."""
    if isinstance(command, Im2col):
        counts[IM2COL_TILES] += command.im2col_tile_count
    elif isinstance(command, Load):
        counts[LOADS] += 1
    elif isinstance(command, Store):
        counts[STORES] += 1
        counts[ACKNOWLEDGED_STORES] += command.address.base is not None


@dataclass(slots=True)
class _AccessHistory:
    """The counts at which the accesses to one region finish."""

    free_counts: CounterValues
    """When the regions that it overwrites are no longer accessed."""
    last_use_counts: CounterValues
    """When its own accesses so far have finished."""
    older_writes: CounterValues
    recent_writes: deque[tuple[Box | None, int, int]] = field(default_factory=deque)
    """Each write's box, counter index and count."""


def analyze_dependencies(commands: Iterable[Command]) -> Iterator[tuple[Command, CounterValues]]:
    """Yield each command, with the counts that must be reached before it starts."""
    issued_counts = [0] * len(isa.COUNTERS)
    histories: dict[StorageRegion, _AccessHistory] = {}
    region_maps: dict[Storage, RegionMap] = defaultdict(RegionMap)
    for command in commands:
        required_counts = [0] * len(issued_counts)
        advance_counters(issued_counts, command)
        if not command.reads and not command.writes:
            yield command, required_counts
            continue
        counter = LOADS if isinstance(command, Load) else STORES
        finish_count = issued_counts[counter]
        if isinstance(command, Im2col):
            counter, finish_count = IM2COL_TILES, issued_counts[IM2COL_TILES] + (not command.flush)

        for access in command.reads:
            if history := histories.get(access.region):
                _require_writes(required_counts, history, access)
                history.last_use_counts[counter] = finish_count
        for region, box in command.writes:
            if not (history := histories.get(region)):
                free_counts = [0] * len(issued_counts)
                for overwritten in region_maps[region.storage].insert_region(region):
                    _merge_maximum(free_counts, histories[overwritten].last_use_counts)
                history = histories[region] = _AccessHistory(
                    free_counts, free_counts.copy(), [0] * len(issued_counts)
                )
            _merge_maximum(required_counts, history.free_counts)
            is_acknowledged = region.storage is Storage.MEMORY
            _record_write(
                history,
                box,
                *(
                    (ACKNOWLEDGED_STORES, issued_counts[ACKNOWLEDGED_STORES])
                    if is_acknowledged
                    else (counter, finish_count)
                ),
            )
        # An engine executes its commands in order, and memory performs writes in order.
        required_counts[counter] = 0
        if counter == STORES:
            required_counts[ACKNOWLEDGED_STORES] = 0
        yield command, required_counts


def _merge_maximum(counts: CounterValues, other_counts: CounterValues) -> None:
    for counter, other_count in enumerate(other_counts):
        if other_count > counts[counter]:
            counts[counter] = other_count


def _require_writes(
    required_counts: CounterValues, history: _AccessHistory, access: Access
) -> None:
    _merge_maximum(required_counts, history.older_writes)
    for box, counter, finish_count in reversed(history.recent_writes):
        if (
            box is None
            or access.box is None
            or all(map(_is_overlapping, box, access.box, strict=True))
        ):
            required_counts[counter] = max(required_counts[counter], finish_count)
            return


def _record_write(
    history: _AccessHistory, box: Box | None, counter: int, finish_count: int
) -> None:
    """One engine makes all the writes to a region, so they finish in program order."""
    history.last_use_counts[counter] = finish_count
    history.recent_writes.append((box, counter, finish_count))
    if len(history.recent_writes) > _MAX_RECENT_WRITES:
        _, older_counter, older_count = history.recent_writes.popleft()
        history.older_writes[older_counter] = older_count


def _is_overlapping(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


class RegionMap:
    """An interval map from a storage's addresses to the region that last held them."""

    def __init__(self) -> None:
        self._starts = [0]
        self._regions: list[StorageRegion | None] = [None]

    def insert_region(self, region: StorageRegion) -> list[StorageRegion]:
        """Insert `region`, and return the regions that it overwrites."""
        starts, regions = self._starts, self._regions
        first, end = bisect_left(starts, region.start), bisect_right(starts, region.stop)
        overwritten = regions[
            bisect_right(starts, region.start) - 1 : bisect_left(starts, region.stop)
        ]
        starts[first:end], regions[first:end] = (
            [region.start, region.stop],
            [region, regions[end - 1]],
        )
        return list(filter(None, overwritten))
