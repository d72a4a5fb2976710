"""Folds a `SpaceToDepth`, or the equivalent slices of YOLO's Focus layer, into a convolution.

The kernel size, stride and padding are multiplied by the block size. The MACs are the same, and one
copy of the tensor is saved.
"""

from dataclasses import replace
from math import prod

import numpy as np

from ...formats import Array
from ...ops import Concat, Conv, Layer, SpaceToDepth, StridedSlice
from ...ops.window import Shape
from ..ir.channel_affine import ChannelAffine
from ..ir.layer_graph import LayerGraph


def fold_space_to_depth(layer_graph: LayerGraph) -> None:
    for key, layer in layer_graph.layers.items():
        if not isinstance(layer, Conv) or isinstance(layer, ChannelAffine):
            continue
        movement_layers = _find_space_to_depth_layers(layer_graph, layer)
        if movement_layers and layer.groups == 1 and max(layer.window.dilation) == 1:
            layer_graph.layers[key] = (
                _make_strided_conv(layer_graph, movement_layers, layer) or layer
            )


def _find_space_to_depth_layers(layer_graph: LayerGraph, layer: Conv) -> list[Layer]:
    """Return the `SpaceToDepth`, or the slices of one tensor and their `Concat`, before `layer`."""
    producer = layer_graph.layers.get(layer.input)
    if isinstance(producer, SpaceToDepth):
        return [producer]
    if not isinstance(producer, Concat):
        return []
    slices = [
        slice_layer
        for key in producer.inputs
        if isinstance(slice_layer := layer_graph.layers.get(key), StridedSlice)
    ]
    if len(slices) < len(producer.inputs) or len({slice_layer.input for slice_layer in slices}) > 1:
        return []
    return [*slices, producer]


def _make_strided_conv(
    layer_graph: LayerGraph, movement_layers: list[Layer], layer: Conv
) -> Conv | None:
    """Return `layer` on the input of `movement_layers`, if they are a space-to-depth."""
    (source,) = movement_layers[0].input_names
    source_shape, (channels, *spatial) = layer_graph.shapes[source], layer_graph.shapes[layer.input]
    steps, remainders = np.divmod(source_shape[1:], spatial)
    if remainders.any() or channels != source_shape[0] * prod(steps):
        return None
    indices: dict[str, Array] = {source: np.arange(prod(source_shape)).reshape(1, *source_shape)}
    for movement_layer in movement_layers:
        indices[movement_layer.name] = movement_layer.run_float(layer_graph.shapes, indices)

    kernel = tuple((steps * layer.window.kernel).tolist())
    weights = np.zeros((len(layer.weights), source_shape[0], *kernel), layer.weights.dtype)
    for conv_channel, channel_indices in enumerate(indices[layer.input][0]):
        channel, *starts = np.unravel_index(channel_indices.flat[0], source_shape)
        phase = (
            channel,
            *(slice(start, None, step) for start, step in zip(starts, steps, strict=True)),
        )
        if not np.array_equal(channel_indices, indices[source][0][phase]):
            return None
        weights[(slice(None), *phase)] += layer.weights[:, conv_channel]

    def scale_sizes(sizes: Shape) -> Shape:
        return tuple((steps * sizes).tolist())

    window = replace(
        layer.window,
        kernel=kernel,
        stride=scale_sizes(layer.window.stride),
        pad_before=scale_sizes(layer.window.pad_before),
        pad_after=scale_sizes(layer.window.pad_after),
    )
    return replace(layer, input=source, weights=weights, window=window)
