"""The layer graph: the mutable IR between the operation graph and the final `Network`.

It holds channels-first float layers, and records which nodes of the operation graph each one
implements. `layout` builds it, the layer passes rewrite it, and `finalize` freezes it.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ...graph.ir_text import (
    format_dimensions,
    format_layer,
    verify_dataflow,
    verify_liveness,
    verify_shape,
)
from ...ops import IDENTITY, Layer, Linear
from ...ops.window import Shape
from ...support.errors import SystolixError
from ...support.ir_trace import check_invariant
from .axis_view import AxisView, drop_batch_axis
from .channel_affine import ChannelAffine
from .operation_graph import Node, OperationGraph


class LayerGraph:
    """Layers are named by keys such as `x#3`, until `finalize_network` renames them."""

    def __init__(self, graph: OperationGraph) -> None:
        self.graph = graph
        self.layers: dict[str, Layer] = {}
        """By key, in topological order."""
        self.shapes = {graph.input: drop_batch_axis(graph.shapes[graph.input])}
        self.nodes: dict[str, list[Node]] = {}
        """The nodes that each layer implements. A layout conversion has none."""
        self.views: dict[str, AxisView] = {}
        """Each tensor of `graph` as a view of a layer, which may since have been merged."""
        self.results: dict[str, str] = {}
        """The layer's key for each output and frontier tensor of `graph`."""
        self.altered: set[str] = set()
        """The keys of the layers whose output no longer equals any tensor of `graph`."""
        self._merged_into: dict[str, str] = {}
        self._use_counts: Counter[str] = Counter()

    def add_layer(self, layer: Layer, shape: Shape, nodes: Sequence[Node] = ()) -> AxisView:
        key = f"{self.graph.input}#{len(self.shapes)}"
        self.layers[key] = replace(layer, name=key)
        self.shapes[key], self.nodes[key] = shape, list(nodes)
        return AxisView.from_source(key, shape, (1, *shape))

    def get_affines(self) -> list[ChannelAffine]:
        """Return the `ChannelAffine` layers in order. Merging does not invalidate the list."""
        return [layer for layer in self.layers.values() if isinstance(layer, ChannelAffine)]

    def eliminate_dead_layers(self) -> None:
        """Remove the layers on which no result depends, and recount the uses of the others."""
        self._use_counts = Counter(self.results.values())
        for layer in reversed(list(self.layers.values())):
            if self._use_counts[layer.name]:
                self._use_counts.update(layer.input_names)
            else:
                del self.layers[layer.name]

    def get_single_use_layer(self, key: str) -> Layer | None:
        """Return the layer `key` if it has exactly one use, so that its consumer may modify it."""
        return self.layers.get(key) if self._use_counts[key] == 1 else None

    def get_fusable_linear(self, key: str) -> Linear | None:
        """Return the layer `key` if it is a single-use `Linear` with no activation yet."""
        layer = self.get_single_use_layer(key)
        return layer if isinstance(layer, Linear) and layer.activation == IDENTITY else None

    def merge_layers(self, layer: Layer, consumer: Layer) -> None:
        """Replace `consumer` by `layer`, which now includes it and takes its key and position."""
        del self.layers[layer.name]
        self.layers[consumer.name] = replace(layer, name=consumer.name)
        self.nodes[consumer.name] = self.nodes[layer.name] + self.nodes[consumer.name]
        self._merged_into[layer.name] = consumer.name

    def alter_layer(self, layer: Layer) -> None:
        """Replace the layer of the same key by `layer`, which computes different values."""
        self.layers[layer.name] = layer
        self.altered.add(layer.name)

    def to_text(self) -> str:
        """Each layer's line ends with the names of the file's nodes that it implements."""
        lines = [f"input {self.graph.input}: {format_dimensions(self.shapes[self.graph.input])}"]
        for key, layer in self.layers.items():
            line = format_layer(layer, self.shapes[key])
            node_names = ", ".join(dict.fromkeys(node.name for node in self.nodes[key]))
            lines.append(f"{line}  # {node_names}" if node_names else line)
        lines += [f"output {name} = {key}" for name, key in self.results.items()]
        return "\n".join(lines)

    def verify_invariants(self) -> None:
        steps = [(layer.name, layer.input_names) for layer in self.layers.values()]
        verify_dataflow([self.graph.input], steps, self.results.values())
        verify_liveness(steps, self.results.values())
        for key, layer in self.layers.items():
            check_invariant(layer.name == key, f"{layer.name} is stored under the key {key}")
            if isinstance(layer, ChannelAffine):  # Its rank may be one that `Conv` rejects.
                shape = self.shapes[layer.input]
                inferred = (*shape[:1], *layer.window.get_output_shape(shape[1:]))
                verify_shape(key, self.shapes[key], inferred)
                continue
            with suppress(SystolixError):  # Bad input, which `Network` reports to the user.
                verify_shape(key, self.shapes[key], layer.infer_shape(self.shapes))

    def find_computing_layer(self, tensor: str) -> str | None:
        """Return the key of the layer that computes `tensor`, as its output or an intermediate."""
        key = self.views[tensor].source
        while key in self._merged_into:
            key = self._merged_into[key]
        return key if key in self.layers else None
