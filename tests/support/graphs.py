"""Builds small ONNX graphs for tests, and checks imported models against ONNX Runtime."""

import copy
import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.loader import DATA_DIR

from systolix_model import golden, reference
from systolix_model.compute.onnx_runtime import OnnxRunner
from systolix_model.load import load_model
from systolix_model.ops import HostNode
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe

TABLE_BOUNDS = {"Sigmoid": 2**-10 + 2**-15, "Tanh": 2**-9 + 2**-15}
CORE_OPERATORS = {"Conv", "MaxPool", "AveragePool", "GlobalAveragePool", "Gemm"}
CORE_OPERATORS |= {"Relu", *TABLE_BOUNDS}


class GraphWriter:
    """Builds a graph with input "x". Each operator is a method that returns its output's name.

    For example, `g.Relu(g.Conv("x", g.make_weights(4, 3, 3, 3), pads=[1] * 4))`.
    """

    def __init__(self, *shape, opset=17, dtype=np.float32, seed=0):
        self.shape, self.opset, self.dtype = shape, opset, np.dtype(dtype)
        self.nodes, self.constants = [], []
        self.rng = np.random.default_rng(seed)

    def __getattr__(self, operator):
        def add_node(*inputs, name=None, results=1, **attributes):
            name = name or f"{operator.lower()}{len(self.nodes)}"
            names = [
                operand if isinstance(operand, str) else self.add_constant(operand)
                for operand in inputs
            ]
            outputs = [f"{name}_{index}" for index in range(results)]
            self.nodes.append(helper.make_node(operator, names, outputs, name=name, **attributes))
            return outputs[0] if results == 1 else outputs

        return add_node

    def add_constant(self, value, name=None):
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, name or f"c{len(self.constants)}"))
        return self.constants[-1].name

    def make_weights(self, *shape):
        return self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def add_batch_norm(self, x, channels):
        statistics = [self.make_weights(channels) for _ in range(3)]
        return self.BatchNormalization(x, *statistics, self.rng.uniform(0.5, 2, channels))

    def make_model(self, *outputs):
        element_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        graph = helper.make_graph(
            self.nodes,
            "test",
            [helper.make_tensor_value_info("x", element_type, self.shape)],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            self.constants,
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def save(self, directory, *outputs):
        path = directory / "model.onnx"
        onnx.save(self.make_model(*(outputs or self.nodes[-1].output)), path)
        return path

    def make_samples(self):
        shape = [size if isinstance(size, int) else 1 for size in self.shape]
        return (self.rng.normal(size=shape) * 2).astype(self.dtype)


def run_onnx(path, x):
    """Run the file under ONNX Runtime alone, and return its outputs by name."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {session.get_inputs()[0].name: x}), strict=True))


def assert_close(actual, expected, tolerance):
    """`tolerance` is a fraction of the largest expected magnitude."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def import_and_check(writer, directory, *outputs, tolerance=1e-5, options=None):
    """Import the graph, and assert that its outputs and layers match ONNX Runtime's values."""
    path = writer.save(directory, *outputs)
    model, x = load_model(path, options), writer.make_samples()
    batch = x.reshape(-1, *model.network.sole_input.shape).astype(np.float32)
    actual = reference.run(model.network, batch)
    expected = run_onnx(path, x)
    assert model.network.outputs == tuple(expected)
    for name, values in expected.items():
        assert actual[name].shape in (values.shape, (1, *values.shape))
        assert_close(actual[name].reshape(values.shape), values, tolerance)
    for name, values in OnnxRunner(model.original()).run([batch]).items():
        assert_close(actual[name].reshape(values.shape), values, tolerance)
    return model


def get_light_model_path(name):
    """Return the path of a well-known network's graph, with placeholder weights, from `onnx`."""
    return Path(DATA_DIR, "light", f"light_{name}.onnx")


def export_resnet18(shared_data, directory):
    """Export timm's trained ResNet-18 as ONNX. The weights are downloaded from Hugging Face."""
    path = directory / "resnet18.onnx"
    script = shared_data.parent / "scripts" / "resnet18_onnx.py"
    subprocess.run([sys.executable, script, path], check=True)
    return path


def get_tolerance(proto, expected):
    """Return the tolerance at 16 bits: an activation table's bound, or 0.1% of the maximum."""
    operator = proto.graph.node[0].op_type
    return TABLE_BOUNDS.get(operator, 1e-3 * np.abs(expected).max())


def format_layer_types(model):
    """Return the layers' types, with host nodes by operator: `"Conv MaxPool host:LRN"`."""
    return " ".join(
        f"host:{layer.operator}" if isinstance(layer, HostNode) else type(layer).__name__
        for layer in model.network.layers
    )


def predict_at_16_bits(model, x):
    quantized = quantize(model.network, x, Recipe(bits=16))
    return golden.predict(quantized, x)


def load_standard_cases(operators=CORE_OPERATORS):
    """Yield the ONNX standard's node test cases, with inputs after the first made constant."""
    # Importing a module generates its cases. `collect_testcases` takes 15 s to import them all.
    for operator in operators:
        importlib.import_module(f"{node_cases.__name__}.{operator.lower()}")
    for case in copy.deepcopy(node_cases._NodeTestCases):
        graph = case.model.graph
        (x, *weights), expected = case.data_sets[0]
        # Some of Gemm's have an empty input, which is refused.
        if len(graph.node) == 1 and graph.node[0].op_type in operators and x.size:
            for value, array in zip(graph.input[1:], weights, strict=True):
                graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
            yield case.name, case.model, x, expected
