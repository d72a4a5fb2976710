"""Resolves the names in the `layers` and `host` options to ONNX tensors and imported layers.

A node can be named by its own name, an output tensor, its PyTorch module or its weight tensor.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from onnx import NodeProto

from ...passes.finalize import ImportedNetwork
from ..layer_range import LayerRange, look_up_name, split_names
from .folded_graph import FoldedGraph
from .nodes import find_ancestors, get_node_inputs, get_operator_name, get_optional_input

NameIndex = Mapping[str, Sequence[str]]
"""Maps each accepted name to the output tensors of the nodes that it names, in execution order."""

_LAYOUT_OPERATORS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Transpose")
_WEIGHT_SUFFIX = re.compile(r"[._/](weight|kernel|w(_0)?)$", re.IGNORECASE)
_PYTORCH_SCOPES = "pkg.torch.onnx.name_scopes"


def make_name_index(graph: FoldedGraph) -> NameIndex:
    """Index the nodes by name. Node and tensor names override module and weight names."""
    exact_names: dict[str, list[str]] = {}
    derived_names: dict[str, list[str]] = defaultdict(list)
    for node in graph.nodes:
        outputs = [name for name in node.output if graph.use_counts[name]]
        exact_names |= {node.name: outputs} | {name: [name] for name in outputs}
        for name in dict.fromkeys(_derive_names(node)):
            derived_names[name] += outputs
    return {name: tensors for name, tensors in (derived_names | exact_names).items() if name}


def make_layer_aliases(
    graph: FoldedGraph, names: NameIndex, imported: ImportedNetwork
) -> dict[str, str]:
    """Map each layer's name, and each name of a node that it computes, to the layer's name."""

    def find_layers(tensors: Sequence[str]) -> Iterator[str]:
        for tensor in filter(imported.computing_layers.__contains__, tensors):
            if get_operator_name(graph.get_producer(tensor)) not in _LAYOUT_OPERATORS:
                yield imported.computing_layers[tensor]

    layer_names = {layer.name: layer.name for layer in imported.network.layers}
    node_aliases = {
        name: layer for name, tensors in names.items() if (layer := next(find_layers(tensors), ""))
    }
    return layer_names | node_aliases | layer_names  # Layer names come first and take priority.


def find_selected_tensors(
    graph: FoldedGraph, names: NameIndex, selections: str | Sequence[str]
) -> set[str]:
    """Return the output tensors of the nodes in `selections`: names, or ranges `FIRST..LAST`."""
    selected: set[str] = set()
    for selection in split_names(selections, names) if isinstance(selections, str) else selections:
        layer_range = LayerRange.from_text(selection, names)
        ends = [
            tensor
            for name in layer_range.last_names
            for tensor in look_up_name(name, names, "node")
        ]
        reachable = (
            {graph.input}
            if layer_range.first is None
            else set(look_up_name(layer_range.first, names, "node"))
        )
        for node in find_ancestors(graph.nodes, ends or graph.outputs):
            if not reachable.isdisjoint(get_node_inputs(node)):
                reachable.update(node.output)
        selected |= reachable
    return selected


def _derive_names(node: NodeProto) -> Iterator[str]:
    """Yield the node's scope, its PyTorch module, and its weights' name without the suffix."""
    scope = node.name.rpartition("/")[0].strip("/")
    yield scope
    yield _to_module_name(scope)
    for entry in node.metadata_props:
        if entry.key == _PYTORCH_SCOPES:
            # The dynamo exporter lists the enclosing modules, outermost first, then the node.
            yield from re.findall(r"'([^']*)'", entry.value)[-2:-1]
    if _WEIGHT_SUFFIX.search(weights := get_optional_input(node, 1)):
        yield _WEIGHT_SUFFIX.sub("", weights)


def _to_module_name(scope: str) -> str:
    """Convert a TorchScript scope (`layer1/layer1.0/conv1`) to a module (`layer1.0.conv1`)."""
    parts = pairwise([*scope.split("/"), ""])
    return ".".join(part for part, next_part in parts if not next_part.startswith(f"{part}."))
