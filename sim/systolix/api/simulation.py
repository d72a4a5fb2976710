"""`verify` and `verify_random`: RTL simulation, checked against the bit-exact golden model."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from systolix_hw.sizing.cores import CoreSource
from systolix_model.formats import FloatArray
from systolix_model.load import Source
from systolix_model.support.errors import AccuracyError, SystolixError, format_option
from systolix_model.support.file_guard import reserve_output
from systolix_model.support.progress import Progress, ignore_progress
from systolix_sim import verify as simulation
from systolix_sim.bench import BenchKind, BenchOptions, Simulator
from systolix_sim.junit import write_junit
from systolix_sim.stress import Stress
from systolix_sim.verdict import Verdict, Verdicts

from .cores import load_core_selection, resolve_core_config
from .job import ModelSource, prepare, require_positive_counts
from .options import Options, PathArgument, WidthOptions

__all__ = ["Stress", "Verdict", "Verdicts", "write_junit"]


def verify(
    model: ModelSource,
    input: Source | None = None,
    *,
    sim: Simulator = "verilator",
    bench: BenchKind = "fast",
    latency: int | None = None,
    bandwidth: float | None = None,
    stress: bool | Stress = False,
    seed: int = 0,
    batch: int = 1,
    every_layer: bool = True,
    jobs: int | None = None,
    waves: PathArgument | None = None,
    install: bool = True,
    allow_lossy_input: bool = False,
    **options: Unpack[Options],
) -> Verdict:
    """Simulate the RTL and compare its outputs with the golden model's.

    A mismatch gives a failed `Verdict`, not an exception. `stress=True` draws stalls and injected
    faults from `seed`. `batch` is the number of samples per program run. `latency` (cycles) and
    `bandwidth` (bytes per cycle, reads plus writes) describe the memory. `jobs` is the maximum
    number of parallel simulators, by default the CPU count.

    If `run` would raise `AccuracyError`, so does reading `values`, unless `allow_lossy_input`.
    """
    if not isinstance(stress, Stress):
        stress = Stress.from_seed(seed) if stress else Stress()
    stress = _apply_memory_timing(stress, bench, latency=latency, bandwidth=bandwidth)
    require_positive_counts(batch=batch, jobs=jobs)
    job = prepare(model, input, **options)
    fixed, samples = job.fixed, job.samples.run_dataset
    deque(job.check_batches(samples, allow_loss=True), maxlen=0)  # Logs saturation warnings.
    job.progress("Preparing the simulation", 0, None)
    verdict = simulation.verify(
        fixed,
        samples,
        core=job.core,
        rtl=job.core_selection.bundle.folder if job.core_selection.bundle else None,
        stress=stress,
        keep=every_layer,
        batch=min(batch, samples.sample_count),
        jobs=jobs,
        **_make_bench_options(sim, bench, waves, install, job.progress),
    )
    if verdict.values and not allow_lossy_input:
        try:
            job.require_usable_output()
        except AccuracyError as error:
            return replace(verdict, values=_InaccurateValues(tuple(verdict.values), error))
    return verdict


@dataclass(frozen=True)
class _InaccurateValues(Mapping[str, FloatArray]):
    """Replaces outputs that are mostly quantization error. The verdict on the RTL still holds."""

    names: tuple[str, ...]
    error: AccuracyError

    def __getitem__(self, name: str) -> FloatArray:
        raise self.error

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def verify_random(
    count: int,
    *,
    seed: int = 0,
    core: CoreSource | None = None,
    rtl: PathArgument | None = None,
    sim: Simulator = "verilator",
    bench: BenchKind = "fast",
    jobs: int | None = None,
    waves: PathArgument | None = None,
    install: bool = True,
    progress: Progress | None = None,
    **widths: Unpack[WidthOptions],
) -> Verdicts:
    """Verify `count` random networks under stress. Case `i` uses the seed `seed + i`."""
    require_positive_counts(jobs=jobs)
    return simulation.verify_random(
        count,
        seed=seed,
        core=resolve_core_config(load_core_selection(core, rtl), widths),
        rtl=None if rtl is None else Path(rtl),
        jobs=jobs,
        **_make_bench_options(sim, bench, waves, install, progress or ignore_progress),
    )


def _apply_memory_timing(stress: Stress, bench: BenchKind, **timing: Any) -> Stress:
    overrides = {name: value for name, value in timing.items() if value is not None}
    if overrides and bench == "peer":
        raise SystolixError(
            f"{format_option(min(overrides))} needs the fast bench; "
            "the peer bench's memory model has fixed timing"
        )
    return replace(stress, **overrides)


def _make_bench_options(
    sim: Simulator, bench: BenchKind, waves: PathArgument | None, install: bool, progress: Progress
) -> BenchOptions:
    path = None if waves is None else Path(waves)
    if path:
        reserve_output(path, format_option("waves"))
    return BenchOptions(simulator=sim, kind=bench, waves=path, install=install, progress=progress)
