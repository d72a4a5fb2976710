"""The operation graph: the IR that an importer produces and that the graph passes rewrite.

It is a list of nodes in topological order, connected by tensor names. Shapes and axis orders are
the model file's own. `layout` lowers it to the layer graph.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import prod

from ...formats import Format
from ...graph.ir_text import format_call, format_dimensions, verify_dataflow, verify_liveness
from ...ops import HostNode
from ...ops.window import Shape
from ...support.ir_trace import check_invariant
from .axis_view import AxisView
from .operations import LAYOUT_OPERATIONS, Operation
from .shape_inference import infer_output_shape

HostNodeFactory = Callable[[str, Mapping[str, AxisView]], HostNode]
"""Makes the host node that computes a tensor, from its name and the views of its inputs."""


@dataclass(kw_only=True, eq=False)
class Node:
    name: str
    operator: str
    """The operator's name in the model file, such as "Conv"."""
    operation: Operation
    inputs: tuple[str, ...]
    output: str
    origin: str
    """The model file's tensor that this node computes, alone or with other nodes.

    One node of the file may be translated to several nodes. They share an origin, which is the last
    one's output, and are assigned to the host all together or not at all.
    """
    fused_tensors: tuple[str, ...] = ()
    """The intermediate tensors of the nodes that a pass has fused into this one."""

    def fuse_producers(self, producers: Iterable[Node], input: str) -> None:
        """Record that this node now includes `producers`, and make `input` its only input."""
        self.inputs = (input,)
        self.fused_tensors += tuple(
            name for node in producers for name in (node.output, *node.fused_tensors)
        )

    def derive_step(self, operation: Operation, input: str, output: str) -> Node:
        """Return one of the nodes that replace this one, with the same name and origin."""
        return replace(self, operation=operation, inputs=(input,), output=output)


@dataclass(kw_only=True, eq=False)
class OperationGraph:
    input: str
    outputs: tuple[str, ...]
    nodes: list[Node]
    """In topological order."""
    shapes: dict[str, Shape]
    make_host_node: HostNodeFactory
    frontier_tensors: tuple[str, ...] = ()
    """Tensors whose consumers were not imported. They stay live, for a layer range to end at."""
    has_8bit_input: bool = False
    """Whether the input is an integer of at most 8 bits, which the core represents exactly."""
    requested_host_origins: frozenset[str] = frozenset()
    """The origins of the nodes that the `host` option assigns to the host."""
    formats: dict[str, Format] = field(default_factory=dict)
    """The trained formats of tensors whose `Round` was removed or assigned to the host."""
    notes: list[str] = field(default_factory=list)

    def get_producers(self) -> dict[str, Node]:
        return {node.output: node for node in self.nodes}

    def get_consumers(self) -> Mapping[str, list[Node]]:
        """Map each tensor to its consumers. A node that reads it twice is listed twice."""
        consumers = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                consumers[name].append(node)
        return consumers

    def eliminate_dead_nodes(self) -> None:
        """Remove the nodes on which no output or frontier tensor depends."""
        live_tensors = {*self.outputs, *self.frontier_tensors}
        for node in reversed(self.nodes):
            if node.output in live_tensors:
                live_tensors.update(node.inputs)
        self.nodes = [node for node in self.nodes if node.output in live_tensors]

    def to_text(self) -> str:
        lines = [f"input {self.input}: {format_dimensions(self.shapes[self.input])}"]
        for node in self.nodes:
            shape = format_dimensions(self.shapes[node.output])
            line = f"{node.output}: {shape} = {format_call(node.operation, node.inputs)}"
            is_step = node.origin != node.output
            lines.append(f"{line}  # step of {node.origin}" if is_step else line)
        lines += [f"format {name}: {pinned}" for name, pinned in self.formats.items()]
        lines += [f"frontier {name}" for name in self.frontier_tensors]
        return "\n".join([*lines, f"output {', '.join(self.outputs)}"])

    def verify_invariants(self) -> None:
        """Check definitions, liveness and element counts. Any node may also reshape its result."""
        steps = [(node.output, node.inputs) for node in self.nodes]
        results = (*self.outputs, *self.frontier_tensors)
        verify_dataflow([self.input], steps, results)
        verify_liveness(steps, results)
        for node in self.nodes:
            check_invariant(node.output in self.shapes, f"{node.output} has no shape")
            recorded = self.shapes[node.output]
            input_shapes = {name: self.shapes[name] for name in node.inputs}
            inferred = infer_output_shape(node.operation, node.inputs, input_shapes) or recorded
            check_invariant(
                prod(recorded) == prod(inferred),
                f"{node.output} has shape {list(recorded)}, but its operands give {list(inferred)}",
            )

    def is_result(self, tensor: str) -> bool:
        return tensor in self.outputs or tensor in self.frontier_tensors


def find_consumers_past_layout(tensor: str, consumers: Mapping[str, list[Node]]) -> list[Node]:
    """Return the nodes that use `tensor`'s values, looking through reshapes and transposes."""
    found, pending = [], list(consumers[tensor])
    while pending:
        if isinstance((node := pending.pop()).operation, LAYOUT_OPERATIONS):
            pending += consumers[node.output]
        else:
            found.append(node)
    return found
