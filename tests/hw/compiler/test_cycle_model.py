import pytest

from support.cores import DEFAULT
from systolix_hw.compiler.commands import Address, Load
from systolix_hw.compiler.cycle_model.events import Scheduler, Timeline
from systolix_hw.compiler.cycle_model.traffic import MemoryModel, count_load_traffic
from systolix_hw.spec.isa import Destination


def simulate_transfers(memory, *start_times):
    """The end times of ten-beat transfers, each of which alone would take ten cycles."""
    end_times = {}

    def run_transfer(start_time):
        end_times[start_time] = yield from memory.schedule_transfer(10, start_time, start_time + 10)

    Scheduler().run(*map(run_transfer, start_times))
    return [end_times[start] for start in start_times]


def test_limited_memory_serves_in_time_order():
    assert simulate_transfers(MemoryModel(30, 4, DEFAULT), 5, 0, 1000) == [80, 40, 1040]


@pytest.mark.parametrize(("sticky_arbitration", "write_end"), [(False, 80), (True, 161)])
def test_sticky_arbitration_delays_write_until_reads_end(sticky_arbitration, write_end):
    memory, end_times = MemoryModel(30, 4, DEFAULT, sticky_arbitration), []

    def run_reads(now=0):
        for _ in range(3):
            now = yield from memory.schedule_transfer(10, now, now)

    def run_write():
        end_times.append((yield from memory.schedule_transfer(10, 5, 5, is_write=True)))

    Scheduler().run(run_reads(), run_write())
    assert end_times == [write_end]


def test_unlimited_memory_adds_zero_delay():
    assert simulate_transfers(MemoryModel(30, None, DEFAULT), 5, 0) == [15, 10]


@pytest.mark.parametrize(
    ("address", "beats", "bursts"), [(0, 2 + 2, 2), (15, 3 + 3, 2), (240, 2 + 2, 3)]
)
def test_load_traffic_counts_partial_beats_and_split_bursts(address, beats, bursts):
    fields = {"destination": Destination.ACTIVATIONS, "target": 0, "address": Address(None)}
    load = Load(**fields, size=20, chunks=2, row_stride=64)
    assert count_load_traffic(load, address, DEFAULT) == (beats, bursts, 2)


def test_scheduler_detects_deadlock():
    scheduler = Scheduler()
    with pytest.raises(RuntimeError, match="would hang"):
        scheduler.run(Timeline(scheduler).wait_for_event(0, 0))
