"""Builds small TFLite files for tests with LiteRT's schema, and runs them under LiteRT."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU6 = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.RELU6


class TfliteBuilder:
    """Builds a TFLite model. Tensors are identified by index, and the input is 0.

    `quantization` is `(scales, zero_point)` or `(scales, zero_point, axis)`.
    """

    def __init__(self, shape, dtype="float32", quantization=None):
        self.graph, self.model = schema.SubGraphT(), schema.ModelT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], [0]
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.add_tensor(shape, dtype, quantization)

    def add_tensor(self, shape, dtype="float32", quantization=None):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", list(shape)
        tensor.type = getattr(schema.TensorType, str(dtype).upper())
        if quantization:
            tensor.quantization = parameters = schema.QuantizationParametersT()
            parameters.scale = np.atleast_1d(np.float32(quantization[0]))
            parameters.zeroPoint = np.full(len(parameters.scale), quantization[1])
            parameters.quantizedDimension = quantization[2] if len(quantization) > 2 else 0
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_constant(self, values, quantization=None):
        values = np.int32(values) if isinstance(values, list) else np.asarray(values)
        index, buffer = self.add_tensor(values.shape, values.dtype, quantization), schema.BufferT()
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def add_operator(
        self, kind, inputs, *shapes, table=None, dtype="float32", quantization=None, **options
    ):
        """Add an operator, whose outputs become the model's. Lists and arrays are constants."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = None if kind.isupper() else kind
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [x if isinstance(x, int) else self.add_constant(x) for x in inputs]
        operator.outputs = self.graph.outputs = [
            self.add_tensor(shape, dtype, quantization) for shape in shapes
        ]
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**options)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs[0]

    def add_conv(self, source, weights, bias, shape, **options):
        options = {"strideH": 1, "strideW": 1, "padding": SAME} | options
        return self.add_operator(
            "CONV_2D", [source, weights, bias], shape, table="Conv2D", **options
        )

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def run_litert(path, x):
    """Return LiteRT's outputs for the batch `x`, in the file's own types."""
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    input_index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(input_index, x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(input_index, x)
    interpreter.invoke()
    return [interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()]
