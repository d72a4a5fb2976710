"""Word-width limits of the output stage, which the quantizer obeys and a core must implement.

`NARROW` applies to activations of up to 8 bits, and `WIDE` to wider ones.
"""

from dataclasses import dataclass

from ..recipe import NARROW_WORD_BITS

MAX_MULTIPLIER_SHIFT = 29


@dataclass(frozen=True, kw_only=True)
class Precision:
    intermediate_bits: int
    """The width of the word that enters an activation table or a multiplier."""
    interpolation_bits: tuple[int, ...]
    """The allowed values of `ActivationTable.interpolation_bits`, in ascending order."""
    mantissa_bits: int
    """The signed width of a requantize multiplier's mantissa."""
    zero_point_bits: int
    """The signed width of a zero point."""
    resize_weight_frac: int
    """The maximum fraction bits of a bilinear resize's weights."""


NARROW = Precision(
    intermediate_bits=18,
    interpolation_bits=(0, 3),
    mantissa_bits=6,
    zero_point_bits=15,
    resize_weight_frac=7,
)
WIDE = Precision(
    intermediate_bits=22,
    interpolation_bits=(0, 3, 7),
    mantissa_bits=16,
    zero_point_bits=21,
    resize_weight_frac=12,
)


def select_precision(activation_bits: int) -> Precision:
    return NARROW if activation_bits <= NARROW_WORD_BITS else WIDE
