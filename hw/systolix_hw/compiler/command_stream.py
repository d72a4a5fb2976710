"""A sequence of commands between passes, with its text form and its verifier.

The text is that of the listing. Each line also has the storage that the command reads and writes,
from which its dependencies are derived.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from operator import le

from systolix_model.support.ir_trace import check_invariant
from systolix_model.support.text import escape_unprintable

from ..spec import isa
from ..spec.isa import Engine
from .commands import (
    Access,
    Address,
    Command,
    DataSegment,
    End,
    Im2col,
    SetLayout,
    SetOutput,
    SetWindow,
    Storage,
    StorageRegion,
    Store,
    Wait,
)
from .hazards import RegionMap, advance_counters, analyze_dependencies
from .placement import lay_out_segments
from .tensor_buffers import TensorBuffer

_REQUIRED_CONFIG: Mapping[type, set[type]] = {Im2col: {SetWindow}, Store: {SetOutput, SetLayout}}


@dataclass(frozen=True)
class CommandStream:
    """Unless `is_synchronized`, the commands have no waits, and are correct only one at a time."""

    commands: Sequence[Command]
    is_synchronized: bool = False

    def to_text(self) -> str:
        segment_offsets, lines, layer = lay_out_segments(self.commands), [], None
        for index, command in enumerate(self.commands, 1):
            if command.layer != layer:
                layer = command.layer
                lines.append(f"; layer {escape_unprintable(layer)}")
            fields = [
                format_instruction(
                    index, command.instruction.name, command.get_field_values(), segment_offsets
                )
            ]
            for name, accesses in {"reads": command.reads, "writes": command.writes}.items():
                fields += [f"{name} {' '.join(map(_format_access, accesses))}"] * bool(accesses)
            lines.append(" ; ".join(fields))
        return "\n".join(lines)

    def verify_invariants(self) -> None:
        """Fields can be encoded, engines are configured, and on-chip reads find their data."""
        seen_types: set[type] = set()
        live_regions: set[StorageRegion] = set()
        region_maps = {storage: RegionMap() for storage in Storage}
        for index, command in enumerate(self.commands, 1):
            subject = f"command {index} ({command.instruction.name})"
            for name, value in command.get_field_values().items():
                is_encodable = name == "address" or int(value) in command.instruction[name].values
                check_invariant(is_encodable, f"{subject} has {name} out of range")
            seen_types.add(type(command))
            check_invariant(
                seen_types >= _REQUIRED_CONFIG.get(type(command), set()),
                f"{subject} precedes its engine's configuration",
            )
            for access in command.reads:
                region = access.region
                is_exempt = region.storage is Storage.MEMORY or region.start == region.stop
                check_invariant(
                    is_exempt or region in live_regions,
                    f"{subject} reads {_format_access(access)}, which is unwritten or overwritten",
                )
            for region, _ in command.writes:
                if region not in live_regions:
                    live_regions.difference_update(
                        region_maps[region.storage].insert_region(region)
                    )
                    live_regions.add(region)
        if self.is_synchronized:
            self._verify_waits()

    def _verify_waits(self) -> None:
        """Waits cover every dependency and the end of the run, and cannot deadlock."""
        issued_counts = [0] * len(isa.COUNTERS)
        awaited_counts = {engine: issued_counts.copy() for engine in Engine}
        for index, (command, required) in enumerate(analyze_dependencies(self.commands), 1):
            subject = f"command {index} ({command.instruction.name})"
            if isinstance(command, Wait):
                counts = [getattr(command, counter.name) for counter in isa.COUNTERS]
                check_invariant(
                    all(map(le, counts, issued_counts, strict=True)),
                    f"{subject} waits for a later command",
                )
                awaited_counts[command.engine] = list(
                    map(max, counts, awaited_counts[command.engine], strict=True)
                )
            elif (engine := command.instruction.engine) is not None:
                required = issued_counts if isinstance(command, End) else required
                awaited = awaited_counts[engine]
                check_invariant(
                    all(map(le, required, awaited, strict=True)),
                    f"{subject} requires the counts {required}, but waits for {awaited}",
                )
            advance_counters(issued_counts, command)
        check_invariant(isinstance(self.commands[-1], End), "the last command is not an end")


def format_instruction(
    index: int, name: str, field_values: dict[str, int], segment_offsets: Mapping[DataSegment, int]
) -> str:
    """One line of assembly. A field that is zero or false is omitted."""
    fields = filter(None, (_format_field(*item, segment_offsets) for item in field_values.items()))
    return f"{index:>8}  {name:<7} {' '.join(fields)}".rstrip()


def _format_field(name: str, value: object, segment_offsets: Mapping[DataSegment, int]) -> str:
    match value:
        case Enum():
            return f"{name}={value.name.lower()}"
        case True:
            return name
        case Address(TensorBuffer() as buffer, offset):
            return f"{name}={escape_unprintable(buffer.name)}+{offset:#x}"
        case Address(DataSegment() as segment, offset):
            return f"{name}=data+{segment_offsets[segment] + offset:#x}"
        case Address(_, offset):
            return f"{name}=chip+{offset:#x}"
        case _:
            return (
                f"{name}={value:#x}" if name == "fingerprint" else f"{name}={value}" * bool(value)
            )


def _format_access(access: Access) -> str:
    return f"{access.region.storage.name.lower()}[{access.region.start}:{access.region.stop}]"
