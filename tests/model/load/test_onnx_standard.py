"""The ONNX standard's test cases for data movement, resize and activation operators."""

import copy
import importlib
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases

from support.graphs import assert_close, predict_at_16_bits
from systolix_model import reference
from systolix_model.load import load_model, open_dataset
from systolix_model.load.onnx.operators import format_operator_table

OPERATORS = """
    concat split slice gather depthtospace spacetodepth convtranspose upsample resize
    leakyrelu prelu elu selu celu gelu mish hardswish hardsigmoid swish softplus softsign erf
"""
HOST_CASES = re.compile(
    r"concat_[23]d|slice_neg_steps|prelu_example|resize_(?!upsample_scales_(nearest|linear$))"
)
"""Cases on non-channel axes, with per-element slopes, or with unsupported factors or modes."""
UNSUPPORTED_OPSET_CASES = re.compile(r"selu.*_expanded_ver29")
"""Cases that contain an `If` in an opset that ONNX Runtime lacks."""


def load_cases(operator):
    """Yield the operator's cases, including those that expand it to several nodes."""
    importlib.import_module(f"{node_cases.__name__}.{operator}")
    for case in node_cases._NodeTestCases:
        if not re.match(rf"test_{operator}(_(?!elements|to_seq)|$)", case.name):
            continue
        inputs, outputs = case.data_sets[0]
        usable = inputs[0].dtype == np.float32 and all(tensor.size for tensor in outputs)
        if usable and not UNSUPPORTED_OPSET_CASES.search(case.name):
            yield case.name, *to_single_input(case.model, inputs), outputs


def to_single_input(model, inputs):
    """Stack a `Concat`'s inputs into one. Otherwise make the inputs after the first constant."""
    graph = (model := copy.deepcopy(model)).graph
    names = [tensor.name for tensor in graph.input]
    if graph.node[0].op_type != "Concat":
        for name, values in zip(names[1:], inputs[1:], strict=True):
            graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return model, inputs[0]
    x = np.stack(inputs)
    for index, name in enumerate(names):
        graph.initializer.append(numpy_helper.from_array(np.array(index), f"{name}_at"))
        graph.node.insert(0, helper.make_node("Gather", ["parts", f"{name}_at"], [name]))
    graph.input.append(helper.make_tensor_value_info("parts", onnx.TensorProto.FLOAT, x.shape))
    del graph.input[:-1]
    return model, x


@pytest.mark.parametrize("operator", OPERATORS.split())
def test_standard_cases_match_expected_outputs(operator, tmp_path):
    cases = list(load_cases(operator))
    assert cases
    for name, proto, x, expected in cases:
        onnx.save(proto, tmp_path / "case.onnx")
        model = load_model(tmp_path / "case.onnx")
        assert not model.network.host_nodes or HOST_CASES.search(name), name
        batch = open_dataset(model, x).to_array()
        float_outputs, quantized_outputs = (
            reference.run(model.network, batch),
            predict_at_16_bits(model, batch),
        )
        for output, values in zip(model.network.outputs, expected, strict=True):
            assert_close(float_outputs[output].reshape(values.shape), values, 1e-5)
            assert_close(quantized_outputs[output].reshape(values.shape), values, 1e-3)


def test_manual_has_current_operator_table():
    manual = Path(__file__).parents[3] / "docs" / "models.md"
    table = format_operator_table()
    assert table in manual.read_text(encoding="utf-8"), f"{manual.name} should hold:\n{table}"
