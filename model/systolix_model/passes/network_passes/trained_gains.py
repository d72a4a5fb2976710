"""Determines which tensors can keep a trained step that is not a power of two.

Such a step needs a gain: a factor on the tensor that makes the step a power of two, and that a
later layer's weights divide out. A tensor that cannot have a gain is called unscalable.
"""

from dataclasses import replace

from ...formats import Format
from ...graph.network import Network
from ...graph.partition_index import is_on_core
from ...ops import IDENTITY, RELU, CoreLayer, Layer, Linear
from ..graph_passes.trained_roundings import MAX_COARSE_LEVELS
from ..ir.channel_affine import ChannelAffine
from ..ir.clips import RoundedClip
from ..layer_passes.affine_lowering import to_single_layer


def insert_rescale_layers(network: Network) -> Network:
    """Insert an identity layer to divide out the gain of each coarse, unscalable tensor."""
    unscalable = find_unscalable_tensors(network)
    layers: list[Layer] = []
    for layer in network.layers:
        if layer.name in unscalable and _has_coarse_scaled_rounding(layer):
            rounded_layer, shape = (
                replace(layer, name=f"{layer.name}.grid"),
                network.shapes[layer.name],
            )
            if rescale_layer := to_single_layer(
                replace(ChannelAffine.from_shape(rounded_layer.name, shape), name=layer.name), shape
            ):
                layers += [rounded_layer, rescale_layer]
                continue
        layers.append(layer)
    return replace(network, layers=tuple(layers))


def _has_coarse_scaled_rounding(layer: Layer) -> bool:
    if not isinstance(layer, Linear) or not isinstance(
        rounded_clip := layer.activation, RoundedClip
    ):
        return False
    return (
        not rounded_clip.round_op.has_power_of_two_step
        and rounded_clip.round_op.level_count <= MAX_COARSE_LEVELS
    )


def find_unscalable_tensors(network: Network) -> set[str]:
    """Return the tensors that cannot have a gain.

    Host nodes and outputs accept none, only weights can divide one out, and a join cannot
    requantize its inputs to a common one.
    """
    mixed_joins: set[str] = set()
    while True:
        unscalable = _propagate_unscalable(network, mixed_joins)
        # An input that has just become unscalable may give another join mixed formats.
        if not (new_joins := _find_mixed_format_joins(network, unscalable) - mixed_joins):
            return unscalable
        mixed_joins |= new_joins


def _propagate_unscalable(network: Network, joins: set[str]) -> set[str]:
    """Return the tensors whose gain would propagate to one of `joins`, or out of the core."""
    unscalable = {*network.outputs, *joins}
    for layer in reversed(network.layers):
        if isinstance(layer, Linear):
            continue
        propagates_gain = is_on_core(layer) and layer.name not in unscalable
        if isinstance(layer, CoreLayer):
            propagates_gain &= layer.activation in (IDENTITY, RELU)
            unscalable.update(layer.input_names[1:])  # A gate.
        if not propagates_gain:
            unscalable.update(layer.input_names)
    return unscalable


def _find_mixed_format_joins(network: Network, unscalable: set[str]) -> set[str]:
    """Return the joins, such as `Concat`, whose inputs do not share one trained format."""
    formats: dict[str, Format | None] = {}
    mixed_joins = set()
    for layer in network.layers:
        input_formats = {formats.get(name) for name in layer.forwarded_inputs}
        if isinstance(layer, CoreLayer) and isinstance(
            rounded_clip := layer.activation, RoundedClip
        ):
            if rounded_clip.round_op.has_power_of_two_step or layer.name not in unscalable:
                formats[layer.name] = rounded_clip.round_op.format
        elif len(input_formats) == 1 and None not in input_formats:
            formats[layer.name] = input_formats.pop()
        elif len(layer.forwarded_inputs) > 1:
            mixed_joins.add(layer.name)
    return mixed_joins
