"""ONNX import of constants (narrow types, external data, size limits) and of integer inputs."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.graphs import GraphWriter, assert_close, format_layer_types, import_and_check
from systolix_model import reference
from systolix_model.compute.onnx_runtime import OnnxRunner
from systolix_model.load import ModelOptions, load_model, open_dataset
from systolix_model.load.onnx import stored_tensors
from systolix_model.support.errors import SystolixError

WEIGHTS = np.array([[1.0, -2.0], [0.0, 3.0]]).reshape(2, 2, 1, 1)
NARROW_TYPES = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "BFLOAT16", "INT4", "FLOAT4E2M1"]


def assert_conv_weights(path, weights=WEIGHTS):
    model, x = load_model(path), np.arange(8, dtype="f").reshape(1, 2, 2, 2)
    (layer,) = model.network.layers
    np.testing.assert_array_equal(layer.weights, weights)
    original = OnnxRunner(model.original()).run([x])[layer.name]
    assert_close(reference.run(model.network, x)[layer.name].ravel(), original.ravel(), 1e-6)
    return model


@pytest.mark.parametrize("name", NARROW_TYPES)
@pytest.mark.parametrize("route", ["cast", "stored", "moved"])
def test_narrow_type_constants_keep_values(name, route, tmp_path):
    g, element_type = GraphWriter(1, 2, 2, 2, opset=23), getattr(TensorProto, name)
    narrow = WEIGHTS.astype(helper.tensor_dtype_to_np_dtype(element_type))
    if route == "cast":
        narrow = g.Cast(WEIGHTS, to=element_type)
    elif route == "moved":
        narrow = g.Transpose(narrow.T.copy())
    g.Conv("x", g.Cast(narrow, to=TensorProto.FLOAT))
    assert_conv_weights(g.save(tmp_path))


@pytest.mark.parametrize("name", ["INT8", "INT4", "FLOAT8E4M3FN"])
@pytest.mark.parametrize("opset", [21, 28, 29])
def test_qdq_weights_are_folded(name, opset, tmp_path):
    g = GraphWriter(1, 2, 2, 2, opset=min(opset, onnx.defs.onnx_opset_version()))
    zero_point = np.zeros((), helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name)))
    weights = g.DequantizeLinear(g.QuantizeLinear(WEIGHTS + 0.01, 0.5, zero_point), 0.5, zero_point)
    x = g.DequantizeLinear(g.QuantizeLinear("x", 1.0, np.int8(0)), 1.0, np.int8(0))
    g.Conv(x, weights)
    assert_conv_weights(g.save(tmp_path), WEIGHTS + (WEIGHTS == 0) * ("FLOAT" in name) * 5 / 512)


def test_cast_like_constant_is_folded(tmp_path):
    g = GraphWriter("N", 2, 2, 2)
    y = g.Conv("x", g.CastLike(WEIGHTS.astype(np.float16), "x"))
    y = g.CastLike(g.Clip(y, g.CastLike(np.int64(0), y)), y)
    assert format_layer_types(import_and_check(g, tmp_path, y)) == "Conv"


@pytest.mark.parametrize("as_node", [False, True])
def test_import_rejects_sparse_constant(as_node, tmp_path):
    indices = np.flatnonzero(WEIGHTS)
    g = GraphWriter(1, 2, 2, 2)
    values = numpy_helper.from_array(WEIGHTS[WEIGHTS != 0].astype("f"), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), WEIGHTS.shape)
    proto = g.make_model(g.Conv("x", g.Constant(sparse_value=sparse) if as_node else "w"))
    if not as_node:
        proto.graph.sparse_initializer.append(sparse)
    onnx.save(proto, tmp_path / "model.onnx")
    with pytest.raises(SystolixError, match=r"'w' of shape \[2, 2, 1, 1\] is sparse.*dense"):
        load_model(tmp_path / "model.onnx")


def save_with_external_data(directory):
    g = GraphWriter(1, 2, 2, 2)
    weights = g.Constant(value=numpy_helper.from_array(WEIGHTS.astype("f")))
    directory.mkdir()
    onnx.save(
        g.make_model(g.Conv("x", weights, np.zeros(2))),
        directory / "m.onnx",
        save_as_external_data=True,
        location="m.data",
        size_threshold=0,
        convert_attribute=True,
    )
    return directory / "m.onnx", directory / "m.data"


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_external_data_follows_links(link, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for file in save_with_external_data(tmp_path / "blobs"):
        getattr(snapshot / file.name, link)(file.rename(file.with_name(f"{file.name}.hash")))
    assert assert_conv_weights(snapshot / "m.onnx").files == (
        snapshot / "m.onnx",
        snapshot / "m.data",
    )


def test_import_rejects_external_data_outside_directory(tmp_path):
    path, data = save_with_external_data(tmp_path / "model")
    data.symlink_to(data.rename(tmp_path / "private"))
    with pytest.raises(SystolixError, match="outside the model's directory"):
        load_model(path)


def test_import_rejects_oversized_external_weights_before_opening(tmp_path):
    path, data = save_with_external_data(tmp_path / "model")
    proto = onnx.load(path, load_external_data=False)
    proto.graph.node[0].attribute[0].t.dims[:] = [2**27 + 1, 2, 1, 1]
    path.write_bytes(proto.SerializeToString())
    data.unlink()
    with pytest.raises(SystolixError, match="the limit is 268,435,456 values"):
        load_model(path)


def test_import_rejects_oversized_embedded_weights_before_reading(tmp_path, monkeypatch):
    g = GraphWriter(1, 1000)
    g.MatMul("x", np.zeros((1000, 1001)))
    path = g.save(tmp_path)
    monkeypatch.setattr(stored_tensors, "MAX_WEIGHTS", 1_001_000)
    assert format_layer_types(load_model(path)) == "Dense"
    monkeypatch.setattr(stored_tensors, "MAX_WEIGHTS", 1_000_000)
    tracemalloc.start()
    with pytest.raises(SystolixError, match="a constant of 1000x1001"):
        load_model(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 10


@pytest.mark.parametrize("layers", [None, "second"])
@pytest.mark.parametrize(
    ("dtype", "invalid_value"), [("i1", 128), ("u1", -1), ("u1", 0.5), ("?", 2)]
)
def test_integer_input_rejects_unrepresentable_values(dtype, invalid_value, layers, tmp_path):
    g = GraphWriter("N", 2, 3, 3, dtype=dtype)
    y = g.Conv(g.Cast("x", to=TensorProto.FLOAT), np.ones((1, 2, 1, 1), "f"))
    g.Conv(g.Relu(y), np.ones((1, 1, 1, 1), "f"), name="second")
    model = load_model(g.save(tmp_path), ModelOptions(layers=layers))
    x = np.full((2, 2, 3, 3), 0.99999)
    assert (open_dataset(model, x).to_array() == (2 if layers else 1)).all()
    x[1, 1, 2, 2] = invalid_value
    with pytest.raises(SystolixError, match=f"integers from .* but a sample has {invalid_value}"):
        open_dataset(model, x).to_array()
