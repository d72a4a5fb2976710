"""Fuses each trained rounding (a `RoundedClip`) into the layer that computes its input values.

A rounding commutes with max pooling and data movement, so it is moved up through those layers.
"""

from dataclasses import replace

from ...ops import IDENTITY, Clip, CoreLayer, Layer, Linear, MaxPool
from ..ir.channel_affine import ChannelAffine
from ..ir.clips import RoundedClip, get_clip_bounds
from ..ir.layer_graph import LayerGraph


def fuse_roundings(layer_graph: LayerGraph) -> None:
    for affine in layer_graph.get_affines():
        # It may first fuse with a ReLU's affine, and the result then fuses again.
        while _fuse_rounding(layer_graph, layer_graph.layers[affine.name]):
            pass


def _fuse_rounding(layer_graph: LayerGraph, affine: Layer) -> bool:
    if not isinstance(affine, ChannelAffine) or not isinstance(
        rounded_clip := affine.activation, RoundedClip
    ):
        return False
    layer = layer_graph.get_single_use_layer(affine.input)
    if (
        layer is None
        or affine.has_scale
        or affine.has_shift
        or affine.has_padding
        or affine.residual
    ):
        return False
    if changed := _push_rounding(layer_graph, layer, rounded_clip):
        *producers, last = changed
        for changed_layer in producers:
            layer_graph.alter_layer(changed_layer)
        layer_graph.merge_layers(last, affine)
    elif (
        _has_non_clip_activation(layer)
        and rounded_clip.round_op.matches_format
        and rounded_clip.round_op.format
    ):
        layer_graph.merge_layers(layer, affine)
        layer_graph.graph.formats[layer_graph.nodes[affine.name][-1].output] = (
            rounded_clip.round_op.format
        )
    return bool(changed)


def _push_rounding(
    layer_graph: LayerGraph, layer: Layer | None, rounded_clip: RoundedClip
) -> list[Layer]:
    """Return replacement layers that round `layer`'s output, `layer` last, if there are any."""
    if layer is None or _has_non_clip_activation(layer):
        return []
    if isinstance(layer, CoreLayer) and isinstance(activation := layer.activation, Clip):
        if isinstance(activation, RoundedClip):
            return [layer] if _is_redundant(rounded_clip, activation) else []
        rounded_clip = rounded_clip.compose_after(activation)
    sources = layer.input_names if isinstance(layer, MaxPool) else layer.forwarded_inputs
    branches = [
        _push_rounding(layer_graph, layer_graph.get_single_use_layer(source), rounded_clip)
        for source in sources
    ]
    if branches and all(branches):
        last_layer = replace(layer, activation=IDENTITY) if isinstance(layer, MaxPool) else layer
        return [*(changed_layer for branch in branches for changed_layer in branch), last_layer]
    # A step that is not a power of two needs a scale factor, which only weights absorb exactly.
    if isinstance(layer, Linear) or (
        isinstance(layer, CoreLayer) and rounded_clip.round_op.has_power_of_two_step
    ):
        return [replace(layer, activation=rounded_clip)]
    return []


def _has_non_clip_activation(layer: Layer) -> bool:
    return isinstance(layer, CoreLayer) and not isinstance(layer.activation, Clip)


def _is_redundant(second: RoundedClip, first: RoundedClip) -> bool:
    (low, high), (first_low, first_high) = get_clip_bounds(second), get_clip_bounds(first)
    return second.round_op.step == first.round_op.step and low <= first_low and first_high <= high
