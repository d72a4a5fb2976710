"""`synth`: a core's resource usage and maximum clock frequency, from Yosys and nextpnr."""

from typing import Unpack

from systolix_hw.sizing.cores import CoreSource
from systolix_hw.synth.flow import Synthesis, synthesize_core
from systolix_hw.synth.stages import ROUTE_TIMEOUT_MINUTES
from systolix_model.support.progress import Progress, ignore_progress

from .cores import load_core_selection, resolve_core_config
from .options import PathArgument, WidthOptions

__all__ = ["Synthesis"]


def synth(
    core: CoreSource | None = None,
    device: str = "ecp5-85f",
    *,
    rtl: PathArgument | None = None,
    route: bool | None = None,
    speed: int = 8,
    seed: int = 1,
    target_mhz: float = 120.0,
    route_timeout: float = ROUTE_TIMEOUT_MINUTES,
    progress: Progress | None = None,
    **widths: Unpack[WidthOptions],
) -> Synthesis:
    """Synthesize with Yosys and, for ECP5, place and route with nextpnr. Results are cached.

    `route=True` raises `SystolixError` for other families. `speed` is the ECP5 speed grade. After
    `route_timeout` minutes of CPU time, routing restarts with the next `seed`.
    """
    report_progress, selection = progress or ignore_progress, load_core_selection(core, rtl)
    config = resolve_core_config(selection, widths)
    return synthesize_core(
        selection.bundle or config,
        device,
        route=route,
        speed=speed,
        seed=seed,
        target_mhz=target_mhz,
        route_timeout=route_timeout,
        on_stage=lambda stage: report_progress(stage, 0, None),
    )
