"""Peephole fusions on the layer graph.

All but `merge_slices` fuse a `ChannelAffine`, the layer of one elementwise node, into the layer
that produces its input, if that layer has no other consumer.
"""

from dataclasses import replace
from math import prod

import numpy as np

from ...ops import IDENTITY, Activation, Clip, CoreLayer, DepthToSpace, Leaky, StridedSlice
from ..ir.clips import RoundedClip, compose_clips
from ..ir.layer_graph import LayerGraph


def fold_scales(layer_graph: LayerGraph) -> None:
    """Fold a per-channel scale and shift into the producer's weights and bias."""
    for affine in layer_graph.get_affines():
        layer = layer_graph.get_fusable_linear(affine.input)
        if layer is None or not affine.is_linear or affine.has_padding:
            continue
        if affine.has_scale and layer.residual is not None:
            continue
        weights, dtype = layer.weights, layer.weights.dtype
        if affine.has_scale:
            weights = weights * affine.factors.astype(dtype).reshape(-1, *[1] * (weights.ndim - 1))
        bias = (layer.bias * affine.factors + affine.bias).astype(dtype)
        layer_graph.merge_layers(replace(layer, weights=weights, bias=bias), affine)


def fuse_residuals(layer_graph: LayerGraph) -> None:
    """Make one operand of an addition the residual of the layer that computes the other."""
    for affine in layer_graph.get_affines():
        if affine.residual is None:
            continue
        orders = [(affine.input, affine.residual), (affine.residual, affine.input)]
        candidates = [
            replace(layer, residual=other)
            for operand, other in orders
            if (layer := layer_graph.get_fusable_linear(operand)) and layer.residual is None
        ]
        if candidates:
            # The layer with more weights better hides the latency of loading the residual.
            layer = max(candidates, key=lambda candidate: candidate.weights.size)
            bias = (layer.bias + affine.bias).astype(layer.bias.dtype)
            layer_graph.merge_layers(replace(layer, bias=bias), affine)


def fuse_activations(layer_graph: LayerGraph) -> None:
    """Make an activation that of its producer. Consecutive clips are composed."""
    for affine in layer_graph.get_affines():
        layer, activation = layer_graph.get_single_use_layer(affine.input), affine.activation
        if activation == IDENTITY or not isinstance(layer, CoreLayer):
            continue
        if isinstance(activation, RoundedClip) or isinstance(layer.activation, RoundedClip):
            continue
        if isinstance(layer.activation, Clip) and isinstance(activation, Clip):
            activation = compose_clips(layer.activation, activation)
        elif layer.activation != IDENTITY:
            continue
        layer_graph.merge_layers(replace(layer, activation=activation), affine)


def hoist_activations(layer_graph: LayerGraph) -> None:
    """Move an activation above a `DepthToSpace`, into the linear layer before it.

    This saves one traversal of an upsampler's largest tensor, and one rounding.
    """
    for affine in layer_graph.get_affines():
        depth_to_space, activation = (
            layer_graph.get_single_use_layer(affine.input),
            affine.activation,
        )
        if not affine.is_activation_only or isinstance(activation, RoundedClip):
            continue
        if isinstance(depth_to_space, DepthToSpace) and (
            layer := layer_graph.get_fusable_linear(depth_to_space.input)
        ):
            layer_graph.alter_layer(
                replace(layer, activation=_expand_slopes(activation, depth_to_space))
            )
            layer_graph.merge_layers(depth_to_space, affine)


def _expand_slopes(activation: Activation, depth_to_space: DepthToSpace) -> Activation:
    """Return `activation` with any per-channel slopes repeated for the input channels."""
    if not isinstance(activation, Leaky) or len(activation.slopes) == 1:
        return activation
    slopes, phase_count = activation.slopes, prod(depth_to_space.factors)
    if depth_to_space.order == "dcr":
        return Leaky(slopes * phase_count)
    return Leaky(tuple(np.repeat(slopes, phase_count).tolist()))


def merge_slices(layer_graph: LayerGraph) -> None:
    """Replace a slice of a slice by one slice, since each is a copy."""
    for key, layer in layer_graph.layers.items():
        if isinstance(layer, StridedSlice):
            producer = layer_graph.layers.get(layer.input)
            if isinstance(producer, StridedSlice):
                pairs = zip(producer.ranges, layer.ranges, strict=True)
                ranges = [outer[inner.start : inner.stop : inner.step] for outer, inner in pairs]
                layer_graph.layers[key] = replace(make_slice(producer.input, ranges), name=key)


def make_slice(source: str, ranges: list[range]) -> StridedSlice:
    return StridedSlice(
        name="",
        input=source,
        starts=tuple(indices[0] for indices in ranges),
        stops=tuple(indices[-1] + 1 for indices in ranges),
        steps=tuple(indices.step for indices in ranges),
    )
