"""Splits samples or random cases into shards, each of which runs on a fresh simulator.

The shards do not depend on the number of parallel jobs. So neither does the core's state before any
run, nor any verdict, even for Verilog with a bug that depends on earlier runs.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

from .bench import Bench

SHARD_SECONDS = 3.0
"""The target duration of a shard. Starting a simulator takes about 5% of this."""
_MIN_RUN_COUNT = 2
"""Every shard must exercise a second start of the core."""
_RUN_OVERHEAD_SECONDS = 0.01
"""The fixed cost of each run's register accesses."""


def split_into_shards[Item](
    items: Iterable[Item], bench: Bench, *, run_count: int, cycle_count: int
) -> Iterator[Iterable[Item]]:
    """`run_count` and `cycle_count` are estimates for one item."""
    items = iter(items)
    if bench.writes_waves:  # One simulator must write the whole waveform file.
        yield items
        return
    run_count = max(run_count, 1)
    item_seconds = run_count * _RUN_OVERHEAD_SECONDS + cycle_count / bench.cycles_per_second
    shard_size = max(math.ceil(_MIN_RUN_COUNT / run_count), int(SHARD_SECONDS / item_seconds))
    while shard := list(islice(items, shard_size)):
        yield shard
