"""Compiles a project's C for the RISC-V CPU, with the Clang in the `ziglang` package."""

import sys
from dataclasses import dataclass
from importlib import util
from pathlib import Path

from systolix_model.support.cache import get_cache_directory
from systolix_model.support.workspace import Command, Workspace

from .design import HEADER_DIRECTORY, SocDesign

FIRMWARE_DIRECTORY = "firmware"
APPLICATION_OFFSET = 0x100
MODEL_OFFSET = 0x10_0000
"""Both offsets are in main RAM, which begins with a hash of the loaded package."""

_MONITOR_SOURCE = "monitor.c"
_ZIG = (sys.executable, "-m", "ziglang")
_FLAGS = (
    *("-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+zicsr", "-std=gnu11", "-g0"),
    *("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"),
    *(
        "-I.",
        "-Iproject",
        f"-Iproject/{FIRMWARE_DIRECTORY}",
        "-Ilibraries",
        "-Ilibraries/include",
        "-Icpu",
    ),
)


@dataclass(frozen=True, kw_only=True)
class Firmware:
    monitor: bytes
    """The boot monitor, which goes at the start of the ROM."""
    application: bytes


def compile_firmware(project_directory: Path, design: SocDesign) -> Firmware:
    """Compile the monitor, and the application from all other C files in `firmware/`."""
    source_names = (
        path.name
        for path in sorted((project_directory / FIRMWARE_DIRECTORY).glob("*.c"))
        if path.name != _MONITOR_SOURCE
    )
    monitor_arguments = (
        *(
            "-Os",
            "-DSDRAM_TEST_DISABLE",
            "cpu/crt0.S",
            f"project/{FIRMWARE_DIRECTORY}/{_MONITOR_SOURCE}",
        ),
        *("libraries/liblitedram/sdram.c", "libraries/liblitedram/accessors.c"),
        f"-Wl,-T,project/{FIRMWARE_DIRECTORY}/monitor.ld",
    )
    application_arguments = (
        *("-O2", "-DSYSTOLIX_IMAGES_IN_PLACE", "project/program.c", "project/systolix_driver.c"),
        *(f"project/{FIRMWARE_DIRECTORY}/{name}" for name in source_names),
        # The stack has no guard, so an overflow would hang the CPU with no message.
        *(f"-Wframe-larger-than={design.sram_bytes // 2}", "-Werror=frame-larger-than"),
        f"-Wl,-T,project/{FIRMWARE_DIRECTORY}/main.ld",
    )
    offsets = {"_application": APPLICATION_OFFSET, "_model_memory": MODEL_OFFSET}
    addresses = "".join(
        f"{key} = {design.ram_address + offset:#x};\n" for key, offset in offsets.items()
    )
    litex = _find_package_directory("litex") / "soc"
    with Workspace() as workspace:
        workspace.write_files(
            {
                f"{HEADER_DIRECTORY}/{key}": text
                for key, text in design.get_files(HEADER_DIRECTORY).items()
            }
        )
        workspace.write_files({f"{HEADER_DIRECTORY}/addresses.ld": addresses.encode()})
        cpu = litex / "cores" / "cpu" / "vexriscv"
        workspace.create_symlinks(
            {"project": project_directory.absolute(), "libraries": litex / "software", "cpu": cpu}
        )
        return Firmware(
            monitor=_compile_binary(workspace, "monitor", monitor_arguments),
            application=_compile_binary(workspace, "application", application_arguments),
        )


def _compile_binary(workspace: Workspace, name: str, arguments: tuple[str, ...]) -> bytes:
    # Zig compiles its runtime on first use, and keeps it in its global cache.
    caches = {
        "ZIG_GLOBAL_CACHE_DIR": get_cache_directory().resolve() / "zig",
        "ZIG_LOCAL_CACHE_DIR": "zig",
    }
    environment = {variable: str(directory) for variable, directory in caches.items()}
    link_command: Command = [*_ZIG, "cc", *_FLAGS, *arguments, "-o", f"{name}.elf"]
    objcopy_command: Command = [*_ZIG, "objcopy", "-O", "binary", f"{name}.elf", f"{name}.bin"]
    for command in (link_command, objcopy_command):
        workspace.run(f"compile the firmware's {name}", command, environment=environment)
    return (workspace.directory / f"{name}.bin").read_bytes()


def _find_package_directory(name: str) -> Path:
    spec = util.find_spec(name)
    assert spec
    assert spec.origin
    return Path(spec.origin).parent
