import numpy as np
import pytest

from systolix_hw.soc.rom import patch_rom
from systolix_model.support.errors import SystolixError

PLACEHOLDER, FIRMWARE = np.random.default_rng(0).integers(0, 1 << 32, (2, 2048))


def format_words(words):
    return "".join(f"{word:08x}\n" for word in words)


def format_bram_init(entries):
    lines = np.reshape(entries, (256, 8))
    return ".bram_init 3\n" + "".join(
        " ".join(f"{entry:03x}" for entry in row) + "\n" for row in lines
    )


def make_routed_config(words):
    """Bits 0 to 8 in one block, 9 to 26 in two of half the depth, and the rest in narrow ones."""
    pairs = np.stack([words >> 9 & 511, words >> 18 & 511], axis=1).reshape(2, -1)
    nibbles = np.concatenate([words >> 27 & 15, np.zeros(2048, int)]).reshape(-1, 2) @ [1, 16]
    last = np.packbits(np.pad(words >> 31, (0, 14336)).astype(np.uint8), bitorder="little")
    blocks = (words & 511, *pairs, nibbles, last, np.arange(2048) % 512)
    return (
        ".device LFE5U-85F\n\n" + "\n".join(map(format_bram_init, blocks)) + "\n.tile_group A B\n"
    )


def test_patch_rom_handles_every_block_width():
    assert patch_rom(
        make_routed_config(PLACEHOLDER), format_words(PLACEHOLDER), format_words(FIRMWARE)
    ) == make_routed_config(FIRMWARE)


def test_patch_rom_rejects_incomplete_rom():
    with pytest.raises(SystolixError, match="not entirely in block RAM"):
        patch_rom(
            make_routed_config(PLACEHOLDER & ~1), format_words(PLACEHOLDER), format_words(FIRMWARE)
        )
