"""Searches for the cores that fit a platform, and ranks them by estimated cycles on a model.

Thousands may fit, too many for the cycle model in `estimate`. They are sorted by a closed-form
estimate, and only the most promising are timed with the cycle model.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from systolix_model.graph.fixed import FixedNetwork
from systolix_model.support.errors import SystolixError
from systolix_model.support.ir_trace import suspend_ir_trace
from systolix_model.support.progress import Progress, ignore_progress

from ..estimate import Estimate, estimate_network
from ..spec.config import MAX_ARRAY_SIDE, CoreConfig
from .analytic_cycles import CoreShape, estimate_analytic_cycles, iter_matmul_shapes
from .downsizing import iter_smaller_buffers, resize_core
from .model_widths import select_default_core
from .platforms import Platform
from .resources import Resources, estimate_resources

_LANE_COUNTS = (8, 4, 2, 1)
_BUS_BITS = (128, 64, 32)

_EXTRA_TRIALS = 20
"""The number of cores to time beyond the `limit` that is returned."""
_MAX_TIMED_CYCLES = 10_000_000
"""The cycle model's run time grows with the cycles. Past this total, the search ends early."""
_MIN_CANDIDATES = 3


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A core that fits, with its estimated resources and cycles."""

    resources: Resources
    estimate: Estimate

    @property
    def core(self) -> CoreConfig:
        return self.estimate.core

    @property
    def cycles(self) -> int:
        return self.estimate.cycles


def find_fitting_cores(
    fixed: FixedNetwork,
    platform: Platform,
    *,
    base_core: CoreConfig | None = None,
    batch: int = 1,
    limit: int = 10,
    progress: Progress = ignore_progress,
) -> list[Candidate]:
    """Return up to `limit` cores with distinct array sizes, fastest first.

    `base_core` gives the cell type, the word widths and the maximum buffer sizes; by default it is
    selected for the model. With limited bandwidth, only the fastest core and `base_core` are also
    timed with the default plan, since timing all would double the search. For the other cores,
    `cycles` is an upper bound.
    """
    base_core = base_core or select_default_core(fixed)
    *_, smallest = iter_smaller_buffers(
        resize_core(base_core, rows=2, columns=1, bus_bits=_BUS_BITS[-1])
    )
    if exceeded := platform.find_exceeded_core_limits(smallest):
        raise SystolixError(f"no core fits: the smallest needs {' and '.join(exceeded)}")
    workload = list(iter_matmul_shapes(fixed, batch))
    shapes = sorted(
        _iter_core_shapes(base_core, platform),
        key=lambda core_shape: estimate_analytic_cycles(
            core_shape, workload, base_core, platform.bandwidth
        ),
    )

    # Tracing the IR of every candidate would write hundreds of files.
    estimate_core = partial(
        suspend_ir_trace()(estimate_network),
        fixed,
        batch=batch,
        latency=platform.latency,
        bandwidth=platform.bandwidth,
    )
    best: dict[tuple[int, int], Candidate] = {}
    trial_counts: Counter[tuple[int, int]] = Counter()
    cycles_timed, last_error = 0, None
    for shape in shapes:
        array_size, is_over_budget = (shape.rows, shape.columns), cycles_timed > _MAX_TIMED_CYCLES
        if trial_counts.total() >= _EXTRA_TRIALS + limit or (
            is_over_budget and len(best) >= _MIN_CANDIDATES
        ):
            break
        if trial_counts[array_size] >= (1 if is_over_budget else 2) or not (
            core := _find_largest_core(shape, base_core, platform)
        ):
            continue
        progress("Timing the cores that fit", trial_counts.total(), None)
        trial_counts[array_size] += 1
        try:
            core_estimate = estimate_core(core, compare_plans=False)
        except SystolixError as error:
            last_error = error
            continue
        cycles_timed += core_estimate.cycles
        if array_size not in best or core_estimate.cycles < best[array_size].cycles:
            best[array_size] = Candidate(resources=estimate_resources(core), estimate=core_estimate)

    if not best:
        raise SystolixError(f"no core that fits can run this model: {last_error}")
    ranked = sorted(best.values(), key=_get_rank)[:limit]
    for index, candidate in enumerate(ranked):
        if platform.bandwidth and (index == 0 or candidate.core == base_core):
            ranked[index] = replace(candidate, estimate=estimate_core(candidate.core))
    return sorted(ranked, key=_get_rank)


def _get_rank(candidate: Candidate) -> tuple[int, int]:
    return candidate.cycles, candidate.resources.multipliers


def _iter_core_shapes(base_core: CoreConfig, platform: Platform) -> Iterator[CoreShape]:
    bus_widths = [bits for bits in _BUS_BITS if bits <= platform.device.bus_bits]
    filtering_options = (
        (False, True) if replace(base_core, filtering=True).has_winograd else (False,)
    )
    for rows, columns in product(
        range(2, MAX_ARRAY_SIDE + 1, base_core.array.cell_rows), range(1, MAX_ARRAY_SIDE + 1)
    ):
        multipliers = replace(base_core, rows=rows, columns=columns, lanes=1).multipliers
        if not platform.find_exceeded_limits({"dsp": multipliers}):
            for lanes, bus_bits, filtering in product(_LANE_COUNTS, bus_widths, filtering_options):
                if columns % lanes == 0:
                    yield CoreShape(rows, columns, lanes, bus_bits, filtering)


def _find_largest_core(
    shape: CoreShape, base_core: CoreConfig, platform: Platform
) -> CoreConfig | None:
    """Return the core of this `shape` with the largest buffers that fit, or None."""
    with suppress(SystolixError):  # The lane count is invalid for this array or bus.
        cores = list(iter_smaller_buffers(resize_core(base_core, **vars(shape))))
        if not platform.find_exceeded_core_limits(cores[-1]):
            return next(core for core in cores if not platform.find_exceeded_core_limits(core))
    return None
