"""A script that exports a project's `soc.py` as Verilog and C headers, in the working directory.

    export.py SOC_PY board
    export.py SOC_PY simulation DRAM_BYTES

It runs in a subprocess, since LiteX logs, changes directory and keeps global state.
"""

import json
import random
import runpy
import shutil
import sys
from pathlib import Path
from typing import Any

from litedram.init import get_sdram_phy_c_header
from litex.soc.integration import export

from ..design import GATEWARE_DIRECTORY, HEADER_DIRECTORY, METADATA_FILE, TOP
from .simulation import SimulationSoC


def main(source: str, target: str, dram_bytes: str = "0") -> None:
    project = runpy.run_path(source)
    # Migen prefixes each signal's name with the variables on the call stack, which it finds in the
    # bytecode. A chained assignment compiles differently from one Python version to another.
    board = project["board"]()
    soc = board
    if target == "simulation":
        soc = SimulationSoC(board, project["SETTINGS"], int(dram_bytes))
        project["add_parts"](soc)
    _fill_rom(soc)
    soc.finalize()
    Path(GATEWARE_DIRECTORY).mkdir()
    metadata = (
        _write_simulation_gateware(soc) if target == "simulation" else _write_board_gateware(soc)
    )
    for path, *_ in soc.platform.sources:
        if Path(path).parent != Path(GATEWARE_DIRECTORY).absolute():
            shutil.copy(path, GATEWARE_DIRECTORY)
    _write_headers(soc)
    regions = soc.bus.regions
    metadata |= {
        "system_hz": board.sys_clk_freq,
        "core_hz": project["CORE_HZ"],
        "baud": project["BAUD"],
        "rom_bytes": regions["rom"].size,
        "sram_bytes": regions["sram"].size,
        "ram_address": regions["main_ram"].origin,
        "ram_bytes": board.bus.regions["main_ram"].size,
    }
    Path(METADATA_FILE).write_text(json.dumps(metadata))


def _fill_rom(soc: Any) -> None:
    """Fill the ROM with seeded random words, which `rom.patch_rom` replaces after routing."""
    generator = random.Random(0)
    soc.rom.mem.init = [generator.getrandbits(32) for _ in range(soc.rom.mem.depth)]


def _write_board_gateware(soc: Any) -> dict[str, object]:
    soc.build(build_dir=GATEWARE_DIRECTORY, build_name=TOP, run=False)
    toolchain = soc.platform.toolchain
    family, size, speed, package = toolchain.nextpnr_ecp5_parse_device(soc.platform.device)
    part = toolchain.nextpnr_ecp5_architectures[f"{family}-{size}"]
    return {"nextpnr": [f"--{part}", f"--package={package}", f"--speed={speed}"]}


def _write_simulation_gateware(soc: Any) -> dict[str, object]:
    fragment = soc.get_fragment()
    soc.platform.finalize(fragment)
    verilog = soc.platform.get_verilog(fragment, name=TOP, regular_comb=False)
    for name, text in {f"{TOP}.v": verilog.main_source, **verilog.data_files}.items():
        Path(GATEWARE_DIRECTORY, name).write_text(text)
    return {"dram": soc.layout}


def _write_headers(soc: Any) -> None:
    dram, regions = soc.sdram.controller.settings, soc.bus.regions
    headers = {
        "csr.h": export.get_csr_header(soc.csr_regions, soc.constants, regions["csr"].origin),
        "mem.h": export.get_mem_header(regions),
        "soc.h": export.get_soc_header(soc.constants),
        "sdram_phy.h": get_sdram_phy_c_header(dram.phy, dram.timing, dram.geom),
        "regions.ld": export.get_linker_regions(regions),
    }
    Path(HEADER_DIRECTORY).mkdir()
    for name, text in headers.items():
        Path(HEADER_DIRECTORY, name).write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
