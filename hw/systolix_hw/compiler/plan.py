"""One program after planning and placement, from which commands are generated on demand.

Its text form has each buffer's memory offset, and then the cascades (layers that run together, tile
by tile), each with its on-chip buffers and the tiling of its ops. `%n` is a buffer's label in the
lowered program.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from systolix_model.ops import TensorTypes
from systolix_model.support.ir_trace import check_invariant
from systolix_model.support.text import escape_unprintable

from .arithmetic import format_range, intersect_ranges
from .codegen.generator import CommandGenerator
from .command_passes import run_command_passes
from .commands import Command
from .lowered_program import label_buffers
from .placement import BufferPlacement, MemoryMap, compute_live_ranges, lay_out_segments
from .planning.buffer_budget import get_padding_words, get_scratch_limit
from .planning.cascades import Cascade
from .planning.cost import MachineModel
from .schedule import Schedule
from .tensor_buffers import TensorBuffer


@dataclass(frozen=True, eq=False, kw_only=True)
class ProgramPlan:
    """The cascades and buffer placement of one program. `machine` is what they are chosen for."""

    machine: MachineModel
    types: TensorTypes
    layers: tuple[str, ...]
    batch: int
    cascades: Sequence[Cascade]
    placement: BufferPlacement
    inputs: Mapping[str, TensorBuffer]
    outputs: Mapping[str, TensorBuffer]

    @property
    def approximate_command_count(self) -> int:
        return round(sum(cascade.cost.command_count for cascade in self.cascades))

    @cached_property
    def schedule(self) -> Schedule:
        """The generated commands. Time and memory are proportional to their number."""
        commands = run_command_passes(
            CommandGenerator(self.placement.offsets, self.machine).generate_commands(self.cascades)
        )
        return Schedule(
            core=self.machine.core,
            types=self.types,
            layers=self.layers,
            commands=commands,
            memory=_make_memory_map(commands, self.placement),
            inputs=self.inputs,
            outputs=self.outputs,
        )

    def to_text(self) -> str:
        lowered_layers = (
            lowered for cascade in self.cascades for lowered in cascade.lowered_layers
        )
        labels = label_buffers(self.inputs.values(), lowered_layers)
        lines = [
            f"memory {labels[buffer]} bytes {offset}:{offset + buffer.size_bytes}"
            for buffer, offset in self.placement.offsets.items()
        ]
        for cascade in self.cascades:
            lines += self._format_cascade(cascade, labels)
        return "\n".join(lines)

    def verify_invariants(self) -> None:
        """In every cascade, each buffer is allocated, and overlaps no other that is live."""
        core, offsets = self.machine.core, self.placement.offsets
        start, stop = (
            get_bound(core) * core.activation_bytes
            for get_bound in (get_padding_words, get_scratch_limit)
        )
        live_ranges = compute_live_ranges([cascade.lowered_layers for cascade in self.cascades])
        live_ranges |= dict.fromkeys(self.placement.spaces, range(len(self.cascades)))
        for index, cascade in enumerate(self.cascades):
            on_chip = cascade.allocations
            live = [buffer for buffer, steps in live_ranges.items() if index in steps]
            in_memory = [buffer for buffer in live if buffer not in on_chip]
            check_invariant(
                offsets.keys() >= set(in_memory), f"cascade {index} has an unallocated buffer"
            )
            check_invariant(
                all(start <= span.start and span.stop <= stop for span in on_chip.values()),
                f"cascade {index} has an on-chip buffer outside bytes {start}:{stop}",
            )
            memory_spans = (
                range(offsets[buffer], offsets[buffer] + buffer.size_bytes) for buffer in in_memory
            )
            # Two strips may share bytes, unless they are live during the same layer.
            strip_ranges = compute_live_ranges([[lowered] for lowered in cascade.lowered_layers])
            pairs = [*combinations(memory_spans, 2)] + [
                (on_chip[first], on_chip[second])
                for first, second in combinations(on_chip, 2)
                if not {first, second} <= set(cascade.strip_buffers)
                or intersect_ranges(strip_ranges[first], strip_ranges[second])
            ]
            check_invariant(
                not any(intersect_ranges(*pair) for pair in pairs),
                f"cascade {index} has live buffers that overlap",
            )

    def _format_cascade(
        self, cascade: Cascade, labels: Mapping[TensorBuffer, str]
    ) -> Iterator[str]:
        yield f"cascade tiles={list(map(len, cascade.axis_tiles))}"
        for buffer, span in cascade.allocations.items():
            kind = "strip" if buffer in cascade.strip_buffers else "resident"
            yield f"  {kind} {labels[buffer]} bytes {format_range(span)}"
        for lowered in cascade.lowered_layers:
            for op in lowered.ops:
                tiling = cascade.choose_tiling(op, lowered.buffer, self.machine)
                name = escape_unprintable(lowered.layer)
                yield f"  {labels[lowered.buffer]} {name}: {tiling.to_text()}"


def _make_memory_map(commands: Sequence[Command], placement: BufferPlacement) -> MemoryMap:
    segment_offsets = lay_out_segments(commands)
    return MemoryMap(
        command_count=len(commands),
        segment_offsets=segment_offsets,
        data_bytes=sum(segment.size_bytes for segment in segment_offsets),
        placement=placement,
    )
