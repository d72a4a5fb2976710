"""Times a plan with the cycle model, at a cost that does not grow with the batch.

A cascade (layers that run together) repeats the same commands every few samples. So for a large
batch, each cascade keeps the tiling of the whole batch but is run on `n` samples and on `2 * n`,
and the difference between the two runs is extrapolated.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil, prod
from typing import NamedTuple

from systolix_model.support.ir_trace import suspend_ir_trace

from ..spec.timing import BENCHMARK_LATENCY
from .arithmetic import ceil_div
from .commands import DataSegment, Load
from .cycle_model.bounds import Bound
from .cycle_model.engines import CycleModel
from .cycle_model.traffic import MemoryModel
from .plan import ProgramPlan
from .planning.cascades import Cascade
from .schedule import Schedule

MAX_EXACT_COMMANDS = 20_000
"""A program of at most this many commands is always timed in full."""
_MIN_PROGRAM_COMMANDS, _MIN_CASCADE_COMMANDS = 4000, 500
"""In the shorter run, so that the transitions between cascades are a small part of it."""


class MemoryTiming(NamedTuple):
    """The parameters of `MemoryModel`."""

    bandwidth: float | None
    latency: int = BENCHMARK_LATENCY
    sticky_arbitration: bool = False


@dataclass
class LayerProfile:
    """Layers overlap, so `cycles` run from the previous store to each of the layer's own."""

    cycles: int = 0
    busy: Counter[Bound] = field(default_factory=Counter)


class _LayerSection(NamedTuple):
    """One layer's part of a cascade. The batch is the shorter run plus `factor` differences."""

    layer: str
    factor: float

    def extrapolate_value(self, short_value: int, long_value: int) -> int:
        return max(round(short_value + self.factor * (long_value - short_value)), long_value)


class Profiler:
    """The cycles and the memory size of `plan`. Commands are generated once, when first needed."""

    def __init__(self, plan: ProgramPlan) -> None:
        self.plan = plan
        self._profiles: dict[MemoryTiming, dict[str, LayerProfile]] = {}

    def profile_layers(self, timing: MemoryTiming) -> dict[str, LayerProfile]:
        """By layer name. A layer without commands has an empty profile."""
        if timing not in self._profiles:
            self._profiles[timing] = self._profile_layers(timing)
        return self._profiles[timing]

    def count_cycles(self, timing: MemoryTiming) -> int:
        return sum(layer.cycles for layer in self.profile_layers(timing).values())

    @property
    def memory_bytes(self) -> int:
        if not self._truncated:
            return self.plan.schedule.memory.size_bytes
        sections, *runs = self._truncated

        def extrapolate_total(short_counts: Counter[str], long_counts: Counter[str]) -> int:
            return sum(
                section.extrapolate_value(short_counts[label], long_counts[label])
                for label, section in sections.items()
            )

        commands = extrapolate_total(
            *(Counter(command.layer for command in run.commands) for run in runs)
        )
        data_bytes = extrapolate_total(*map(_count_data_bytes, runs))
        return replace(runs[0].memory, command_count=commands, data_bytes=data_bytes).size_bytes

    def _profile_layers(self, timing: MemoryTiming) -> dict[str, LayerProfile]:
        if not self._truncated:
            return _simulate_schedule(self.plan.schedule, timing)
        sections, *runs = self._truncated
        short_run, long_run = (_simulate_schedule(run, timing) for run in runs)
        layers = defaultdict[str, LayerProfile](LayerProfile)
        for label, section in sections.items():
            total, short, long = layers[section.layer], short_run[label], long_run[label]
            total.cycles += section.extrapolate_value(short.cycles, long.cycles)
            for part in Bound:
                total.busy[part] += section.extrapolate_value(short.busy[part], long.busy[part])
        return layers

    @cached_property
    def _truncated(self) -> tuple[dict[str, _LayerSection], Schedule, Schedule] | None:
        """The segments by label and the two runs, or None if the whole batch is no more work."""
        plan, command_count = self.plan, self.plan.approximate_command_count
        if command_count <= MAX_EXACT_COMMANDS or plan.batch == 1:
            return None
        sections: dict[str, _LayerSection] = {}
        short_cascades, long_cascades, truncated_count = [], [], 0.0
        parts = (part for cascade in plan.cascades for part in _split_cascade(cascade, plan))
        for index, (cascade, short_count, full_count) in enumerate(parts):
            long_count = min(2 * short_count, plan.batch)
            truncated_count += full_count * (short_count + long_count) / plan.batch
            factor = (plan.batch - short_count) / max(long_count - short_count, 1)
            lowered_layers = []
            for lowered in cascade.lowered_layers:
                label = f"{lowered.layer} (cascade {index})"
                sections[label] = _LayerSection(lowered.layer, factor)
                lowered_layers.append(replace(lowered, layer=label))
            short_cascades.append(
                replace(cascade, lowered_layers=lowered_layers, samples=range(short_count))
            )
            long_cascades.append(
                replace(cascade, lowered_layers=lowered_layers, samples=range(long_count))
            )
        if truncated_count >= command_count:
            return None
        short_plan, long_plan = (
            replace(plan, layers=tuple(sections), cascades=cascades)
            for cascades in (short_cascades, long_cascades)
        )
        with suspend_ir_trace():  # These are samples of the program, and not the program.
            return sections, short_plan.schedule, long_plan.schedule


def _split_cascade(cascade: Cascade, plan: ProgramPlan) -> Iterator[tuple[Cascade, int, float]]:
    """Yield parts that each have one period along the batch axis.

    With each come the sample count of its shorter run, and its commands for the whole batch.
    """
    core, command_count = plan.machine.core, cascade.cost.command_count
    min_commands = max(_MIN_PROGRAM_COMMANDS / len(plan.cascades), _MIN_CASCADE_COMMANDS)
    min_samples = ceil(plan.batch * min_commands / command_count)
    if cascade.strip_buffers or min_samples >= plan.batch:
        yield cascade, min(min_samples, plan.batch), command_count
        return
    (lowered,) = cascade.lowered_layers
    input_bytes = sum(buffer.size_bytes for buffer in lowered.sources)
    buffered_samples = plan.batch * core.activations.words * core.activation_bytes / input_bytes
    pixel_count = sum(prod(op.extent) for op in lowered.ops)
    for op in lowered.ops:
        tiling = cascade.choose_tiling(op, lowered.buffer, plan.machine)
        # The input is read again for each group of kernels, unless all of it fits in the buffer.
        sample_count = max(min_samples, buffered_samples if tiling.kernels_outermost else 0)
        period, unit = plan.batch / ceil_div(plan.batch, tiling.pixels[0]), tiling.position_shape[0]
        short_count = unit * max(round(ceil(sample_count / period) * period / unit), 1)
        yield (
            replace(cascade, lowered_layers=[replace(lowered, ops=(op,))]),
            min(short_count, plan.batch),
            command_count * prod(op.extent) / pixel_count,
        )


def _simulate_schedule(schedule: Schedule, timing: MemoryTiming) -> dict[str, LayerProfile]:
    memory = MemoryModel(timing.latency, timing.bandwidth, schedule.core, timing.sticky_arbitration)
    cycle_model = CycleModel(schedule, memory)
    cycle_model.run()
    layers, previous_end = defaultdict[str, LayerProfile](LayerProfile), 0
    for layer, end in cycle_model.end_times:
        layers[layer].cycles += max(round(end) - previous_end, 0)
        previous_end = max(round(end), previous_end)
    for layer, busy in cycle_model.busy.items():
        layers[layer].busy = busy
    return layers


def _count_data_bytes(schedule: Schedule) -> Counter[str]:
    """The bytes of weights and constants that each layer is the first to load."""
    first_layers: dict[DataSegment, str] = {}
    for command in schedule.commands:
        if isinstance(command, Load) and isinstance(command.address.base, DataSegment):
            first_layers.setdefault(command.address.base, command.layer)
    data_bytes = Counter[str]()
    for data_segment, layer in first_layers.items():
        data_bytes[layer] += data_segment.size_bytes
    return data_bytes
