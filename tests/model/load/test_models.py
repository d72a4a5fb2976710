"""Presets, weights files, builders and saved models, through `load_model`."""

import json
import subprocess
import sys
import tracemalloc
import zipfile
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from systolix_model import reference, saved
from systolix_model.load import ModelOptions, load_model, open_dataset
from systolix_model.load.builders import (
    average_pool,
    conv,
    dense,
    global_average_pool,
    max_pool,
    network,
)
from systolix_model.ops import IDENTITY, RELU, Dense
from systolix_model.quantizer import quantize
from systolix_model.support.errors import SystolixError

WEIGHTS = np.random.default_rng(0).normal(size=(8, 3, 5, 4)).astype(np.float32)
BIAS = np.arange(8, dtype=np.float32)


def load_single_layer(spec, sample=None, **options):
    options = ModelOptions(**({} if sample is not None else {"input_shape": "3,9,9"}) | options)
    (layer,) = load_model(spec, options, sample).network.layers
    return layer


@pytest.mark.parametrize(
    ("preset", "shape", "macs"),
    [
        ("alexnet-conv1", (96, 55, 55), 105_415_200),
        ("alexnet-conv2", (256, 27, 27), 223_948_800),
        ("alexnet-conv3", (384, 13, 13), 149_520_384),
        ("alexnet-conv4", (384, 13, 13), 112_140_288),
        ("alexnet-conv5", (256, 13, 13), 74_760_192),
        ("resnet18-conv1", (64, 112, 112), 118_013_952),
        ("alexnet", (1000,), 724_406_816),
    ],
)
def test_preset_shapes_and_activation_statistics(preset, shape, macs):
    model = load_model(preset)
    net, data = model.network, open_dataset(model, None)
    assert net.shapes[net.outputs[0]] == shape
    assert sum(map(net.count_macs, net.layers)) == macs
    assert "synthetic" in model.notes[0]
    assert ("photograph" if net.sole_input.shape[0] == 3 else "synthetic") in data.notes[0]
    for values in reference.run(net, data.to_array()).values():
        assert 0.25 < (values > 0).mean() < 0.9
        assert 0.3 < values.std() < 10


def test_conv1_is_seeded_and_padded_to_227():
    first, second = (load_model("alexnet-conv1").network.layers[0] for _ in range(2))
    np.testing.assert_array_equal(first.weights, second.weights)
    assert (first.window.pad_before, first.window.pad_after) == ((1, 1), (2, 2))
    assert first.bias.all()


def test_preset_loads_without_slow_imports():
    script = (
        "import sys; from systolix_model.load import load_model, open_dataset;"
        "open_dataset(load_model('alexnet-conv1'), None).to_array();"
        "assert not {'matplotlib', 'onnx', 'onnxruntime', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_weights_file_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("w.npy", np.asfortranarray(WEIGHTS.astype(">f8")))
    np.save("b.npy", BIAS.reshape(8, 1, 1))
    np.savez_compressed("all.npz", kernel=WEIGHTS.transpose(2, 3, 1, 0), bias=BIAS)
    save_file({"c.weight": WEIGHTS, "c.bias": BIAS.astype(ml_dtypes.bfloat16)}, "m.safetensors")
    for layer in (
        load_single_layer("w.npy", bias="b.npy"),
        load_single_layer("all.npz:kernel", bias="all.npz:bias"),
        load_single_layer("m.safetensors", key="c.weight", bias="c.bias"),
        load_single_layer(WEIGHTS, bias=BIAS),
    ):
        np.testing.assert_array_equal(layer.weights, WEIGHTS)
        np.testing.assert_array_equal(layer.bias, BIAS)
    options = ModelOptions(input_shape=(3, 9, 9))
    assert "bias='c.bias'" in load_model("m.safetensors:c.weight", options).notes[0]
    files = load_model("w.npy", replace(options, bias="b.npy")).files
    assert [file.name for file in files] == ["w.npy", "b.npy"]


def test_layer_options_parse_from_text():
    layer = load_single_layer(WEIGHTS, stride="2,1", pad="1,2,3,4", dilation="2", bias="-0.5")
    assert (layer.window.stride, layer.window.dilation) == ((2, 1), (2, 2))
    assert (layer.window.pad_before, layer.window.pad_after) == ((1, 2), (3, 4))
    assert layer.bias.tolist() == [-0.5] * 8
    assert layer.activation == RELU
    assert load_single_layer(WEIGHTS, pad="SAME").window.pad_after == (2, 2)
    assert not load_single_layer(WEIGHTS).bias.any()


def test_default_activation_is_relu_only_for_conv():
    matrix, rows = np.ones((4, 6)), np.zeros((5, 6))
    assert load_single_layer(matrix, rows).activation == IDENTITY
    assert load_single_layer(matrix, rows, activation="relu").activation == RELU
    assert load_single_layer(WEIGHTS, activation=None).activation == IDENTITY
    assert network((3, 9, 9), conv(WEIGHTS, activation=None)).layers[0].activation == IDENTITY


@pytest.mark.parametrize("name", ["w.npy", "w.npz", "w.safetensors"])
def test_oversized_weights_are_rejected_unread(name, tmp_path):
    shape, path = (2**14, 2**14 + 1), tmp_path / name
    size = shape[0] * shape[1]
    if name == "w.npy":
        np.lib.format.open_memmap(path, "w+", np.int8, shape)
    elif name == "w.npz":
        with zipfile.ZipFile(path, "w") as archive, archive.open("w.npy", "w") as member:
            header = {"descr": "|i1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
    else:
        header = json.dumps({"w": {"dtype": "I8", "shape": shape, "data_offsets": [0, size]}})
        with path.open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header.encode())
            file.truncate(file.tell() + size)
    tracemalloc.start()
    try:
        for options in ({"spec": path}, {"spec": WEIGHTS, "bias": path}):
            with pytest.raises(SystolixError, match="the limit is 268,435,456"):
                load_single_layer(**options)
        assert tracemalloc.get_traced_memory()[1] < size // 10
    finally:
        tracemalloc.stop()


def test_ambiguous_layout_requires_option():
    weights = WEIGHTS[:, :, :3, :3]
    with pytest.raises(SystolixError, match="layout="):
        load_single_layer(weights)
    assert load_single_layer(weights, layout="keras").weights.shape == (3, 3, 8, 3)
    assert load_single_layer(weights, layout="OIHW").weights.shape == (8, 3, 3, 3)
    assert load_single_layer(weights, bias=BIAS).weights.shape == (8, 3, 3, 3)
    assert load_single_layer(weights, input_shape="3,7,7").weights.shape == (8, 3, 3, 3)


def test_keras_depthwise_and_dense_weights():
    depthwise = np.arange(24.0).reshape(2, 2, 3, 2)
    layer = load_single_layer(depthwise, groups=3)
    np.testing.assert_array_equal(layer.weights[3, 0], depthwise[:, :, 1, 1])

    x, matrix = np.arange(24.0).reshape(1, 2, 3, 4), np.arange(120.0).reshape(24, 5)
    actual = reference.run(network((2, 3, 4), dense(matrix)), x)["dense1"]
    np.testing.assert_allclose(actual, x.transpose(0, 2, 3, 1).reshape(1, -1) @ matrix)


def test_input_shape_is_inferred_from_data(tmp_path):
    def infer_shape(weights, sample):
        return load_model(weights, sample=sample).network.sole_input.shape

    Image.new("L", (12, 10)).save(tmp_path / "grey.png")
    Image.new("RGB", (12, 10)).save(tmp_path / "colour.png")
    assert infer_shape(WEIGHTS, tmp_path / "grey.png") == (3, 10, 12)
    assert infer_shape(np.ones((3, 3)), tmp_path / "colour.png") == (1, 10, 12)
    assert infer_shape(WEIGHTS, np.zeros((2, 3, 9, 9))) == infer_shape(WEIGHTS, np.zeros((3, 9, 9)))
    assert infer_shape(np.ones((3, 3)), np.zeros((6, 7))) == (1, 6, 7)
    assert infer_shape(np.ones((4, 1, 3, 3)), np.zeros((5, 6, 7))) == (1, 6, 7)
    assert infer_shape(np.ones((4, 2, 3)), np.zeros((5, 2, 3))) == (2, 3)
    assert isinstance(load_single_layer(np.ones((4, 6)), np.zeros((5, 6))), Dense)
    with pytest.raises(SystolixError, match="channels last"):
        infer_shape(WEIGHTS, np.zeros((1, 9, 9, 3)))


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("alexnet-conv", {}, "did you mean"),
        ("owner/model", {}, "hf:owner/model"),
        ("alexnet-conv1", {"stride": 2}, "stride= applies to a weights file"),
        ("alexnet-conv1", {}, "takes 3x224x224, not 3x9x9"),
        ("absent.npy", {}, "No such file"),
        ("all.npz", {}, "several arrays .a, b."),
        ("all.npz:c", {}, "no array 'c'"),
        ("all.npz:a", {"key": "b"}, "contradicts"),
        ("short.npy", {}, "cannot read short.npy"),
        ("objects.npy", {}, "cannot read objects.npy"),
        ("notes.txt", {}, "not a model"),
        (WEIGHTS * np.nan, {}, "NaN"),
        (WEIGHTS * 1j, {}, "real numbers"),
        (WEIGHTS, {"input_shape": None}, "input_shape="),
        (WEIGHTS, {"input_shape": "2,9,9"}, "do not fit"),
        (WEIGHTS, {"input_shape": "3,100000,100000"}, "limit"),
        (WEIGHTS, {"layout": "keras"}, "they do in pytorch"),
        (WEIGHTS, {"bias": [1, 2]}, "each of the 8 outputs"),
        (WEIGHTS, {"stride": "1.5"}, "takes integers"),
        (WEIGHTS, {"stride": 0}, "stride"),
        (WEIGHTS, {"activation": "rleu"}, "did you mean 'relu'"),
    ],
)
def test_load_model_rejects_invalid_input(spec, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("all.npz", a=WEIGHTS, b=BIAS)
    np.save("objects.npy", np.array([{}], object))
    np.save("short.npy", WEIGHTS)
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-1])
    (tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(SystolixError, match=message):
        load_single_layer(spec, **options)


def make_branching_network():
    return network(
        (3, 12, 12),
        conv(WEIGHTS, BIAS, pad="same", name="stem"),
        conv(np.ones((8, 1, 3, 3)), pad=1, groups=8, residual="stem", activation="relu6"),
        max_pool(3, stride=2, ceil_mode=True),
        average_pool((2, 3)),
        global_average_pool(input="stem", name="mean"),
        dense(np.ones((5, 8))),
        outputs=["pool2", "dense1"],
    )


def test_builders_name_and_connect_layers():
    assert make_branching_network().shapes == {
        "input": (3, 12, 12),
        "stem": (8, 12, 12),
        "conv2": (8, 12, 12),
        "pool1": (8, 6, 6),
        "pool2": (8, 3, 2),
        "mean": (8, 1, 1),
        "dense1": (5,),
    }
    with pytest.raises(SystolixError, match=r"layer 'pool1'.*did you mean 'input'"):
        network((1, 4), max_pool(2, input="inptu"))


def test_inner_layer_range_computes_input_with_stem():
    x = np.random.default_rng(1).normal(size=(2, 3, 12, 12))
    model = load_model(make_branching_network(), ModelOptions(layers="pool1..pool2"))
    data = open_dataset(model, x)
    assert "run in float" in data.notes[0]
    actual = reference.run(model.network, data.to_array())["pool2"]
    np.testing.assert_array_equal(actual, reference.run(make_branching_network(), x)["pool2"])


def test_saved_model_keeps_preprocessing(tmp_path):
    model = load_model(
        make_branching_network(),
        ModelOptions(preprocess="unit", resize="letterbox", background=114),
    )
    path = tmp_path / "model.safetensors"
    saved.save(
        model.to_quantized(quantize(model.network, np.ones((1, 3, 12, 12))), model.recipe), path
    )
    reloaded = load_model(path, ModelOptions(preprocess="unit"))
    assert reloaded.fixed is not None
    assert load_model(path).preprocessing == reloaded.preprocessing == model.preprocessing
    assert load_model(path, ModelOptions(resize="stretch")).preprocessing.resize == "stretch"
    with pytest.raises(SystolixError, match="contradict"):
        load_model(path, ModelOptions(preprocess="raw"))


def test_layer_range_notes_ambiguous_input():
    same_shape = network((3, 4, 4), max_pool(1, activation="relu"), max_pool(1))
    data = open_dataset(load_model(same_shape, ModelOptions(layers="pool2")), -np.ones((3, 4, 4)))
    assert data.to_array().min() == -1
    assert "taken as pool1" in data.notes[0]


@pytest.mark.parametrize("name", ["m.sxq", "m.onnx", "m.toml", "m.npz"])
def test_saved_preset_loads_with_any_suffix_and_keeps_example(name, tmp_path):
    preset = load_model("resnet18-conv1")
    example = open_dataset(preset, None).to_array()
    fixed = quantize(preset.network, example)
    saved.save(preset.to_quantized(fixed, preset.recipe), tmp_path / name)
    model = load_model(tmp_path / name)
    assert model.fixed.formats == fixed.formats
    np.testing.assert_array_equal(open_dataset(model, None).to_array(), example)
    with pytest.raises(SystolixError, match="not to the saved model"):
        load_model(tmp_path / name, ModelOptions(stride=2))


def test_errors_include_hint(tmp_path):
    (tmp_path / "w.pth").touch()
    with pytest.raises(SystolixError, match="export the model to ONNX"):
        load_model(tmp_path / "w.pth")
    with pytest.raises(SystolixError, match="leaves out the batch: give 3x24x24"):
        load_model(WEIGHTS, ModelOptions(input_shape="1,3,24,24"))


def test_hwc_image_is_not_read_as_grayscale_batch():
    with pytest.raises(SystolixError, match="channels last"):
        load_model(np.ones((3, 3)), sample=np.ones((16, 16, 3)))
    assert load_model(np.ones((3, 3)), sample=np.ones((5, 16, 16))).network.sole_input.shape == (
        1,
        16,
        16,
    )


@pytest.mark.parametrize("name", ["hf:owner/model@", "hf:model"])
def test_malformed_hub_name_reports_syntax(name):
    with pytest.raises(SystolixError, match=r"are named hf:OWNER/MODEL\[@REVISION\]"):
        load_model(name)
