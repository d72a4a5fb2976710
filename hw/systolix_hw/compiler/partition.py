"""The first stage of the compiler: partitions a network's layers between the host and the core.

Simulation, estimation and export all use this partition.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import cast

from systolix_model.graph.fixed import FixedNetwork, get_layer_name
from systolix_model.graph.partition_index import compute_partition_indices
from systolix_model.ops import DataMovementOp, FixedLayer, HostNode

from .lowering import LOWERINGS

HostLayer = HostNode | DataMovementOp


@dataclass(frozen=True, kw_only=True)
class PartitionStep:
    """The layers that the host computes, then those of one program. Either may be empty."""

    host: tuple[HostLayer, ...]
    core: tuple[FixedLayer, ...]


def partition_network(fixed: FixedNetwork) -> tuple[PartitionStep, ...]:
    """Return the steps in execution order, with as few programs as the graph allows.

    Each layer joins the earliest step in which its inputs are available, and keeps its order within
    it. Only the last step can have no core layers.
    """
    names = _select_core_layers(fixed)
    on_core = {
        get_layer_name(layer): layer for layer in fixed.layers if get_layer_name(layer) in names
    }
    partition_indices = compute_partition_indices(
        fixed.network.input_names, fixed.network.layers, lambda layer: layer.name in names
    )
    ordered = sorted(fixed.network.layers, key=lambda layer: partition_indices[layer.name])
    steps = (
        list(layers)
        for _, layers in groupby(ordered, lambda layer: partition_indices[layer.name] // 2)
    )
    return tuple(
        PartitionStep(
            host=tuple(cast(HostLayer, layer) for layer in layers if layer.name not in on_core),
            core=tuple(on_core[layer.name] for layer in layers if layer.name in on_core),
        )
        for layers in steps
    )


def count_programs(fixed: FixedNetwork) -> int:
    """How many times the host must start the core for one batch."""
    return sum(bool(step.core) for step in partition_network(fixed))


def _select_core_layers(fixed: FixedNetwork) -> set[str]:
    """The names of the layers that run on the core.

    These are the arithmetic layers, and the data movement layers that feed one or that lead from
    one to an output. The host does other data movement, since it reads those values anyway.
    """
    network, formats = fixed.network, fixed.formats
    selected = {layer.name for layer in network.core_layers}
    movement_layers = [
        layer
        for layer in network.layers
        if layer.name not in selected and type(layer) in LOWERINGS
        if formats.keys() >= {layer.name, *layer.input_names}
    ]
    core_inputs = {name for layer in network.core_layers for name in layer.input_names}
    max_bits = max((formats[name].bits for name in core_inputs), default=0)
    feeds_core, feeds_output = set(core_inputs), set(network.outputs)
    for movement in reversed(movement_layers):
        for required in (feeds_core, feeds_output):
            if movement.name in required:
                required.update(movement.input_names)
    for movement in movement_layers:
        # An 8-bit core reads values of any width. Other cores read only those that fit a word.
        is_readable = max_bits == 8 or all(
            formats[name].bits <= max_bits for name in movement.input_names
        )
        ends_network = (
            movement.name in feeds_output
            and selected.issuperset(movement.input_names)
            and is_readable
        )
        if movement.name in feeds_core or ends_network:
            selected.add(movement.name)
    return selected
