"""Estimates a core's FPGA resource usage without synthesis."""

from dataclasses import dataclass
from math import ceil

from ..spec.config import CoreConfig
from ..spec.memories import get_memories
from ..spec.sizes import Ram

# The depth of an 18-kbit block RAM at each width, on both ECP5 and 7-series.
_BLOCK_DEPTHS = {1: 16384, 2: 8192, 4: 4096, 9: 2048, 18: 1024, 36: 512}
_WRITE_ENABLE_BITS = 9


@dataclass(frozen=True, kw_only=True)
class Resources:
    multipliers: int
    """Each uses one DSP."""
    buffer_bits: int
    bram: int
    """Block RAMs of 18 kbit. Their capacity usually exceeds `buffer_bits`."""
    lut: int
    """LUT4s, as on an ECP5. A family with larger LUTs needs fewer."""

    @property
    def needs(self) -> dict[str, int]:
        """The counts, keyed by the resource fields of `Device`."""
        return {"dsp": self.multipliers, "bram": self.bram, "lut": self.lut}


def estimate_resources(core: CoreConfig) -> Resources:
    rams: list[Ram] = list(vars(get_memories(core)).values())
    return Resources(
        multipliers=core.multipliers,
        buffer_bits=sum(ram.count * ram.width * ram.depth for ram in rams),
        bram=sum(ram.count * count_block_rams(ram) for ram in rams),
        lut=_estimate_luts(core),
    )


def _estimate_luts(core: CoreConfig) -> int:
    """Estimate LUT4s as a term for each unit, with coefficients fitted to nextpnr's counts."""
    array, banks, precision = core.array, core.activations.banks, core.lane.precision
    sum_bits, has_winograd = core.accumulator_bits, core.has_winograd
    cell_bits = array.activation_bits + array.weight_bits + array.dot_bits
    winograd_luts = 18 * core.columns * core.weight_bits + 11 * core.rows * core.activation_bits
    luts_by_unit = {
        "control": 5_400,
        "cells": 1.4 * core.multipliers * cell_bits,
        "accumulators": core.columns * sum_bits * (17.6 if has_winograd else 7),
        "lanes": core.lanes
        * (26 * sum_bits + 1.8 * precision.intermediate_bits * precision.mantissa_bits),
        "rotation": 2.9 * banks.count * banks.width * banks.count.bit_length(),
        "winograd": winograd_luts if has_winograd else 0,
    }
    return int(round(sum(luts_by_unit.values()), -2))


def count_block_rams(ram: Ram) -> int:
    """Count the block RAMs for one instance of `ram`, at the best width and depth."""

    def count_blocks(width: int, depth: int) -> int:
        # Fields that are written separately cannot share a write enable.
        bits_per_enable = min(width, _WRITE_ENABLE_BITS)
        bits = (
            ram.write_enables
            * ceil(ram.width / ram.write_enables / bits_per_enable)
            * bits_per_enable
        )
        return ceil(bits / width) * ceil(ram.depth / depth)

    return min(count_blocks(width, depth) for width, depth in _BLOCK_DEPTHS.items())
