"""Checks one finished run: the core's registers against the bench's own counts, and the memory for
stray writes. The output values are compared later, in `scoreboard`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from systolix_hw.spec import registers
from systolix_hw.spec.config import CoreConfig
from systolix_hw.spec.registers import Fault
from systolix_model.formats import IntArray

from .memory import SimulatedMemory
from .testbench.messages import RunRequest, RunResponse

_CYCLES_TOLERANCE = 4
"""The maximum shortfall of CYCLES: the bench counts from the start write's handshake."""


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """The result of one run, from start to interrupt.

    `problem` describes a violation that the bench detected in the bus protocol, the counters or the
    timing. `fault` is the code that the core itself reported in STATUS.
    """

    problem: str | None
    fault: Fault
    cycles: int
    active_cycles: int
    read_beats: int
    write_beats: int
    outputs: Mapping[str, IntArray]

    @property
    def failure(self) -> str | None:
        fault_message = f"the core stopped with the fault {self.fault.name}" if self.fault else None
        return self.problem or fault_message


def check_run(
    response: RunResponse, request: RunRequest, memory: SimulatedMemory, core: CoreConfig
) -> RunResult:
    fault_code = registers.FAULT.extract_value(response.registers.get(registers.STATUS.name, 0))
    is_known = fault_code in list(Fault)
    problem = response.problem or (
        None if is_known else f"STATUS has the unknown fault {fault_code}"
    )
    if not problem and (offset := memory.find_stray_write()) is not None:
        problem = f"the core wrote outside its outputs and scratch, at BASE{offset:+#x}"
    return RunResult(
        problem=problem or _find_register_problem(response, request, core),
        fault=Fault(fault_code) if is_known else Fault.NONE,
        cycles=response.cycles,
        active_cycles=response.registers.get(registers.ACTIVE.name, 0),
        read_beats=response.read_beats,
        write_beats=response.write_beats,
        outputs=memory.read_outputs(),
    )


def _find_register_problem(
    response: RunResponse, request: RunRequest, core: CoreConfig
) -> str | None:
    register_values = response.registers
    status = register_values[registers.STATUS.name]
    if request.interference == "reset":
        return f"STATUS is {status:#x} after a reset" if status else None
    if registers.BUSY.extract_value(status):
        return "STATUS is still busy after the interrupt"
    for register, expected, tolerance in (
        (registers.FINGERPRINT, core.fingerprint, 0),
        *((address, getattr(request, address.name), 0) for address in registers.ADDRESSES),
        (registers.CYCLES, response.cycles, _CYCLES_TOLERANCE),
        (registers.READ_BEATS, response.read_beats, 0),
        (registers.WRITE_BEATS, response.write_beats, 0),
    ):
        if (expected - register_values[register.name]) % (1 << 32) > tolerance:
            return (
                f"{register.name.upper()} is {register_values[register.name]:,}, "
                f"but should be {expected:,}"
            )
    if register_values[registers.ACTIVE.name] > response.cycles:
        return "ACTIVE exceeds the cycles of the run"
    return None
