"""Estimates of a model's cycles, memory traffic and FPGA resources, with no simulation or data."""

from dataclasses import dataclass, replace
from math import isfinite
from typing import Unpack

from systolix_hw.estimate import Estimate
from systolix_hw.estimate.runs import estimate_runs
from systolix_hw.sizing import core_search, resources
from systolix_hw.sizing.core_search import Candidate
from systolix_hw.sizing.cores import CoreSource, load_core
from systolix_hw.sizing.model_widths import select_narrowest_core
from systolix_hw.sizing.platforms import Platform, check_core_fits_board, select_board_core
from systolix_hw.sizing.resources import Resources
from systolix_hw.spec.boards import find_board
from systolix_hw.spec.config import CoreConfig
from systolix_hw.spec.devices import find_device
from systolix_hw.spec.timing import BENCHMARK_LATENCY
from systolix_model.load import Source
from systolix_model.support.errors import SystolixError, format_option

from .job import Job, ModelSource, prepare, require_positive_counts
from .options import Options

__all__ = ["Candidate", "Estimate", "Resources"]


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """A model's estimated throughput on a board or FPGA, and its core's resource usage."""

    platform: Platform
    estimate: Estimate
    samples: int
    """The number of samples that `estimate` covers."""
    cores: list[Candidate]
    """The cores that fit the device or budget, fastest first. Empty for a board."""

    @property
    def resources(self) -> Resources:
        return estimate_resources(self.estimate.core)

    @property
    def per_second(self) -> float:
        """Samples per second, excluding the host's time."""
        return self.platform.core_mhz * 1e6 * self.samples / self.estimate.cycles

    @property
    def left(self) -> dict[str, int]:
        """The amount of each limited FPGA resource that the core leaves unused."""
        limits = {name: getattr(self.platform.device, name) for name in self.resources.needs}
        needs = self.resources.needs
        return {name: limit - needs[name] for name, limit in limits.items() if limit is not None}


def estimate_resources(core: CoreSource) -> Resources:
    """Estimate the core's multipliers, block RAMs and LUTs, without synthesis."""
    return resources.estimate_resources(load_core(core))


def estimate(
    model: ModelSource,
    input: Source | None = None,
    *,
    latency: int = BENCHMARK_LATENCY,
    bandwidth: float | None = None,
    batch: int = 1,
    **options: Unpack[Options],
) -> Estimate:
    """Estimate each layer's cycles, utilization and memory traffic, summed over the samples.

    `latency` (cycles) and `bandwidth` (bytes per cycle, reads plus writes) describe the memory.
    `batch` is the number of samples per program run.
    """
    require_positive_counts(batch=batch, latency=latency)
    _require_positive(bandwidth=bandwidth)
    job = prepare(model, input, **options)
    return _estimate_job(job, job.data_free_core, latency, bandwidth, batch)


def forecast(
    model: ModelSource,
    input: Source | None = None,
    *,
    board: str | None = None,
    device: str | None = None,
    dsp: int | None = None,
    bram: int | None = None,
    mhz: float | None = None,
    latency: int | None = None,
    bandwidth: float | None = None,
    batch: int = 1,
    **options: Unpack[Options],
) -> Forecast:
    """Estimate the throughput on a `board`, on a `device`, or within a `dsp` and `bram` budget.

    A board uses the core that `soc` builds; a device or budget uses the fastest core that fits. An
    explicit `core` is used if it fits. `mhz`, `latency` and `bandwidth` override the platform's
    values.
    """
    require_positive_counts(batch=batch)
    _require_positive(mhz=mhz)
    if board is None:
        platform = _make_device_platform(device, dsp, bram)
        platform = replace(platform, core_mhz=mhz or platform.core_mhz)
    elif (device, dsp, bram) == (None, None, None):
        platform = Platform.from_board(find_board(board), mhz)
    else:
        raise SystolixError(
            f"{format_option('board')} determines the FPGA, so it cannot be combined with "
            f"{format_option('device')}, {format_option('dsp')} or {format_option('bram')}"
        )
    platform = _apply_memory_timing(platform, latency, bandwidth)
    job = prepare(model, input, **options)

    core, cores = job.core_selection.config, []
    if board is not None:
        core = core or select_board_core(find_board(board), job.data_free_core)
        check_core_fits_board(find_board(board), core)
    else:
        cores = _find_fitting_cores(job, platform, batch)
        core = core if core and not platform.find_exceeded_core_limits(core) else cores[0].core
    sample_count = get_sample_count(job, batch)
    cached_estimates = (
        candidate.estimate
        for candidate in cores
        if candidate.core == core and sample_count == batch
    )
    core_estimate = next(cached_estimates, None) or _estimate_job(
        job, core, platform.latency, platform.bandwidth, batch, platform.long_turns
    )
    return Forecast(platform=platform, estimate=core_estimate, samples=sample_count, cores=cores)


def get_sample_count(job: Job, batch: int) -> int:
    """Return the input's sample count, or else the option `samples`, or else `batch`."""
    return job.samples.run_dataset.sample_count if job.samples.input else job.samples.limit or batch


def cores_that_fit(
    model: ModelSource,
    device: str | None = None,
    *,
    dsp: int | None = None,
    bram: int | None = None,
    latency: int | None = None,
    bandwidth: float | None = None,
    batch: int = 1,
    **options: Unpack[Options],
) -> list[Candidate]:
    """Return the cores that fit `device`, or a budget of DSPs and 18-kbit block RAMs, fastest
    first.

    Their bit widths are the minimum for the model, unless `core` sets them.
    """
    require_positive_counts(batch=batch)
    platform = _apply_memory_timing(_make_device_platform(device, dsp, bram), latency, bandwidth)
    return _find_fitting_cores(prepare(model, **options), platform, batch)


def _estimate_job(
    job: Job,
    core: CoreConfig,
    latency: int,
    bandwidth: float | None,
    batch: int,
    sticky_arbitration: bool = False,
) -> Estimate:
    job.progress("Estimating", 0, None)
    sample_count = get_sample_count(job, batch)
    return estimate_runs(
        job.data_free_network,
        core,
        sample_count,
        latency=latency,
        bandwidth=bandwidth,
        batch=batch,
        sticky_arbitration=sticky_arbitration,
    )


def _find_fitting_cores(job: Job, platform: Platform, batch: int) -> list[Candidate]:
    return core_search.find_fitting_cores(
        job.data_free_network,
        platform,
        base_core=_select_base_core(job),
        batch=batch,
        progress=job.progress,
    )


def _make_device_platform(device: str | None, dsp: int | None, bram: int | None) -> Platform:
    """Make the platform of a device or budget. A budget alone has no CPU and no bandwidth limit."""
    device_spec = find_device(device or "xc7")
    if device_spec.dsp is None and (dsp, bram) == (None, None):
        raise SystolixError(
            f"no resource limit is set; select an FPGA part with {format_option('device')}, "
            f"or give a budget with {format_option('dsp')} or "
            f"{format_option('bram')}"
        )
    platform = (
        Platform.from_device(device_spec)
        if device
        else Platform(device=device_spec, system={}, bandwidth=None)
    )
    return platform.apply_budget(dsp=dsp, bram=bram)


def _apply_memory_timing(
    platform: Platform, latency: int | None, bandwidth: float | None
) -> Platform:
    _require_positive(latency=latency, bandwidth=bandwidth)
    return replace(
        platform, latency=latency or platform.latency, bandwidth=bandwidth or platform.bandwidth
    )


def _require_positive(**values: float | None) -> None:
    for keyword, value in values.items():
        if value is not None and not (isfinite(value) and value > 0):
            raise SystolixError(
                f"{format_option(keyword)} must be finite and above 0, not {value:g}"
            )


def _select_base_core(job: Job) -> CoreConfig:
    """Return the core whose bit widths the core search keeps."""
    if job.core_selection.config:
        return job.core_selection.config
    narrowest = select_narrowest_core(job.data_free_network)
    if job.model.fixed:
        return narrowest
    # The accumulator range has no proven bound until the weights are quantized.
    return replace(narrowest, accumulator_bits=job.data_free_core.accumulator_bits)
