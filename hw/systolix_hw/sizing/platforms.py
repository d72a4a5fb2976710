"""The system that a core must fit into: the FPGA, the CPU beside it, the clock and the memory."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from systolix_model.support.errors import SystolixError

from ..spec.boards import Board
from ..spec.config import CoreConfig
from ..spec.devices import Device
from ..spec.timing import BENCHMARK_LATENCY
from .downsizing import iter_smaller_arrays, iter_smaller_buffers, resize_core
from .resources import estimate_resources

ROM_BYTES = 32 * 1024
_BLOCK_RAM_BYTES = 2048

SOFT_SYSTEM_RESOURCES = {"bram": 9, "lut": 9_500}
"""The resources of LiteX's small RISC-V CPU, 8 KB ROM, DRAM controller and UART."""
_BOARD_SYSTEM_RESOURCES = SOFT_SYSTEM_RESOURCES | {
    "bram": SOFT_SYSTEM_RESOURCES["bram"] + (ROM_BYTES - 8192) // _BLOCK_RAM_BYTES
}

_DEFAULT_MHZ = 100.0
_DEFAULT_BANDWIDTH = 4.0
"""In bytes per cycle: that of one 16-bit DDR3 chip, for a core near the default clock."""


@dataclass(frozen=True, kw_only=True)
class Platform:
    """A core's environment. `bandwidth` is in bytes per cycle, and `latency` in cycles."""

    device: Device
    system: Mapping[str, int]
    """The device resources reserved for the CPU and the DRAM controller."""
    budget: Device | None = None
    """Further limits on the core alone, if any."""
    core_mhz: float = _DEFAULT_MHZ
    bandwidth: float | None = _DEFAULT_BANDWIDTH
    latency: int = BENCHMARK_LATENCY
    long_turns: bool = False
    """Whether the memory stays in one direction, read or write, while it has such requests."""

    @classmethod
    def from_device(cls, device: Device) -> Platform:
        return cls(device=device, system={} if device.has_cpu else SOFT_SYSTEM_RESOURCES)

    @classmethod
    def from_board(cls, board: Board, core_mhz: float | None = None) -> Platform:
        mhz = core_mhz or board.core_mhz
        return cls(
            device=board.device,
            system=_BOARD_SYSTEM_RESOURCES,
            core_mhz=mhz,
            bandwidth=board.megabytes_per_second / mhz,
            latency=max(round(board.latency_ns * mhz / 1000), 1),
            long_turns=True,
        )

    def apply_budget(self, *, dsp: int | None, bram: int | None) -> Platform:
        return replace(self, budget=replace(self.device, dsp=dsp, bram=bram, lut=None))

    def find_exceeded_core_limits(self, core: CoreConfig) -> list[str]:
        return self.find_exceeded_limits(estimate_resources(core).needs)

    def find_exceeded_limits(self, required: Mapping[str, int]) -> list[str]:
        """Describe each resource that the core exceeds, alone or together with `system`."""
        totals = {name: count + self.system.get(name, 0) for name, count in required.items()}
        return (self.budget or self.device).find_exceeded_limits(
            required
        ) or self.device.find_exceeded_limits(totals)


def select_board_core(board: Board, base_core: CoreConfig) -> CoreConfig:
    """Return the largest variant of `base_core` that fits `board`.

    It is not tuned to a model, so that one bitstream runs many models.
    """
    platform = Platform.from_board(board)
    for resized_core in iter_smaller_arrays(resize_core(base_core, **board.core_overrides)):
        for core in iter_smaller_buffers(resized_core):
            if not platform.find_exceeded_core_limits(core):
                return core
    raise SystolixError(f"no core fits the {board.title} beside a CPU")


def check_core_fits_board(board: Board, core: CoreConfig) -> None:
    if exceeded := Platform.from_board(board).find_exceeded_core_limits(core):
        raise SystolixError(
            f"the core does not fit the {board.title}: with the CPU it needs about "
            f"{' and '.join(exceeded)}; if you give no core, one is chosen that fits"
        )
