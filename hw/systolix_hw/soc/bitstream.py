"""Synthesizes and routes a SoC, checks its timing, and packs the bitstream.

The design is routed with random placeholder data in its ROM, which is then replaced by the
firmware. So one cached route serves every model and every change to the C.
"""

import json
import re
import shlex
from dataclasses import dataclass
from math import isclose
from pathlib import Path

from systolix_model.support.cache import compute_cache_key, ensure_cache_entry
from systolix_model.support.errors import SystolixError
from systolix_model.support.output_directory import write_files

from ..synth import reports, stages
from ..synth.stages import REPORT_FILE, OnStage, Route
from ..synth.timing import format_clock_name
from ..synth.tools import ECPPACK
from .design import GATEWARE_DIRECTORY, ROM_FILE, TOP, SocDesign
from .project import BITSTREAM_FILE, BITSTREAM_FINGERPRINT_FILE, Project, System
from .rom import patch_rom

_CONFIG_FILE = "routed.config"
_5G_OPTION = "--um5g-"


@dataclass(frozen=True, kw_only=True)
class Clock:
    name: str
    mhz: float
    fmax_mhz: float
    met: bool


@dataclass(frozen=True, kw_only=True)
class Bitstream:
    """The result of routing. If timing is not met, it is false and `file` is None.

    The resource counts are those of the whole SoC.
    """

    clocks: tuple[Clock, ...]
    violations: tuple[str, ...]
    """Messages for hold violations and slow clock domain crossings."""
    seed: int
    """The seed that routed, which differs from the requested one after a timeout."""
    dsp: int
    lut: int
    ff: int
    bram: int
    file: Path | None
    load_command: str | None
    report_folder: Path
    """Holds nextpnr's log and its `report.json`."""

    @property
    def timing_met(self) -> bool:
        return _is_timing_met(self.clocks, self.violations)

    def __bool__(self) -> bool:
        return self.timing_met


def write_bitstream(
    project: Project,
    system: System,
    *,
    seed: int,
    timeout_minutes: float,
    force: bool,
    on_stage: OnStage,
) -> Bitstream:
    route = _route_design(system.design, seed, timeout_minutes, on_stage)
    route_directory = route.directory
    clocks = _read_clocks(route_directory / REPORT_FILE, system.design)
    file = command = None
    if _is_timing_met(clocks, route.violations):
        files = {
            BITSTREAM_FILE: _pack_bitstream(route_directory, system, on_stage),
            BITSTREAM_FINGERPRINT_FILE: system.fingerprint,
        }
        write_files(project.directory, {"bitstream": files}, force=force)
        file = project.directory / BITSTREAM_FILE
        command = shlex.join(["openFPGALoader", "--board", project.board.loader_name, str(file)])
    return Bitstream(
        clocks=clocks,
        violations=route.violations,
        seed=route.seed,
        **reports.read_ecp5_counts(route_directory / REPORT_FILE),
        file=file,
        load_command=command,
        report_folder=route_directory,
    )


def _is_timing_met(clocks: tuple[Clock, ...], violations: tuple[str, ...]) -> bool:
    return all(clock.met for clock in clocks) and not violations


def _route_design(design: SocDesign, seed: int, timeout_minutes: float, on_stage: OnStage) -> Route:
    files = design.get_files(GATEWARE_DIRECTORY)
    netlist = stages.synthesize_netlist(
        files, "ecp5", top=TOP, measured_module=TOP, on_stage=on_stage
    )
    # nextpnr's timing table for the 5G parts has a block RAM clock-to-output of 1.4 ns, against
    # 4.3 ns for grade 8. So a 5G part is routed as the grade 8 LFE5UM, which has the same fabric.
    device_options = [argument.replace(_5G_OPTION, "--um-") for argument in design.nextpnr]
    device_options += ["--lpf", stages.get_sibling_path(netlist / f"{TOP}.lpf")]
    return stages.place_and_route(
        netlist,
        device_options,
        ["--textcfg", _CONFIG_FILE],
        seed=seed,
        timeout_minutes=timeout_minutes,
        on_stage=on_stage,
    )


def _restore_device(config: str, design: SocDesign) -> str:
    """Return nextpnr's text `config` with the 5G part restored, as the IDCODE must match it."""
    if not any(argument.startswith(_5G_OPTION) for argument in design.nextpnr):
        return config
    return re.sub(r"(?m)^(\.device|\.comment Part:) LFE5UM-", r"\1 LFE5UM5G-", config)


def _read_clocks(report: Path, design: SocDesign) -> tuple[Clock, ...]:
    """Read the clocks from nextpnr's `report`, with the least margin first.

    A net may have any of its aliases, so the core and system clocks are identified by frequency.
    """
    expected_mhz = {"core": design.core_hz / 1e6, "system": design.system_hz / 1e6}
    clocks, missing_roles = [], set(expected_mhz)
    for net, timing in json.loads(report.read_bytes())["fmax"].items():
        target_mhz, achieved_mhz = timing["constraint"], timing["achieved"]
        name, is_pin = format_clock_name(net), "$TRELLIS_IO_IN" in net
        roles = (
            []
            if is_pin
            else [
                role
                for role in expected_mhz
                if isclose(expected_mhz[role], target_mhz, rel_tol=0.01)
            ]
        )
        missing_roles -= set(roles)
        clocks.append(
            Clock(
                name=" or ".join(roles) or name,
                mhz=round(target_mhz, 1),
                fmax_mhz=round(achieved_mhz, 2),
                met=achieved_mhz >= target_mhz,
            )
        )
    # nextpnr derives constraints from the PLLs, and gives a clock that it misses a low default.
    if missing_roles:
        raise SystolixError(f"nextpnr did not time the {min(missing_roles)} clock (see {report})")
    return tuple(sorted(clocks, key=lambda clock: clock.fmax_mhz / clock.mhz))


def _pack_bitstream(route_directory: Path, system: System, on_stage: OnStage) -> bytes:
    placeholder, firmware = system.design.files[ROM_FILE], system.gateware[Path(ROM_FILE).name]

    def run_ecppack(directory: Path) -> None:
        on_stage("Packing the bitstream")
        config = directory / _CONFIG_FILE
        routed_config = _restore_device((route_directory / _CONFIG_FILE).read_text(), system.design)
        config.write_text(patch_rom(routed_config, placeholder.decode(), firmware.decode()))
        ECPPACK.run(["--compress", _CONFIG_FILE, "--bit", BITSTREAM_FILE], directory)
        config.unlink()

    entry = ensure_cache_entry(
        "synth",
        f"ecppack-{compute_cache_key(route_directory.name, system.design.nextpnr, firmware)}",
        run_ecppack,
    )
    return (entry / BITSTREAM_FILE).read_bytes()
