"""The flow of `systolix synth`: synthesize a core in a harness, pack, then place and route."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path

from systolix_model.support.errors import SystolixError, format_option
from systolix_model.support.templates import render_template

from ..bundle.core import Bundle
from ..spec.config import CoreConfig
from ..spec.devices import DEVICES, SPEED_GRADES, Device, find_device
from ..verilog.generated import get_verilog
from ..verilog.source import DEFAULT_TOP
from . import reports, stages
from .reports import CriticalPath
from .stages import REPORT_FILE, ROUTE_TIMEOUT_MINUTES, OnStage
from .tools import NEXTPNR, YOSYS


@dataclass(frozen=True, kw_only=True)
class Synthesis:
    """A core's resource counts and, if it was routed, its timing.

    On ECP5 the counts are nextpnr's and include the harness. Otherwise they are Yosys', of the core
    alone.
    """

    device: str
    dsp: int
    lut: int
    """Includes LUTs used as RAM, as shift registers and, except on Xilinx, as carry cells."""
    ff: int
    bram: int
    """Blocks of 18 kbit."""
    fmax_mhz: float | None = None
    target_mhz: float | None = None
    critical_path: CriticalPath | None = None
    seed: int | None = None
    """The seed that routed, which differs from the requested one after a timeout."""
    violations: tuple[str, ...] = ()
    """Timing failures that `fmax_mhz` does not show, such as a hold violation."""
    tools: dict[str, str]
    netlist_folder: Path
    """Holds the sources, Yosys' script and log, and the core's netlist as `netlist.v`."""
    report_folder: Path | None = None
    """Holds nextpnr's log and its `report.json`."""

    @property
    def passed(self) -> bool:
        """False if the core was routed and missed its target clock, or has `violations`."""
        return (self.fmax_mhz or 0) >= (self.target_mhz or 0) and not self.violations

    def __bool__(self) -> bool:
        return self.passed


def synthesize_core(
    core: CoreConfig | Bundle,
    device: str = "ecp5-85f",
    *,
    route: bool | None = None,
    speed: int = 8,
    seed: int = 1,
    target_mhz: float = 120.0,
    route_timeout: float = ROUTE_TIMEOUT_MINUTES,
    yosys_options: Sequence[str] = (),
    on_stage: OnStage = lambda _: None,
) -> Synthesis:
    """Measure `core` on `device`. Missing `target_mhz` gives a false result.

    Only ECP5 can be routed: `route=None` routes if possible, and `route=True` refuses other
    families. `route_timeout` is in minutes of CPU time for each seed.

    A bundle is measured with its edits. `on_stage` is called with a message for each stage that
    is not cached. A core that does not fit `device` raises `SystolixError`.
    """
    part = find_device(device)
    routing_options = _make_routing_options(speed, target_mhz)
    stages.check_seed(seed)
    stages.check_route_timeout(route_timeout)
    if route and not part.nextpnr:
        routable_names = ", ".join(name for name in DEVICES if DEVICES[name].nextpnr)
        raise SystolixError(
            f"{part.name} cannot be routed; "
            f"omit {format_option('route')} to get Yosys' counts alone, "
            f"or choose from {routable_names}"
        )
    used_tools = (YOSYS, NEXTPNR) if part.family == "ecp5" else (YOSYS,)
    tools = {tool.name: tool.version for tool in used_tools}
    if part.family == "ecp5" and isinstance(core, CoreConfig):
        # On ECP5 every multiplier uses a DSP, so check that before minutes of synthesis.
        part.check_fit({"dsp": core.multipliers})

    netlist = _run_yosys(core, part, yosys_options, on_stage)
    if part.family == "ecp5":
        packed = stages.pack_netlist(netlist, part.nextpnr, on_stage)
        counts = reports.read_ecp5_counts(packed / REPORT_FILE)
    else:
        packed, counts = None, reports.read_yosys_counts(netlist / "cells.json", part.family)
    part.check_fit(counts)
    result = Synthesis(
        device=part.name,
        dsp=counts["dsp"],
        lut=counts["lut"],
        ff=counts["ff"],
        bram=counts["bram"],
        tools=tools,
        netlist_folder=netlist,
        report_folder=packed,
    )
    if route is False or not packed:
        return result

    routed = stages.place_and_route(
        netlist,
        part.nextpnr,
        routing_options,
        seed=seed,
        timeout_minutes=route_timeout,
        on_stage=on_stage,
    )
    fmax_mhz, path = reports.read_ecp5_timing(routed.directory / REPORT_FILE)
    return replace(
        result,
        fmax_mhz=fmax_mhz,
        target_mhz=target_mhz,
        critical_path=path,
        seed=routed.seed,
        violations=routed.violations,
        report_folder=routed.directory,
    )


def _make_routing_options(speed: int, target_mhz: float) -> list[str]:
    if speed not in SPEED_GRADES:
        raise SystolixError(f"the speed grade must be one of {SPEED_GRADES}, not {speed}")
    if not (isfinite(target_mhz) and target_mhz > 0):
        raise SystolixError(f"the target clock must be above 0 MHz, not {target_mhz}")
    return [f"--speed={speed}", f"--freq={target_mhz:g}"]


def _run_yosys(
    core: CoreConfig | Bundle, device: Device, options: Sequence[str], on_stage: OnStage
) -> Path:
    config, top = (core.core, core.top) if isinstance(core, Bundle) else (core, DEFAULT_TOP)
    verilog = get_verilog(config, top)
    source = verilog.text
    # Edits keep the ports, but need not keep the layout in which they are declared.
    ports = [port for port in verilog.ports if port.name != "clk"]
    if isinstance(core, Bundle):
        source = "\n".join(path.read_text("utf-8", errors="replace") for path in core.sources)
    inputs = [port for port in ports if port.direction == "input"]
    outputs = [port for port in ports if port.direction == "output"]
    harness = render_template(__package__, "harness.v", top=top, inputs=inputs, outputs=outputs)
    files = {"core.v": source.encode(), "harness.v": harness.encode()}
    return stages.synthesize_netlist(
        files, device.family, top="harness", measured_module=top, options=options, on_stage=on_stage
    )
