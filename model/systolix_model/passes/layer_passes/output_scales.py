"""Normalizes output channels of very different magnitudes, and rescales them on the host.

An output has one format, in which a channel near 200,000 would leave no bits for a channel near
0.1. There are no data at import, so each channel's magnitude is estimated from its weights and
bias.
"""

from dataclasses import replace

import numpy as np

from ...formats import FloatArray
from ...graph.network import Network
from ...ops import HostNode, Linear, Rearrange
from ...ops.activation import is_scale_equivariant
from ...ops.window import Shape
from ..ir.layer_graph import LayerGraph

MAX_RATIO = 128
"""The limit on the ratio of two channels' magnitudes. At 16 bits the smaller keeps about 30 dB."""
MAX_CHANNELS = 256
"""A longer output is assumed to be class scores, in which a tiny channel is an unused class."""
REASON = "the output's channels differ too much in size to share one format"


def normalize_output_channels(layer_graph: LayerGraph) -> None:
    if layer_graph.graph.formats:  # Trained formats are kept.
        return
    read_keys = {key for layer in layer_graph.layers.values() for key in layer.input_names}
    for output in layer_graph.graph.outputs:
        layer = (
            None
            if layer_graph.results[output] in read_keys
            else layer_graph.layers[layer_graph.results[output]]
        )
        while isinstance(layer, Rearrange):
            layer = layer_graph.get_single_use_layer(layer.input)
        if isinstance(layer, Linear) and (factors := _choose_factors(layer)) is not None:
            _split_layer(layer_graph, layer, factors)
    layer_graph.eliminate_dead_layers()


def restore_output_channels(network: Network) -> Network:
    """Undo `normalize_output_channels`, so that a pinned format applies to the unscaled values."""
    layers = {layer.name: layer for layer in network.layers}
    for node in network.host_nodes:
        factors = get_channel_scales(node)
        if factors is not None and isinstance(layer := layers.get(node.inputs[0]), Linear):
            layers[node.name] = replace(_scale_kernels(layer, factors), name=node.name)
            del layers[layer.name]
    return replace(network, layers=tuple(layers.values()))


def get_channel_scales(node: HostNode) -> FloatArray | None:
    """Return each channel's factor, if `normalize_output_channels` made `node`."""
    if node.reason != REASON:
        return None
    from onnx import load_from_string, numpy_helper

    return numpy_helper.to_array(load_from_string(node.onnx).graph.initializer[0]).ravel()


def _scale_kernels(layer: Linear, factors: FloatArray) -> Linear:
    by_kernel = factors.reshape(-1, *(1,) * (layer.weights.ndim - 1))
    return replace(layer, weights=layer.weights * by_kernel, bias=layer.bias * factors)


def _choose_factors(layer: Linear) -> FloatArray | None:
    """Return a power of two for each channel, or `None` if the channels can share a format."""
    if (
        layer.residual
        or not is_scale_equivariant(layer.activation)
        or len(layer.bias) > MAX_CHANNELS
    ):
        return None
    norms = np.linalg.norm(layer.weights.reshape(len(layer.bias), -1).astype(float), axis=1)
    magnitudes = norms + np.abs(layer.bias)
    smallest = magnitudes.min(where=norms > 0, initial=np.inf)
    if not MAX_RATIO * smallest < magnitudes.max() < np.finfo(np.float32).max / 2:
        return None
    return np.asarray(np.ldexp(np.float32(1), np.frexp(np.maximum(magnitudes, smallest))[1]))


def _split_layer(layer_graph: LayerGraph, layer: Linear, factors: FloatArray) -> None:
    """Divide `layer` by `factors`, and append a host `Mul` that takes over the layer's key."""
    key, shape = layer.name, layer_graph.shapes[layer.name]
    keys = list(layer_graph.layers)
    source = layer_graph.add_layer(
        _scale_kernels(layer, 1 / factors), shape, layer_graph.nodes[key]
    ).source
    layer_graph.layers[key] = HostNode(
        name=key,
        inputs=(source,),
        operator="Mul",
        shape=shape,
        onnx=_build_product_graph(factors, shape),
        reason=REASON,
        detail=f"each channel by {', '.join(f'2^{exponent:.0f}' for exponent in np.log2(factors))}",
    )
    keys.insert(keys.index(key), source)
    layer_graph.layers = {name: layer_graph.layers[name] for name in keys}


def _build_product_graph(factors: FloatArray, shape: Shape) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ("n", *shape)) for name in "xy")
    constant = numpy_helper.from_array(factors.reshape(-1, *(1,) * (len(shape) - 1)), "factors")
    node = helper.make_node("Mul", ["x", "factors"], ["y"])
    graph = helper.make_graph([node], "output_scales", [x], [y], [constant])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    return bytes(model.SerializeToString())
