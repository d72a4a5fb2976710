"""Converts the layer graph to an immutable `Network`, with the names that the model file uses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..formats import Format
from ..graph.network import Network, NetworkInput
from ..support.names import reserve_unique_name
from .ir.axis_view import AxisView
from .ir.layer_graph import LayerGraph


@dataclass(frozen=True, kw_only=True)
class ImportedNetwork:
    """A network, and its correspondence to the model file's tensors."""

    network: Network
    computing_layers: Mapping[str, str]
    """Maps a file's tensor to the layer that computes it, as its output or an intermediate."""
    counterparts: Mapping[str, tuple[str, AxisView]]
    """Maps the input or a layer to the first file tensor with the same values, and its view."""
    formats: Mapping[str, Format]
    """`OperationGraph.formats`, keyed by layer name."""


def finalize_network(layer_graph: LayerGraph, name: str) -> ImportedNetwork:
    graph, names = layer_graph.graph, _assign_layer_names(layer_graph)
    network = Network(
        name=name,
        inputs=(NetworkInput(name=graph.input, shape=layer_graph.shapes[graph.input]),),
        layers=tuple(
            layer.rename_tensors(names.__getitem__) for layer in layer_graph.layers.values()
        ),
        outputs=tuple(dict.fromkeys(names[key] for key in layer_graph.results.values())),
    )
    computing_layers = {
        tensor: names[key]
        for tensor in layer_graph.views
        if (key := layer_graph.find_computing_layer(tensor)) is not None
    }
    for node in graph.nodes:
        if node.output in computing_layers:
            computing_layers |= {
                tensor: computing_layers[node.output]
                for tensor in node.fused_tensors
                if tensor not in computing_layers
            }
    layer_names = computing_layers | {graph.input: graph.input}
    formats = {
        layer_names[tensor]: tensor_format
        for tensor, tensor_format in graph.formats.items()
        if tensor in layer_names
    }
    return ImportedNetwork(
        network=network,
        computing_layers=computing_layers,
        counterparts=_find_counterparts(layer_graph, names),
        formats=formats,
    )


def _assign_layer_names(layer_graph: LayerGraph) -> dict[str, str]:
    """Name each layer after its model output, or else its first node, with a suffix if taken."""
    graph = layer_graph.graph
    names = {graph.input: graph.input}
    used_names = {graph.input, *graph.outputs}
    for key, layer in layer_graph.layers.items():
        nodes = layer_graph.nodes[key]
        base_name = nodes[0].name if nodes else f"{names[layer.input_names[0]]}.layout"
        names[key] = reserve_unique_name(base_name, used_names)
    return names | {layer_graph.results[output]: output for output in graph.outputs}


def _find_counterparts(
    layer_graph: LayerGraph, names: Mapping[str, str]
) -> dict[str, tuple[str, AxisView]]:
    graph = layer_graph.graph

    def make_identity_view(tensor: str, key: str) -> tuple[str, AxisView]:
        return tensor, AxisView.from_source(key, layer_graph.shapes[key], graph.shapes[tensor])

    candidates = [
        make_identity_view(graph.input, graph.input),
        *(
            (node.output, layer_graph.views[node.output])
            for node in graph.nodes
            if node.output == node.origin
        ),
        *(make_identity_view(output, layer_graph.results[output]) for output in graph.outputs),
    ]
    return {
        names[view.source]: (tensor, replace(view, source=names[view.source]))
        for tensor, view in reversed(candidates)
        if view.source in names and view.source not in layer_graph.altered
    }
