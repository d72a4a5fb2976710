"""Estimates a network's cycles and traffic, by layer, with the compiler's cycle model.

Every figure is a total over the samples.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from systolix_model.graph.fixed import FixedNetwork
from systolix_model.support.errors import SystolixError
from systolix_model.support.garbage_collection import pause_garbage_collection

from .compiler import plan_network
from .compiler.cycle_model.bounds import Bound
from .compiler.limits import check_memory_size
from .compiler.profiling import MemoryTiming, Profiler
from .spec.config import CoreConfig
from .spec.timing import BENCHMARK_LATENCY

_TIE_RATIO = 0.9
_ADDITIVE_FIELDS = ("cycles", "macs", "read_bytes", "written_bytes")


@dataclass(frozen=True, kw_only=True)
class LayerEstimate:
    """Bytes count whole bus beats, as the core's counters do."""

    name: str
    kind: str
    cycles: int
    macs: int
    utilisation: float
    read_bytes: int
    written_bytes: int
    bound: Bound
    busy: Mapping[Bound, int]
    """The cycles that each resource would need if it never waited for another."""


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """`cycles` runs from start to interrupt, over all `programs`. `host_layers` are not counted."""

    name: str
    core: CoreConfig
    latency: int
    bandwidth: float | None
    batch: int
    programs: int
    memory_bytes: int
    """Instructions, weights and tensors, with every program in memory at once."""
    layers: tuple[LayerEstimate, ...]
    host_layers: tuple[str, ...]

    @property
    def cycles(self) -> int:
        return sum(layer.cycles for layer in self.layers)

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    @property
    def utilisation(self) -> float:
        return self.macs / (self.cycles * self.core.macs_per_cycle)

    @property
    def read_bytes(self) -> int:
        return sum(layer.read_bytes for layer in self.layers)

    @property
    def written_bytes(self) -> int:
        return sum(layer.written_bytes for layer in self.layers)

    def summary(self) -> dict[str, Any]:
        """Every figure, ready for JSON."""
        totals = ("cycles", "macs", "utilisation", "read_bytes", "written_bytes")
        return {name: getattr(self, name) for name in totals} | asdict(self)


@pause_garbage_collection()
def estimate_network(
    fixed: FixedNetwork,
    core: CoreConfig,
    *,
    latency: int = BENCHMARK_LATENCY,
    bandwidth: float | None = None,
    batch: int = 1,
    sticky_arbitration: bool = False,
    compare_plans: bool = True,
) -> Estimate:
    """Estimate `batch` samples on a memory with a `latency` in cycles.

    `bandwidth` is in bytes a cycle, for reads and writes together; None is a beat a cycle each way.
    With `sticky_arbitration`, one direction keeps the memory until it has no more requests.
    `compare_plans` is as for `plan_network`. The figures for a large batch are extrapolated.
    """
    if latency < 1:
        raise SystolixError(f"the memory's latency is at least one cycle, not {latency}")
    layers: list[LayerEstimate] = []
    memory_sizes = []
    memory_timing = MemoryTiming(bandwidth, latency, sticky_arbitration)
    for profiler in plan_network(
        fixed, core, batch=batch, bandwidth=bandwidth, compare_plans=compare_plans
    ):
        memory_sizes.append(profiler.memory_bytes)
        check_memory_size(memory_sizes[-1], batch)
        layers += _estimate_layers(fixed, profiler, memory_timing)
    if not layers:
        raise SystolixError(f"{fixed.network.name}: none of its layers runs on the core")
    on_core = {layer.name for layer in layers}
    return Estimate(
        name=fixed.network.name,
        core=core,
        latency=latency,
        bandwidth=bandwidth,
        batch=batch,
        programs=len(memory_sizes),
        memory_bytes=sum(memory_sizes),
        layers=tuple(layers),
        host_layers=tuple(
            layer.name for layer in fixed.network.layers if layer.name not in on_core
        ),
    )


def _estimate_layers(
    fixed: FixedNetwork, profiler: Profiler, memory_timing: MemoryTiming
) -> Iterator[LayerEstimate]:
    plan, profiles = profiler.plan, profiler.profile_layers(memory_timing)
    core, bandwidth = plan.machine.core, memory_timing.bandwidth
    beat_cycles = core.bus_bytes / bandwidth if bandwidth else 0.0
    layers = {layer.name: layer for layer in fixed.network.layers}
    for name in plan.layers:
        cycles, busy = profiles[name].cycles, profiles[name].busy.copy()
        macs = plan.batch * fixed.network.count_macs(layers[name])
        busy[Bound.BANDWIDTH] = round((busy[Bound.READ_BUS] + busy[Bound.WRITE_BUS]) * beat_cycles)
        ordered: dict[Bound, int] = {
            resource: busy[resource]
            for resource in Bound
            if resource not in (Bound.LATENCY, Bound.NOTHING)
        }
        yield LayerEstimate(
            name=name,
            kind=layers[name].kind,
            cycles=cycles,
            macs=macs,
            utilisation=macs / (cycles * core.macs_per_cycle) if cycles else 0.0,
            read_bytes=busy[Bound.READ_BUS] * core.bus_bytes,
            written_bytes=busy[Bound.WRITE_BUS] * core.bus_bytes,
            bound=_find_bound(ordered, cycles),
            busy=ordered,
        )


def _find_bound(busy: dict[Bound, int], cycles: int) -> Bound:
    """The busiest resource. Of two that are nearly as busy, the earlier is the more specific."""
    max_cycles = max(busy.values())
    if not cycles:
        return Bound.NOTHING
    if 2 * max_cycles < cycles:
        return Bound.LATENCY
    return next(
        resource for resource, busy_cycles in busy.items() if busy_cycles >= _TIE_RATIO * max_cycles
    )


def estimate_runs(
    fixed: FixedNetwork,
    core: CoreConfig,
    sample_count: int,
    *,
    latency: int = BENCHMARK_LATENCY,
    bandwidth: float | None = None,
    batch: int = 1,
    sticky_arbitration: bool = False,
) -> Estimate:
    """Estimate `sample_count` samples, which take one program run for each batch.

    The last batch may be shorter. `memory_bytes` is that of one full batch.
    """
    estimate_batch = partial(
        estimate_network,
        fixed,
        core,
        latency=latency,
        bandwidth=bandwidth,
        sticky_arbitration=sticky_arbitration,
    )
    full = estimate_batch(batch=min(batch, sample_count))
    full_count, remainder = divmod(sample_count, full.batch)
    runs = [(full_count, full)]
    if remainder:
        runs.append((1, estimate_batch(batch=remainder)))

    def sum_layer(index: int) -> LayerEstimate:
        parts = [(repeats, run.layers[index]) for repeats, run in runs]
        first = full.layers[index]
        cycles, macs, read, written = (
            sum(run_count * getattr(part, field_name) for run_count, part in parts)
            for field_name in _ADDITIVE_FIELDS
        )
        return replace(
            first,
            cycles=cycles,
            macs=macs,
            utilisation=macs / (cycles * core.macs_per_cycle) if cycles else 0.0,
            read_bytes=read,
            written_bytes=written,
            busy={
                resource: sum(run_count * part.busy.get(resource, 0) for run_count, part in parts)
                for resource in first.busy
            },
        )

    return replace(full, layers=tuple(map(sum_layer, range(len(full.layers)))))
