"""Parallel tasks: their order, their failures, and verdicts that do not depend on `jobs`."""

import itertools
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import psutil
import pytest

from support.cores import SMALLEST_BUFFERS
from support.fault_wrapper import wrap_with_faults
from support.small_models import find_fastest_seeds, make_tiny_layer
from systolix_model.support.errors import SystolixError
from systolix_sim import sharding, workers
from systolix_sim.bench import Bench
from systolix_sim.case_workers import CaseWorkers
from systolix_sim.design import Design
from systolix_sim.stress import Stress
from systolix_sim.verify import verify, verify_cases, verify_random
from systolix_sim.workers import TaskHandle, WorkerStoppedError, count_usable_cpus, map_ordered

TIMEOUT_SECONDS = 60


def ignore_progress(*_):
    pass


def test_map_ordered_keeps_order_and_sums_progress():
    last_started, reports = threading.Event(), []

    def run_task(task, handle):
        if task == 3:
            last_started.set()
        assert task or last_started.wait(TIMEOUT_SECONDS)
        handle.report_progress(0, 5)
        handle.report_progress(1, 10)
        return task

    def record_progress(*totals):
        assert threading.current_thread() is threading.main_thread()
        reports.append(totals)

    assert list(map_ordered(run_task, range(4), 2, record_progress)) == [0, 1, 2, 3]
    assert reports == sorted(reports)
    assert reports[-1] == (4, 40)


@pytest.mark.parametrize(("count", "jobs"), [(1, 8), (3, 1)])
def test_single_task_or_job_runs_in_calling_thread(count, jobs):
    threads = map_ordered(lambda *_: threading.get_ident(), range(count), jobs, ignore_progress)
    assert set(threads) == {threading.get_ident()}


def test_map_ordered_bounds_lookahead_and_joins_on_close():
    def run_task(task, handle):
        time.sleep(0.5 * (task == 0))
        return threading.current_thread()

    tasks = itertools.count()
    with closing(map_ordered(run_task, tasks, 2, ignore_progress)) as results:
        thread = next(results)
    assert next(tasks) <= 16
    assert not thread.is_alive()


def test_task_error_raised_in_order():
    def run_task(task, handle):
        if task:
            raise SystolixError(f"task {task}")
        time.sleep(0.1)
        return "fine"

    results = map_ordered(run_task, range(4), 2, ignore_progress)
    assert next(results) == "fine"
    with pytest.raises(SystolixError, match="task 1"):
        next(results)


def test_stopped_worker_raises_immediately_and_cancels_tasks():
    waiting, killed = threading.Event(), threading.Event()

    def run_task(task, handle):
        if task:
            waiting.wait(TIMEOUT_SECONDS)
            raise WorkerStoppedError("gone")
        handle.kill = killed.set
        waiting.set()
        killed.wait(TIMEOUT_SECONDS)

    with pytest.raises(SystolixError, match="gone"):
        next(map_ordered(run_task, range(2), 2, ignore_progress))
    assert killed.is_set()


@pytest.mark.parametrize(
    ("quota", "worker_count", "cpu_count"),
    [(None, 1, 8), (None, 3, 2), (None, 16, 1), ("max 100", 1, 8), ("250 100", 1, 3)],
)
def test_quota_and_xdist_limit_cpu_count(monkeypatch, tmp_path, quota, worker_count, cpu_count):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setattr(workers, "_CONTAINER_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", str(worker_count))
    if quota:
        (tmp_path / "cpu.max").write_text(quota)
    assert count_usable_cpus() == cpu_count


def find_new_children(parent, before=()):
    """Return the children of `parent` that are not in `before`, except workspace watchdogs."""
    return [child for child in parent.children() if child not in before and child.name() != "sh"]


def get_comparable_fields(verdict):
    values = {name: tensor.tolist() for name, tensor in verdict.values.items()}
    return verdict.summary() | {"seconds": None, "values": values}


@pytest.fixture
def shrink_shards(monkeypatch):
    return lambda: monkeypatch.setattr(sharding, "SHARD_SECONDS", 0)


def test_sharded_samples_match_unsharded_verdict(shrink_shards):
    model = make_tiny_layer(sample_count=9)
    options = {"core": SMALLEST_BUFFERS, "stress": Stress.from_seed(3), "batch": 2}
    unsharded = verify(*model, **options)
    shrink_shards()
    reports = []
    sharded = verify(*model, jobs=2, progress=lambda *report: reports.append(report), **options)
    assert unsharded
    assert get_comparable_fields(sharded) == get_comparable_fields(unsharded)
    assert reports[-1][1:] == (9, 9)


@pytest.mark.parametrize(
    ("fault", "failure", "images"),
    [
        ({"m_axi_wdata": "true_m_axi_wdata ^ 1"}, "outputs differ, first at", 5),
        ({"irq": "0"}, "sample 0, program from layer", 0),
    ],
)
def test_sharded_failure_matches_unsharded_verdict(shrink_shards, fault, failure, images):
    design = wrap_with_faults(Design.generated(SMALLEST_BUFFERS), fault)
    model, options = make_tiny_layer(sample_count=5), {"rtl": design, "simulator": "icarus"}
    unsharded = verify(*model, jobs=1, **options)
    shrink_shards()
    assert get_comparable_fields(verify(*model, jobs=2, **options)) == get_comparable_fields(
        unsharded
    )
    assert failure in unsharded.failure
    assert unsharded.images == images


def test_sharded_random_cases_match_unsharded_verdicts(shrink_shards):
    unsharded = verify_random(5, core=SMALLEST_BUFFERS)
    shrink_shards()
    sharded = verify_random(5, core=SMALLEST_BUFFERS, jobs=2)
    assert unsharded
    assert list(map(get_comparable_fields, sharded)) == list(map(get_comparable_fields, unsharded))


def test_worker_serializes_complete_mismatch():
    design = wrap_with_faults(
        Design.generated(SMALLEST_BUFFERS), {"m_axi_wdata": "true_m_axi_wdata ^ 1"}
    )
    bench, seeds = (
        Bench(design, simulator="icarus"),
        find_fastest_seeds(SMALLEST_BUFFERS, 1, candidate_count=20),
    )
    with ExitStack() as stack:
        (from_worker,) = CaseWorkers(bench, stack).verify_seeds(seeds, TaskHandle(ignore_progress))
    (in_process,) = verify_cases(bench, seeds, ignore_progress)
    assert in_process.first_mismatch
    assert vars(replace(from_worker, seconds=in_process.seconds)) == vars(in_process)


def test_interrupt_kills_suspended_simulator(shrink_shards):
    before, suspended = set(psutil.Process().children()), []

    def raise_interrupt(message, *_):
        if message.startswith("Simulating"):
            suspended.extend(find_new_children(psutil.Process(), before))
            for simulator in suspended:
                simulator.suspend()
            raise KeyboardInterrupt

    shrink_shards()
    with pytest.raises(KeyboardInterrupt):
        verify(
            *make_tiny_layer(sample_count=9),
            core=SMALLEST_BUFFERS,
            jobs=2,
            progress=raise_interrupt,
        )
    assert suspended
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("depth", "expected_subject"), [(1, "a worker"), (2, "the (simulator|bench)")]
)
def test_killed_process_raises_and_leaves_no_worker(shrink_shards, depth, expected_subject):
    before = set(psutil.Process().children())

    def kill_child(message, *_):
        for worker in (
            find_new_children(psutil.Process(), before) if message == "Random layers" else ()
        ):
            with suppress(psutil.NoSuchProcess):
                for process in [worker] if depth == 1 else find_new_children(worker):
                    process.kill()

    shrink_shards()
    with pytest.raises(SystolixError, match=f"{expected_subject} .*: it was killed by signal 9"):
        verify_random(100, core=SMALLEST_BUFFERS, jobs=2, progress=kill_child)
    assert set(psutil.Process().children()) <= before


def test_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from systolix_hw.spec.config import CoreConfig\n"
        "from systolix_sim import sharding, verify\n"
        "open(__file__ + '.runs', 'a').write('once')\n"
        "sharding.SHARD_SECONDS = 0\n"
        f"verify.verify_random(3, core={SMALLEST_BUFFERS}, jobs=2).check()\n"
    )
    subprocess.run([sys.executable, script], check=True)
    assert (tmp_path / "script.py.runs").read_text() == "once"
