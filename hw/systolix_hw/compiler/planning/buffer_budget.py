"""Divides the core's on-chip buffers between their uses.

The activation buffer holds padding values, then resident tensors, then input tiles. A reduction
tile is the part of an output tile's sums that one weight load serves.
"""

from functools import lru_cache

from ...spec import isa
from ...spec.config import CoreConfig

_MAX_WEIGHT_LOAD_ROWS = 256
"""A reduction tile waits for its whole weight load, so a smaller one starts sooner."""
_PADDING_DIVISOR = 48
"""The padding values take the activation buffer's size divided by this."""


def get_padding_words(core: CoreConfig) -> int:
    """The words reserved for padding values, at the start of the activation buffer."""
    unit = core.activations.banks.count
    preferred_words = max(core.activations.words // _PADDING_DIVISOR // unit, 2) * unit
    return min(preferred_words, isa.IM2COL["padding_address"].maximum + 1)


def get_scratch_limit(core: CoreConfig) -> int:
    """The word address below which resident tensors must end. Input tiles use the rest."""
    buffer, start = core.activations, get_padding_words(core)
    return max(start, min(start + core.scratch_words, buffer.words - 8 * buffer.banks.count))


@lru_cache(maxsize=1024)
def get_max_reduction_words(core: CoreConfig, weight_tile_count: int = 0) -> int:
    """The most input words in a reduction tile: a whole number of im2col tiles.

    Each im2col tile uses `weight_tile_count` weight tiles. Zero means no limit on weights.
    """
    im2col_tile_count = (
        min(get_padding_words(core) // 2, isa.IM2COL["last_word"].maximum + 1) // core.rows
    )
    if weight_tile_count:
        rows = min(_MAX_WEIGHT_LOAD_ROWS, core.weights.rows // 4)
        im2col_tile_count = min(im2col_tile_count, rows // (weight_tile_count * core.rows))
    return max(im2col_tile_count, 1) * core.rows


def get_max_column_tiles(core: CoreConfig, *, is_winograd: bool) -> int:
    """The most column tiles in an output tile.

    The weights of two im2col tiles and the constants of two output tiles must fit on the chip.
    """
    taps, bank_count = (core.weights.line_rows, core.accumulators.banks) if is_winograd else (1, 1)
    constants = max(isa.CONSTANT_DEPTH * core.lanes // (2 * bank_count * core.columns), 1)
    return min(core.weight_tiles // (2 * taps), constants, core.accumulator_depth)
