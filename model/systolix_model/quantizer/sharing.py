"""Grouping of the tensors that share one format, and selection of those that are quantized.

A layer that only passes values on has the format of its input. A *join* (a concatenation) merges
the groups of its inputs, so that the core can write each part in place. A *pin* is a format that
the recipe fixes. Tensors that the core neither reads nor writes stay in float.
"""

from collections.abc import Mapping

from ..formats import Format
from ..graph.network import Network
from ..ops import CoreLayer, Layer
from ..recipe import Recipe
from ..support.errors import SystolixError, suggest_names
from .ranges import ValueHistogram

_MAX_PEAK_RATIO = 64
"""A part smaller than another by this ratio would lose six bits by sharing its format."""


class FormatGroups:
    """A union-find over tensors. Each group's root is its *owner*, whose settings apply to all."""

    def __init__(
        self, network: Network, recipe: Recipe, distributions: Mapping[str, ValueHistogram]
    ) -> None:
        self._network, self._recipe, self._distributions = network, recipe, distributions
        self._layers = {layer.name: layer for layer in network.layers}
        self._check_names()
        self.pins = self._collect_pins()
        """By owner."""
        self._parents = {name: name for name in network.shapes}
        for layer in network.layers:
            if (source := self._get_format_source(layer)) is not None:
                self._parents[layer.name] = source
        joins = [candidate for candidate in network.layers if len(candidate.forwarded_inputs) > 1]
        core_inputs = {
            self.get_owner(name) for layer in network.core_layers for name in layer.input_names
        }
        for join in reversed(joins):
            if join.name in core_inputs:
                core_inputs.update(map(self.get_owner, join.forwarded_inputs))
        self._core_inputs = core_inputs
        self._quantized = core_inputs | {
            self.get_owner(layer.name) for layer in network.core_layers
        }
        for join in joins:
            if join.name in self._quantized or self._should_quantize_join(join):
                self._merge_groups(join)

    def get_owner(self, name: str) -> str:
        owner = name
        while owner != self._parents[owner]:
            owner = self._parents[owner]
        self._parents[name] = owner
        return owner

    def is_quantized(self, name: str) -> bool:
        return self.get_owner(name) in self._quantized

    def is_read_by_core(self, name: str) -> bool:
        """Return whether a core layer reads any tensor in the group of `name`."""
        return self.get_owner(name) in self._core_inputs

    def get_explicit_width(self, owner: str) -> int | None:
        if owner in self._network.input_names:
            return self._recipe.input_bits
        return self._recipe.get_layer_recipe(owner).output_bits

    def find_producers(self) -> dict[str, list[str]]:
        """Return, for each quantized owner, the tensors that bring new values into its group."""
        groups: dict[str, list[str]] = {}
        for name in filter(self.is_quantized, self._network.shapes):
            layer, owner = self._layers.get(name), self.get_owner(name)
            if layer is None or set(map(self.get_owner, layer.forwarded_inputs)) != {owner}:
                groups.setdefault(owner, []).append(name)
        return groups

    def _get_format_source(self, layer: Layer) -> str | None:
        is_explicit = layer.name in self.pins or self.get_explicit_width(layer.name)
        if len(layer.forwarded_inputs) != 1 or (is_explicit and isinstance(layer, CoreLayer)):
            return None
        return layer.forwarded_inputs[0]

    def _should_quantize_join(self, join: Layer) -> bool:
        """For a join that no core layer reads, which the host could also compute in float."""
        if not all(map(self.is_quantized, join.forwarded_inputs)):
            return False
        parts = (
            self._distributions[name]
            for name in join.forwarded_inputs
            if name in self._distributions
        )
        peaks = [peak for part in parts if (peak := max(-part.low, part.high))]
        is_explicit = join.name in self.pins
        return is_explicit or max(peaks, default=0) <= _MAX_PEAK_RATIO * min(peaks, default=0)

    def _merge_groups(self, join: Layer) -> None:
        """A part with its own pin or width keeps its group, and is requantized."""
        self._quantized.add(join.name)
        parts = {self.get_owner(name) for name in join.forwarded_inputs}
        pins = {self.pins.get(part) for part in parts}
        if len(pins) == 1 and (pin := pins.pop()) and not self.get_explicit_width(join.name):
            self.pins.setdefault(join.name, pin)
        if shared := self._recipe.get_pinned_output_format(join.name):
            self.pins.setdefault(join.name, shared)
        for part in parts:
            has_same_width = self.get_explicit_width(part) in (
                None,
                self.get_explicit_width(join.name),
            )
            if self.pins.get(part) == self.pins.get(join.name) and has_same_width:
                self._parents[part] = join.name
                if part in self._core_inputs:
                    self._core_inputs.add(join.name)

    def _check_names(self) -> None:
        linear_names = {layer.name for layer in self._network.linear_layers}
        for name, layer_recipe in self._recipe.layers.items():
            if name not in self._layers:
                hint = suggest_names(name, self._layers)
                raise SystolixError(f"formats are set for {name!r}, which is not a layer; {hint}")
            if (
                layer_recipe.weights or layer_recipe.weight_bits or layer_recipe.inverse_scale
            ) and name not in linear_names:
                raise SystolixError(f"layer {name!r} has no weights to give a format")

    def _collect_pins(self) -> dict[str, Format]:
        recipe = self._recipe
        requested_pins = [
            (name, layer_recipe.output)
            for name, layer_recipe in recipe.layers.items()
            if layer_recipe.output
        ]
        for name, layer_recipe in recipe.layers.items():
            if layer_recipe.input:
                requested_pins.append((self._layers[name].input_names[0], layer_recipe.input))
        if recipe.input:
            requested_pins.extend((name, recipe.input) for name in self._network.input_names)
        pins: dict[str, Format] = {}
        core_names = {layer.name for layer in self._network.core_layers}
        for name, pin in requested_pins:
            while name in self._layers and name not in core_names:
                if len(sources := self._layers[name].forwarded_inputs) != 1:
                    break
                (name,) = sources
            if pins.setdefault(name, pin) != pin:
                raise SystolixError(f"{name!r} is pinned to both {pins[name]} and {pin}")
        for core in self._network.core_layers:
            if shared := recipe.get_pinned_output_format(core.name):
                pins.setdefault(core.name, shared)
        return pins
