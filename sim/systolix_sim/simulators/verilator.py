"""Builds the bench with Verilator.

The compiler is called directly. Verilator's makefiles refuse paths with spaces, need make, Perl
and a Python of their own, and compile the same runtime again for every core.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from cocotb_tools.config import libs_dir, share_dir

from systolix_model.support.cache import compute_cache_key, ensure_cache_entry
from systolix_model.support.progress import Progress
from systolix_model.support.workspace import Command, Workspace

from ..design import Design
from .build import BENCH_TOP, Build, BuildOptions, collect_sources
from .tools import Tool, find_compiler, find_verilator

_COCOTB_MAIN = share_dir / "lib" / "verilator" / "verilator.cpp"
_MAIN = "main.cpp"
_FLAGS = (
    *("--cc", "--vpi", "--timing", "--timescale", "1ns/1ps", "--prefix", "Vtop"),
    *("--make", "json", "--Mdir", "obj", "-Wno-fatal", "-Wno-lint", "-Wno-style"),
)
_CXX_FLAGS = (
    *("-std=gnu++20", "-w", "-faligned-new", "-fcf-protection=none"),
    *("-DVERILATOR=1", "-DVM_TIMING=1", "-DVM_VPI=1", "-DVM_SC=0"),
)
_FAST_OPTIMIZATION, _SLOW_OPTIMIZATION = (
    "-O1",
    "-O0",
)  # -O1 simulates as fast as -O3, and builds much sooner.


def build_bench(design: Design, options: BuildOptions, progress: Progress) -> Build:
    verilator = find_verilator(install=options.install)
    arguments = [
        *("--top-module", BENCH_TOP),
        *("--x-assign", "unique", "--x-initial", "unique"),  # Buffers start with random bits.
        *(["--trace"] if options.waves else []),
        *(["--coverage-line", "--coverage-toggle"] if options.coverage else []),
        *(f"-DCORE={design.top}", f"-GBUS_BITS={design.core.bus_bits}"),
    ]
    program = build_program(
        collect_sources(design, ".vlt", ".sv"),
        arguments,
        _COCOTB_MAIN,
        libraries=(f"-L{libs_dir}", "-lcocotbvpi_verilator"),
        options=options,
        on_build=lambda: progress(
            "Building the bench with Verilator (once for each core)", 0, None
        ),
    )
    libraries = (str(libs_dir), os.environ.get("LD_LIBRARY_PATH"))
    return Build(
        version=verilator.version,
        command=(program, *(["--trace"] if options.waves else [])),
        heartbeat_cycles=100_000,
        environment={
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
            "COCOTB_TRUST_INERTIAL_WRITES": "1",
        },
    )


def build_program(
    sources: Mapping[str, bytes],
    arguments: Sequence[str],
    main: Path,
    *,
    libraries: Sequence[str] = (),
    options: BuildOptions,
    on_build: Callable[[], object],
) -> Path:
    """Return the cached executable that simulates `sources`, with the C++ entry point `main`.

    `on_build` is called only on a cache miss.
    """
    verilator = find_verilator(install=options.install)
    command: Command = [verilator.command, *_FLAGS, *arguments, *sources]

    def build_entry(entry: Path) -> None:
        compiler = _CppCompiler(find_compiler(install=options.install), verilator, options)
        on_build()
        with Workspace() as workspace:
            workspace.write_files({**sources, _MAIN: main.read_bytes()})
            workspace.run("build the Verilog", command, environment=verilator.environment)
            compiler.make_program(workspace, libraries)
            shutil.copy(workspace.directory / "simulate", entry)

    key_parts = (verilator.version, *command[1:], *_CXX_FLAGS, main.read_bytes(), *sources.values())
    return ensure_cache_entry("benches", compute_cache_key(*key_parts), build_entry) / "simulate"


class _CppCompiler:
    """Compiles and links Verilator's C++ output into an executable."""

    def __init__(self, compiler: Tool, verilator: Tool, options: BuildOptions) -> None:
        self._compiler = compiler
        self._versions = (compiler.version, verilator.version)
        self._include = _find_verilator_root(verilator) / "include"
        self._flags = (
            *_CXX_FLAGS,
            *(f"-DVM_TRACE={options.waves:d}", f"-DVM_TRACE_VCD={options.waves:d}"),
            f"-DVM_COVERAGE={options.coverage:d}",
        )

    def make_program(self, workspace: Workspace, libraries: Sequence[str]) -> None:
        listing = (workspace.directory / "obj" / "Vtop.json").read_text(errors="replace")
        # Verilator writes non-ASCII characters in paths as octal escapes, which JSON lacks.
        listing = re.sub(r"\\(?=\d)", "", listing)
        files = {
            group: [Path(path).name for path in paths]
            for group, paths in json.loads(listing)["sources"].items()
        }
        fast = [*files["classes_fast"], *files.get("support_fast", []), _MAIN]
        slow = [*files.get("classes_slow", []), *files.get("support_slow", [])]
        units = (
            self._write_unit(workspace, "fast", fast, _FAST_OPTIMIZATION),
            self._write_unit(workspace, "slow", slow, _SLOW_OPTIMIZATION),
        )
        self._run_commands(workspace, *units)
        runtime = self._build_runtime(files["global"])
        libraries = (*libraries, "-pthread", "-latomic")
        # An installed compiler's C++ library is newer than the system's.
        static = ["-static-libstdc++"] if self._compiler.prefix else []
        link: Command = ["-o", "simulate", "fast.o", "slow.o", runtime, *libraries, *static]
        self._run_commands(workspace, [self._compiler.command, *link])

    def _build_runtime(self, files: Sequence[str]) -> Path:
        """Return the cached object file of Verilator's runtime library, which all cores share."""

        def build_entry(entry: Path) -> None:
            with Workspace() as workspace:
                self._run_commands(
                    workspace, self._write_unit(workspace, "runtime", files, _FAST_OPTIMIZATION)
                )
                shutil.copy(workspace.directory / "runtime.o", entry)

        key_parts = (*self._versions, *self._flags, _FAST_OPTIMIZATION, *files)
        return (
            ensure_cache_entry("benches", compute_cache_key(*key_parts), build_entry) / "runtime.o"
        )

    def _write_unit(
        self, workspace: Workspace, name: str, files: Sequence[str], optimization: str
    ) -> Command:
        """Write a unity-build source that includes `files`, and return its compile command."""
        workspace.write_files(
            {f"{name}.cpp": "".join(f'#include "{file}"\n' for file in files).encode()}
        )
        directories = ("obj", self._include, self._include / "vltstd")
        includes = (f"-I{directory}" for directory in directories)
        return [self._compiler.command, *self._flags, optimization, *includes, "-c", f"{name}.cpp"]

    def _run_commands(self, workspace: Workspace, *commands: Command) -> None:
        workspace.run("compile Verilator's C++", *commands, environment={})


def _find_verilator_root(verilator: Tool) -> Path:
    if root := verilator.environment.get("VERILATOR_ROOT"):
        return Path(root)
    query = [str(verilator.command), "--getenv", "VERILATOR_ROOT"]
    return Path(subprocess.run(query, capture_output=True, text=True).stdout.strip("\0\n "))
