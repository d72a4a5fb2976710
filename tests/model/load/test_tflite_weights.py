"""TFLite weights that are packed, have a `quant_spec`, or are stored in another file."""

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from support.tflite_files import TfliteBuilder, run_litert
from systolix_model import reference
from systolix_model.compute.litert import TfliteRunner
from systolix_model.load import load_model
from systolix_model.support.errors import SystolixError

SCALES = np.float32([0.5, 0.25, 0.1])
CENTERED_SPEC = {"spec": "cint2_fp32_int4_e8m0_drq", "act_dilation": 0.0}


def build_dense(type_name, feature_count=32, zero_point=0, **options):
    """Return a builder with one dense layer, and the layer's quantized weights."""
    dtype = getattr(ml_dtypes, type_name)
    limits = ml_dtypes.iinfo(dtype)
    quantized_weights = np.random.default_rng(0).integers(
        limits.min, limits.max + 1, (3, feature_count)
    )
    file = TfliteBuilder((1, feature_count))
    weights = file.add_constant(quantized_weights.astype(dtype), (SCALES, zero_point))
    bits = quantized_weights.reshape(-1, 1) >> np.arange(limits.bits) & 1
    file.model.buffers[-1].data = np.packbits(bits, bitorder="little")
    file.add_operator(
        "FULLY_CONNECTED", [0, weights, -1], (1, 3), table="FullyConnected", **options
    )
    return file, quantized_weights


def compute_weights(model):
    identity = np.eye(model.network.sole_input.shape[0], dtype=np.float32)
    return reference.run(model.network, identity)[model.network.outputs[0]].T


def compute_litert_weights(path, feature_count):
    rows = np.eye(feature_count, dtype=np.float32)
    return np.concatenate([run_litert(path, row[None])[0] for row in rows]).T


@pytest.mark.parametrize("feature_count", [7, 32])
@pytest.mark.parametrize(("type_name", "zero_point"), [("int2", 0), ("int4", 0), ("uint4", 8)])
def test_packed_weights_are_unpacked(tmp_path, type_name, zero_point, feature_count):
    file, quantized_weights = build_dense(type_name, feature_count, zero_point)
    path = file.save(tmp_path / "m.tflite")
    expected = (quantized_weights - zero_point) * SCALES[:, None]
    np.testing.assert_allclose(compute_weights(load_model(path)), expected, rtol=1e-6)
    if not zero_point:
        np.testing.assert_allclose(compute_litert_weights(path, feature_count), expected, rtol=1e-5)


def test_centered_int2_weights_match_litert(tmp_path):
    file, quantized_weights = build_dense("int2", quantSpec=list(flexbuffers.Dumps(CENTERED_SPEC)))
    path = file.save(tmp_path / "m.tflite")
    actual = compute_weights(load_model(path))
    np.testing.assert_allclose(actual, (quantized_weights + 0.5) * SCALES[:, None], rtol=1e-6)
    np.testing.assert_allclose(actual, compute_litert_weights(path, 32), rtol=1e-5)


@pytest.mark.parametrize(
    ("type_name", "spec"),
    [
        ("int2", flexbuffers.Dumps({"spec": "other"})),
        ("int2", b"\1\2\3"),
        ("int4", flexbuffers.Dumps(CENTERED_SPEC)),
    ],
)
def test_import_rejects_unknown_quant_spec(tmp_path, type_name, spec):
    file, _ = build_dense(type_name, quantSpec=list(spec))
    with pytest.raises(SystolixError, match="its quant_spec"):
        load_model(file.save(tmp_path / "m.tflite"))


def save_with_external_weights(directory, name="weights.bin", **fields):
    file, quantized_weights = build_dense("int4")
    data, tensor = file.model.buffers.pop().data, file.graph.tensors[1]
    (directory / "weights.bin").write_bytes(bytes(5) + data.tobytes())
    tensor.buffer, tensor.externalBuffer = 0, 9
    fields = {"id": 9, "group": 0, "offset": 5, "length": len(data)} | fields
    file.model.externalBuffers = [schema.ExternalBufferT(**fields)]
    file.model.externalBufferGroups = [schema.ExternalBufferGroupT(name)]
    return file.save(directory / "m.tflite"), quantized_weights * SCALES[:, None]


def test_external_buffers_are_read_and_embedded(tmp_path):
    path, expected = save_with_external_weights(tmp_path)
    model = load_model(path)
    assert model.files == (path, tmp_path / "weights.bin")
    np.testing.assert_allclose(compute_weights(model), expected, rtol=1e-6)
    (actual,) = TfliteRunner(model.tflite()).run(np.eye(32, dtype=np.float32))
    np.testing.assert_allclose(actual.T, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "absent.bin"}, "not a file in the model's directory"),
        ({"name": "../outside.bin"}, "not a file in the model's directory"),
        ({"offset": 6}, "is truncated"),
        ({"id": 8}, "no external buffer 9"),
        ({"packing": "tiled"}, "unknown packing 'tiled'"),
    ],
)
def test_import_rejects_unreadable_external_buffer(tmp_path, fields, message):
    (tmp_path / "model").mkdir()
    (tmp_path / "outside.bin").write_bytes(bytes(100))
    with pytest.raises(SystolixError, match=message):
        load_model(save_with_external_weights(tmp_path / "model", **fields)[0])
