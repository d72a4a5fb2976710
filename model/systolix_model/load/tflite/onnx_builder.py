"""Builds an ONNX graph from TFLite operators. Each converter adds its nodes through it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from ...formats import Array
from ...ops.window import Shape
from ...support.errors import SystolixError
from ...support.names import reserve_unique_name
from .model_file import TfliteOperator, TfliteTensor, format_tensor_name, get_enum_name

OPSET, IR_VERSION = 21, 10

Operand = str | Array
"""The name of an ONNX tensor, or a constant."""

CLIP_BOUNDS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


class UnsupportedOperatorError(Exception):
    """The operator cannot be converted. The message is a clause that gives the reason."""


def get_channels_first_order(rank: int) -> Shape:
    """Return the permutation from channels-last (NHWC) to channels-first (NCHW)."""
    return (0, rank - 1, *range(1, rank - 1)) if rank > 2 else tuple(range(rank))


def to_int64(values: ArrayLike) -> Array:
    return np.array(values, np.int64)


class OnnxBuilder:
    """Collects the nodes of a float ONNX graph, and tracks the layout of each TFLite tensor.

    A tensor is channels-last (NHWC), as in TFLite, or channels-first (NCHW). It is transposed only
    when a consumer needs the other layout, so the graph between two convolutions is like a PyTorch
    export. A quantized tensor holds dequantized values.
    """

    def __init__(self, input_tensor: TfliteTensor, reserved_names: Iterable[str]) -> None:
        self._input, self._used_names = input_tensor, {input_tensor.name, *reserved_names}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._shapes: list[onnx.ValueInfoProto] = []
        self._layouts: dict[TfliteTensor, dict[bool, str]] = {}
        """Each tensor's ONNX names, keyed by `is_channels_first`. The producer's is first."""
        self._aliases: dict[TfliteTensor, TfliteTensor] = {}
        self._scope = input_tensor.name
        self._layouts[input_tensor] = {False: self._add_qdq(input_tensor, input_tensor.name)}

    def convert_operator(self, operator: TfliteOperator, converter: Converter) -> None:
        self._scope = operator.name
        converter(self, operator)

    def find_constant(self, tensor: TfliteTensor) -> TfliteTensor | None:
        """Return the constant with `tensor`'s values: itself, its alias, or `None` if variable."""
        return self._aliases.get(tensor, None if tensor.raw_data is None else tensor)

    def set_constant(self, tensor: TfliteTensor, constant: TfliteTensor) -> None:
        self._aliases[tensor] = constant

    def get_integers(self, operator: TfliteOperator, index: int) -> Array:
        """Return the operator's input `index`, which must be constant sizes, axes or indices."""
        if (constant := self.find_constant(operator.get_input(index))) is None:
            raise UnsupportedOperatorError(
                f"its input {index} (sizes, axes or indices) is not constant"
            )
        return to_int64(constant.unpack_values())

    def is_channels_first(self, *tensors: TfliteTensor) -> bool:
        """Whether any of `tensors` was produced channels-first."""
        return any(
            next(iter(self._layouts[tensor])) for tensor in tensors if tensor in self._layouts
        )

    def get_operand(self, tensor: TfliteTensor, is_channels_first: bool = False) -> Operand:
        """Return `tensor` in the requested layout, adding a `Transpose` if needed."""
        order = get_channels_first_order(tensor.rank)
        if constant := self.find_constant(tensor):
            return (
                self.transpose_operand(constant.to_float(), order)
                if is_channels_first
                else constant.to_float()
            )
        if tensor not in self._layouts:
            raise UnsupportedOperatorError(
                f"its input {format_tensor_name(tensor.name)} has no float or quantized producer"
            )
        layouts = self._layouts[tensor]
        if is_channels_first not in layouts:
            inverse_order = tuple(np.argsort(order).tolist())
            layouts[is_channels_first] = self.add_node(
                "Transpose",
                layouts[not is_channels_first],
                perm=order if is_channels_first else inverse_order,
            )
        return layouts[is_channels_first]

    def set_output(
        self,
        operator: TfliteOperator,
        value: str,
        is_channels_first: bool = False,
        output_index: int = 0,
    ) -> None:
        """Make `value`, the last node's result, an output of `operator`.

        This appends the operator's fused activation, and the output's quantization.
        """
        tensor = operator.outputs[output_index]
        fused = get_enum_name(
            "ActivationFunctionType", operator.get_option("fusedActivationFunction")
        )
        self._add_qdq(tensor, self.add_activation(value, fused))
        self._nodes[-1].output[0] = tensor.name
        order = get_channels_first_order(tensor.rank) if is_channels_first else range(tensor.rank)
        self._shapes.append(_make_value_info(tensor.name, [tensor.shape[axis] for axis in order]))
        self._layouts[tensor] = {is_channels_first: tensor.name}

    def add_node(self, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        """Add a node and return its output's name. An operator's first node takes its name."""
        operands = [
            operand if isinstance(operand, str) else self._add_initializer(operand)
            for operand in inputs
        ]
        name = reserve_unique_name(
            f"{self._scope}/layout" if op_type == "Transpose" else self._scope, self._used_names
        )
        output = reserve_unique_name(f"{name}:0", self._used_names)
        self._nodes.append(helper.make_node(op_type, operands, [output], name, **attributes))
        return output

    def transpose_operand(self, value: Operand, order: Sequence[int]) -> Operand:
        if isinstance(value, str):
            return self.add_node("Transpose", value, perm=order)
        return value.transpose(order)

    def add_activation(self, value: str, activation: str) -> str:
        if activation == "NONE":
            return value
        if activation == "RELU":
            return self.add_node("Relu", value)
        if activation not in CLIP_BOUNDS:
            raise UnsupportedOperatorError(f"its fused activation is {activation}")
        return self.add_node(
            "Clip", value, *(np.array(end, np.float32) for end in CLIP_BOUNDS[activation])
        )

    def build_model(self, outputs: Sequence[TfliteTensor]) -> onnx.ModelProto:
        """Return the model. Its shapes must equal the file's, from which paddings were computed."""
        for tensor in outputs:
            self._restore_output_layout(tensor)
        results = [_make_value_info(tensor.name, tensor.shape) for tensor in outputs]
        inputs = [_make_value_info(self._input.name, self._input.shape)]
        graph = helper.make_graph(
            self._nodes, "tflite", inputs, results, self._constants, value_info=self._shapes
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        onnx.shape_inference.infer_shapes(model, strict_mode=True)
        return model

    def _add_qdq(self, tensor: TfliteTensor, value: str) -> str:
        """Add a QDQ pair if `tensor` is quantized. Import keeps its range, which may be a ReLU."""
        if not tensor.is_quantized:
            return value
        if tensor.scales.size > 1 or not 0 < tensor.scales[0] < np.inf:
            raise SystolixError(
                f"the file is corrupt: {format_tensor_name(tensor.name)} needs one finite, "
                f"positive scale, but has {tensor.scales.size}, starting with {tensor.scales[0]:g}"
            )
        parameters = (
            tensor.scales[:1].reshape(()),
            tensor.zero_points[:1].reshape(()).astype(tensor.dtype),
        )
        return self.add_node(
            "DequantizeLinear", self.add_node("QuantizeLinear", value, *parameters), *parameters
        )

    def _restore_output_layout(self, tensor: TfliteTensor) -> None:
        """Give the tensor's name to its channels-last version."""
        self._scope = tensor.name
        if not self.is_channels_first(tensor):
            return
        channels_last_name = str(self.get_operand(tensor))
        swapped = {tensor.name: channels_last_name, channels_last_name: tensor.name}
        for names in (item for node in self._nodes for item in (node.input, node.output)):
            names[:] = [swapped.get(name, name) for name in names]
        self._shapes = [item for item in self._shapes if item.name != tensor.name]

    def _add_initializer(self, values: Array) -> str:
        name = reserve_unique_name(f"{self._scope}/constant", self._used_names)
        self._constants.append(numpy_helper.from_array(values, name))
        return name


Converter = Callable[[OnnxBuilder, TfliteOperator], None]


def _make_value_info(name: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
