"""The package that the host loads into a board's DRAM: the application and the program images.

Its description, `soc.json`, also locates the model's inputs and outputs for `systolix send`.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from systolix_model.formats import Array
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.support.errors import SystolixError

from ..bundle.deployment import Deployment
from ..compiler.program import HostBuffer
from .design import SocDesign
from .firmware import APPLICATION_OFFSET, MODEL_OFFSET
from .monitor import encode_call_command, encode_write_command

SOC_DESCRIPTION_FILE, APPLICATION_FILE, IMAGES_FILE, MODEL_FILE = (
    "soc.json",
    "firmware.bin",
    "image.bin",
    "model.sxq",
)

_MAX_MEMORY_SLOWDOWN = 16
"""The worst-case cycle count on a board, as a multiple of that on the benchmark memory."""
_MAX_CPU_CYCLES_PER_VALUE = 2_000
"""An upper bound on the firmware's cycles for one tensor element."""
_MIN_TIMEOUT_SECONDS = 0.01


class SocDescription(BaseModel, extra="forbid"):
    """The schema of `soc.json`."""

    format: Literal["systolix-soc"] = "systolix-soc"
    version: Literal[1] = 1
    baud: int
    core_hz: float
    ram_address: int
    patience_seconds: float
    """The timeout for one sample."""
    images: list[tuple[int, int]]
    """Each program's offset in the model's memory, and its size in `image.bin`."""
    images_sha256: str | None = None
    """The hash of `image.bin`, which `systolix compile` also writes. None in files of 0.2.0."""
    inputs: dict[str, HostBuffer]
    outputs: dict[str, HostBuffer]


@dataclass(frozen=True, kw_only=True)
class Package:
    description: SocDescription
    application: bytes
    images: bytes

    @property
    def entry_address(self) -> int:
        return self.description.ram_address + APPLICATION_OFFSET

    @property
    def load_marker(self) -> bytes:
        """A hash, written last to the start of main RAM, that shows the package is loaded."""
        return hashlib.sha256(self.application + self.images).digest()[:16]

    def get_address(self, offset: int) -> int:
        """Return the CPU's address for `offset` in the model's memory."""
        return self.description.ram_address + MODEL_OFFSET + offset

    def iter_load_writes(self) -> Iterator[tuple[int, bytes]]:
        """Yield the (address, data) writes that load the package, in order."""
        yield self.description.ram_address, bytes(len(self.load_marker))
        yield self.entry_address, self.application
        start = 0
        for offset, size in self.description.images:
            yield self.get_address(offset), self.images[start : start + size]
            start += size
        yield self.description.ram_address, self.load_marker

    def iter_input_writes(self, tensors: Mapping[str, Array]) -> Iterator[tuple[int, bytes]]:
        """Yield the (address, data) writes of one sample's input `tensors`."""
        for name, buffer in self.description.inputs.items():
            yield self.get_address(buffer.offset), buffer.pack_values(tensors[name])

    def build_boot_commands(self, tensors: Mapping[str, Array]) -> list[bytes]:
        """Return the monitor commands that load the package and run one sample."""
        writes = (*self.iter_load_writes(), *self.iter_input_writes(tensors))
        return [
            *(encode_write_command(*write) for write in writes),
            encode_call_command(self.entry_address),
        ]


def build_package(
    fixed: FixedNetwork, deployment: Deployment, design: SocDesign, application: bytes
) -> Package:
    programs = deployment.programs
    cycles = _MAX_MEMORY_SLOWDOWN * sum(placed.program.cycle_limit for placed in programs)
    host_tensor_names = {name for placed in programs for name in (*placed.inputs, *placed.outputs)}
    cpu_cycles = _MAX_CPU_CYCLES_PER_VALUE * sum(
        prod(fixed.network.shapes[name]) for name in host_tensor_names
    )
    description = SocDescription(
        baud=design.baud,
        core_hz=design.core_hz,
        ram_address=design.ram_address,
        patience_seconds=_MIN_TIMEOUT_SECONDS
        + cycles / design.core_hz
        + cpu_cycles / design.system_hz,
        images=[(placed.offset, len(placed.program.image)) for placed in programs],
        images_sha256=hashlib.sha256(deployment.images).hexdigest(),
        inputs=dict(deployment.inputs),
        outputs=dict(deployment.outputs),
    )
    return Package(description=description, application=application, images=deployment.images)


def read_package(directory: Path) -> Package:
    try:
        package = Package(
            description=SocDescription.model_validate_json(
                (directory / SOC_DESCRIPTION_FILE).read_bytes()
            ),
            application=(directory / APPLICATION_FILE).read_bytes(),
            images=(directory / IMAGES_FILE).read_bytes(),
        )
    except OSError as error:
        cause = f"{Path(error.filename).name}: {error.strerror}"
    except ValidationError:
        cause = f"its {SOC_DESCRIPTION_FILE} is corrupt, or from another release"
    else:
        if package.description.images_sha256 in (None, hashlib.sha256(package.images).hexdigest()):
            return package
        cause = f"its {IMAGES_FILE} is not the one that {SOC_DESCRIPTION_FILE} describes"
    raise SystolixError(
        f"{directory} is not a complete SoC project ({cause}); write it with `systolix soc`"
    )
