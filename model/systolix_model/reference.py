"""The float reference: executes a network without quantization, for comparison with fixed point.

It computes in float32 for a float32 input, and in float64 for a float64 input.
"""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from .formats import FloatArray
from .graph.batches import bind_inputs
from .graph.network import Network


def run(network: Network, x: ArrayLike) -> dict[str, FloatArray]:
    """Return every tensor `[batch, *shape]` by name, the input included."""
    return run_inputs(network, bind_inputs(network, x))


def run_inputs(network: Network, inputs: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
    """Like `run`, with one batch for each of `network.inputs`, by name."""
    tensors = {name: inputs[name] for name in network.input_names}
    for layer in network.layers:
        tensors[layer.name] = layer.run_float(network.shapes, tensors)
    return tensors
