"""Analysis of which tensors may have per-channel inverse scales and zero points.

The producer must be able to apply them, and every consumer to undo them. The constraints propagate
backward from the outputs, which have none.
"""

from collections.abc import Iterator
from enum import IntEnum

from ...formats import Overflow
from ...graph.network import Network
from ...graph.partition_index import is_on_core
from ...ops import Clip, CoreLayer, DataMovementOp, Layer, Leaky, Linear
from ...ops.activation import is_scale_equivariant
from ...recipe import Recipe
from ..tensor_formats import TensorFormats


class Scalability(IntEnum):
    """The per-channel parameters that a tensor may have. Each level includes those before."""

    NONE = 0
    SCALES_ONLY = 1
    """Zero points are 0, since the core loads the tensor as weights."""
    IN_RANGE_ZERO_POINTS = 2
    """Zero points are representable in the format, so that they can be used as padding."""
    ANY_ZERO_POINTS = 3


def compute_scalability(
    network: Network, recipe: Recipe, tensors: TensorFormats
) -> dict[str, Scalability]:
    """Return the scalability of each tensor, by name."""
    scalability = dict.fromkeys(network.shapes, Scalability.ANY_ZERO_POINTS)
    scalability |= dict.fromkeys(network.outputs, Scalability.NONE)
    for layer in reversed(network.layers):
        if not _can_write_scaled(layer, recipe, tensors):
            scalability[layer.name] = Scalability.NONE
        for name, limit in _get_input_limits(
            layer, scalability[layer.name], network, recipe, tensors
        ):
            scalability[name] = min(scalability[name], limit)
    return scalability


def find_gate_only_tensors(network: Network) -> set[str]:
    """Return the tensors that affect the outputs only as the multipliers of gates."""
    data_tensors = set(network.outputs)
    for layer in reversed(network.layers):
        if layer.name in data_tensors:
            is_product = isinstance(layer, CoreLayer) and layer.has_scale_equivariant_sums
            data_tensors.update(layer.input_names[:1] if is_product else layer.input_names)
    return set(network.shapes) - data_tensors


def _can_write_scaled(layer: Layer, recipe: Recipe, tensors: TensorFormats) -> bool:
    name = layer.name
    if not is_on_core(layer) or not tensors.is_quantized(name) or tensors.is_pinned(name):
        return False
    if not isinstance(layer, CoreLayer):
        return True
    activation = layer.activation
    if Overflow.WRAP in recipe.get_rounding_and_overflow(name):
        return False
    if not isinstance(layer, Linear):
        return is_scale_equivariant(activation) or not isinstance(activation, Clip | Leaky)
    if isinstance(activation, Clip) and not (activation.low or 0) <= 0 <= (activation.high or 0):
        return False
    return recipe.get_pinned_weight_format(name) is None


def _get_input_limits(
    layer: Layer,
    output_scalability: Scalability,
    network: Network,
    recipe: Recipe,
    tensors: TensorFormats,
) -> Iterator[tuple[str, Scalability]]:
    if isinstance(layer, CoreLayer) and layer.pads_input:
        yield layer.input, Scalability.IN_RANGE_ZERO_POINTS
    if isinstance(layer, Linear) and recipe.get_pinned_weight_format(layer.name) is None:
        return
    mixes_channels = (
        isinstance(layer, DataMovementOp) and layer.find_source_channels(network.shapes) is None
    )
    # A gate also multiplies its input's zero points, and narrow ones take fewer cycles.
    first_input_limit = (
        Scalability.IN_RANGE_ZERO_POINTS
        if len(layer.input_names) > 1
        else Scalability.ANY_ZERO_POINTS
    )
    for index, name in enumerate(layer.input_names):
        if name in layer.forwarded_inputs and tensors.get_owner(name) == tensors.get_owner(
            layer.name
        ):
            yield name, Scalability.NONE if mixes_channels else output_scalability
        elif output_scalability and isinstance(layer, CoreLayer) and layer.propagates_scales:
            # Its multiplier is too narrow to undo the input's scale exactly, so the output needs
            # scales too.
            yield name, Scalability.SCALES_ONLY if index else first_input_limit
        else:
            yield name, Scalability.NONE
