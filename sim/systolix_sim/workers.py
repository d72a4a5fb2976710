"""Runs tasks in parallel threads, and yields their results in submission order.

A thread uses another processor core by waiting on a child process, such as a simulator.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import chain, islice
from pathlib import Path
from queue import SimpleQueue

from systolix_model.support.errors import SystolixError

ReportCounts = Callable[[int, int], None]
"""A callback that takes the counts of finished samples or cases, and of simulated cycles."""

_MAX_PENDING_PER_JOB = 8
"""Per job, the maximum number of tasks submitted whose results are not yet yielded."""
_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class WorkerStoppedError(SystolixError):
    """A worker process died. Unlike a task's own error, it is raised at once, out of order."""


class TaskHandle:
    """A task's link to its caller, for progress and cancellation.

    The task sets `kill` to a function that ends the process it waits on.
    """

    def __init__(self, add_progress: ReportCounts) -> None:
        self.kill: Callable[[], None] = lambda: None
        self._add_progress, self._is_cancelled = add_progress, False
        self._done_count = self._cycles = 0

    def report_progress(self, done_count: int, cycles: int) -> None:
        """Report this task's totals so far. Raises `CancelledError` after `cancel`."""
        if self._is_cancelled:
            raise CancelledError
        self._add_progress(done_count - self._done_count, cycles - self._cycles)
        self._done_count, self._cycles = done_count, cycles

    def cancel_task(self) -> None:
        self._is_cancelled = True
        self.kill()


def count_usable_cpus() -> int:
    """Count the CPUs allowed by affinity and cgroup quota, divided among pytest-xdist workers."""
    cpu_count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # With no quota, the file is missing or says "max".
        quota, period = map(int, _CONTAINER_QUOTA.read_text().split())
        cpu_count = min(cpu_count, math.ceil(quota / period))
    return max(1, cpu_count // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))


def map_ordered[Task, Result](
    run_task: Callable[[Task, TaskHandle], Result],
    tasks: Iterable[Task],
    jobs: int | None,
    report: ReportCounts,
    *,
    run_in_thread: Callable[[Task, TaskHandle], Result] | None = None,
) -> Generator[Result]:
    """Apply `run_task` to each task, `jobs` at a time. Closing the generator cancels them all.

    A single task, or `jobs=1`, runs in the calling thread. Otherwise `run_in_thread`, if set,
    replaces `run_task`. `report` is called in the calling thread, with totals over all tasks.
    """
    done_count = cycles = 0

    def add_progress(done_delta: int, cycle_delta: int) -> None:
        nonlocal done_count, cycles
        done_count, cycles = done_count + done_delta, cycles + cycle_delta
        report(done_count, cycles)

    tasks = iter(tasks)
    first_tasks = list(islice(tasks, 1 if jobs == 1 else 2))
    jobs = 1 if len(first_tasks) < 2 else jobs or count_usable_cpus()
    if jobs == 1:
        yield from (run_task(task, TaskHandle(add_progress)) for task in chain(first_tasks, tasks))
    else:
        yield from _map_in_threads(
            run_in_thread or run_task, chain(first_tasks, tasks), jobs, add_progress
        )


def _map_in_threads[Task, Result](
    run_task: Callable[[Task, TaskHandle], Result],
    tasks: Iterator[Task],
    jobs: int,
    add_progress: ReportCounts,
) -> Iterator[Result]:
    callbacks: SimpleQueue[Callable[[], None]] = SimpleQueue()
    running: set[TaskHandle] = set()
    pending: deque[tuple[TaskHandle, Future[Result]]] = deque()

    def post_callback(call: Callable[..., None], *arguments: object) -> None:
        callbacks.put(partial(call, *arguments))

    def finish_task(handle: TaskHandle, future: Future[Result]) -> None:
        running.remove(handle)
        if isinstance(error := future.exception(), WorkerStoppedError):
            raise error

    with ThreadPoolExecutor(jobs) as executor:
        try:
            while True:
                for task in islice(
                    tasks, min(jobs - len(running), _MAX_PENDING_PER_JOB * jobs - len(pending))
                ):
                    running.add(handle := TaskHandle(partial(post_callback, add_progress)))
                    future = executor.submit(copy_context().run, run_task, task, handle)
                    future.add_done_callback(partial(post_callback, finish_task, handle))
                    pending.append((handle, future))
                if not pending:
                    return
                if pending[0][0] in running:
                    callbacks.get()()
                else:
                    yield pending.popleft()[1].result()
        finally:
            for handle in running:
                handle.cancel_task()
