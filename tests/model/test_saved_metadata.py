"""A saved model holds none of the exporter's annotations, and no directory of this machine."""

from dataclasses import replace

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from support.tflite_files import TfliteBuilder
from systolix_model import golden, saved
from systolix_model.analysis.scoring import FloatModelRunner
from systolix_model.load import load_model
from systolix_model.quantizer import quantize
from systolix_model.saved import file
from systolix_model.saved.metadata import strip_onnx_metadata

TRACE = 'File "/srv/private/train.py", line 3'
X = np.random.default_rng(0).normal(size=(4, 2, 3, 3)).astype(np.float32)
WEIGHTS = np.random.default_rng(1).normal(size=(2, 2, 1, 1)).astype(np.float32)
GRAPH = """
<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
g (float[1,2,3,3] x) => (float[1,2,3,3] y) {
    a = Conv(x, w)
    b = local.Normalize(a)
    total = ReduceSum<keepdims = 0>(b)
    zero = Constant<value = float {0}>()
    is_positive = Greater(total, zero)
    y = If(is_positive) <
        then_branch = t () => (float[1,2,3,3] p) { p = Sin(b) },
        else_branch = e () => (float[1,2,3,3] q) { q = Cos(b) }
    >
}
<domain: "local", opset_import: ["" : 21]>
Normalize (u) => (v) { v = Softmax<axis = 1>(u) }
"""


def annotate_messages(message):
    if hasattr(message, "doc_string"):
        message.doc_string = TRACE
    if hasattr(message, "metadata_props"):
        message.metadata_props.add(key="stack_trace", value=TRACE)
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                annotate_messages(child)


def make_annotated_model():
    proto = onnx.parser.parse_model(GRAPH)
    proto.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    proto.graph.value_info.append(helper.make_empty_tensor_value_info("a"))
    plain = proto.SerializeToString()
    annotate_messages(proto)
    return proto, plain


def quantize_file(path, x):
    model = load_model(path)
    return model.to_quantized(quantize(model.network, x), model.recipe)


def assert_saved_without_trace(model, x, path):
    saved.save(model, path)
    assert b"/srv/private" not in path.read_bytes()
    loaded, outputs = saved.load(path), model.network.outputs
    np.testing.assert_equal(golden.run(loaded.fixed, x), golden.run(model.fixed, x))
    np.testing.assert_equal(
        FloatModelRunner(loaded).run(x, outputs), FloatModelRunner(model).run(x, outputs)
    )
    assert saved.to_bytes(loaded) == path.read_bytes()


def test_annotations_are_removed_at_every_level():
    proto, plain = make_annotated_model()
    assert strip_onnx_metadata(proto.SerializeToString()) == plain


def test_resaving_removes_annotations(tmp_path, monkeypatch):
    onnx.save(make_annotated_model()[0], tmp_path / "m.onnx")
    model = quantize_file(tmp_path / "m.onnx", X)
    with monkeypatch.context() as patch:
        patch.setattr(file, "strip_onnx_metadata", bytes)
        saved.save(model, tmp_path / "old.sxq")
    old = saved.load(tmp_path / "old.sxq")
    assert TRACE.encode() in old.original()
    assert TRACE.encode() in old.fixed.layers[-1].onnx
    for candidate in (model, old):
        assert_saved_without_trace(candidate, X, tmp_path / "new.sxq")


def test_tflite_metadata_and_local_directories_are_removed(tmp_path):
    builder, x = TfliteBuilder((1, 3, 3, 2)), X.transpose(0, 2, 3, 1)
    builder.add_conv(0, WEIGHTS.reshape(2, 1, 1, 2), np.float32([0, 1]), (1, 3, 3, 2))
    builder.model.description = TRACE
    builder.model.metadata = [schema.MetadataT("debug_metadata", len(builder.model.buffers))]
    builder.model.buffers.append(schema.BufferT(list(TRACE.encode())))
    path = builder.save(tmp_path / "m.tflite")
    path.write_bytes(path.read_bytes() + TRACE.encode())
    model = replace(quantize_file(path, x), notes=(f"Read from {path}.",))
    assert_saved_without_trace(model, x, tmp_path / "m.sxq")
    assert saved.load(tmp_path / "m.sxq").notes == ("Read from m.tflite.",)
