"""Upper bounds on a program's cycles, beyond which a test bench reports a hang."""

from collections.abc import Iterable

from ..spec import pipelines, timing, winograd
from ..spec.config import CoreConfig
from ..spec.isa import Destination, Engine, Mode
from .commands import Command, Im2col, Load, SetWindow, Store

_MIN_CYCLES = 1000  # so that a few random stalls cannot time out a tiny program
_PARTIAL_BEATS = 2  # partial beats at the two ends of a chunk


def compute_cycle_limit(commands: Iterable[Command], core: CoreConfig) -> int:
    """Twice what a run would take on the benchmark memory if no two engines ever overlapped."""
    latency = timing.BENCHMARK_LATENCY
    cycles, scan_cycles, tile_cycles = _MIN_CYCLES, 0, 0
    for command in commands:
        cycles += timing.ISSUE_CYCLES + timing.FIFO_LATENCY
        match command:
            case SetWindow():
                reads = winograd.READS_PER_ROW if command.mode is Mode.WINOGRAD else 1
                scan_cycles = reads * command.positions + timing.MIN_CHUNK_CYCLES
                pass_cycles = command.positions + core.rows + timing.MIN_PASS_CYCLES
                tile_cycles = command.weight_tiles * command.winograd_columns * pass_cycles
            case Im2col():
                cycles += (
                    command.im2col_tile_count + 1
                ) * scan_cycles + command.im2col_tile_count * tile_cycles
            case Load():
                # A table loads four bytes a cycle, the slowest of any destination.
                is_table = command.destination is Destination.TABLE
                beats = command.size // (4 if is_table else core.bus_bytes)
                cycles += latency + timing.READ_LATENCY
                cycles += command.chunks * (beats + timing.CHUNK_REQUEST_CYCLES + _PARTIAL_BEATS)
            case Store():
                cycles += latency + pipelines.get_layer_gap_cycles(core)
                cycles += command.pixels * (command.groups + _PARTIAL_BEATS)
    return 2 * cycles


def compute_max_idle_cycles(core: CoreConfig) -> int:
    """The most cycles for which a working core can leave both the bus and the array idle.

    An im2col tile may take one scan for each array row, and every accumulator bank may then be
    stored to the activation buffer.
    """
    store_cycles = core.accumulators.banks * core.accumulator_depth * core.columns // core.lanes
    table_cycles = core.lane.table.depth * timing.QUEUE_DEPTHS[Engine.LOADER]
    return (
        core.rows * (2 * core.patch_pixels + timing.MIN_CHUNK_CYCLES) + store_cycles + table_cycles
    )
