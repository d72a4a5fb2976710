"""Builds the sequence of standard ONNX nodes that replaces one QOperator or QONNX node."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, helper, numpy_helper


class NodeWriter:
    """`write("Add", x, 1)` appends a node and returns its output's name. Scalars become float32."""

    def __init__(self, replaced: NodeProto) -> None:
        self._replaced = replaced
        self._nodes: list[NodeProto] = []

    def __call__(self, op_type: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        names = [
            operand if isinstance(operand, str) else self._add_constant(operand)
            for operand in inputs
        ]
        output = f"{self._replaced.output[0]}:{op_type}{len(self._nodes)}"
        name = self._replaced.name or self._replaced.output[0]
        self._nodes.append(helper.make_node(op_type, names, [output], name, **attributes))
        return output

    def finish_nodes(self) -> list[NodeProto]:
        """Return the nodes, which take over the replaced node's output and name."""
        self._nodes[-1].output[0] = self._replaced.output[0]
        main_node = next(
            (
                candidate
                for candidate in self._nodes
                if candidate.op_type not in _AUXILIARY_OPERATORS
            ),
            self._nodes[-1],
        )
        for node in self._nodes:
            if node is not main_node:
                node.name = f"{node.output[0]}:node"
        return self._nodes

    def _add_constant(self, value: ArrayLike) -> str:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        return self("Constant", value=numpy_helper.from_array(array))


_AUXILIARY_OPERATORS = ("Constant", "DequantizeLinear", "Transpose")
