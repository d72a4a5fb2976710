"""The synthesis, packing and routing stages, for a core or a whole SoC.

Each has its own cache directory, so another seed or speed grade does not repeat synthesis.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import util
from pathlib import Path

from systolix_model.support.cache import compute_cache_key, ensure_cache_entry, find_intact_entry
from systolix_model.support.errors import SystolixError, format_option
from systolix_model.support.extras import make_missing_extra_error
from systolix_model.support.templates import render_template

from ..spec.devices import Family
from . import reports
from .netlist import BLOCK_RAM, MULTIPLIER, Module, find_leaf_cells, read_modules, write_modules
from .register_packing import pack_registers
from .tools import NEXTPNR, YOSYS, ToolTimeoutError

MAX_SEED = 2**31 - 1
REPORT_FILE = "report.json"
ROUTE_TIMEOUT_MINUTES = 60.0
"""About three times what a whole SoC takes. With some seeds the router never converges."""
_MAX_TIMEOUT_MINUTES = 100_000
_SEED_COUNT = 3
_NETLIST_FILE, _OUTPUT_NETLIST_FILE = "netlist.json", "written.json"
_PASSES_VERSION = 1
"""Increment it when `register_packing`, `placement_constraints` or `floorplan` changes output."""
_HIGH_UTILIZATION = 0.7
"""Below this utilization of hard blocks, nextpnr finds nearby sites without constraints."""

OnStage = Callable[[str], object]


@dataclass(frozen=True, kw_only=True)
class Route:
    directory: Path
    """Holds nextpnr's log and its report, which has each clock's highest frequency."""
    seed: int
    """The seed that routed, which differs from the requested one after a timeout."""
    violations: tuple[str, ...]
    """Messages for hold violations and slow clock domain crossings."""


def synthesize_netlist(
    files: Mapping[str, bytes],
    family: Family,
    *,
    top: str,
    measured_module: str,
    options: Sequence[str] = (),
    on_stage: OnStage,
) -> Path:
    """Run Yosys on `files`, and return the cache directory with `netlist.json`.

    `measured_module` keeps its hierarchy boundary, is counted, and is written as `netlist.v`.
    """
    sources = [name for name in files if name.endswith((".v", ".sv"))]
    template_values = {
        "sources": sources,
        "top": top,
        "measured": measured_module,
        "family": family,
    }

    def render_script(name: str, *, purged: bool = False) -> bytes:
        return render_template(
            __package__, name, options=options, purged=purged, **template_values
        ).encode()

    scripts = {name: render_script(name) for name in ("synthesis.ys", "listing.ys")}

    def run_yosys(entry_directory: Path) -> None:
        on_stage("Synthesizing with Yosys")
        for name, content in {**files, **scripts}.items():
            (entry_directory / name).write_bytes(content)
        try:
            YOSYS.run(["-s", "synthesis.ys"], entry_directory)
        except SystolixError as error:
            # Yosys 0.71 crashes as it maps some cores to LUTs, unless spare net names are purged.
            if "ERROR: Assert" not in str(error):
                raise
            on_stage("Yosys crashed, so synthesizing again with fewer net names")
            (entry_directory / "synthesis.ys").write_bytes(
                render_script("synthesis.ys", purged=True)
            )
            YOSYS.run(["-s", "synthesis.ys"], entry_directory)
        if family == "ecp5":
            modules = read_modules(entry_directory / _NETLIST_FILE)
            pack_registers(modules[measured_module])
            write_modules(entry_directory / _NETLIST_FILE, modules)
        YOSYS.run(["-s", "listing.ys"], entry_directory, log_name="listing")

    return ensure_cache_entry(
        "synth",
        f"yosys-{compute_cache_key(YOSYS.version, _PASSES_VERSION, files, scripts)}",
        run_yosys,
    )


def pack_netlist(netlist_directory: Path, device_options: Sequence[str], on_stage: OnStage) -> Path:
    """Pack the netlist with nextpnr, and return the cache directory.

    `device_options` are the nextpnr options that select the FPGA and its pins.
    """
    options = [
        *device_options,
        "--json",
        get_sibling_path(netlist_directory / _NETLIST_FILE),
        "--pack-only",
        "--write",
        _OUTPUT_NETLIST_FILE,
    ]

    def run_packer(entry_directory: Path) -> None:
        on_stage("Packing with nextpnr")
        NEXTPNR.run([*options, "--report", REPORT_FILE], entry_directory)

    return ensure_cache_entry(
        "synth", f"nextpnr-{compute_cache_key(NEXTPNR.version, options)}", run_packer
    )


def place_and_route(
    netlist_directory: Path,
    device_options: Sequence[str],
    options: Sequence[str],
    *,
    seed: int,
    timeout_minutes: float,
    on_stage: OnStage,
) -> Route:
    """Place and route from `seed`, and from the next seeds if nextpnr times out.

    `timeout_minutes` is CPU time for each seed. A timing failure is returned, not raised.
    """
    # On the default core this placer gives shorter wires than nextpnr's usual one.
    arguments = [*device_options, *options, "--placer=static", "--timing-allow-fail"]

    def run_router(seed: int, entry_directory: Path) -> None:
        modules = read_modules(netlist_directory / _NETLIST_FILE)
        _assign_block_sites(
            modules,
            pack_netlist(netlist_directory, device_options, on_stage),
            device_options,
            entry_directory,
            seed,
            on_stage,
        )
        write_modules(entry_directory / _NETLIST_FILE, modules)
        del modules
        on_stage(f"Placing and routing with nextpnr, seed {seed}")
        run_arguments = [
            *arguments,
            f"--seed={seed}",
            "--json",
            _NETLIST_FILE,
            "--report",
            REPORT_FILE,
        ]
        try:
            NEXTPNR.run(run_arguments, entry_directory, timeout_seconds=60 * timeout_minutes)
        finally:
            (entry_directory / _NETLIST_FILE).unlink()

    seeds = [(seed + offset) % (MAX_SEED + 1) for offset in range(_SEED_COUNT)]
    for candidate_seed in seeds:
        key = "nextpnr-" + compute_cache_key(
            NEXTPNR.version, netlist_directory.name, arguments, candidate_seed
        )
        # A timeout is cached too, so that a later run goes straight to the seed that routed.
        timeout_key = f"timeout-{compute_cache_key(key, float(timeout_minutes))}"
        if find_intact_entry("synth", timeout_key) and not find_intact_entry("synth", key):
            continue
        try:
            directory = ensure_cache_entry("synth", key, partial(run_router, candidate_seed))
        except ToolTimeoutError:
            ensure_cache_entry("synth", timeout_key, lambda _: None)
            continue
        violations = reports.find_timing_violations(
            directory / REPORT_FILE, directory / f"{NEXTPNR.name}.log"
        )
        return Route(directory=directory, seed=candidate_seed, violations=violations)
    raise SystolixError(
        f"nextpnr did not finish in {timeout_minutes:g} minutes of CPU time with any of the seeds "
        f"{', '.join(map(str, seeds))}; raise {format_option('route_timeout')}, give another "
        f"{format_option('seed')}, or use a smaller core"
    )


def get_sibling_path(file: Path) -> str:
    """Return the path of `file` relative to another stage's cache directory."""
    return f"../{file.parent.name}/{file.name}"


def check_seed(seed: int) -> None:
    if not 0 <= seed <= MAX_SEED:
        raise SystolixError(f"the placer's seed must be 0 to {MAX_SEED}, not {seed}")


def check_route_timeout(timeout_minutes: float) -> None:
    if not 0 < timeout_minutes <= _MAX_TIMEOUT_MINUTES:
        raise SystolixError(
            f"{format_option('route_timeout')} must be above 0 and "
            f"at most {_MAX_TIMEOUT_MINUTES:,} "
            f"minutes, not {timeout_minutes:g}"
        )


def _assign_block_sites(
    modules: dict[str, Module],
    packed_directory: Path,
    device_options: Sequence[str],
    entry_directory: Path,
    seed: int,
    on_stage: OnStage,
) -> None:
    """Constrain the sites of the hard blocks in `modules`, if their utilization is high."""
    usage = reports.read_ecp5_usage(packed_directory / REPORT_FILE)
    kinds = (MULTIPLIER, BLOCK_RAM)
    counts = {kind: usage[kind]["available"] for kind in kinds}
    if all(usage[kind]["used"] < _HIGH_UTILIZATION * counts[kind] for kind in kinds):
        return
    if not util.find_spec("scipy"):
        raise make_missing_extra_error(
            "routing a nearly full chip needs scipy, which is not installed", "synth"
        )
    from .placement_constraints import assign_block_sites, make_site_probe

    on_stage("Placing the multipliers and block RAMs")
    write_modules(entry_directory / "blocks.json", {"blocks": make_site_probe(counts)})
    probe_options = [
        "--json",
        "blocks.json",
        "--placer=sa",
        "--no-route",
        "--write",
        _OUTPUT_NETLIST_FILE,
    ]
    NEXTPNR.run([*device_options, *probe_options], entry_directory, log_name="blocks")
    (design,), (site_probe,) = (
        read_modules(directory / _OUTPUT_NETLIST_FILE).values()
        for directory in (packed_directory, entry_directory)
    )
    cells = find_leaf_cells(modules)
    for name, site in assign_block_sites(design, site_probe, kinds, seed).items():
        cells[name]["attributes"]["BEL"] = site
