"""The accuracy of trained networks on real data, against float."""

import pytest

from support.graphs import export_resnet18
from systolix_model import analysis
from systolix_model.load import ModelOptions, load_model, open_dataset
from systolix_model.quantizer import quantize


@pytest.mark.parametrize("calibration_count", [1, 100])
def test_mnist_at_8_bits_matches_float_accuracy(shared_data, calibration_count):
    model = load_model(shared_data / "mnist.onnx")
    digits = open_dataset(model, shared_data / "mnist-test-2000.npz")
    fixed = quantize(model.network, digits.take_samples(calibration_count), adjust=True)
    classification = analysis.compute_score(
        model, fixed, digits, labels=digits.labels
    ).classification
    assert classification.float_accuracy == 0.984
    assert classification.fixed_accuracy == pytest.approx(0.984, abs=0.002)


@pytest.mark.long
def test_resnet18_at_8_bits_meets_sqnr_and_agreement(shared_data, tmp_path):
    model = load_model(export_resnet18(shared_data, tmp_path), ModelOptions(preprocess="imagenet"))
    fixed = quantize(
        model.network, open_dataset(model, shared_data / "photos/calibrate"), adjust=True
    )
    score = analysis.compute_score(
        model, fixed, open_dataset(model, shared_data / "photos/evaluate")
    )
    assert score.sqnr_db >= 36.5
    assert score.classification.agreement >= 0.97
