"""The golden model: bit-exact fixed-point execution of a quantized network.

The hardware must produce the same values. Tensors are `[batch, *shape]`. Those named in
`fixed.formats` hold quantized integers, and the rest floats.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .formats import Array, FloatArray, IntArray
from .graph.batches import Batches, bind_inputs, iterate_batches
from .graph.fixed import FixedNetwork, get_layer_name
from .ops.fixed import FixedCoreLayer, FixedLayer
from .ops.tensors import Tensors
from .support.errors import SystolixError

if TYPE_CHECKING:
    from fxpmath import Fxp


def run(fixed: FixedNetwork, x: ArrayLike) -> dict[str, Array]:
    """Return every tensor by name, the input included. `x` is a batch of floats or an `Fxp`."""
    return run_inputs(fixed, bind_inputs(fixed.network, x))


def run_inputs(fixed: FixedNetwork, inputs: Mapping[str, FloatArray]) -> dict[str, Array]:
    """Like `run`, with one float batch for each of the network's inputs, by name."""
    tensors = quantize_inputs(fixed, inputs)
    for layer in fixed.layers:
        tensors[get_layer_name(layer)] = run_layer(fixed, layer, tensors)
    return tensors


def predict(fixed: FixedNetwork, data: Batches) -> dict[str, FloatArray]:
    """Return the dequantized outputs, for any number of samples."""
    batch_outputs = [predict_batch(fixed, batch) for batch in iterate_batches(fixed.network, data)]
    return {
        name: np.concatenate([outputs[name] for outputs in batch_outputs])
        for name in fixed.network.outputs
    }


def predict_batch(
    fixed: FixedNetwork, batch: FloatArray, observe: Callable[[str, Array], None] | None = None
) -> dict[str, FloatArray]:
    """Return one batch's dequantized outputs. `observe` receives each layer's name and tensor."""
    tensors = quantize_inputs(fixed, bind_inputs(fixed.network, batch))
    for layer in fixed.layers:
        tensors[get_layer_name(layer)] = run_layer(fixed, layer, tensors)
        if observe:
            observe(get_layer_name(layer), tensors[get_layer_name(layer)])
        for name in fixed.network.dead_tensors_after[get_layer_name(layer)]:
            del tensors[name]
    outputs = fixed.network.outputs
    return {
        name: np.ascontiguousarray(dequantize_tensor(fixed, name, tensors[name]))
        for name in outputs
    }


def run_fxp(fixed: FixedNetwork, x: ArrayLike) -> dict[str, Fxp]:
    """The outputs as `Fxp` values."""
    tensors = run(fixed, x)
    if float_outputs := [name for name in fixed.network.outputs if name not in fixed.formats]:
        raise SystolixError(
            f"the host computes {float_outputs[0]!r} in float, so it has no Fxp form"
        )
    return {name: fixed.formats[name].to_fxp(tensors[name]) for name in fixed.network.outputs}


def quantize_inputs(fixed: FixedNetwork, inputs: Mapping[str, FloatArray]) -> dict[str, Array]:
    """Return each network input in its format, or unchanged if only the host reads it."""
    names = fixed.network.input_names
    return {name: fixed.types.quantize_tensor(name, inputs[name]) for name in names}


def dequantize_tensor(fixed: FixedNetwork, name: str, tensor: Array) -> FloatArray:
    return fixed.types.dequantize_tensor(name, tensor)


def run_layer(fixed: FixedNetwork, layer: FixedLayer, tensors: Tensors) -> Array:
    """Compute the output of one of `fixed.layers`. `tensors` must hold the layer's inputs."""
    return layer.run_fixed(fixed.types, tensors)


def sums(fixed: FixedNetwork, layer: FixedCoreLayer, tensors: Tensors) -> NDArray[np.int64]:
    """Return the accumulator values before rounding, bias and residual included."""
    return layer.compute_sums(fixed.types, tensors)


def sum_fracs(fixed: FixedNetwork, layer: FixedCoreLayer) -> IntArray:
    """Return the fraction bits of `sums`, in a shape that broadcasts to them."""
    return layer.get_sum_fracs(fixed.types)
