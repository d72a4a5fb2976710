"""Injects a fault into a run, and checks that the core reports the matching fault code.

The fault is a reset, an abort, a bus error response or an invalid instruction.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from systolix_hw.spec import isa
from systolix_hw.spec.registers import Fault

from .memory import SimulatedMemory
from .runs import RunResult
from .stress import InjectedFault
from .testbench.messages import RunRequest

_OPCODES = {instruction.opcode for instruction in isa.INSTRUCTIONS}
_UNUSED_OPCODES = sorted(set(range(1 << isa.OPCODE_BITS)) - _OPCODES)


def run_with_fault(
    injected_fault: InjectedFault,
    request: RunRequest,
    memory: SimulatedMemory,
    random: np.random.Generator,
    execute: Callable[[RunRequest], RunResult],
) -> RunResult:
    """Execute `request` with `injected_fault`. The result has a `problem` if STATUS is wrong."""
    program = memory.program
    beat_bytes = program.core.bus_bytes

    def draw_ordinal(count: int) -> int:
        return int(random.integers(max(count, 1))) + 1

    if injected_fault == "reset":
        return execute(replace(request, interference="reset"))
    if injected_fault == "abort":
        return _expect_fault(Fault.ABORTED, execute(replace(request, interference="abort")))
    if injected_fault == "read_error":
        # Every run reads its instructions and writes its outputs, so these beats are reached.
        failing_beat = draw_ordinal(len(program.code) // beat_bytes)
        return _expect_fault(Fault.READ_ERROR, execute(replace(request, failing_read=failing_beat)))
    if injected_fault == "write_error":
        failing_beat = draw_ordinal(
            sum(buffer.size for buffer in program.outputs.values()) // beat_bytes
        )
        return _expect_fault(
            Fault.WRITE_ERROR, execute(replace(request, failing_write=failing_beat))
        )

    # A header is invalid at any index but 0, and any other instruction is invalid at index 0.
    index = (
        0 if random.random() < 0.2 else draw_ordinal(len(program.code) // isa.INSTRUCTION_BYTES - 1)
    )
    misplaced = isa.HEADER if index else isa.END
    opcode = int(random.choice([*_UNUSED_OPCODES, misplaced.opcode]))
    offset = index * isa.INSTRUCTION_BYTES
    original_byte = program.image[offset]
    memory.write_bytes(
        offset, bytes([original_byte >> isa.OPCODE_BITS << isa.OPCODE_BITS | opcode])
    )
    run = execute(request)
    memory.write_bytes(offset, bytes([original_byte]))
    return _expect_fault(Fault.INVALID_INSTRUCTION, run)


def _expect_fault(fault: Fault, run: RunResult) -> RunResult:
    if run.problem or run.fault == fault:
        return run
    return replace(run, problem=f"STATUS has the fault {run.fault.name}, not {fault.name}")
