"""Entry points that simulate the core's Verilog and compare it with the golden model.

`verify` and `verify_random` start their own simulators, one per shard of samples or seeds.
`verify_on` and `verify_case` use a `Bench` that is already running.
"""

import logging
import math
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from systolix_hw.sizing.cores import PRESETS, CoreSource, load_core
from systolix_hw.sizing.model_widths import select_default_core
from systolix_hw.spec.config import CoreConfig
from systolix_model.graph.batches import Batches
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.support.errors import SystolixError
from systolix_model.support.progress import Progress, ignore_progress

from .bench import Bench, BenchOptions
from .case_workers import CaseWorkers
from .design import Design
from .run_statistics import RunStatistics
from .scoreboard import SampleGroup, Scoreboard
from .sharding import split_into_shards
from .stress import Stress
from .verdict import Verdict, Verdicts
from .workers import ReportCounts, TaskHandle, map_ordered

_log = logging.getLogger(__name__)

_MEAN_CASE_CYCLES = 18_000
"""The mean cycle count of a random case."""
_CYCLE_LIMIT_RATIO = 8
"""The typical ratio of a program's `cycle_limit` to its actual cycle count."""


def verify(
    fixed: FixedNetwork,
    x: Batches,
    *,
    core: CoreSource | None = None,
    rtl: Path | Design | None = None,
    stress: Stress | None = None,
    keep: bool = True,
    batch: int = 1,
    jobs: int | None = None,
    **options: Unpack[BenchOptions],
) -> Verdict:
    """Run the float samples `x` through the RTL, `batch` per run, on up to `jobs` simulators.

    `rtl` is a directory of exported Verilog or a `Design`, and determines the core. With `keep`,
    every layer's output is compared. Without it only the deployed programs run, which reuse memory,
    and only the tensors that the host reads are compared.
    """
    stress = stress or Stress()
    core = None if core is None else load_core(core)
    supplied_design = _load_design(core, rtl)
    core = supplied_design.core if supplied_design else core or select_default_core(fixed)
    scoreboard = Scoreboard(fixed, core, keep=keep, batch=batch, stress=stress)
    progress = options.get("progress", ignore_progress)
    bench = Bench(supplied_design or Design.generated(core, progress), seed=stress.seed, **options)
    programs = scoreboard.programs
    cycles = sum(program.cycle_limit for program in programs) // _CYCLE_LIMIT_RATIO
    cycles += (
        batch * math.prod(fixed.network.sole_input.shape) // 16
    )  # Bounds a shard's memory use.
    shards = split_into_shards(
        scoreboard.group_samples(x), bench, run_count=len(programs), cycle_count=cycles
    )

    def verify_shard(groups: Iterable[SampleGroup], handle: TaskHandle) -> RunStatistics:
        # The bench and the scoreboard hold per-run state, so each thread needs copies.
        with copy(bench) as shard_bench:
            handle.kill = shard_bench.kill_simulator
            return copy(scoreboard).check_groups(shard_bench, groups, handle.report_progress)

    start_time, statistics = time.perf_counter(), RunStatistics()
    with closing(
        map_ordered(verify_shard, shards, jobs, _make_progress_reporter(progress, x))
    ) as shard_results:
        for shard_statistics in shard_results:
            statistics.merge_statistics(shard_statistics)
            if statistics.run_failure:
                break
    verdict = scoreboard.make_verdict(statistics, bench.simulator, time.perf_counter() - start_time)
    if verdict and verdict.constant is not None:
        _log.warning(
            "Every output compared is %g, so this pass shows little: try another input.",
            verdict.constant,
        )
    return verdict


def verify_random(
    count: int,
    *,
    seed: int = 0,
    core: CoreSource | None = None,
    rtl: Path | Design | None = None,
    jobs: int | None = None,
    **options: Unpack[BenchOptions],
) -> Verdicts:
    """Run the random cases `seed`, `seed + 1` and so on, each under stress."""
    if count < 1 or seed < 0:
        raise SystolixError(
            f"cannot run {count} random cases from the seed {seed}: count must be at least 1, "
            "and seed at least 0"
        )
    progress = options.get("progress", ignore_progress)
    core = None if core is None else load_core(core)
    design = _load_design(core, rtl) or Design.generated(core or PRESETS["default"], progress)
    bench = Bench(design, seed=seed, **options)
    shards = split_into_shards(
        range(seed, seed + count), bench, run_count=1, cycle_count=_MEAN_CASE_CYCLES
    )

    def report_progress(done_count: int, _: int) -> None:
        progress("Random layers", done_count, count)

    def verify_shard(seeds: Iterable[int], handle: TaskHandle) -> list[Verdict]:
        return verify_cases(bench, seeds, handle.report_progress)

    with ExitStack() as stack:
        shard_results = map_ordered(
            verify_shard,
            shards,
            jobs,
            report_progress,
            run_in_thread=CaseWorkers(bench, stack).verify_seeds,
        )
        with closing(shard_results):
            return Verdicts(
                verdict for shard_verdicts in shard_results for verdict in shard_verdicts
            )


def verify_on(
    bench: Bench,
    fixed: FixedNetwork,
    x: Batches,
    *,
    stress: Stress | None = None,
    keep: bool = True,
    batch: int = 1,
) -> Verdict:
    """Like `verify`, on a running `bench`, so that many small checks share one simulator."""
    scoreboard = Scoreboard(
        fixed, bench.design.core, keep=keep, batch=batch, stress=stress or Stress()
    )
    start_time = time.perf_counter()
    statistics = scoreboard.check_groups(
        bench, scoreboard.group_samples(x), _make_progress_reporter(bench.progress, x)
    )
    return scoreboard.make_verdict(statistics, bench.simulator, time.perf_counter() - start_time)


def verify_case(bench: Bench, seed: int) -> Verdict:
    """Verify the random network of `seed` under the random stress of `seed`."""
    from .random_layers import make_random_case

    case = make_random_case(bench.design.core, seed)
    stress = Stress.from_seed(seed)
    if bench.kind == "fast":
        # Also covers the tilings that the compiler picks for low bandwidth.
        stress = replace(stress, bandwidth=stress.throttle)
    return verify_on(bench, case.fixed, case.x, stress=stress, keep=case.keep, batch=len(case.x))


def verify_cases(bench: Bench, seeds: Iterable[int], report: ReportCounts) -> list[Verdict]:
    """Start `bench`, verify the random case of each seed, and stop it."""
    verdicts: list[Verdict] = []
    bench.progress = lambda *_: report(len(verdicts), 0)
    with bench:
        for seed in seeds:
            verdicts.append(replace(verify_case(bench, seed), values={}))
            report(len(verdicts), 0)
    return verdicts


def _make_progress_reporter(progress: Progress, data: Batches) -> ReportCounts:
    # An array has `shape`, and an opened data set has `count`.
    count = next(iter(getattr(data, "shape", ())), getattr(data, "count", None))
    total = count if isinstance(count, int) else None
    return lambda done_count, cycles: progress(f"Simulating: {cycles:,} cycles", done_count, total)


def _load_design(core: CoreConfig | None, rtl: Path | Design | None) -> Design | None:
    if rtl is None:
        return None
    design = rtl if isinstance(rtl, Design) else Design.exported(Path(rtl))
    if core not in (None, design.core):
        raise SystolixError("the exported Verilog is of another core than the one asked for")
    return design
