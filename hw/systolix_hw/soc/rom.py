"""Replaces the random placeholder data in the ROM of a routed ECP5 design with the firmware.

However Yosys partitions the ROM, each data pin of a block RAM stores one bit of a contiguous range
of words. Random data makes every such bit column unique, so it can be found by its value.
"""

import re

import numpy as np
from numpy.typing import NDArray

from systolix_model.support.errors import SystolixError

_BRAM_INIT_PATTERN = re.compile(r"(?m)(?<=^\.bram_init )(\d+\n)((?:[0-9a-f ]+\n)+)")
_ENTRY_BITS, _ENTRIES_PER_LINE = 9, 8
_PORT_WIDTHS = (1, 2, 4, 9, 18, 36)

Bits = NDArray[np.uint8]


def patch_rom(config: str, placeholder: str, firmware: str) -> str:
    """Return nextpnr's text `config` with the ROM's `placeholder` replaced by `firmware`.

    Both have one hexadecimal 32-bit word per line.
    """
    old_bits, new_bits = _parse_bits(placeholder, 32), _parse_bits(firmware, 32)
    replaced = np.zeros(old_bits.shape, bool)
    columns = {
        old_bits[rows, bit].tobytes(): (rows, bit)
        for depth in (512, 1024, 2048, 4096, 8192, 16384)
        for rows in (slice(start, start + depth) for start in range(0, len(old_bits), depth))
        for bit in range(old_bits.shape[1])
    }

    def patch_block(block: re.Match[str]) -> str:
        cells = _parse_bits(block[2], _ENTRY_BITS)
        indices = np.arange(cells.size).reshape(cells.shape)
        for width in _PORT_WIDTHS:
            # The narrow modes leave out the ninth bit of each entry.
            used_indices = indices if width >= _ENTRY_BITS else indices[:, :-1]
            for pin_indices in used_indices.reshape(-1, width)[: len(old_bits)].T:
                if column := columns.get(cells.flat[pin_indices].tobytes()):
                    cells.flat[pin_indices], replaced[column] = new_bits[column], True
        lines = (cells @ (1 << np.arange(_ENTRY_BITS))).reshape(-1, _ENTRIES_PER_LINE)
        return block[1] + "".join(
            " ".join(f"{entry:03x}" for entry in line) + "\n" for line in lines
        )

    config = _BRAM_INIT_PATTERN.sub(patch_block, config)
    if not replaced.all():
        raise SystolixError(
            "the ROM is not entirely in block RAM, so the firmware cannot be inserted; in soc.py, "
            "make its size a power of two of at least 2 KB"
        )
    return config


def _parse_bits(words: str, width: int) -> Bits:
    """Return one row for each hexadecimal word in `words`, least significant bit first."""
    values = np.array([int(word, 16) for word in words.split()])
    return np.asarray(values[:, None] >> np.arange(width) & 1, np.uint8)
