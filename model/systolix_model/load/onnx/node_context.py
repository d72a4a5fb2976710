"""The argument of every translator: one ONNX node's operands, and the graph IR emitted for it.

An input is *variable* if it depends on the model's input, and otherwise constant.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto

from ...formats import FloatArray
from ...ops import Layer
from ...ops.window import Shape
from ...passes.ir.operation_graph import Node
from ...passes.ir.operations import LayerOperation, Operation, Scale
from .folded_graph import FoldedGraph
from .nodes import get_attribute, get_node_name, get_operator_name, get_optional_input

INFERENCE_REQUIREMENT = "inference mode"


class UnmetRequirementError(Exception):
    """The core cannot run the node, so it runs on the host. The message is the reason."""

    def __init__(self, requirement: str, actual: str) -> None:
        """`requirement` completes "the core needs"; `actual` is a clause with the node's values."""
        super().__init__(f"{actual}, and the core needs {requirement}")


class NodeContext:
    """Reads the operands of `node`, and collects the graph IR nodes that compute its `output`.

    The accessors raise `UnmetRequirementError` if an input is not of the kind requested. `role`
    names the input in that error.
    """

    def __init__(self, graph: FoldedGraph, node: NodeProto, output: str) -> None:
        self.graph, self.node, self.output = graph, node, output
        self.nodes: list[Node] = []
        self.shapes: dict[str, Shape] = {}
        self.notes: list[str] = []

    def get_attribute(self, name: str, default: Any = None) -> Any:
        return get_attribute(self.node, name, default)

    def has_input(self, index: int) -> bool:
        return bool(get_optional_input(self.node, index))

    def is_constant(self, index: int) -> bool:
        return self.node.input[index] in self.graph.constants

    def get_producer(self, index: int) -> NodeProto:
        return self.graph.get_producer(self.node.input[index])

    def get_variable(self, index: int = 0) -> str:
        if self.is_constant(index):
            raise UnmetRequirementError(
                "it to depend on the model's input", f"its input {index + 1} is constant"
            )
        return str(self.node.input[index])

    def get_constant(self, index: int, role: str) -> FloatArray:
        value = self._get_raw_constant(index, role)
        return np.asarray(value, np.float64 if value.dtype == np.float64 else np.float32)

    def get_scalar(self, index: int, role: str, default: float = 0.0) -> float:
        """Return input `index`, or if it is omitted, the attribute `role` that older opsets use."""
        if not self.has_input(index):
            return float(self.get_attribute(role, default))
        value = self.get_constant(index, role)
        if value.size != 1:
            raise UnmetRequirementError(
                f"one {role} for the whole tensor", f"its {role} has shape {list(value.shape)}"
            )
        return float(value.item())

    def get_integers(self, index: int, role: str) -> list[int]:
        """As `get_scalar`, for a list of integers. The default is an empty list."""
        values = (
            self._get_raw_constant(index, role)
            if self.has_input(index)
            else self.get_attribute(role, [])
        )
        return [int(value) for value in np.ravel(values)]

    def get_shape(self, tensor: str) -> Shape:
        return self.shapes[tensor] if tensor in self.shapes else self.graph.get_shape(tensor)

    def emit_operation(self, operation: Operation, *inputs: str, shape: Shape | None = None) -> str:
        """Append an operation and return its result's name.

        The result's `shape` defaults to that of the first input.
        """
        result = f"{self.output}:step{len(self.nodes)}"
        self.shapes[result] = self.get_shape(inputs[0]) if shape is None else shape
        is_first_output = self.output == self.node.output[0]
        ir_node = Node(
            name=get_node_name(self.node) if is_first_output else self.output,
            operator=get_operator_name(self.node),
            operation=operation,
            inputs=inputs,
            output=result,
            origin=self.output,
        )
        self.nodes.append(ir_node)
        return result

    def emit_layer(self, layer_type: Callable[..., Layer], **fields: Any) -> None:
        """Emit one layer of `layer_type`, with `fields`, on the node's first input."""
        x = self.get_variable()
        self.emit_operation(LayerOperation(layer_type(name="", input=x, **fields)), x)

    def emit_scale(self, tensor: str, factor: ArrayLike, shift: ArrayLike = 0) -> str:
        """Emit `tensor * factor + shift`, and return the result's name."""
        constants = np.broadcast_arrays(np.asarray(factor, float), np.asarray(shift, float))
        return self.emit_operation(Scale(*constants), tensor)

    def _get_raw_constant(self, index: int, role: str) -> FloatArray:
        if not self.is_constant(index):
            raise UnmetRequirementError(
                f"the {role} to be constant", f"its input {index + 1} depends on the model's input"
            )
        return self.graph.constants[self.node.input[index]]
