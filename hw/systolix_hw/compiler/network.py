"""The compiler's entry points, which take a quantized network through its stages.

`plan_network` partitions, lowers, plans and places. `schedule_network` also generates commands, and
`compile_network` also encodes them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from systolix_model.graph.fixed import FixedNetwork, get_layer_name
from systolix_model.ops import FixedLayer
from systolix_model.support.errors import SystolixError, prefix_layer_errors
from systolix_model.support.garbage_collection import pause_garbage_collection
from systolix_model.support.ir_trace import is_ir_traced, suspend_ir_trace, trace_ir

from ..spec.config import CoreConfig
from .encoding import encode_schedule
from .limits import (
    check_bandwidth,
    check_batch_instructions,
    check_instruction_count,
    check_layer,
    check_memory_size,
    count_min_instructions,
)
from .listing import EncodedProgram
from .lowering import lower_layers
from .partition import partition_network
from .placement import allocate_in_memory, compute_live_ranges
from .plan import ProgramPlan
from .planning.cascades import plan_cascades
from .planning.cost import MachineModel
from .profiling import Profiler
from .program import Program
from .schedule import Schedule
from .selection import select_faster_plan


@pause_garbage_collection()
def compile_network(
    fixed: FixedNetwork,
    core: CoreConfig,
    *,
    batch: int = 1,
    keep: bool = False,
    bandwidth: float | None = None,
) -> list[Program]:
    """Compile one program, for `batch` samples, for each partition step with core layers.

    With `keep`, every layer's tensor is an output. Otherwise tensors that the host does not
    need stay on the chip, or share memory.

    A program runs on any memory, but is tiled for one of `bandwidth` bytes a cycle, or if that is
    None, for one as fast as the bus. At that `bandwidth`, the cycle model finds it no slower than
    the program for None.
    """
    schedules = schedule_network(fixed, core, batch=batch, keep=keep, bandwidth=bandwidth)
    programs = []
    for schedule in schedules:
        programs.append(encode_schedule(schedule))
        trace_ir("encoding", EncodedProgram(programs[-1]))
    return programs


def schedule_network(
    fixed: FixedNetwork,
    core: CoreConfig,
    *,
    batch: int = 1,
    keep: bool = False,
    bandwidth: float | None = None,
) -> Iterator[Schedule]:
    """The programs of `compile_network`, one at a time, before they are encoded."""
    profilers = plan_network(fixed, core, batch=batch, keep=keep, bandwidth=bandwidth)
    return _generate_schedules([profiler.plan for profiler in profilers], batch)


def plan_network(
    fixed: FixedNetwork,
    core: CoreConfig,
    *,
    batch: int = 1,
    keep: bool = False,
    bandwidth: float | None = None,
    compare_plans: bool = True,
) -> Iterator[Profiler]:
    """Yield a `Profiler` that holds the plan of each program of `compile_network`.

    Without `compare_plans`, the plan for `bandwidth` is not timed against the default plan.
    """
    if batch < 1:
        raise SystolixError(f"batch must be at least one sample, not {batch}")
    check_bandwidth(bandwidth)
    programs, machine = _partition_and_check(fixed, core), MachineModel(core, bandwidth)
    compare_plans = compare_plans and bandwidth is not None
    return (
        _plan_program(fixed, layers, machine, batch, keep, compare_plans) for layers in programs
    )


def can_run_on_core(fixed: FixedNetwork, core: CoreConfig) -> bool:
    """Whether the core's words and sums are wide enough."""
    try:
        _partition_and_check(fixed, core)
    except SystolixError:
        return False
    return True


def _partition_and_check(fixed: FixedNetwork, core: CoreConfig) -> list[Sequence[FixedLayer]]:
    """The layers of each program. Raises `SystolixError` if one is too wide for `core`."""
    programs: list[Sequence[FixedLayer]] = [
        step.core for step in partition_network(fixed) if step.core
    ]
    for layer in (layer for layers in programs for layer in layers):
        with prefix_layer_errors(get_layer_name(layer)):
            check_layer(fixed, layer, core)
    return programs


def _generate_schedules(plans: list[ProgramPlan], batch: int) -> Iterator[Schedule]:
    check_batch_instructions(sum(plan.approximate_command_count for plan in plans), batch)
    while plans:
        schedule = plans.pop(0).schedule
        check_memory_size(schedule.memory.size_bytes, batch)
        yield schedule


def _plan_program(
    fixed: FixedNetwork,
    layers: Sequence[FixedLayer],
    machine: MachineModel,
    batch: int,
    keep: bool,
    compare_plans: bool,
) -> Profiler:
    names = tuple(map(get_layer_name, layers))
    output_names = set(names) if keep else _find_live_outputs(fixed, set(names))
    lowered = lower_layers(fixed, layers, output_names, machine.core, batch)
    trace_ir("lowering", lowered)
    inputs, outputs = lowered.inputs.values(), lowered.outputs.values()
    largest = max(lowered.lowered_layers, key=lambda candidate: candidate.buffer.size_bytes)
    with prefix_layer_errors(largest.layer):
        check_memory_size(
            sum(buffer.size_bytes for buffer in {*inputs, *outputs, largest.buffer}), batch
        )
        check_instruction_count(count_min_instructions(lowered.lowered_layers, machine.core))

    def make_plan(target: MachineModel) -> ProgramPlan:
        cascades = plan_cascades(lowered.lowered_layers, outputs, target)
        on_chip = {buffer for cascade in cascades for buffer in cascade.allocations}
        live_ranges = compute_live_ranges([cascade.lowered_layers for cascade in cascades])
        in_memory = {
            buffer: live_range
            for buffer, live_range in live_ranges.items()
            if buffer not in on_chip
        }
        return ProgramPlan(
            machine=target,
            types=fixed.types,
            layers=names,
            batch=batch,
            cascades=cascades,
            placement=allocate_in_memory(inputs, outputs, in_memory),
            inputs=lowered.inputs,
            outputs=lowered.outputs,
        )

    plan = make_plan(machine)
    with prefix_layer_errors(largest.layer):
        check_memory_size(plan.placement.size_bytes, batch)
    profiler = Profiler(plan)
    if compare_plans:
        with suspend_ir_trace():
            profiler = select_faster_plan(plan, make_plan(machine._replace(bandwidth=None)))
        if is_ir_traced():  # Discard the cached commands, so that their passes are traced.
            profiler = Profiler(replace(profiler.plan))
    trace_ir("planning", profiler.plan)
    return profiler


def _find_live_outputs(fixed: FixedNetwork, program: set[str]) -> set[str]:
    """The tensors of `program` that are network outputs, or are read outside it."""
    other_layers = (layer for layer in fixed.network.layers if layer.name not in program)
    output_names = {
        *fixed.network.outputs,
        *(name for layer in other_layers for name in layer.input_names),
    }
    # A program without consumers outputs every tensor, so that it can still be verified.
    return output_names & program or program
