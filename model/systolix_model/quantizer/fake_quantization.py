"""Fake quantization: the rounding that a model had in quantization-aware training.

That rounding is part of the model's function, not an error. The imported float network omits it, so
the quantizer reapplies it in every float run.
"""

import numpy as np

from ..formats import FloatArray, Rounding
from ..formats.rounding import round_floats
from ..graph.network import Network
from ..recipe import LayerRecipe, Recipe


class FakeQuantizer:
    def __init__(self, network: Network, recipe: Recipe) -> None:
        self._network = network
        pins = {
            **dict.fromkeys(network.input_names, LayerRecipe(output=recipe.input)),
            **recipe.layers,
        }
        self._trained_formats = {
            name: pins[name] for name in recipe.trained_tensors if name in pins
        }

    def round_tensor(self, name: str, values: FloatArray) -> FloatArray:
        """Round and clip `values` to the trained format of the tensor `name`, if any."""
        layer_recipe = self._trained_formats.get(name)
        if layer_recipe is None or layer_recipe.output is None:
            return values
        step = layer_recipe.output.scale / (layer_recipe.inverse_scale or 1)
        quantized_values = round_floats(values / step, layer_recipe.rounding or Rounding.AROUND)
        return (
            np.clip(quantized_values, layer_recipe.output.quant_min, layer_recipe.output.quant_max)
            * step
        )

    def run_network(self, batch: FloatArray) -> dict[str, FloatArray]:
        network = self._network
        tensors = {network.sole_input.name: self.round_tensor(network.sole_input.name, batch)}
        for layer in network.layers:
            tensors[layer.name] = self.round_tensor(
                layer.name, layer.run_float(network.shapes, tensors)
            )
        return tensors
