"""Worst-case bounds on a layer's sums, derived from its constants and its operands' formats."""

from .graph.fixed import FixedNetwork
from .ops import FixedCoreLayer


def accumulator_bits(fixed: FixedNetwork, layer: FixedCoreLayer) -> int:
    """The signed width that holds the layer's final sums, whatever its input."""
    return layer.get_sum_range(fixed.types).bits
