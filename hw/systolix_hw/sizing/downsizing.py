"""Generates successively smaller variants of a core, for fitting it to an FPGA."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from fractions import Fraction
from typing import Any

from ..spec.config import CoreConfig

_BUFFER_FRACTIONS = tuple(map(Fraction, ("1", "2/3", "1/2", "1/3", "1/4", "1/6", "1/12", "1/48")))
_MIN_INPUT_WORDS = 2048
_MIN_WEIGHT_TILES = 32
"""Buffers smaller than these two minimums save no block RAM."""


def iter_smaller_buffers(core: CoreConfig) -> Iterator[CoreConfig]:
    """Yield `core`, then variants with ever smaller buffers. The scratchpad shrinks first."""
    for fraction in _BUFFER_FRACTIONS:
        words = max(int(fraction * (core.input_words + core.scratch_words)), _MIN_INPUT_WORDS)
        half_words = 1 << (words // 2).bit_length() - 1
        input_words = core.input_words if fraction == 1 else max(half_words, _MIN_INPUT_WORDS)
        input_words = min(input_words, core.input_words)
        tiles = max(int(3 * fraction * core.weight_tiles), _MIN_WEIGHT_TILES)
        yield replace(
            core,
            input_words=input_words,
            scratch_words=min(words - input_words, core.scratch_words),
            weight_tiles=min(tiles, core.weight_tiles),
        )


def resize_core(base_core: CoreConfig, **overrides: int) -> CoreConfig:
    """Return `base_core` with `overrides` applied.

    `lanes`, `filtering` and `weight_tiles` are derived again, unless they are overridden.
    """
    derived_names = ("lanes", "filtering", "weight_tiles")
    parameters: dict[str, Any] = {
        name: value for name, value in asdict(base_core).items() if name not in derived_names
    }
    parameters.update(overrides)
    return CoreConfig(**parameters)


def iter_smaller_arrays(core: CoreConfig) -> Iterator[CoreConfig]:
    """Yield `core`, then variants without Winograd, halving columns and rows alternately."""
    yield core
    rows, columns = core.rows, core.columns
    while rows >= 2:
        yield resize_core(core, rows=rows, columns=columns, filtering=False)
        rows, columns = (rows, columns // 2) if columns >= rows else (rows // 4 * 2, columns)
