"""The latency of each component of the core, in cycles, and the depths of its queues.

The RTL builds its pipelines and queues from the first half of this file. The second half gives the
resulting cycle costs of its state machines, which the tests check against simulation. The
compiler's cost model, the watchdog and the cycle model read both, and define no delay of their own.
"""

from .isa import Engine
from .sizes import ActivationSize, ArraySize, LaneSize, WeightSize

BENCHMARK_LATENCY = 30
"""The memory latency at which performance figures are quoted."""

# --- Parameters of the RTL.

QUEUE_DEPTHS = {Engine.LOADER: 32, Engine.IM2COL: 16, Engine.OUTPUT: 16}
OUTSTANDING_READS = 32  # bursts, and the loader's chunks
OUTSTANDING_WRITES = 32
FIFO_MARGIN_BURSTS = 3
"""Space that a burst reader leaves in its FIFO, since its fill level is a few cycles old."""
WRITE_SLACK = 64
"""Beats that the write buffer accepts after `has_space` falls: more than can be in flight."""

RAM_LATENCY = 2
"""From address to data. A block RAM is slow enough to need a register straight after it."""
BANK_ADDRESS_LATENCY = 2  # from a word address to each bank's address
ADDRESS_GENERATOR_LATENCY = 2  # from an output position to its word address
INPUT_TRANSFORM_LATENCY = 2
WEIGHT_TRANSFORM_LATENCY = 4
CELL_LATENCY = 3  # operands, product, sum
SUM_WRITE_LATENCY = RAM_LATENCY + 1  # from reading a sum to writing it back
MIN_PASS_CYCLES = SUM_WRITE_LATENCY + 1  # a sum must be written before it is read again
SUM_READ_LATENCY = 2 + RAM_LATENCY + 2  # the output unit's read: bank mux, then group mux
BUSY_LEAD = 2  # cycles by which `busy` precedes a pass's use of a bank
FORMAT_LATENCY = 4
PACKER_LATENCY = 2


def get_rotate_latency(buffer: ActivationSize) -> int:
    """The barrel rotator after the banks has a register after every two stages."""
    return buffer.banks.count.bit_length() // 2


def get_fetch_latency(buffer: ActivationSize) -> int:
    return BANK_ADDRESS_LATENCY + RAM_LATENCY + get_rotate_latency(buffer)


def get_weight_latency(weights: WeightSize) -> int:
    """From the request for a row of weights to its arrival at the array."""
    return 3 + RAM_LATENCY + WEIGHT_TRANSFORM_LATENCY * weights.has_winograd + 1


def get_array_latency(array: ArraySize) -> int:
    """From a pixel's activations to the dot products of all the columns."""
    return array.cells - 1 + CELL_LATENCY + array.skew + array.paired


def get_rounder_latency(lane: LaneSize) -> int:
    """One cycle for every two stages of the shifter, and four to round and clamp."""
    return -(-lane.rounding_fields["shift"] // 2) + 4


def get_shift_add_latency(term_count: int) -> int:
    return (term_count - 1).bit_length()


def get_activation_latency(lane: LaneSize) -> int:
    """Three cycles address the table, one selects the terms, and one adds the linear term."""
    return 3 + RAM_LATENCY + 1 + get_shift_add_latency(max(lane.precision.interpolation_bits)) + 1


def get_multiplier_latency(lane: LaneSize) -> int:
    """One cycle selects the mantissa, one the terms, and two shift their sum."""
    return 2 + get_shift_add_latency(lane.precision.mantissa_bits) + 2


def get_multiplier_delay(lane: LaneSize) -> int:
    """From a sum entering a lane to its arrival at the requantize multiplier."""
    return 1 + get_rounder_latency(lane) + get_activation_latency(lane)


def get_lane_latency(lane: LaneSize) -> int:
    return get_multiplier_delay(lane) + get_multiplier_latency(lane) + FORMAT_LATENCY


# --- Resulting costs.

# control_registers, instruction_dispatcher, instruction_queue, fifo
START_CYCLES = 14  # the start and the header check, excluding the two reads
FINISH_CYCLES = 6  # from the output unit accepting `end` to the interrupt
ISSUE_CYCLES = 3  # for each instruction
FIFO_LATENCY = 4  # through an empty FIFO
FIFO_READ_INTERVAL = 2  # from one word leaving a FIFO to the next
FIFO_READY_LATENCY = 3  # from a word leaving a full FIFO to the next going in
COUNTER_LATENCY = 2  # from an event to its count
WAIT_CYCLES = 3  # for a wait, once its counts are reached

# burst_reader, axi_read_port, loader
LOAD_SETUP_CYCLES = 3  # from accepting a load to requesting its first chunk
READ_LATENCY = 11  # from a span's request to its first beat, plus memory latency
CHUNK_REQUEST_CYCLES = 4  # the minimum interval between chunk requests
BURST_REQUEST_CYCLES = 3  # for each further burst of a chunk

# im2col_unit, pass_sequencer, array_controller
WINDOW_CYCLES = 2
MIN_CHUNK_CYCLES = 2
PASS_SEQUENCER_LATENCY = (
    FIFO_LATENCY + 4
)  # from the start of an im2col tile's last chunk to its first weight request

# output_unit, write_buffer, axi_write_port
STORE_GAP_CYCLES = 3
OUTPUT_CONFIG_CYCLES = 3
WRITE_LATENCY = 7  # from packing a burst's last beat to its first on the bus
RESPONSE_LATENCY = 3  # from a burst's last beat to its response, plus memory latency
BURST_OVERHEAD_BYTES = 2  # the compiler's cost of starting a burst
