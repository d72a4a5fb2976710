"""A discrete-event simulator whose processes run ahead until they need another's event.

Each process is a generator with its own local time. A global event queue would resume a process for
every event; here it suspends only on an event that is not yet known, which keeps a large network to
seconds.
"""

from collections.abc import Generator
from heapq import heappop, heappush
from math import inf

type Suspendable[Result] = Generator[tuple[float, Timeline | None], None, Result]
"""Yields its local time. Resumes once it is the earliest, and the timeline (if any) has grown."""
type Process = Suspendable[None]
_Suspended = tuple[float, int, Process]


class Scheduler:
    def __init__(self) -> None:
        self.ready: list[_Suspended] = []

    def run(self, *processes: Process) -> None:
        """Run all `processes` to completion, always resuming the one with the earliest time."""
        ready, unfinished_count = self.ready, len(processes)
        ready += [(-inf, process_id, process) for process_id, process in enumerate(processes)]
        while ready:
            _, process_id, process = heappop(ready)
            request = next(process, None)
            if request is None:
                unfinished_count -= 1
            elif timeline := request[1]:
                timeline.waiters.append((request[0], process_id, process))
            else:
                heappush(ready, (request[0], process_id, process))
        if unfinished_count:
            raise RuntimeError("deadlock between the engines: this program would hang the core")


class Timeline:
    """The times of a series of events. One process records them, and others wait for them."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.times: list[float] = []
        self.waiters: list[_Suspended] = []
        self._ready = scheduler.ready

    def record_event(self, time: float) -> None:
        self.times.append(time)
        while self.waiters:
            heappush(self._ready, self.waiters.pop())

    def wait_for_event(self, index: int, now: float) -> Suspendable[float]:
        """The later of `now` and the time of event `index`. A negative `index` does not wait."""
        if index < 0:
            return now
        while index >= len(self.times):
            yield now, self
        time = self.times[index]
        return time if time > now else now
