"""The instructions of `spec.isa` as Amaranth layouts. A count is stored minus one."""

from typing import Any

from amaranth import Shape, Value
from amaranth.lib import data, stream

from ...spec import isa

_BITS = 8 * isa.INSTRUCTION_BYTES


def make_instruction_layout(instruction: isa.Instruction) -> data.Layout:
    field_offsets = zip(instruction.fields, instruction.offsets, strict=True)
    return data.FlexibleLayout(
        _BITS,
        {field.name: data.Field(_get_shape(field), offset) for field, offset in field_offsets},
    )


def _get_shape(field: isa.Field) -> Shape:
    return Shape(field.bits, field.signed)


INSTRUCTION_WORD = data.UnionLayout(
    {"opcode": isa.OPCODE_BITS}
    | {instruction.name: make_instruction_layout(instruction) for instruction in isa.INSTRUCTIONS}
)
INSTRUCTION_STREAM = stream.Signature(INSTRUCTION_WORD)
OUTPUT_CONFIG = make_instruction_layout(isa.OUTPUT)


def has_opcode(word: Any, *instructions: isa.Instruction) -> Value:
    return Value.cast(word.opcode).matches(*(instruction.opcode for instruction in instructions))


def get_field_shapes(instruction: isa.Instruction, *names: str) -> dict[str, Any]:
    """Return the shapes of the fields `names` of `instruction`, for use in another layout."""
    return {name: _get_shape(instruction[name]) for name in names}


def copy_fields(target: Any, source: Any, *names: str) -> list:
    """Return the statements that copy the fields `names` from `source` to `target`."""
    return [target[name].eq(source[name]) for name in names]
