"""`verilog` and `compile`: export the core's Verilog, and a model's program for that core."""

from pathlib import Path
from typing import Unpack

from systolix_hw.bundle.compiled import Compiled, write_compiled
from systolix_hw.bundle.core import Bundle, write_bundle
from systolix_hw.compiler.limits import check_bandwidth
from systolix_hw.sizing.cores import CoreSource
from systolix_hw.verilog.source import DEFAULT_TOP
from systolix_model.graph.host_notes import format_core_mac_fraction
from systolix_model.graph.network import Network
from systolix_model.load import Source
from systolix_model.support.errors import SystolixError, format_option

from .cores import load_core_selection, resolve_core_config
from .job import ModelSource, prepare, require_positive_counts
from .notes import log_notes
from .options import Options, PathArgument, WidthOptions

__all__ = ["Bundle", "Compiled"]

_MIN_CORE_MAC_FRACTION = 0.1
"""The minimum fraction of MACs on the core. Below it, offloading saves at most 10% of them."""


def verilog(
    folder: PathArgument,
    core: CoreSource | None = None,
    *,
    top: str | None = None,
    split: bool = False,
    force: bool = False,
    **widths: Unpack[WidthOptions],
) -> Bundle:
    """Write the core's Verilog, C driver, register map, constraints and FuseSoC file.

    `split` writes each module to its own file in `rtl/`, instead of the single `TOP.v`.
    """
    top = DEFAULT_TOP if top is None else top
    config = resolve_core_config(load_core_selection(core), widths)
    return write_bundle(config, Path(folder), top=top, split=split, force=force)


def compile(
    model: ModelSource,
    folder: PathArgument,
    input: Source | None = None,
    *,
    batch: int = 1,
    bandwidth: float | None = None,
    top: str | None = None,
    name: str | None = None,
    listing: bool = False,
    force: bool = False,
    min_sqnr: float | None = None,
    **options: Unpack[Options],
) -> Compiled:
    """Write the program, its manifest, and a Verilog testbench that runs the first batch.

    The tiling is optimized for a memory of `bandwidth` bytes per cycle, as in `verify`; the program
    is correct on any memory. `listing` also writes the disassembly, as `program.lst`. An SQNR below
    `min_sqnr` (default 6 dB) raises `AccuracyError`, and nothing is written.
    """
    require_positive_counts(batch=batch)
    check_bandwidth(bandwidth)
    job = prepare(model, input, **options)
    require_core_mac_fraction(job.model.network)
    job.require_deployable(min_sqnr)
    fixed = job.fixed
    job.progress("Compiling", 0, None)
    compiled = write_compiled(
        fixed,
        job.core_selection.bundle or job.core,
        Path(folder),
        job.samples.run_dataset.take_samples(batch).to_array() if job.samples else None,
        batch=batch,
        bandwidth=bandwidth,
        top=top,
        name=name,
        listing=listing,
        preprocessing=job.model.preprocessing,
        force=force,
    )
    if not job.samples:
        log_notes(
            f"No {format_option('input')} was given, so the testbench runs seeded random noise."
        )
    return compiled


def require_core_mac_fraction(network: Network) -> None:
    """Raise `SystolixError` if the core would run too small a fraction of the MACs."""
    if (
        core_fraction := network.core_mac_fraction
    ) is not None and core_fraction < _MIN_CORE_MAC_FRACTION:
        node = max(network.host_nodes, key=network.count_macs)
        reason_clause = f", because {node.reason}" if node.reason else ""
        raise SystolixError(
            f"the core would run only {format_core_mac_fraction(network)}, and the minimum is "
            f"{_MIN_CORE_MAC_FRACTION:.0%}. The largest host node is {node.name!r} "
            f"({node.operator}), which stays on the host{reason_clause}; replace that node, or "
            f"select a layer range with {format_option('layers')}"
        )
