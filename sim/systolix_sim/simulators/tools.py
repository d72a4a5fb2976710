"""Finds the simulators and the C++ compiler on PATH, or installs them if missing or too old."""

import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .install import CondaPackage, ensure_installed

_LIBRARIES = ("libgcc", "libstdcxx", "libzlib")

VERILATOR = CondaPackage(
    title="Verilator 5.052",
    requirement="Verilator 5.036 or newer",  # cocotb requires it but does not check.
    spec="verilator 5.052.*",
    only=("verilator", *_LIBRARIES),
)
ICARUS = CondaPackage(
    title="Icarus Verilog 13",
    requirement="Icarus Verilog 11 or newer",
    spec="iverilog 13.*",
    only=("iverilog", "ncurses", "readline", *_LIBRARIES),
)
COMPILER = CondaPackage(
    title="GCC 15 (about 1 GB)",
    requirement="g++ 11 or newer",  # Verilator's timing needs coroutines
    spec=f"gxx_impl_linux-{platform.machine().removeprefix('x86_')} 15.*",
)


@dataclass(frozen=True)
class Tool:
    command: Path
    version: str
    prefix: Path | None = None
    """The installation prefix if Systolix installed the tool, or None if it is from PATH."""
    environment: Mapping[str, str] = field(default_factory=dict)


def find_verilator(*, install: bool = True) -> Tool:
    if tool := _find_on_path("verilator", "--version", min_version=(5, 36)):
        return tool
    prefix = ensure_installed(VERILATOR, allow_install=install)
    # The program behind the `verilator` script, which would need Perl.
    root = {"VERILATOR_ROOT": str(prefix / "share" / "verilator")}
    return Tool(prefix / "bin" / "verilator_bin", VERILATOR.title, prefix, root)


def find_icarus(*, install: bool = True) -> Tool:
    """Find `iverilog`. The `vvp` runtime is in the same directory."""
    tool = _find_on_path("iverilog", "-V", min_version=(11, 0))
    if tool and tool.command.with_name("vvp").exists():
        return tool
    prefix = ensure_installed(ICARUS, allow_install=install)
    return Tool(prefix / "bin" / "iverilog", ICARUS.title, prefix)


def find_compiler(*, install: bool = True) -> Tool:
    if tool := _find_on_path("g++", "-dumpfullversion", min_version=(11, 0)):
        return tool
    prefix = ensure_installed(COMPILER, allow_install=install)
    return Tool(next(prefix.glob("bin/*-g++")), COMPILER.title, prefix)


def _find_on_path(name: str, version_flag: str, *, min_version: tuple[int, int]) -> Tool | None:
    if not (path := shutil.which(name)):
        return None
    try:
        output = subprocess.run([path, version_flag], capture_output=True, text=True).stdout
    except OSError:
        return None
    version = output.partition("\n")[0]
    numbers = re.search(r"(\d+)\.(\d+)", version)
    if not numbers or (int(numbers[1]), int(numbers[2])) < min_version:
        return None
    return Tool(Path(path).absolute(), version)
