"""Selection of each tensor's fixed-point format: pinned by the recipe, or fitted to the data.

Tensors that share a format form a group, and the settings of its *owner* apply to all. Its
*producers* are the tensors that bring new values into it. A *wide* output is a tensor that only the
host reads, and has 16 bits.
"""

from collections.abc import Mapping
from dataclasses import replace

from ..formats import MAX_BITS, Format, Overflow
from ..graph.network import Network
from ..ops import CoreLayer, Formula, Layer
from ..ops.activation import is_never_negative
from ..ops.activation_functions import UNIT_RANGE_ACTIVATIONS
from ..ops.precision import Precision, select_precision
from ..recipe import Recipe
from ..support.errors import SystolixError
from .ranges import UNCLIPPED_BITS, ValueHistogram
from .sharing import FormatGroups

_MIN_UNSIGNED_VALUE_COUNT = 32
"""An input is unsigned if at least this many values were observed, and none was negative."""
_WRAP_MARGIN = 1.25
"""Headroom for a value's error, since exceeding the range by one step would wrap."""
_HEADROOM_BITS = 2
"""The extra bits of a wide output that extend its range beyond the calibration data."""


class TensorFormats:
    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        distributions: Mapping[str, ValueHistogram] | None = None,
        *,
        is_sample: bool = False,
    ) -> None:
        self._network, self._recipe = network, recipe
        self._distributions = distributions or {}
        self._is_sample = is_sample and not recipe.plain
        self._layers = {layer.name: layer for layer in network.layers}
        self._sharing = FormatGroups(network, recipe, self._distributions)
        self._pins, self._producers = self._sharing.pins, self._sharing.find_producers()
        is_multilayer = len(network.core_layers) > 1 and not recipe.plain
        self._has_wide_outputs = is_multilayer if recipe.wide_output is None else recipe.wide_output

    @property
    def precision(self) -> Precision:
        """Follows the default activation width, so that one wide tensor needs no wide core."""
        recipe = self._recipe
        default_width = max(
            [self._default_width, *(pin.bits for pin in (recipe.input, recipe.output) if pin)]
        )
        input_widths = (
            self.get_width(name)
            for layer in self._network.core_layers
            for name in layer.input_names
        )
        return select_precision(min(default_width, max(input_widths, default=0)))

    def get_owner(self, name: str) -> str:
        """Return the tensor whose settings decide the format of `name`."""
        return self._sharing.get_owner(name)

    def is_quantized(self, name: str) -> bool:
        return self._sharing.is_quantized(name)

    def is_pinned(self, name: str) -> bool:
        return self.get_owner(name) in self._pins

    def is_format_preserving(self, layer: Layer) -> bool:
        """Return whether `layer` has one input and passes on its quantized values and format."""
        return [self.get_owner(name) for name in layer.forwarded_inputs] == [
            self.get_owner(layer.name)
        ]

    def is_searchable(self, name: str) -> bool:
        """Return whether the tensor owns a format that is neither pinned nor wide."""
        return name in self._producers and name not in self._pins and not self._is_widened(name)

    def get_width(self, name: str) -> int:
        owner = self.get_owner(name)
        if owner in self._pins:
            return self._pins[owner].bits
        default_width = MAX_BITS if self._is_widened(owner) else self._default_width
        return self._sharing.get_explicit_width(owner) or default_width

    def select_formats(self, max_fracs: Mapping[str, int]) -> dict[str, Format]:
        """Return each quantized tensor's format. `max_fracs` limits fraction bits by owner."""
        signed, formats = self._find_signed_owners(), {}
        for owner in self._producers:
            fitted = self._pins.get(owner) or self._fit_format(owner, owner in signed)
            formats[owner] = replace(
                fitted, frac=min(fitted.frac, max_fracs.get(owner, fitted.frac))
            )
        quantized_names = filter(self.is_quantized, self._network.shapes)
        return {name: formats[self.get_owner(name)] for name in quantized_names}

    @property
    def _default_width(self) -> int:
        return self._recipe.activation_bits or self._recipe.bits

    def _is_widened(self, owner: str) -> bool:
        has_explicit_width = self._recipe.get_layer_recipe(owner).output_bits
        return (
            self._has_wide_outputs
            and not self._sharing.is_read_by_core(owner)
            and not has_explicit_width
        )

    def _get_core_layer(self, name: str) -> CoreLayer | None:
        layer = self._layers.get(name)
        return layer if isinstance(layer, CoreLayer) else None

    def _fit_format(self, owner: str, signed: bool) -> Format:
        producers, word_format = (
            self._producers[owner],
            Format(signed=signed, bits=self.get_width(owner), frac=0),
        )
        if all(
            layer and layer.activation in UNIT_RANGE_ACTIVATIONS
            for layer in map(self._get_core_layer, producers)
        ):
            return replace(word_format, frac=word_format.bits - signed)
        if not self._distributions:
            raise SystolixError(f"the format of {owner!r} is not pinned, so it needs data")
        distribution = ValueHistogram.merge_all(self._distributions[name] for name in producers)
        margin = self._get_range_margin(owner, word_format.bits)
        frac = (
            distribution.compute_min_error_frac(word_format)
            if margin is None
            else distribution.compute_unclipped_frac(word_format, margin)
        )
        return replace(word_format, frac=frac)

    def _get_range_margin(self, owner: str, bits: int) -> float | None:
        """Return the required range over the observed one, or `None` to allow clipping."""
        recipe, margins = self._recipe, []
        if recipe.plain or bits >= UNCLIPPED_BITS:
            margins.append(1.0)
        if self._is_sample and bits >= UNCLIPPED_BITS:
            # Long words get headroom for new inputs: up to one bit, at `MAX_BITS`.
            margins.append(2 ** ((bits + 1 - UNCLIPPED_BITS) / (MAX_BITS + 1 - UNCLIPPED_BITS)))
        if self._is_widened(owner):
            margins.append(2 ** min(_HEADROOM_BITS, bits - self._default_width))
        core_producers = filter(self._get_core_layer, self._producers[owner])
        if any(Overflow.WRAP in recipe.get_rounding_and_overflow(name) for name in core_producers):
            margins.append(_WRAP_MARGIN)
        return max(margins, default=None)

    def _find_signed_owners(self) -> set[str]:
        signed = {owner for owner, pin in self._pins.items() if pin.signed}
        producers = {name for names in self._producers.values() for name in names}
        for name in self._network.shapes:
            if (
                name in producers
                and not self.is_pinned(name)
                and self._may_be_negative(name, signed)
            ):
                signed.add(self.get_owner(name))
        return signed

    def _may_be_negative(self, name: str, signed_so_far: set[str]) -> bool:
        layer, core, distribution = (
            self._layers.get(name),
            self._get_core_layer(name),
            self._distributions.get(name),
        )
        if core and is_never_negative(core.activation):
            return False
        if (
            distribution is None
            or distribution.low < 0
            or (core and core.activation in UNIT_RANGE_ACTIVATIONS)
        ):
            return True
        if layer and (layer.forwarded_inputs or (core and core.preserves_sign)):
            return any(self.get_owner(source) in signed_so_far for source in layer.input_names)
        if core and not isinstance(core.activation, Formula):
            return True
        return distribution.count < _MIN_UNSIGNED_VALUE_COUNT
