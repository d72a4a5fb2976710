"""The messages between the parent process and the cocotb test, sent as lines of JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal, TextIO, get_args

SOCKET_VARIABLE = "SYSTOLIX_BENCH_SOCKET"

Interference = Literal["start", "abort", "reset"]


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """Run the program in `memory<file_index>.bin`, whose first byte is at the address `origin`."""

    file_index: int
    origin: int
    base: int
    inputs: int
    outputs: int
    """With `base` and `inputs`, the values for the registers of the same names."""
    memory_bytes: int
    cycle_limit: int
    timeout_cycles: int
    """The number of cycles without a bus transfer or array activity that counts as a hang."""
    latency: int
    bandwidth: float
    stalls: Sequence[float]
    stall_span: int
    lazy: bool
    seed: int
    acknowledge: bool
    failing_read: int = 0
    failing_write: int = 0
    """The one-based index of the beat that gets an error response, or 0 for none."""
    interference: Interference | None = None
    interference_cycle: int = 0


@dataclass(frozen=True)
class Ready:
    """The simulator's first message: it has loaded the design and the bench."""


@dataclass(frozen=True)
class Heartbeat:
    cycles: int


@dataclass(frozen=True, kw_only=True)
class RunResponse:
    """The bench's counts for one run, the register values after it, and any violation."""

    problem: str | None = None
    cycles: int = 0
    read_beats: int = 0
    write_beats: int = 0
    registers: dict[str, int] = field(default_factory=dict)


Message = RunRequest | Ready | Heartbeat | RunResponse
_MESSAGE_TYPES: dict[str, type[Message]] = {kind.__name__: kind for kind in get_args(Message)}


def send_message(stream: TextIO, message: Message) -> None:
    print(json.dumps([type(message).__name__, asdict(message)]), file=stream, flush=True)


def receive_message(stream: TextIO) -> Message | None:
    """Read the next message, or return None if the other side has closed the stream."""
    if not (line := stream.readline()).endswith("\n"):
        return None
    kind, fields = json.loads(line)
    return _MESSAGE_TYPES[kind](**fields)
