"""The AXI4-Lite register map: the source for the RTL, test benches, C header and manual."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

ADDRESS_BITS = 8


@dataclass(frozen=True)
class BitField:
    name: str
    offset: int
    width: int
    doc: str

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1 << self.offset

    def extract_value(self, word: int) -> int:
        return (word & self.mask) >> self.offset


@dataclass(frozen=True)
class Register:
    name: str
    offset: int
    access: Literal["r", "w", "rw"]
    doc: str
    fields: tuple[BitField, ...] = ()


class Fault(IntEnum):
    """Why a run stopped early."""

    NONE = 0
    READ_ERROR = 1
    WRITE_ERROR = 2
    INVALID_INSTRUCTION = 3
    WRONG_CORE = 4
    MISALIGNED_BASE = 5
    ABORTED = 6


START = BitField("start", 0, 1, "Run the program at BASE. Ignored while busy.")
ACKNOWLEDGE = BitField("acknowledge", 1, 1, "Clear `done`, and with it the interrupt.")
ABORT = BitField("abort", 2, 1, "Stop the run, once outstanding bursts have finished.")
BUSY = BitField("busy", 0, 1, "A run is in progress.")
DONE = BitField("done", 1, 1, "The run has ended and all writes have completed. Drives `irq`.")
FAULT = BitField("fault", 4, 3, "Why the last run stopped early, or zero.")

CONTROL = Register("control", 0x00, "w", "Commands.", (START, ACKNOWLEDGE, ABORT))
STATUS = Register("status", 0x04, "r", "The state of the last run.", (BUSY, DONE, FAULT))
BASE = Register("base", 0x08, "rw", "Address of the memory image, aligned to a bus beat.")
FINGERPRINT = Register("fingerprint", 0x0C, "r", "Hash of the core's parameters and ISA version.")
CYCLES = Register("cycles", 0x10, "r", "Cycles from start to interrupt, modulo 2^32.")
ACTIVE = Register("active", 0x14, "r", "Cycles in which the array had an input, modulo 2^32.")
READ_BEATS = Register("read_beats", 0x18, "r", "Bus beats read, modulo 2^32.")
WRITE_BEATS = Register("write_beats", 0x1C, "r", "Bus beats written, modulo 2^32.")
INPUTS = Register(
    "inputs", 0x20, "rw", "Address of the inputs, or zero to use the header's offset."
)
OUTPUTS = Register("outputs", 0x24, "rw", "The same for the outputs. Both are aligned like BASE.")

ADDRESSES = (BASE, INPUTS, OUTPUTS)
"""A run latches these at its start, so the host may then set them for the next run."""
REGISTERS = (
    CONTROL,
    STATUS,
    BASE,
    FINGERPRINT,
    CYCLES,
    ACTIVE,
    READ_BEATS,
    WRITE_BEATS,
    INPUTS,
    OUTPUTS,
)
