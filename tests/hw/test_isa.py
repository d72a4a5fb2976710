import random

import pytest

from support.programs import decode_instructions
from systolix_hw.spec import isa

for_all_instructions = pytest.mark.parametrize(
    "instruction", isa.INSTRUCTIONS, ids=lambda instruction: instruction.name
)


@for_all_instructions
def test_fields_fit_without_overlap(instruction):
    used = (1 << isa.OPCODE_BITS) - 1
    for field, offset in zip(instruction.fields, instruction.offsets, strict=True):
        bits = (1 << field.bits) - 1 << offset
        assert not used & bits, field.name
        used |= bits
    assert used < 1 << 8 * isa.INSTRUCTION_BYTES


@for_all_instructions
def test_encode_decode_round_trip(instruction):
    rng = random.Random(0)
    for select_value in (min, max, rng.randint):
        values = {
            field.name: select_value(field.values[0], field.maximum) for field in instruction.fields
        }
        code = instruction(**values).to_bytes(isa.INSTRUCTION_BYTES, "little")
        assert list(decode_instructions(code)) == [(instruction, values)]


@for_all_instructions
def test_encode_rejects_out_of_range_value(instruction):
    lowest = {field.name: field.values[0] for field in instruction.fields}
    for field in instruction.fields:
        for value in (field.values[0] - 1, field.maximum + 1):
            with pytest.raises(ValueError, match=rf"{instruction.name}\.{field.name} cannot hold"):
                instruction(**lowest | {field.name: value})


def test_opcodes_are_unique_and_exclude_blank_memory():
    opcodes = [instruction.opcode for instruction in isa.INSTRUCTIONS]
    assert len(set(opcodes)) == len(opcodes)
    assert not {0, 15} & set(opcodes)
