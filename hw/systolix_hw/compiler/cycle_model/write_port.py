"""Models the write buffer and the AXI write port, which run concurrently with the output unit."""

from bisect import bisect_left
from math import ceil
from typing import NamedTuple

from ...spec import timing
from .events import Process, Scheduler, Suspendable, Timeline
from .traffic import TIME_SLICE_BEATS, BusTraffic, MemoryModel


class _WriteSlice(NamedTuple):
    """Part of one store's beats, transferred as one time slice of the memory."""

    beats: float
    send_cycles: float
    """The minimum cycles for which it occupies the port."""
    ready_time: float
    """The time at which its last burst is complete, and so can be sent."""
    ends_store: bool


class WritePortModel:
    """Buffers `depth` beats, and records in `responses` when memory acknowledges each store."""

    def __init__(
        self, scheduler: Scheduler, memory: MemoryModel, depth: int, responses: Timeline
    ) -> None:
        self._memory, self._depth, self._responses = memory, depth, responses
        self._buffered, self._sent = Timeline(scheduler), Timeline(scheduler)
        self._slices: list[_WriteSlice] = []
        self._cumulative_beats = [0.0]

    def enqueue_store(
        self, traffic: BusTraffic, start_time: float, end_time: float
    ) -> Suspendable[float]:
        """Buffer beats that are produced from `start_time` to `end_time` if nothing stalls.

        Returns the time at which the last is buffered.
        """
        beats, bursts, _ = traffic
        response_cycles = self._memory.latency + timing.RESPONSE_LATENCY
        send_cycles = max(
            beats + bursts, (bursts * response_cycles + beats) / (timing.OUTSTANDING_WRITES - 1)
        )
        slice_count, now, cumulative_beats = (
            ceil(beats / TIME_SLICE_BEATS),
            start_time,
            self._cumulative_beats,
        )
        for slice_number in range(1, slice_count + 1):
            cumulative_beats.append(cumulative_beats[-1] + beats / slice_count)
            self._buffered.record_event(now + timing.WRITE_LATENCY)
            now += (end_time - start_time) / slice_count
            ready_time = now + timing.WRITE_LATENCY + beats / bursts
            self._slices.append(
                _WriteSlice(
                    beats / slice_count,
                    send_cycles / slice_count,
                    ready_time,
                    slice_number == slice_count,
                )
            )
            now = yield from self._sent.wait_for_event(
                bisect_left(cumulative_beats, cumulative_beats[-1] - self._depth) - 1, now
            )
        return now

    def close(self) -> None:
        """Signal that no more stores follow."""
        self._buffered.record_event(0)

    def run(self) -> Process:
        now = 0.0
        while True:
            index = len(self._sent.times)
            now = yield from self._buffered.wait_for_event(index, now)
            if index == len(self._slices):
                return
            beats, send_cycles, ready_time, ends_store = self._slices[index]
            end_time = max(ready_time, now + send_cycles)
            now = yield from self._memory.schedule_transfer(beats, now, end_time, is_write=True)
            self._sent.record_event(now)
            if ends_store:
                self._responses.record_event(
                    now + self._memory.latency + timing.RESPONSE_LATENCY + timing.COUNTER_LATENCY
                )
