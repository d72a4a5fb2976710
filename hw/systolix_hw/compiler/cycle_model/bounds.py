"""The parts of the core and the memory whose busy cycles are counted."""

from enum import StrEnum


class Bound(StrEnum):
    """The resource that limits a layer's speed."""

    ARRAY = "array"
    """Multiplying. Low utilization then means that the weight tiles are mostly zeros."""
    WEIGHTS = "weights"
    """Loading weight tiles into the array, when each serves too few pixels to hide the next."""
    GATHER = "gather"
    """The im2col unit, building im2col tiles from short chunks of input."""
    INPUT = "input"
    """Copying input, weights and constants to the chip, in short chunks."""
    DRAIN = "drain"
    """The output unit, requantizing and storing sums."""
    INSTRUCTIONS = "instructions"
    READ_BUS = "read bus"
    """Weights, input and instructions together."""
    WRITE_BUS = "write bus"
    BANDWIDTH = "bandwidth"
    """Reads and writes together, on a memory that is slower than the bus."""
    LATENCY = "latency"
    """Waiting for memory and for pipelines to fill: no part is busy even half the time."""
    NOTHING = "nothing"
    """The layer is only a view of other tensors' channels, and takes no cycles."""
