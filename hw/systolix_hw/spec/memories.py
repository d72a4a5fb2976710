"""The size of every block RAM in a core, for the RTL and for resource estimates."""

from dataclasses import dataclass, replace

from . import isa
from .config import CoreConfig
from .sizes import BURST_BEATS, Ram


@dataclass(frozen=True)
class Memories:
    instruction_fifo: Ram
    load_fifo: Ram
    activations: Ram
    weights: Ram
    im2col_tiles: Ram
    sums: Ram
    rounding_constants: Ram
    requantization_constants: Ram
    tables: Ram
    write_fifo: Ram
    burst_fifo: Ram


def get_memories(core: CoreConfig) -> Memories:
    lane = core.lane
    burst_bits = core.bus.address_bits + (BURST_BEATS - 1).bit_length()
    return Memories(
        instruction_fifo=Ram(core.bus_bits, 128),
        load_fifo=Ram(core.bus_bits, 512),
        activations=core.activations.banks,
        weights=core.weights.banks,
        im2col_tiles=core.im2col_tile.ram,
        sums=core.accumulators.ram,
        rounding_constants=Ram(core.lanes * sum(lane.rounding_fields.values()), isa.CONSTANT_DEPTH),
        requantization_constants=Ram(
            core.lanes * sum(lane.requantization_fields.values()), isa.CONSTANT_DEPTH
        ),
        tables=replace(lane.table, count=core.lanes * lane.table.count),
        write_fifo=Ram(core.bus_bits + core.bus_bytes + 1, 256),
        burst_fifo=Ram(burst_bits + 1, 256),
    )
