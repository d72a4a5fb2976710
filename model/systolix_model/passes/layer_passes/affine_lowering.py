"""Lowers each `ChannelAffine` that was not fused to a depthwise `Conv` or a diagonal `Dense`.

A tensor whose shape neither supports is reshaped to two axes before the layer, and back after it.
"""

from dataclasses import replace
from math import prod

import numpy as np

from ...ops import Conv, Dense, Layer, Rearrange
from ...ops.shapes import MAX_SPATIAL_AXES
from ...ops.window import Shape, Window
from ..ir.channel_affine import MAX_DIAGONAL_SIZE, ChannelAffine
from ..ir.layer_graph import LayerGraph


def lower_affines(layer_graph: LayerGraph) -> None:
    for layer in list(layer_graph.layers.values()):
        if isinstance(layer, ChannelAffine):
            layer = _lower_affine(layer_graph, layer)
        # Reinsert at the end, so that the layer follows any that were added for it.
        del layer_graph.layers[layer.name]
        layer_graph.layers[layer.name] = layer


def to_single_layer(affine: ChannelAffine, shape: Shape) -> Layer | None:
    """Return `affine` as one layer, or None if a tensor of `shape` must be reshaped first."""
    if 1 < len(shape) <= 1 + MAX_SPATIAL_AXES:
        return _to_conv(affine)
    if len(shape) == 1 and shape[0] <= MAX_DIAGONAL_SIZE:
        return Dense(
            name=affine.name,
            input=affine.input,
            weights=np.diag(affine.factors.astype(np.float32)),
            bias=affine.bias.astype(np.float32),
            residual=affine.residual,
            activation=affine.activation,
        )
    return None


def _lower_affine(layer_graph: LayerGraph, affine: ChannelAffine) -> Layer:
    shape = layer_graph.shapes[affine.name]
    if layer := to_single_layer(affine, shape):
        return layer
    flat_shape = (prod(shape[:1]), prod(shape[1:]))
    flat_affine = replace(
        affine.rename_tensors(
            lambda key: (
                _add_reshape(layer_graph, key, flat_shape) if key in affine.input_names else key
            )
        ),
        weights=affine.weights.reshape(-1, 1, 1),
        window=Window.from_kernel((1,)),
    )
    source = layer_graph.add_layer(
        _to_conv(flat_affine), flat_shape, layer_graph.nodes[affine.name]
    ).source
    layer_graph.nodes[affine.name] = []
    return Rearrange(name=affine.name, input=source, axes=(0, 1), shape=shape)


def _to_conv(affine: ChannelAffine) -> Conv:
    constants = {name: getattr(affine, name).astype(np.float32) for name in ("weights", "bias")}
    return Conv(**vars(affine) | constants)


def _add_reshape(layer_graph: LayerGraph, key: str, shape: Shape) -> str:
    layer = layer_graph.layers.get(key)
    if (
        isinstance(layer, Rearrange)
        and layer.axes == (0, 1)
        and layer_graph.shapes[layer.input] == shape
    ):
        return layer.input
    axes = tuple(range(len(layer_graph.shapes[key])))
    return layer_graph.add_layer(
        Rearrange(name="", input=key, axes=axes, shape=shape), shape
    ).source
