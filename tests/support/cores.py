"""The few cores that the tests share, so that few simulator builds are needed.

Those with the default's array take a minute to build, so the quick tests simulate only `DEFAULT`.
"""

from systolix_hw.sizing.cores import PRESETS, make_core_config

DEFAULT = PRESETS["default"]
SIXTEEN_BIT = make_core_config(activation_bits=16, weight_bits=16)
BUS_64 = make_core_config(bus_bits=64)

SMALLEST_BUFFERS = make_core_config(
    rows=4,
    columns=4,
    bus_bits=32,
    input_words=256,
    scratch_words=0,
    weight_tiles=4,
    patch_pixels=4,
    accumulator_depth=4,
)
"""Also has the narrowest bus and no Winograd convolution, and is small enough for Icarus."""

_SMALL_BUFFERS = {
    "input_words": 1024,
    "scratch_words": 1024,
    "weight_tiles": 64,
    "patch_pixels": 32,
    "accumulator_depth": 64,
}
TINY = make_core_config(rows=4, columns=4, filtering=True, **_SMALL_BUFFERS)
"""Has every part that the default core has, and its bus."""
OBLONG_PLAIN = make_core_config(
    rows=5, columns=12, cell="plain", filtering=True, bus_bits=64, **_SMALL_BUFFERS
)
FOUR_BIT = make_core_config(
    rows=6, columns=3, activation_bits=4, weight_bits=4, accumulator_bits=14, **_SMALL_BUFFERS
)
TINY_SIXTEEN_BIT = make_core_config(
    rows=4, columns=2, activation_bits=16, weight_bits=16, **_SMALL_BUFFERS
)
WIDE_ACTIVATIONS = make_core_config(
    rows=8,
    columns=2,
    filtering=True,
    activation_bits=12,
    weight_bits=5,
    accumulator_bits=26,
    bus_bits=32,
    **_SMALL_BUFFERS,
)
WIDE_WEIGHTS = make_core_config(
    rows=8,
    columns=8,
    lanes=8,
    activation_bits=7,
    weight_bits=16,
    accumulator_bits=56,
    **_SMALL_BUFFERS,
)
