"""The user's quantization settings. The quantizer chooses whatever a recipe leaves as `None`.

A *pinned* format is one that the user or the model file fixes, so it is not calibrated.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from .formats import MAX_BITS, MIN_BITS, Format, Overflow, Rounding
from .support.errors import SystolixError

NARROW_WORD_BITS = 8
NARROW_ACCUMULATOR_BITS = 32
WIDE_ACCUMULATOR_BITS = 48
MAX_SUM_BITS = 62
"""The golden model holds sums in 64-bit integers, with two bits of headroom for rounding."""


@dataclass(frozen=True, kw_only=True)
class LayerRecipe:
    """One layer's overrides of a `Recipe`. `input` pins the format of the layer's input tensor."""

    input: Format | None = None
    weights: Format | None = None
    output: Format | None = None
    weight_bits: int | None = None
    output_bits: int | None = None
    rounding: Rounding | None = None
    overflow: Overflow | None = None
    inverse_scale: float | None = None
    """For a trained scale that is no power of two: `q` represents `q * 2**-frac /
    inverse_scale`.
    """

    def __post_init__(self) -> None:
        if self.inverse_scale is not None and not (
            self.output and 0 < self.inverse_scale < math.inf
        ):
            raise SystolixError(
                f"inverse_scale={self.inverse_scale} must be positive, and needs a pinned output"
            )
        _check_widths(weight_bits=self.weight_bits, output_bits=self.output_bits)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Network-wide settings. Pinned formats override widths, and `layers` overrides the rest."""

    bits: int = 8
    """The width of weights and activations."""
    weight_bits: int | None = None
    activation_bits: int | None = None
    input_bits: int | None = None
    """The width of the network's input, if not that of the other activations."""
    input: Format | None = None
    """Pins the network's input."""
    input_inverse_scales: tuple[float, ...] = ()
    input_zero_points: tuple[int, ...] = ()
    """If not empty, the input's `ChannelQuantParams`: one entry per index of its first axis."""
    weights: Format | None = None
    """Pins every layer's weights."""
    output: Format | None = None
    """Pins every core layer's output."""
    layers: Mapping[str, LayerRecipe] = field(default_factory=dict)
    trained_tensors: tuple[str, ...] = ()
    """Pinned tensors that the source model itself quantizes. The quantizer keeps that rounding."""
    rounding: Rounding = Rounding.AROUND
    """How a layer rounds its sums. Inputs, weights and biases always round to nearest."""
    overflow: Overflow = Overflow.SATURATE
    accumulator_bits: int | None = None
    """32 by default, or 48 if any weight or operand is wider than 8 bits."""
    plain: bool = False
    """Use one weight format per layer, min-max ranges, and weights rounded to nearest."""
    wide_output: bool | None = None
    """Give 16 bits to tensors that no core layer reads.

    By default so in a network of several core layers, unless `plain`.
    """

    def __post_init__(self) -> None:
        _check_widths(
            bits=self.bits,
            weight_bits=self.weight_bits,
            activation_bits=self.activation_bits,
            input_bits=self.input_bits,
        )
        width = self.accumulator_bits
        if width is not None and not 2 * MIN_BITS <= width <= MAX_SUM_BITS:
            raise SystolixError(
                f"accumulator_bits must be {2 * MIN_BITS} to {MAX_SUM_BITS}, not {width}"
            )

    def get_layer_recipe(self, name: str) -> LayerRecipe:
        return self.layers.get(name, LayerRecipe())

    def get_pinned_weight_format(self, name: str) -> Format | None:
        overrides = self.get_layer_recipe(name)
        return overrides.weights or (None if overrides.weight_bits else self.weights)

    def get_pinned_output_format(self, name: str) -> Format | None:
        overrides = self.get_layer_recipe(name)
        return overrides.output or (None if overrides.output_bits else self.output)

    def get_rounding_and_overflow(self, name: str) -> tuple[Rounding, Overflow]:
        overrides = self.get_layer_recipe(name)
        return overrides.rounding or self.rounding, overrides.overflow or self.overflow

    def get_weight_bits(self, name: str) -> int:
        if pinned := self.get_pinned_weight_format(name):
            return pinned.bits
        return self.get_layer_recipe(name).weight_bits or self.weight_bits or self.bits


def _check_widths(**widths: int | None) -> None:
    for name, width in widths.items():
        if width is not None and not MIN_BITS <= width <= MAX_BITS:
            raise SystolixError(f"{name} must be {MIN_BITS} to {MAX_BITS}, not {width}")
