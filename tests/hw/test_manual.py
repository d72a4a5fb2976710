"""Checks the programmer's guide's tables against those generated from `spec`."""

from pathlib import Path

import pytest

from systolix_hw.spec import isa, registers

GUIDE = Path(__file__).parents[2] / "docs" / "programming.md"


def format_bit_range(offset, width):
    return f"{offset + width - 1}:{offset}" if width > 1 else str(offset)


def generate_register_rows():
    for register in registers.REGISTERS:
        name = register.name.upper()
        yield f"| 0x{register.offset:02X} | **{name}** | {register.access} | | {register.doc} |"
        for field in register.fields:
            bits = format_bit_range(field.offset, field.width)
            yield f"| | `{field.name}` | | {bits} | {field.doc} |"


def generate_instruction_rows():
    for instruction in isa.INSTRUCTIONS:
        yield f"| **{instruction.name}** = {instruction.opcode} | | {instruction.doc} |"
        for field, offset in zip(instruction.fields, instruction.offsets, strict=True):
            name = f"`{field.name}`" + (f" - {field.bias}" if field.bias else "")
            yield f"| {name} | {format_bit_range(offset, field.bits)} | {field.doc} |"


@pytest.mark.parametrize("generate_rows", [generate_register_rows, generate_instruction_rows])
def test_guide_contains_current_table(generate_rows):
    table = "\n".join(generate_rows())
    assert table in GUIDE.read_text(encoding="utf-8"), f"{GUIDE.name} should hold:\n{table}"


def test_guide_lists_all_faults():
    text = GUIDE.read_text(encoding="utf-8")
    assert all(f"| {fault.value} | `{fault.name}` |" in text for fault in registers.Fault)
