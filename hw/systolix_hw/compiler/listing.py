"""Formats programs as an assembly listing: the memory map, then the instructions.

Instructions are grouped by layer and by output tile.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from systolix_model.ops.shapes import format_shape
from systolix_model.support.ir_trace import check_invariant
from systolix_model.support.text import escape_unprintable

from ..spec import isa
from .arithmetic import format_box, format_range
from .command_stream import format_instruction
from .commands import OutputTile, Store
from .encoding import get_header_fields
from .program import Program

_LEGEND = """\
; Each line is an instruction's index, name and fields. A field that is zero or unset is left out.
; An output tile is the [batch, *spatial] pixels and the channels that its last line stores.
; Its loads may be prefetches for later output tiles.
; Offsets count from the program's own BASE."""


@dataclass(frozen=True)
class EncodedProgram:
    """A program as the last IR of the compiler. Its text form is the listing."""

    program: Program

    def to_text(self) -> str:
        return format_listing([self.program])

    def verify_invariants(self) -> None:
        """The image has the commands' opcodes, and the host's buffers are disjoint from it."""
        program = self.program
        opcodes = [byte % (1 << isa.OPCODE_BITS) for byte in program.code[:: isa.INSTRUCTION_BYTES]]
        expected = [
            isa.HEADER.opcode,
            *(command.instruction.opcode for command in program.commands),
        ]
        check_invariant(opcodes == expected, "the image's opcodes differ from the commands'")
        buffers = {*program.inputs.values(), *program.outputs.values()}
        spans = sorted((buffer.offset, buffer.offset + buffer.size) for buffer in buffers)
        spans = [(0, len(program.image)), *spans, (program.memory_bytes, 0)]
        check_invariant(
            all(stop <= start for (_, stop), (start, _) in pairwise(spans)),
            "an input or output overlaps another, the image or the end of memory",
        )


def format_listing(programs: Sequence[Program]) -> str:
    lines = _LEGEND.splitlines()
    for number, program in enumerate(programs, 1):
        lines += ["", f"; program {number} of {len(programs)}", *_format_memory_map(program), ""]
        lines += [
            format_instruction(0, "header", get_header_fields(program), {}),
            *_format_output_tiles(program),
        ]
    return "\n".join([*lines, ""])


def _format_memory_map(program: Program) -> Iterator[str]:
    memory = program.memory
    parts = [
        (0, len(program.code), "instructions"),
        (memory.data_offset, memory.data_bytes, "data"),
        *((span.start, len(span), f"scratch {layer}") for layer, span in program.scratch),
    ]
    parts += [
        (
            buffer.offset,
            buffer.size,
            f"{role} {name}: {format_shape(buffer.shape)} of {buffer.format}",
        )
        for role, buffers in {"input": program.inputs, "output": program.outputs}.items()
        for name, buffer in buffers.items()
    ]
    yield f"; {'offset':>10} {'bytes':>13}"
    for offset, size, description in sorted(parts, key=lambda part: part[0]):
        yield f"; {offset:#010x} {size:>13,}  {escape_unprintable(description)}"


def _format_output_tiles(program: Program) -> Iterator[str]:
    tile_lines: list[str] = []
    layer, segment_offsets = None, program.memory.segment_offsets
    for index, command in enumerate(program.commands, 1):
        tile_lines.append(
            format_instruction(
                index, command.instruction.name, command.get_field_values(), segment_offsets
            )
        )
        if isinstance(command, Store):
            if command.layer != layer:
                layer = command.layer
                yield from ("", f"; layer {escape_unprintable(layer)}")
            yield from (f";   output tile {_format_output_tile(command.output_tile)}", *tile_lines)
            tile_lines = []
    yield from tile_lines


def _format_output_tile(output_tile: OutputTile) -> str:
    return f"pixels {format_box(output_tile.box)}, channels {format_range(output_tile.kernels)}"
