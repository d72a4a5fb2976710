"""Models quantized by other tools, from the command line to the RTL."""

import numpy as np
import pytest

import systolix

PREQUANTIZED_MODELS = [
    "ad01_int8.tflite",
    "kws_int8.tflite",
    "resnet8_int8.tflite",
    "resnet8_float.tflite",
    "vww_int8.tflite",
    "mobilenet_v2_int8.tflite",
    "vww_int8_tf2onnx.onnx",
    "espcn_qonnx.onnx",
]


@pytest.fixture
def models(shared_data):
    return shared_data.parent / "models"


@pytest.fixture
def networks(shared_data):
    return shared_data.parent / "networks"


@pytest.mark.parametrize("name", PREQUANTIZED_MODELS)
def test_prequantized_model_runs_as_one_program(cli, models, name):
    result = cli.run_json(f"estimate {models / name}")
    assert (result["programs"], result["core_mac_share"]) == (1, 1)


@pytest.mark.parametrize("name", ["qoperator-residual", "quantize-reshape-dequantize"])
def test_quantized_operators_leave_no_host_nodes(cli, networks, name):
    case = networks / name
    result = cli.run_json(f"compare {case}/model.onnx --data {case}/data.npy -i {case}/input.npy")
    assert result["host_nodes"] == []
    assert result["sqnr_db"] > 25


def test_tf2onnx_model_has_cycles_of_tflite_model(models):
    direct, converted = (
        systolix.estimate(models / name).cycles
        for name in ("vww_int8.tflite", "vww_int8_tf2onnx.onnx")
    )
    assert converted == pytest.approx(direct, rel=0.02)


def test_four_bit_qcdq_model_is_exact_on_rtl(networks):
    case = networks / "qcdq-four-bits"
    verdict = systolix.verify(case / "model.onnx", case / "input.npy")
    assert verdict
    (values,) = verdict.values.values()
    np.testing.assert_array_equal(values, np.load(case / "expected.npy"))


@pytest.mark.long
def test_mobilenet_top_class_agrees_with_litert(cli, models, shared_data):
    photos = shared_data / "photos"
    samples = f"--data {photos}/calibrate -i {photos}/evaluate"
    assert cli.run_json(f"compare {models}/mobilenet_v2_int8.tflite {samples}")["agreement"] >= 0.95
