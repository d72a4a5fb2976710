"""Settings for the simulated memory and host during a run: timing, stalls and injected faults."""

import math
from dataclasses import dataclass
from random import Random
from typing import Literal, Self, get_args

from systolix_hw.compiler.limits import check_bandwidth
from systolix_hw.spec.timing import BENCHMARK_LATENCY
from systolix_model.support.arguments import validate_fields
from systolix_model.support.errors import SystolixError

MAX_LATENCY = 100_000
MAX_STALL_PROBABILITY = 0.99
MAX_STALL_SPAN = 256
CHANNELS = ("AR", "R", "AW", "W", "B")

InjectedFault = Literal["reset", "abort", "read_error", "write_error", "invalid_instruction"]


@dataclass(frozen=True, kw_only=True)
class Stress:
    """The defaults are the benchmark memory, with no stalls, and a host that injects no faults."""

    latency: int = BENCHMARK_LATENCY
    """Cycles from address to first data, and from last data to response (fast bench only)."""
    bandwidth: float | None = None
    """Bytes per cycle, reads and writes together. None is one beat each way (fast bench only)."""
    throttle: float | None = None
    """A limit like `bandwidth` that is not passed to the compiler (fast bench only)."""
    stalls: tuple[float, ...] = (0.0,) * len(CHANNELS)
    """The stall probability of each AXI channel (AR, R, AW, W, B), on both ports."""
    stall_span: int = 1
    """The maximum number of cycles for which one draw of the stalls lasts."""
    lazy: bool = False
    """READY waits for VALID, and AWREADY for write data, as AXI allows (fast bench only)."""
    awkward_base: bool = False
    """Use a random base address that puts a buffer's start or end near a 4 KB boundary."""
    move_inputs: bool = False
    move_outputs: bool = False
    """Relocate those buffers outside the program's memory, through INPUTS or OUTPUTS."""
    start_while_busy: bool = False
    """Write a second start, with other addresses, during the run. The core must ignore it."""
    acknowledge: bool = True
    """If false, the interrupt stays high until the next start."""
    upset: InjectedFault | None = None
    """A fault to inject into an extra run before each real one, which must pass without a reset."""
    seed: int = 0
    """Seeds the stalls, the initial memory and buffer contents, the addresses and fault timing."""

    def __post_init__(self) -> None:
        validate_fields(self)
        if not 1 <= self.latency <= MAX_LATENCY:
            raise SystolixError(f"latency is 1 to {MAX_LATENCY:,} cycles, not {self.latency}")
        check_bandwidth(self.bandwidth)
        check_bandwidth(self.throttle, "throttle")
        if len(self.stalls) != len(CHANNELS) or not all(
            0 <= stall <= MAX_STALL_PROBABILITY for stall in self.stalls
        ):
            raise SystolixError(
                f"stalls must be a probability from 0 to {MAX_STALL_PROBABILITY} for each of "
                f"{', '.join(CHANNELS)}, not {self.stalls}"
            )
        if not 1 <= self.stall_span <= MAX_STALL_SPAN:
            raise SystolixError(f"stall_span is 1 to {MAX_STALL_SPAN}, not {self.stall_span}")
        if self.upset not in (None, *get_args(InjectedFault)):
            raise SystolixError(
                f"upset is one of {', '.join(get_args(InjectedFault))}, not {self.upset!r}"
            )
        if self.seed < 0:
            raise SystolixError(f"a seed is zero or more, not {self.seed}")

    @classmethod
    def from_seed(cls, seed: int) -> Self:
        """Draw every setting but `bandwidth`. All channels stall, and often one very heavily."""
        random = Random(f"stress {seed}")
        stalls = [random.uniform(0.02, 0.5) for _ in CHANNELS]
        if random.random() < 0.3:
            stalls[random.randrange(len(stalls))] = random.uniform(0.7, 0.95)
        return cls(
            latency=random.choice((1, 2, 5, 13, 30, 30, 30, 100, 300)),
            stalls=tuple(stalls),
            stall_span=random.choice((1, 1, 4, 16, 100)),
            lazy=random.random() < 0.2,
            awkward_base=True,
            start_while_busy=random.random() < 0.2,
            acknowledge=random.random() < 0.8,
            upset=random.choice(get_args(InjectedFault)) if random.random() < 0.25 else None,
            throttle=random.choice((2, 4, 4, 7.5)) if random.random() < 0.25 else None,
            move_inputs=random.random() < 0.3,
            move_outputs=random.random() < 0.3,
            seed=seed,
        )

    @property
    def is_timing_only(self) -> bool:
        """Whether only `latency` and `bandwidth` differ from the defaults."""
        return self == Stress(latency=self.latency, bandwidth=self.bandwidth)

    @property
    def slowdown(self) -> int:
        """An upper bound on the factor by which a run lengthens, excluding bandwidth limits."""
        latency_factor = max(1, self.latency / BENCHMARK_LATENCY) + (self.stall_span - 1) / 20
        return math.ceil(latency_factor * (1 + self.lazy) / (1 - max(self.stalls)))
