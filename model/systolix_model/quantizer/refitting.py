"""Least-squares correction of each layer for the quantization error of the layers before it.

Samples run through the float and the quantized network in step, while the second is built. Part of
the difference in a layer's sums is a linear function of its quantized input: for example, the
rounding bias of a constant channel, or noise in a channel that correlates with others. That
regression is added to the layer's weights and bias before they are rounded.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from ..formats import Array, FloatArray
from ..graph.network import Network
from ..ops import IDENTITY, FixedLayer, Layer, Linear, TensorTypes
from ..ops.common.linear import Im2colLinear
from ..support.progress import Progress
from .compensation import InputMoments
from .fake_quantization import FakeQuantizer

_CHUNK_SIZE = 1 << 22


class Refitter:
    """Stores, for all samples, only the live tensors: those that a later layer reads."""

    def __init__(
        self,
        network: Network,
        fake_quantizer: FakeQuantizer,
        samples: FloatArray,
        progress: Progress,
    ) -> None:
        self._network, self._sample_count, self._progress = network, len(samples), progress
        self._last_consumers = {
            name: layer for layer in network.layers for name in layer.input_names
        }
        self._fake_quantizer = fake_quantizer
        self._float_tensors: dict[str, Array] = {
            network.sole_input.name: fake_quantizer.round_tensor(network.sole_input.name, samples)
        }
        self._quantized_tensors: dict[str, Array] = {}
        self._completed_layer_count = 0

    def quantize_input(self, types: TensorTypes) -> None:
        name = self._network.sole_input.name
        self._quantized_tensors[name] = types.quantize_tensor(name, self._float_tensors[name])

    def correct_layer(self, layer: Linear, types: TensorTypes) -> Linear:
        if not isinstance(layer, Im2colLinear):
            return layer
        shapes = types.shapes
        moments = InputMoments(layer, self._sample_count * math.prod(shapes[layer.name][1:]))
        products = replace(layer, bias=np.zeros_like(layer.bias), activation=IDENTITY)
        for chunk in self._split_samples(layer):
            float_inputs, quantized_inputs = (
                _slice_inputs(tensors, layer, chunk)
                for tensors in (self._float_tensors, self._quantized_tensors)
            )
            input_errors = {
                name: float_inputs[name] - types.dequantize_tensor(name, quantized_inputs[name])
                for name in float_inputs
            }
            centered_input = types.subtract_zero_points(layer.input, quantized_inputs).astype(
                np.float32
            )
            moments.add_batch(centered_input, products.run_float(shapes, input_errors))
        slopes, bias = moments.solve_regression()
        steps_per_unit = types.get_inverse_scales(layer.input) / types.formats[layer.input].scale
        weights = slopes * steps_per_unit[layer.get_weight_channels(shapes[layer.input])]
        if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
            return layer
        weights = (layer.weights + weights).astype(layer.weights.dtype)
        return replace(layer, weights=weights, bias=layer.bias + bias)

    def run_next_layer(self, fixed: FixedLayer, types: TensorTypes) -> None:
        """Run the next layer in float and in fixed point."""
        layer = fixed.float_layer

        def run_float_layer(inputs: dict[str, Array]) -> FloatArray:
            return self._fake_quantizer.round_tensor(
                layer.name, layer.run_float(types.shapes, inputs)
            )

        self._run_layer(layer, self._float_tensors, run_float_layer)
        self._run_layer(
            layer, self._quantized_tensors, lambda inputs: fixed.run_fixed(types, inputs)
        )
        self._completed_layer_count += 1
        self._progress("refitting", self._completed_layer_count, len(self._network.layers))

    def _run_layer(
        self, layer: Layer, tensors: dict[str, Array], run: Callable[[dict[str, Array]], Array]
    ) -> None:
        if layer.name in self._last_consumers:
            for chunk in self._split_samples(layer):
                values = run(_slice_inputs(tensors, layer, chunk))
                if not chunk.start:
                    tensors[layer.name] = np.empty_like(
                        values, shape=(self._sample_count, *values.shape[1:])
                    )
                tensors[layer.name][chunk] = values
        for name in set(layer.input_names):
            if self._last_consumers[name] is layer:
                del tensors[name]

    def _split_samples(self, layer: Layer) -> Iterator[slice]:
        tensor_size = max(
            math.prod(self._network.shapes[name]) for name in (layer.name, *layer.input_names)
        )
        chunk_sample_count = max(_CHUNK_SIZE // tensor_size, 1)
        return (
            slice(start, start + chunk_sample_count)
            for start in range(0, self._sample_count, chunk_sample_count)
        )


def _slice_inputs(tensors: Mapping[str, Array], layer: Layer, chunk: slice) -> dict[str, Array]:
    return {name: tensors[name][chunk] for name in layer.input_names}
