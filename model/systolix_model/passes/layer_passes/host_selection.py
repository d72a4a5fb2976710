"""Selects the layers that the core supports but that should run on the host.

These are a detector's decoding layers, which are more accurate in float, and programs (groups of
core layers between host nodes) whose transfers cost more than their MACs. The pipeline assigns the
selected nodes to the host and lowers the graph again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import prod

from ...graph.partition_index import compute_partition_indices, is_on_core
from ...ops import Concat, HostNode, Layer, Rearrange, Select, StridedSlice
from ..ir.layer_graph import LayerGraph
from ..ir.operations import Activate, Add, Pad, PRelu, Scale

DECODING_REASON = "it decodes the core's outputs, which is more accurate in float"


def select_host_nodes(layer_graph: LayerGraph) -> dict[str, str]:
    """Map the origin of each node that should run on the host to the reason."""
    mac_counts = {
        key: _count_core_macs(layer_graph, layer) for key, layer in layer_graph.layers.items()
    }
    consumers = defaultdict(list)
    for layer in layer_graph.layers.values():
        for key in layer.input_names:
            consumers[key].append(layer.name)
    # The tail is the layers that no layer with MACs depends on.
    tail: set[str] = set()
    for key in reversed(layer_graph.layers):
        if all(consumer in tail and not mac_counts[consumer] for consumer in consumers[key]):
            tail.add(key)

    reasons = dict(_find_transfer_bound_layers(layer_graph, mac_counts, consumers))
    if any(mac_counts.values()):
        keys = {*_find_decoding_layers(layer_graph, tail, consumers), *(tail & reasons.keys())}
        reasons |= dict.fromkeys(keys, DECODING_REASON)
    return {
        node.origin: reason for key, reason in reasons.items() for node in layer_graph.nodes[key]
    }


def _count_core_macs(layer_graph: LayerGraph, layer: Layer) -> int:
    has_macs = is_on_core(layer) and not _is_elementwise(layer_graph, layer.name)
    return layer.count_macs(layer_graph.shapes) if has_macs else 0


def _is_elementwise(layer_graph: LayerGraph, key: str) -> bool:
    operation_types = Scale | Add | Activate | PRelu | Pad
    return all(isinstance(node.operation, operation_types) for node in layer_graph.nodes[key])


def _find_transfer_bound_layers(
    layer_graph: LayerGraph, mac_counts: Mapping[str, int], consumers: Mapping[str, list[str]]
) -> Iterator[tuple[str, str]]:
    """Yield the key and reason for each layer of a program with no more MACs than transfers.

    The program with the most MACs is exempt.
    """
    stages = compute_partition_indices([layer_graph.graph.input], layer_graph.layers.values())
    programs: dict[int, set[str]] = defaultdict(set)
    for layer in filter(is_on_core, layer_graph.layers.values()):
        programs[stages[layer.name]].add(layer.name)
    macs = {stage: sum(mac_counts[key] for key in keys) for stage, keys in programs.items()}
    largest_stage = max(programs, key=macs.__getitem__, default=None)
    for stage, keys in programs.items():
        inputs = {source for key in keys for source in layer_graph.layers[key].input_names} - keys
        outputs = {key for key in keys if not consumers[key] or not keys.issuperset(consumers[key])}
        transfer_count = sum(prod(layer_graph.shapes[key]) for key in inputs | outputs)
        if stage != largest_stage and macs[stage] <= transfer_count:
            reason = f"its program transfers {transfer_count:,} values for {macs[stage]:,} MACs"
            yield from ((key, reason) for key in keys)


def _find_decoding_layers(
    layer_graph: LayerGraph, tail: set[str], consumers: Mapping[str, list[str]]
) -> Iterator[str]:
    """Yield the elementwise and data-movement layers of `tail` that feed only host nodes.

    With them on the host, each detection head is a core output, and gets a wide format.
    """
    feeds_host: set[str] = set()
    for key, layer in reversed(layer_graph.layers.items()):
        if isinstance(layer, HostNode):
            feeds_host.add(key)
        is_data_movement = isinstance(layer, Rearrange | Concat | Select | StridedSlice)
        is_candidate = key in tail and (is_data_movement or _is_elementwise(layer_graph, key))
        if is_candidate and consumers[key] and feeds_host.issuperset(consumers[key]):
            feeds_host.add(key)
            yield key
