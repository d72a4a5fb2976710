"""Builds the bench for Icarus Verilog, whose four-state values show any X."""

import shutil
from pathlib import Path

from cocotb_tools.config import lib_entry

from systolix_model.support.cache import compute_cache_key, ensure_cache_entry
from systolix_model.support.progress import Progress
from systolix_model.support.workspace import Workspace

from ..design import Design
from .build import BENCH_TOP, Build, BuildOptions, collect_sources
from .tools import find_icarus


def build_bench(design: Design, options: BuildOptions, progress: Progress) -> Build:
    icarus = find_icarus(install=options.install)
    sources = collect_sources(design, ".sv")
    # iverilog passes its library directory to a shell unquoted, so link it under a simple name.
    links = {"ivl": icarus.prefix / "lib" / "ivl"} if icarus.prefix else {}
    arguments = [
        *(f"-B{name}" for name in links),
        *("-g2012", "-s", BENCH_TOP, "-o", "bench.vvp"),
        *(f"-DCORE={design.top}", f"-P{BENCH_TOP}.BUS_BITS={design.core.bus_bits}", *sources),
    ]

    def build_entry(entry: Path) -> None:
        progress("Building the bench with Icarus", 0, None)
        with Workspace() as workspace:
            workspace.write_files(sources)
            workspace.create_symlinks(links)
            workspace.run("build the Verilog", [icarus.command, *arguments], environment={})
            shutil.copy(workspace.directory / "bench.vvp", entry)

    key_parts = (str(icarus.command), icarus.version, *arguments, *sources.values())
    entry = ensure_cache_entry("benches", compute_cache_key(*key_parts), build_entry)
    vvp = (icarus.command.with_name("vvp"), "-n", "-m", lib_entry("vpi", "icarus"))
    return Build(
        version=icarus.version,
        command=(*vvp, entry / "bench.vvp", *(["+waves"] if options.waves else [])),
        heartbeat_cycles=2_000,
        links=links,
    )
