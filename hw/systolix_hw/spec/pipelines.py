"""End-to-end latencies of a core's pipelines, in cycles: sums of those in `timing`."""

from . import timing
from .config import CoreConfig


def get_im2col_path_latency(core: CoreConfig) -> int:
    """From the address generator's read of a position until the array controller may use it."""
    return (
        timing.ADDRESS_GENERATOR_LATENCY
        + timing.get_fetch_latency(core.activations)
        + timing.INPUT_TRANSFORM_LATENCY * core.has_winograd
        + 3
    )


def get_array_path_latency(core: CoreConfig) -> int:
    """From the array controller's issue of a position to the write of its sums."""
    return (
        timing.get_weight_latency(core.weights)
        + timing.get_array_latency(core.array)
        + timing.SUM_WRITE_LATENCY
    )


def get_output_path_latency(core: CoreConfig) -> int:
    """From the output unit's read of a sum to its packed result."""
    return 1 + timing.SUM_READ_LATENCY + timing.get_lane_latency(core.lane) + timing.PACKER_LATENCY


def get_layer_gap_cycles(core: CoreConfig) -> int:
    """From a layer's last pass to the next layer's first, excluding its last tile's store."""
    waits = 2 * (timing.COUNTER_LATENCY + timing.WAIT_CYCLES + timing.STORE_GAP_CYCLES)
    return (
        get_array_path_latency(core)
        + get_output_path_latency(core)
        + max(get_im2col_path_latency(core), core.rows)
        + waits
    )
