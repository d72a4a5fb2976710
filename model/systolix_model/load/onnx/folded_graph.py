"""Constant folding and shape inference for an ONNX graph, before it is translated to the graph IR.

Each depends on the other (`Shape`, `Gather`, `Reshape`), so both are done in one pass over the
nodes: `onnx` infers each node's output shapes, and ONNX Runtime evaluates each constant node. A
tensor is *variable* if it depends on the model's input, and *dynamic* if it has no static shape. A
*narrow* type is one that numpy lacks, such as bfloat16, float8 or int4.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from math import prod

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper

from ...compute.onnx_runtime import evaluate_onnx
from ...formats import Array
from ...ops.shapes import check_shape
from ...ops.window import Shape
from ...support.errors import SystolixError, get_first_line, prefix_errors, wrap_read_errors
from .nodes import (
    DEFAULT_DOMAINS,
    find_ancestors,
    get_attribute,
    get_default_opset,
    get_node_inputs,
    get_node_name,
    get_operator_name,
    get_optional_input,
    serialize_subgraph,
)
from .stored_tensors import check_constant_sizes

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
NUMPY_TYPES = set(range(TensorProto.BFLOAT16))
"""The ONNX element types that numpy has. ONNX Runtime returns others as raw bytes, or fails."""
POOL_OPERATORS = ("MaxPool", "AveragePool")
MAX_SHAPE_VALUES = 64
"""Larger constants cannot be shapes, so shape inference is not given their values."""


class FoldedGraph:
    """An ONNX graph with its constants folded and its shapes inferred.

    `nodes` are the nodes that depend on the input and that an output depends on, in execution
    order.
    """

    def __init__(
        self, model: onnx.ModelProto, input_info: onnx.ValueInfoProto, shape: Shape
    ) -> None:
        self.model = model
        self.input = input_info.name
        self.outputs = list(dict.fromkeys(output.name for output in model.graph.output))
        self.constants: dict[str, Array] = {}
        self.dynamic_tensors: dict[str, str] = {}
        """Maps each tensor without a static shape to the reason, as an error message."""
        self.shape_constants: set[str] = set()
        """The constants that are computed from the shape of a tensor."""
        self.batch_size = 1
        """The number of samples in the graph's input."""
        self._types = {
            input_info.name: helper.make_tensor_type_proto(
                input_info.type.tensor_type.elem_type, shape
            )
        }
        self._constant_value_count = 0
        self._narrow_constants: set[str] = set()

        for tensor in model.graph.initializer:
            with wrap_read_errors(repr(tensor.name), "a tensor"):
                self._add_constant(tensor.name, numpy_helper.to_array(tensor))
        live_nodes = map(self._replace_cast_like, find_ancestors(model.graph.node, self.outputs))
        variable_nodes = [node for node in live_nodes if not self._fold_or_infer(node)]
        self.nodes = find_ancestors(variable_nodes, self.outputs)
        for name in self.outputs:
            if name not in self._types or name in self.constants:
                raise SystolixError(f"the output {name!r} does not depend on the input")

        self.consumers: Mapping[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in get_node_inputs(node):
                self.consumers[name].append(node)
        self.use_counts = Counter({name: len(nodes) for name, nodes in self.consumers.items()})
        self.use_counts.update(self.outputs)
        self._check_no_nan()
        self._producer_indices = {
            name: index for index, node in enumerate(self.nodes) for name in node.output
        }

    def get_batched_shape(self, name: str) -> Shape:
        """Return the inferred shape, in which the batch axis has the graph's `batch_size`."""
        return tuple(dim.dim_value for dim in self._types[name].tensor_type.shape.dim)

    def get_shape(self, name: str) -> Shape:
        """Return the shape of a variable tensor for a batch size of 1."""
        shape = self.get_batched_shape(name)
        return (1, *shape[1:]) if self.batch_size > 1 else shape

    def get_element_type(self, name: str) -> int:
        return int(self._types[name].tensor_type.elem_type)

    def is_float(self, name: str) -> bool:
        return self.get_element_type(name) in FLOAT_TYPES

    def make_initializers(self, nodes: list[NodeProto]) -> list[TensorProto]:
        """Return the constants that `nodes` read, as initializers."""
        names = dict.fromkeys(name for node in nodes for name in get_node_inputs(node))
        return [
            numpy_helper.from_array(self.constants[constant], constant)
            for constant in names
            if constant in self.constants
        ]

    def extract_unfolded(self, outputs: Iterable[str]) -> tuple[list[NodeProto], list[TensorProto]]:
        """Return the file's own nodes and initializers that compute `outputs`.

        Only constants of narrow types are folded, since ONNX Runtime lacks several of those types.
        """
        nodes = find_ancestors(self.model.graph.node, outputs, self._narrow_constants.__contains__)
        used = {name for node in nodes for name in get_node_inputs(node)}
        initializers = [tensor for tensor in self.model.graph.initializer if tensor.name in used]
        folded = [
            numpy_helper.from_array(self.constants[constant], constant)
            for constant in sorted(used & self._narrow_constants)
        ]
        return nodes, initializers + folded

    def get_producer(self, tensor: str) -> NodeProto:
        """Return the node that computes `tensor`, or an empty node for a constant or the input."""
        return (
            self.nodes[self._producer_indices[tensor]]
            if tensor in self._producer_indices
            else NodeProto()
        )

    def find_nodes_between(self, inputs: Container[str], output: str) -> list[NodeProto]:
        """Return the nodes that compute `output` from the tensors `inputs`, in execution order."""
        indices, pending = set(), [output]
        while pending:
            if (index := self._producer_indices[pending.pop()]) not in indices:
                indices.add(index)
                node_inputs = get_node_inputs(self.nodes[index])
                pending += [
                    name
                    for name in node_inputs
                    if name in self._producer_indices and name not in inputs
                ]
        return [self.nodes[index] for index in sorted(indices)]

    def _replace_cast_like(self, node: NodeProto) -> NodeProto:
        """Replace `CastLike` by `Cast`, removing the dependency on its second input's values."""
        if get_operator_name(node) != "CastLike" or get_optional_input(node, 1) not in self._types:
            return node
        element_type = self.get_element_type(node.input[1])
        cast = helper.make_node("Cast", node.input[:1], node.output, node.name, to=element_type)
        cast.attribute.extend(node.attribute)
        return cast if element_type else node

    def _add_constant(self, name: str, value: Array) -> None:
        self.constants[name] = value
        self._constant_value_count += value.size
        element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
        self._types[name] = helper.make_tensor_type_proto(element_type, value.shape)

    def _fold_or_infer(self, node: NodeProto) -> bool:
        """Infer the node's output types, and fold it if it is constant. Return whether it was."""
        inputs, operator_name = get_node_inputs(node), get_operator_name(node)
        if missing := [name for name in inputs if name not in self._types]:
            raise SystolixError(
                f"node {get_node_name(node)} reads {missing[0]!r}, which no earlier node produces"
            )
        if operator_name == "Constant" and (tensor := get_attribute(node, "value")) is not None:
            with wrap_read_errors(f"node {get_node_name(node)}", "a tensor"):
                self._add_constant(node.output[0], numpy_helper.to_array(tensor))
            return True
        if operator_name in ("Shape", "Size") and inputs[0] not in self.dynamic_tensors:
            sizes = self.get_batched_shape(inputs[0])[
                get_attribute(node, "start") : get_attribute(node, "end")
            ]
            value = np.array(sizes if operator_name == "Shape" else prod(sizes), np.int64)
            self._add_constant(node.output[0], value)
            self.shape_constants.update(node.output)
            return True

        self._infer_outputs(node)
        if operator_name.startswith("Random") or not all(name in self.constants for name in inputs):
            return False
        outputs = [name for name in node.output if name]
        check_constant_sizes(map(self.get_batched_shape, outputs), self._constant_value_count)
        if self._has_narrow_type(node):
            self._narrow_constants.update(outputs)
        if not self.shape_constants.isdisjoint(inputs):
            self.shape_constants.update(outputs)
        for name, value in zip(outputs, self._evaluate_node(node), strict=True):
            self._add_constant(name, np.asarray(value))
            self.dynamic_tensors.pop(name, None)
        return True

    def _infer_outputs(self, node: NodeProto) -> None:
        outputs = [name for name in node.output if name]
        input_reasons = [
            self.dynamic_tensors[name]
            for name in get_node_inputs(node)
            if name in self.dynamic_tensors
        ]
        reason = next(
            iter(input_reasons),
            f"node {get_node_name(node)} ({get_operator_name(node)}) "
            "has an output with no static shape",
        )
        is_standard = node.domain in DEFAULT_DOMAINS and onnx.defs.has(node.op_type)
        types: Mapping[str, TypeProto] = {}
        try:
            if is_standard and self._can_infer(node.op_type):
                types = self._infer_types(node)
            elif not input_reasons:
                types = dict(
                    zip(outputs, map(_make_type_proto, self._evaluate_node(node)), strict=True)
                )
        except SystolixError as error:
            if is_standard and not input_reasons:
                raise
            reason = reason if input_reasons else str(error)
        for name in outputs:
            self._types[name] = types.get(name, TypeProto())
            tensor = self._types[name].tensor_type
            is_static = all(dim.HasField("dim_value") for dim in tensor.shape.dim)
            if not (tensor.HasField("shape") and is_static):
                self.dynamic_tensors[name] = reason
            elif not all(input_name in self.constants for input_name in get_node_inputs(node)):
                check_shape(
                    f"the output of node {get_node_name(node)}", self.get_batched_shape(name)[1:]
                )

    def _can_infer(self, op_type: str) -> bool:
        opset = get_default_opset(self.model) or 0
        if not onnx.defs.has(op_type, opset):
            return True  # Inference then reports the node as invalid.
        schema = onnx.defs.get_schema(op_type, opset)
        return op_type != "If" and schema.has_type_and_shape_inference_function

    def _infer_types(self, node: NodeProto) -> Mapping[str, TypeProto]:
        # Before opset 22, inference counts a last pool window that starts in the padding. Runtimes
        # do not.
        max_opset = onnx.defs.onnx_opset_version()
        opset = (
            max_opset
            if node.op_type in POOL_OPERATORS
            else get_default_opset(self.model) or max_opset
        )
        small_constants = {
            name: numpy_helper.from_array(self.constants[name], name)
            for name in node.input
            if name in self.constants and self.constants[name].size <= MAX_SHAPE_VALUES
        }
        try:
            return onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, opset),
                node,
                {name: self._types[name] for name in get_node_inputs(node)},
                small_constants,
                opset_imports=list(self.model.opset_import),
            )
        except Exception as error:  # onnx raises several unrelated types.
            raise SystolixError(
                f"node {get_node_name(node)} ({node.op_type}) is invalid: {get_first_line(error)}"
            ) from error

    def _evaluate_node(self, node: NodeProto) -> list[Array]:
        """Evaluate one node, with zeros for its variable inputs."""
        variables = dict.fromkeys(
            name for name in get_node_inputs(node) if name not in self.constants
        )
        inputs = [helper.make_value_info(name, self._types[name]) for name in variables]
        outputs = [name for name in node.output if name]
        zeros = {
            name: np.zeros(
                self.get_batched_shape(name),
                helper.tensor_dtype_to_np_dtype(self.get_element_type(name)),
            )
            for name in variables
        }
        model = serialize_subgraph(
            self.model, [node], inputs, outputs, self.make_initializers([node])
        )
        with prefix_errors(f"node {get_node_name(node)} ({get_operator_name(node)})"):
            return (_evaluate_narrow if self._has_narrow_type(node) else evaluate_onnx)(
                model, zeros
            )

    def _has_narrow_type(self, node: NodeProto) -> bool:
        typed_tensors = (
            name for name in (*get_node_inputs(node), *node.output) if name in self._types
        )
        return not NUMPY_TYPES.issuperset(map(self.get_element_type, typed_tensors))

    def _check_no_nan(self) -> None:
        for name in self.consumers:
            value = self.constants.get(name)
            if value is not None and self.is_float(name) and np.isnan(value).any():
                raise SystolixError(
                    f"found NaN in {name!r}, of node {get_node_name(self.consumers[name][0])}"
                )


def _evaluate_narrow(model: bytes, feed: dict[str, Array]) -> list[Array]:
    """Run `model` in ONNX's reference evaluator, which supports float8, bfloat16 and int4."""
    from onnx.reference import ReferenceEvaluator

    with wrap_read_errors("it", "the standard defines it"):
        return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feed)]


def _make_type_proto(value: object) -> TypeProto:
    if not isinstance(value, np.ndarray):
        return TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
