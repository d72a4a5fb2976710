"""Adapts the inputs and outputs of an ONNX subgraph to the network's tensors.

A network tensor is float32 `[batch, *source_shape]`. The ONNX tensor with the same values may
differ in axis order, shape and type, as an `AxisView` describes. Host nodes and the float reference
both need this conversion.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ...ops.window import Shape
from ...passes.ir.axis_view import AxisView, invert_permutation
from .folded_graph import FoldedGraph
from .nodes import serialize_subgraph


class SubgraphAdapter:
    """Collects the conversion nodes. `prefix` is prepended to the subgraph's tensor names."""

    def __init__(self, graph: FoldedGraph, prefix: str = "") -> None:
        self._graph = graph
        self._prefix = prefix
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[str] = []
        self._input_nodes: list[NodeProto] = []
        self._output_nodes: list[NodeProto] = []
        self._shape_constants: list[TensorProto] = []

    def add_input(self, name: str, tensor: str, view: AxisView) -> None:
        """Add a graph input `name`, and convert it to the ONNX tensor `tensor`."""
        graph = self._graph
        shape = (graph.batch_size, *view.source_shape)
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        transposed, reshaped = f"{name}:moved", f"{name}:shaped"
        self._input_nodes += [
            _make_transpose(name, transposed, view.axes),
            self._make_reshape(transposed, reshaped, graph.get_batched_shape(tensor)),
            _make_cast(reshaped, self._prefix + tensor, graph.get_element_type(tensor)),
        ]

    def add_output(self, name: str, tensor: str, view: AxisView) -> None:
        """Add a graph output `name`, converted from the ONNX tensor `tensor`."""
        self._outputs.append(name)
        as_float, reshaped = f"{name}:real", f"{name}:shaped"
        self._output_nodes += [
            _make_cast(self._prefix + tensor, as_float, TensorProto.FLOAT),
            self._make_reshape(
                as_float, reshaped, (self._graph.batch_size, *view.transposed_shape)
            ),
            _make_transpose(reshaped, name, invert_permutation(view.axes)),
        ]

    def serialize_model(
        self, nodes: Sequence[NodeProto], constants: Sequence[TensorProto]
    ) -> bytes:
        """Return the serialized model of `nodes` between the input and output conversions."""
        return serialize_subgraph(
            self._graph.model,
            [*self._input_nodes, *nodes, *self._output_nodes],
            self._inputs,
            self._outputs,
            [*constants, *self._shape_constants],
        )

    def _make_reshape(self, source: str, result: str, shape: Shape) -> NodeProto:
        self._shape_constants.append(
            numpy_helper.from_array(np.array(shape, np.int64), f"{result}:shape")
        )
        return helper.make_node("Reshape", [source, f"{result}:shape"], [result])


def _make_transpose(source: str, result: str, axes: Shape) -> NodeProto:
    return helper.make_node("Transpose", [source], [result], perm=[0, *(axis + 1 for axis in axes)])


def _make_cast(source: str, result: str, element_type: int) -> NodeProto:
    return helper.make_node("Cast", [source], [result], to=element_type)
