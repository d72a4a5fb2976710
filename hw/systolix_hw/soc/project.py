"""Writes and builds a SoC project: a directory of user-editable sources and their build outputs."""

from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from systolix_model import golden, saved
from systolix_model.formats import FloatArray
from systolix_model.graph.model import QuantizedModel
from systolix_model.support.cache import compute_cache_key
from systolix_model.support.directory_lock import lock_directory
from systolix_model.support.errors import SystolixError
from systolix_model.support.file_guard import is_input, protect_inputs
from systolix_model.support.output_directory import Files, Group, write_files
from systolix_model.support.progress import Progress
from systolix_model.support.templates import render_template

from ..bundle.builtin_host_ops import BuiltinHostOps
from ..bundle.compiled import generate_program_files, prepare_bundle
from ..bundle.core import Bundle
from ..bundle.deployment import Deployment, build_deployment
from ..compiler.partition import HostLayer
from ..sizing.platforms import ROM_BYTES, Platform
from ..spec.boards import Board
from ..spec.config import CoreConfig
from . import firmware
from .design import (
    GATEWARE_DIRECTORY,
    ROM_FILE,
    SOC_SOURCE_FILE,
    TOP,
    SocDesign,
    check_soc_packages,
    generate_board_design,
)
from .monitor import build_rom_image
from .package import APPLICATION_FILE, MODEL_FILE, SOC_DESCRIPTION_FILE, Package, build_package

BITSTREAM_FILE = f"{TOP}.bit"
BITSTREAM_FINGERPRINT_FILE = f"{GATEWARE_DIRECTORY}/routed.txt"
_C_PREFIX = "net"
"""The prefix of the model's C symbols. It is fixed so that one `main.c` serves every model."""


@dataclass(frozen=True, kw_only=True)
class System:
    """A SoC design with its compiled firmware."""

    design: SocDesign
    package: Package
    rom: bytes
    linked_in: bool
    """Whether the ROM holds the application, the model and a sample, and runs them at reset."""

    @property
    def gateware(self) -> dict[str, bytes]:
        """The design's sources, with the firmware in the ROM."""
        words = (self.rom[offset : offset + 4][::-1].hex() for offset in range(0, len(self.rom), 4))
        rom = "".join(f"{word}\n" for word in words).encode()
        return self.design.get_files(GATEWARE_DIRECTORY) | {Path(ROM_FILE).name: rom}

    @property
    def fingerprint(self) -> bytes:
        """A hash of all the inputs of the bitstream."""
        return compute_cache_key(self.gateware, self.design.nextpnr).encode()


@dataclass(frozen=True, kw_only=True)
class Project:
    directory: Path
    board: Board
    model: QuantizedModel
    deployment: Deployment
    sample: FloatArray
    """A batch of one, for the ROM."""

    @property
    def ram_bytes(self) -> int:
        return firmware.MODEL_OFFSET + self.deployment.memory_bytes

    @property
    def unsupported_host_layers(self) -> list[HostLayer]:
        """The layers between programs that the user must implement in `main.c`."""
        builtin_ops, steps = (
            BuiltinHostOps(self.model.fixed, self.deployment),
            self.deployment.steps[1:],
        )
        host_steps = (step.host for step in steps if step.host and step.core)
        return [
            layer
            for work in host_steps
            if not builtin_ops.can_compute(work)
            for layer in work.layers
        ]

    def build_system(self, design: SocDesign) -> System:
        """Compile the firmware for `design`, and build its ROM image."""
        if self.ram_bytes > design.ram_bytes:
            raise SystolixError(
                f"the model and the firmware need {self.ram_bytes:,} bytes of memory, and the "
                f"{self.board.title} has {design.ram_bytes:,}"
            )
        compiled = firmware.compile_firmware(self.directory, design)
        package = build_package(self.model.fixed, self.deployment, design, compiled.application)
        boot_commands = package.build_boot_commands(golden.run(self.model.fixed, self.sample))
        linked_rom = build_rom_image(compiled.monitor, boot_commands, design.rom_bytes)
        if not (rom := linked_rom or build_rom_image(compiled.monitor, (), design.rom_bytes)):
            raise SystolixError(f"the monitor does not fit a ROM of {design.rom_bytes:,} bytes")
        return System(design=design, package=package, rom=rom, linked_in=bool(linked_rom))


def write_project(
    model: QuantizedModel,
    core: CoreConfig | Bundle,
    board: Board,
    directory: Path,
    sample: FloatArray,
    *,
    force: bool,
) -> Project:
    """Write the project's sources. A source that the user edited is kept.

    That requires that its generated original is unchanged.
    """
    check_soc_packages()
    config = core.core if isinstance(core, Bundle) else core
    deployment = build_deployment(
        model.fixed, config, batch=1, bandwidth=Platform.from_board(board).bandwidth
    )
    with lock_directory(directory):
        top, core_files = prepare_bundle(directory, core, None, force=force)
        program = generate_program_files(
            model.fixed, deployment, top, name=_C_PREFIX, preprocessing=model.preprocessing
        )
        groups: dict[Group, Files] = {"core": core_files} if core_files else {}
        groups |= {
            "program": program,
            "model": {MODEL_FILE: _serialize_model(model, directory / MODEL_FILE)},
        }
        groups |= {"soc": _generate_sources(board), "built": {}}
        write_files(directory, groups, force=force, keep_edits=["soc"])
    return Project(
        directory=directory, board=board, model=model, deployment=deployment, sample=sample
    )


def build_project(project: Project, *, force: bool, progress: Progress) -> System:
    """Write the board's Verilog and firmware, and remove the bitstream if it is stale."""
    protect_inputs((project.directory / firmware.FIRMWARE_DIRECTORY).glob("*.[chS]"))
    progress("Generating the SoC with LiteX", 0, None)
    design = generate_board_design(project.directory)
    progress("Compiling the firmware", 0, None)
    system = project.build_system(design)
    files = {
        **design.files,
        **{f"{GATEWARE_DIRECTORY}/{name}": content for name, content in system.gateware.items()},
        APPLICATION_FILE: system.package.application,
        SOC_DESCRIPTION_FILE: system.package.description.model_dump_json(indent=2).encode() + b"\n",
    }
    fingerprint_path = project.directory / BITSTREAM_FINGERPRINT_FILE
    is_current = fingerprint_path.is_file() and fingerprint_path.read_bytes() == system.fingerprint
    stale: dict[Group, Files] = {} if is_current else {"bitstream": {}}
    write_files(project.directory, {"built": files, **stale}, force=force)
    return system


def _serialize_model(model: QuantizedModel, path: Path) -> bytes:
    """If `path` is the input model, keep its bytes despite an older format or a remeasured SQNR."""
    content = saved.to_bytes(model)
    if is_input(path) and saved.is_saved_model(path):
        existing = replace(saved.load(path), sqnr_db=model.sqnr_db, notes=model.notes)
        if saved.to_bytes(existing) == content:
            return path.read_bytes()
    return content


def _generate_sources(board: Board) -> Files:
    sources = resources.files(__package__).joinpath("sources").iterdir()
    return {
        SOC_SOURCE_FILE: render_template(
            __package__, SOC_SOURCE_FILE, board=board, rom_bytes=ROM_BYTES
        ).encode(),
        **{
            f"{firmware.FIRMWARE_DIRECTORY}/{source.name}": source.read_bytes()
            for source in sources
        },
    }
