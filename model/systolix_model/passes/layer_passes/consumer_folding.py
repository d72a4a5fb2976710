"""Folds a scale, shift, padding or layout conversion into the layer that consumes it.

Only exact folds are done. The producer remains until dead-layer elimination finds it unused.
"""

from dataclasses import replace
from math import prod

import numpy as np

from ...ops import AveragePool, Conv, CoreLayer, Dense, MaxPool, Rearrange
from ...ops.activation import is_never_negative
from ...ops.window import Window
from ..ir.axis_view import invert_permutation
from ..ir.channel_affine import ChannelAffine
from ..ir.layer_graph import LayerGraph


def fold_into_consumers(layer_graph: LayerGraph) -> None:
    for key, layer in layer_graph.layers.items():
        while isinstance(layer, CoreLayer) and (folded := _fold_producer(layer_graph, layer)):
            layer = layer_graph.layers[key] = folded


def _fold_producer(layer_graph: LayerGraph, layer: CoreLayer) -> CoreLayer | None:
    producer = layer_graph.layers.get(layer.input)
    if isinstance(producer, Rearrange) and isinstance(layer, Dense):
        return _fold_rearrange_into_dense(layer_graph, producer, layer)
    if (
        not isinstance(producer, ChannelAffine)
        or not producer.is_linear
        or isinstance(layer, ChannelAffine)
    ):
        return None
    match layer:
        case Conv():
            return _fold_into_conv(producer, layer)
        case Dense():
            return _fold_into_dense(producer, layer)
        case MaxPool() | AveragePool():
            return _fold_into_pool(layer_graph, producer, layer)
    return None


def _fold_rearrange_into_dense(layer_graph: LayerGraph, layout: Rearrange, layer: Dense) -> Dense:
    output_count, shape = len(layer.weights), layer_graph.shapes[layout.input]
    unflattened = layer.weights.reshape(output_count, *(shape[axis] for axis in layout.axes))
    unflattened = unflattened.transpose(0, *(axis + 1 for axis in invert_permutation(layout.axes)))
    weights = np.ascontiguousarray(unflattened.reshape(output_count, -1))
    return replace(layer, input=layout.input, weights=weights)


def _fold_into_conv(affine: ChannelAffine, layer: Conv) -> Conv | None:
    # The convolution pads with zeros after the shift, so the shift cannot move into its bias.
    if affine.has_shift and layer.window.is_padded:
        return None
    kernel_count, group_channels, *kernel = layer.weights.shape
    by_group = layer.weights.reshape(layer.groups, -1, group_channels, prod(kernel))
    factors, shifts = (
        constants.astype(by_group.dtype).reshape(layer.groups, 1, group_channels, 1)
        for constants in (affine.factors, affine.bias)
    )
    return replace(
        layer,
        input=affine.input,
        weights=(by_group * factors).reshape(layer.weights.shape),
        bias=layer.bias + (by_group * shifts).reshape(kernel_count, -1).sum(axis=1),
        window=_add_padding(layer.window, affine.window),
    )


def _fold_into_dense(affine: ChannelAffine, layer: Dense) -> Dense | None:
    if affine.has_padding:
        return None
    output_count, dtype = len(layer.weights), layer.weights.dtype
    by_channel = layer.weights.reshape(output_count, len(affine.factors), -1)
    return replace(
        layer,
        input=affine.input,
        weights=(by_channel * affine.factors.astype(dtype)[:, None]).reshape(output_count, -1),
        bias=layer.bias + by_channel.sum(axis=2) @ affine.bias.astype(dtype),
    )


def _fold_into_pool(
    layer_graph: LayerGraph, affine: ChannelAffine, layer: MaxPool | AveragePool
) -> CoreLayer | None:
    """Fold zero padding into a pool, if the pool's own padding would give the same values."""
    if (
        affine.has_scale
        or affine.has_shift
        or layer.window.ceil_mode
        or max(layer.window.dilation) > 1
    ):
        return None
    window = _add_padding(layer.window, affine.window)
    pads = zip(window.pad_before, window.pad_after, window.kernel, strict=True)
    if any(max(before, after) >= size for before, after, size in pads):
        return None
    if isinstance(layer, MaxPool) and _is_never_negative(layer_graph, affine.input):
        return replace(layer, input=affine.input, window=window)
    if isinstance(layer, AveragePool) and (layer.count_pad or not layer.window.is_padded):
        return replace(layer, input=affine.input, window=window, count_pad=True)
    return None


def _is_never_negative(layer_graph: LayerGraph, key: str) -> bool:
    layer = layer_graph.layers.get(key)
    return isinstance(layer, CoreLayer) and is_never_negative(layer.activation)


def _add_padding(window: Window, other: Window) -> Window:
    return replace(
        window,
        pad_before=tuple(np.add(window.pad_before, other.pad_before).tolist()),
        pad_after=tuple(np.add(window.pad_after, other.pad_after).tolist()),
    )
