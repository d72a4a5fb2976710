"""Replaces a network's trained roundings by plain clips and a recipe that pins their formats.

If the steps are powers of two, each tensor's values lie on a `FixedPointGrid` that is inferred
layer by layer, and pinning a format that represents the grid makes the layer exact. Any other step
is kept through a gain: a factor on the tensor that makes the step the nearest power of two.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from math import frexp
from operator import or_

import numpy as np

from ...formats import MAX_BITS, Format, Overflow
from ...graph.network import Network
from ...ops import AveragePool, Clip, CoreLayer, HostNode, Layer, Linear, MaxPool, Rearrange
from ...recipe import NARROW_WORD_BITS, LayerRecipe, Recipe
from ..ir.clips import RoundedClip, get_clip_bounds
from ..ir.fixed_point_grid import FixedPointGrid, count_fraction_bits
from .trained_gains import find_unscalable_tensors, insert_rescale_layers
from .trained_weights import find_exact_sums

EXACT_NOTE = (
    "The model keeps its trained formats, whose scales are powers of two. So the results are its "
    "own, bit for bit, unless an option changes a format."
)
KEPT_NOTE = (
    "The model keeps the grids that its activations were trained on. Other values are quantized "
    "again, so the results may differ slightly from the original model's."
)
_MAX_WEIGHT_GAIN = 2
"""The maximum factor by which the gains of a layer's input and output scale its weights."""


@dataclass(frozen=True)
class TrainedNetwork:
    network: Network
    recipe: Recipe
    formats: Mapping[str, Format]
    """The format of each tensor that is represented exactly, with no gain."""
    notes: tuple[str, ...]


def keep_trained_formats(network: Network, known_formats: Mapping[str, Format]) -> TrainedNetwork:
    """`known_formats` covers the tensors that no `RoundedClip` rounds, such as the input."""
    has_roundings = any(isinstance(layer.activation, RoundedClip) for layer in network.core_layers)
    if not has_roundings and known_formats.keys().isdisjoint(network.shapes):
        return TrainedNetwork(network, Recipe(), {}, ())
    network = insert_rescale_layers(network)
    inference = _FormatInference(network, known_formats)
    layers = tuple(map(inference.visit_layer, network.layers))
    pinned = [network.sole_input.name] if network.sole_input.name in known_formats else []
    pinned += [name for name, layer_recipe in inference.recipes.items() if layer_recipe.output]
    recipe = Recipe(
        input=known_formats.get(network.sole_input.name),
        layers=inference.recipes,
        trained_tensors=tuple(pinned),
    )
    note = EXACT_NOTE if inference.exact.issuperset(network.outputs) else KEPT_NOTE
    return TrainedNetwork(replace(network, layers=layers), recipe, inference.formats, (note,))


class _FormatInference:
    def __init__(self, network: Network, known_formats: Mapping[str, Format]) -> None:
        self._network, self._known_formats = network, known_formats
        self._unscalable_tensors = find_unscalable_tensors(network)
        self._grids: dict[str, FixedPointGrid] = {}
        self._pins: dict[str, Format | None] = {
            network.sole_input.name: known_formats.get(network.sole_input.name)
        }
        self.formats: dict[str, Format] = {}
        self.recipes: dict[str, LayerRecipe] = {}
        self.exact = {network.sole_input.name}
        """The tensors whose values equal the original model's."""
        if network.sole_input.name in known_formats:
            self._record_format(network.sole_input.name, known_formats[network.sole_input.name])

    def visit_layer(self, layer: Layer) -> Layer:
        layer, layer_recipe, sums = self._infer_sums(layer)
        activation = layer.activation if isinstance(layer, CoreLayer) else Clip()
        name, is_exact = layer.name, sums is not None
        if isinstance(layer, CoreLayer) and isinstance(activation, RoundedClip):
            layer = replace(layer, activation=activation.snap_bounds())
            layer_recipe = self._pin_rounded_output(name, activation, layer_recipe, sums)
            is_exact = is_exact and activation.round_op.has_power_of_two_step
        elif name in self._known_formats:
            layer_recipe, is_exact = (
                replace(layer_recipe, output=self._known_formats[name]),
                isinstance(layer, HostNode),
            )
            self._record_format(name, self._known_formats[name])
        elif (
            sums
            and isinstance(activation, Clip)
            and (values := sums.clip_to_range(*get_clip_bounds(activation))).format
        ):
            inherited = {self.formats[source] for source in layer.forwarded_inputs}
            layer_recipe = (
                layer_recipe if len(inherited) == 1 else replace(layer_recipe, output=values.format)
            )
            self._record_format(name, layer_recipe.output or inherited.pop(), values)
        else:
            # The quantizer chooses this layer's formats, with weights to match its output.
            layer_recipe, is_exact = LayerRecipe(), isinstance(layer, HostNode | Rearrange)
        if isinstance(layer, Linear) and sums is None:
            layer_recipe = replace(
                layer_recipe, weight_bits=self._compute_residual_weight_bits(layer)
            )
        self._pins[name] = layer_recipe.output or next(
            map(self._pins.get, layer.forwarded_inputs), None
        )
        if layer_recipe != LayerRecipe():
            self.recipes[name] = layer_recipe
        if is_exact and self.exact.issuperset(layer.input_names):
            self.exact.add(name)
        return layer

    def _infer_sums(self, layer: Layer) -> tuple[Layer, LayerRecipe, FixedPointGrid | None]:
        """Return the layer, its recipe, and the grid of its sums if they are exact."""
        operands = [self._grids[name] for name in layer.input_names if name in self._grids]
        sums = None
        if len(operands) < len(layer.input_names):
            return layer, LayerRecipe(), None
        if isinstance(layer, Linear):
            rounding = (
                layer.activation.round_op if isinstance(layer.activation, RoundedClip) else None
            )
            residual = operands[1] if layer.residual else None
            is_scaled = rounding is not None and not rounding.has_power_of_two_step
            if not is_scaled and (exact := find_exact_sums(layer, operands[0], residual, rounding)):
                return exact.layer, exact.recipe, exact.sums
        elif isinstance(layer, AveragePool):
            reciprocals = 1 / layer.compute_divisors(self._network.shapes[layer.input])
            if (np.frexp(reciprocals)[0] == 0.5).all():
                (operand,) = operands
                frac = operand.frac + int(count_fraction_bits(reciprocals).max())
                sums = FixedPointGrid(min(operand.low, 0), max(operand.high, 0), frac)
        elif isinstance(layer, MaxPool) or layer.forwarded_inputs:
            sums = reduce(or_, operands)
        return layer, LayerRecipe(), sums

    def _pin_rounded_output(
        self,
        name: str,
        rounded_clip: RoundedClip,
        layer_recipe: LayerRecipe,
        sums: FixedPointGrid | None,
    ) -> LayerRecipe:
        rounding, tensor_format = rounded_clip.round_op, rounded_clip.round_op.format
        assert tensor_format is not None
        layer_recipe = replace(
            layer_recipe,
            rounding=layer_recipe.rounding or rounding.rounding,
            overflow=Overflow.SATURATE,
        )
        if not rounding.has_power_of_two_step:
            scaled = replace(
                layer_recipe,
                output=tensor_format,
                inverse_scale=tensor_format.scale / rounding.step,
            )
            return LayerRecipe() if name in self._unscalable_tensors else scaled
        narrowed_clip = (
            rounded_clip.compose_after(Clip(sums.low, sums.high)) if sums else rounded_clip
        )
        values = FixedPointGrid(*get_clip_bounds(narrowed_clip.snap_bounds()), tensor_format.frac)
        if (
            tensor_format.bits > NARROW_WORD_BITS
        ):  # Wide words cost more cycles on the core, so use the narrowest that fits.
            tensor_format = values.format or tensor_format
        self._record_format(name, tensor_format, values)
        return replace(layer_recipe, output=tensor_format)

    def _compute_residual_weight_bits(self, layer: Linear) -> int | None:
        """Return the weight width that matches a pinned residual's precision, if it is wide."""
        operand, residual = (self._pins.get(name or "") for name in (layer.input, layer.residual))
        if operand is None or residual is None:
            return None
        _, integer_bits = frexp(_MAX_WEIGHT_GAIN * float(abs(layer.weights).max()))
        bits = 1 + integer_bits + residual.frac - operand.frac
        return min(bits, MAX_BITS) if bits > NARROW_WORD_BITS else None

    def _record_format(
        self, name: str, tensor_format: Format, values: FixedPointGrid | None = None
    ) -> None:
        self.formats[name] = tensor_format
        self._grids[name] = values or FixedPointGrid(
            tensor_format.min_value, tensor_format.max_value, tensor_format.frac
        )
