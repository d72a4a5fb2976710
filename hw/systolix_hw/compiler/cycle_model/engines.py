"""Simulates one program's timing, with a process for the dispatcher and for each engine.

The engines are the loader, the im2col unit (with the array) and the output unit. Each process has a
local time in cycles, `now`, and no data is computed.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from itertools import groupby

from ...spec import isa, pipelines, timing, winograd
from ...spec.isa import Destination, Engine, Mode
from ...spec.memories import get_memories
from ...spec.sizes import BURST_BEATS, IM2COL_SLOTS, TABLE_BANKS
from ..commands import Command, End, Im2col, Load, SetLayout, SetOutput, SetWindow, Store, Wait
from ..schedule import Schedule
from .bounds import Bound
from .events import Process, Scheduler, Suspendable, Timeline
from .traffic import MemoryModel, count_load_traffic, count_store_traffic
from .write_port import WritePortModel

_WINOGRAD_STALL_RATIO = winograd.BANK_UTILIZATION / (1 - winograd.BANK_UTILIZATION)
"""Cycles that Winograd passes block the output unit's bank reads, per unblocked cycle."""


class CycleModel:
    """After `run`, `end_times` has each store's layer and time, and `busy` each layer's busy
    cycles.
    """

    def __init__(self, schedule: Schedule, memory: MemoryModel) -> None:
        self._schedule, self._core, self._memory = schedule, schedule.core, memory
        self._scheduler = scheduler = Scheduler()
        self._commands: dict[Engine, list[Command]] = {engine: [] for engine in Engine}
        self._engines = list(map(_get_engine, schedule.commands))
        for engine, command in zip(self._engines, schedule.commands, strict=True):
            self._commands[engine].append(command)
        self._enqueued = {engine: Timeline(scheduler) for engine in Engine}
        self._dequeued = {engine: Timeline(scheduler) for engine in Engine}
        self._counts = {counter.name: Timeline(scheduler) for counter in isa.COUNTERS}
        depth = get_memories(self._core).write_fifo.depth - timing.WRITE_SLACK
        self._write_port = WritePortModel(
            scheduler, memory, depth, self._counts["acknowledged_stores"]
        )
        self._pending_fetch_beats = 0.0
        # Loads and stores share the activation buffer's one port, of a beat a cycle.
        self._buffer_port = MemoryModel(0, self._core.bus_bytes, self._core)
        self.end_times: list[tuple[str, float]] = []
        self.busy: dict[str, Counter[Bound]] = defaultdict(Counter)

    def run(self) -> None:
        engines = self._run_loader(), self._run_im2col_unit(), self._run_output_unit()
        self._scheduler.run(self._run_dispatcher(), *engines, self._write_port.run())

    def _run_dispatcher(self) -> Process:
        beats = isa.INSTRUCTION_BYTES // self._core.bus_bytes
        now: float = timing.START_CYCLES + 2 * (timing.READ_LATENCY + self._memory.latency)
        issue_cycles = max(
            timing.ISSUE_CYCLES, beats * timing.FIFO_READ_INTERVAL, beats * self._memory.beat_cycles
        )
        self.busy[self._schedule.layers[0]][Bound.READ_BUS] += beats
        for layer, count in Counter(command.layer for command in self._schedule.commands).items():
            self.busy[layer][Bound.INSTRUCTIONS] += count * round(issue_cycles)
            self.busy[layer][Bound.READ_BUS] += count * beats
        for engine in self._engines:
            enqueued = self._enqueued[engine]
            blocking_index = len(enqueued.times) - timing.QUEUE_DEPTHS[engine] + 1
            slot_time = yield from self._dequeued[engine].wait_for_event(
                blocking_index, now - timing.FIFO_READY_LATENCY
            )
            now = max(now + issue_cycles, slot_time + timing.FIFO_READY_LATENCY)
            enqueued.record_event(now + timing.FIFO_LATENCY)
            self._pending_fetch_beats += beats

    def _dequeue_command(
        self, engine: Engine, command: Command, free_time: float
    ) -> Suspendable[float]:
        """The time at which `engine`, idle from `free_time`, dequeues `command`.

        A wait blocks only the queue, so for one this returns `free_time`.
        """
        dequeued = self._dequeued[engine]
        now = dequeued.times[-1] + timing.FIFO_READ_INTERVAL if dequeued.times else 0
        now = yield from self._enqueued[engine].wait_for_event(len(dequeued.times), now)
        if not isinstance(command, Wait):
            dequeued.record_event(free_time := max(now, free_time))
            return free_time
        for name, timeline in self._counts.items():
            if count := getattr(command, name):
                now = yield from timeline.wait_for_event(count - 1, now)
        dequeued.record_event(now + timing.WAIT_CYCLES - timing.FIFO_READ_INTERVAL)
        return free_time

    def _run_loader(self) -> Process:
        core, memory = self._core, self._memory
        round_trip = timing.READ_LATENCY + memory.latency
        depth = get_memories(core).load_fifo.depth - timing.FIFO_MARGIN_BURSTS * BURST_BEATS
        now = write_end = transfer_end = 0.0
        for load in self._commands[Engine.LOADER]:
            now = yield from self._dequeue_command(Engine.LOADER, load, now)
            if not isinstance(load, Load):
                continue
            beats, bursts, chunks = count_load_traffic(
                load, self._schedule.memory.resolve_address(load.address), core
            )
            request_cycles = timing.CHUNK_REQUEST_CYCLES * chunks + timing.BURST_REQUEST_CYCLES * (
                bursts - chunks
            )
            # Outstanding reads are limited, so a long latency reduces the throughput.
            request_cycles = max(
                request_cycles,
                round_trip * bursts // timing.OUTSTANDING_READS,
                round_trip * beats // depth,
            )
            cycles_per_beat = (
                core.bus_bytes // (2 * TABLE_BANKS) if load.destination is Destination.TABLE else 1
            )
            write_cycles = beats * cycles_per_beat + chunks

            if chunks > timing.OUTSTANDING_READS:
                # Later chunks are requested only as the first are written, so after all earlier
                # loads.
                now = max(now, write_end - request_cycles * timing.OUTSTANDING_READS / chunks)
            first_beat_time = now + timing.LOAD_SETUP_CYCLES + round_trip
            fetch_beats, self._pending_fetch_beats = self._pending_fetch_beats, 0
            slice_count, start_time = (
                memory.count_time_slices(beats),
                max(first_beat_time, transfer_end),
            )
            # Instruction fetches share the bus, and delay the data unless they fit its idle time.
            slice_cycles = (beats + max(0, fetch_beats - (start_time - transfer_end))) / slice_count
            for slice_number in range(1, slice_count + 1):
                start = max(first_beat_time, transfer_end)
                end = max(
                    start + slice_cycles,
                    first_beat_time
                    + request_cycles * slice_number / slice_count
                    - timing.CHUNK_REQUEST_CYCLES,
                )
                transfer_end = yield from memory.schedule_transfer(
                    (beats + fetch_beats) / slice_count, start, end
                )
            start = max(write_end, start_time)
            write_end = max(start + write_cycles, transfer_end)
            if load.destination is Destination.ACTIVATIONS:
                write_end = yield from self._buffer_port.schedule_transfer(beats, start, write_end)
            self._counts["loads"].record_event(write_end + timing.COUNTER_LATENCY)
            prefetch_beats = min(depth, timing.OUTSTANDING_READS * beats / bursts)
            now = max(
                now + timing.LOAD_SETUP_CYCLES - 1 + request_cycles,
                write_end - round_trip - prefetch_beats * (write_end - start_time) / beats,
            )
            self.busy[load.layer][Bound.INPUT] += max(request_cycles, write_cycles)
            self.busy[load.layer][Bound.READ_BUS] += beats

    def _run_im2col_unit(self) -> Process:
        """Includes the array controller, which depends on nothing else."""
        core, tile_timeline = self._core, self._counts["im2col_tiles"]
        im2col_latency = pipelines.get_im2col_path_latency(core)
        array_latency = pipelines.get_array_path_latency(core)
        weight_latency = timing.get_weight_latency(core.weights)
        in_use: deque[tuple[float, int]] = deque()
        now = scan_end = pass_start = pass_end = 0.0
        slots, is_partial = 0, False
        for command in self._commands[Engine.IM2COL]:
            now = yield from self._dequeue_command(Engine.IM2COL, command, now)
            if isinstance(command, SetWindow):
                window, now = command, now + timing.WINDOW_CYCLES
                is_winograd, pass_count = (
                    window.mode is Mode.WINOGRAD,
                    window.weight_tiles * window.winograd_columns,
                )
                read_count = window.positions * (winograd.READS_PER_ROW if is_winograd else 1)
                feed_cycles = max(window.positions, timing.MIN_PASS_CYCLES)
                pass_cycles = max(feed_cycles, core.rows)
            if not isinstance(command, Im2col):
                continue
            now += 1
            for tile_index in range(command.im2col_tile_count + (not command.flush)):
                while not is_partial and slots + window.slots > IM2COL_SLOTS:
                    release_time, count = in_use.popleft()
                    now, slots = max(now, release_time), slots - count
                start_time = max(now + 1, scan_end)
                now, scan_end, is_partial = (
                    start_time + 1,
                    start_time + 1 + read_count,
                    tile_index == command.im2col_tile_count,
                )
                if is_partial:
                    continue
                tile_ready = (scan_end if is_winograd else now) + im2col_latency
                weights_ready = (
                    max(start_time + timing.PASS_SEQUENCER_LATENCY, pass_start + 1) + core.rows - 1
                )
                pass_start = (
                    max(weights_ready, tile_ready, pass_end) + (pass_count - 1) * pass_cycles
                )
                pass_end, slots = pass_start + feed_cycles, slots + window.slots
                in_use.append((pass_start + window.positions + weight_latency + 1, window.slots))
                tile_timeline.record_event(
                    pass_start + window.positions + array_latency + timing.COUNTER_LATENCY
                )
            busy = self.busy[command.layer]
            busy[Bound.GATHER] += (command.im2col_tile_count + (not command.flush)) * (
                read_count + 1
            )
            busy[Bound.ARRAY] += command.im2col_tile_count * pass_count * feed_cycles
            busy[Bound.WEIGHTS] += command.im2col_tile_count * pass_count * core.rows

    def _run_output_unit(self) -> Process:
        output_latency, bank_stalls = (
            pipelines.get_output_path_latency(self._core),
            self._iter_bank_stalls(),
        )
        now = store_end = 0.0
        for command in self._commands[Engine.OUTPUT]:
            now = yield from self._dequeue_command(Engine.OUTPUT, command, now)
            match command:
                case SetLayout():
                    layout, now = command, now + timing.OUTPUT_CONFIG_CYCLES
                case SetOutput():
                    now = max(now, store_end) + timing.OUTPUT_CONFIG_CYCLES
                case End():
                    self.end_times.append((command.layer, now + timing.FINISH_CYCLES))
                    self._write_port.close()
                case Store():
                    cycles = command.pixels * command.groups
                    start_time = now + timing.STORE_GAP_CYCLES
                    now = (
                        start_time + cycles + min(_WINOGRAD_STALL_RATIO * cycles, next(bank_stalls))
                    )
                    if layout.on_chip:
                        size = cycles * self._core.lanes << layout.wide
                        # The store has priority on the port, so it only delays the loads.
                        yield from self._buffer_port.schedule_transfer(
                            size / self._core.bus_bytes, start_time + output_latency, 0
                        )
                    else:
                        address = self._schedule.memory.resolve_address(command.address)
                        traffic = count_store_traffic(command, layout, address, self._core)
                        now = yield from self._write_port.enqueue_store(
                            traffic, start_time + output_latency, now + output_latency
                        )
                        now -= output_latency
                        self.busy[command.layer][Bound.WRITE_BUS] += traffic.beats
                    store_end = now + output_latency
                    self._counts["stores"].record_event(store_end + timing.COUNTER_LATENCY)
                    self.end_times.append((command.layer, store_end))
                    self.busy[command.layer][Bound.DRAIN] += cycles + timing.STORE_GAP_CYCLES

    def _iter_bank_stalls(self) -> Iterator[float]:
        """For each store, the most cycles that the next output tile's passes can stall it."""
        kinds = (SetWindow, Im2col, Store)
        work = (command for command in self._schedule.commands if isinstance(command, kinds))
        stores: list[Command] = []
        for is_store, commands in groupby(work, lambda entry: isinstance(entry, Store)):
            if is_store:
                stores = list(commands)
                continue
            cycles = 0.0
            for command in commands:
                if isinstance(command, SetWindow):
                    window = command
                elif isinstance(command, Im2col) and window.mode is Mode.WINOGRAD:
                    cycles += (
                        command.im2col_tile_count
                        * window.weight_tiles
                        * window.winograd_columns
                        * window.positions
                    )
            same_layer = bool(stores) and stores[0].layer == command.layer
            yield from (
                same_layer * cycles * winograd.BANK_UTILIZATION / len(stores) for _ in stores
            )
            stores = []
        yield from [0] * len(stores)


def _get_engine(command: Command) -> Engine:
    engine = command.engine if isinstance(command, Wait) else command.instruction.engine
    assert engine is not None
    return engine
